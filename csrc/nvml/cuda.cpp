#include "nvml/cuda.hpp"

#include <algorithm>
#include <atomic>
#include <cstdio>

#include "os/host.hpp"

namespace gpuprobe::nvml {
namespace {

// Looking reads all of the process's mappings. Once found, the library stays: we hold it too.
void* cuda_library() {
  static std::atomic<void*> found{nullptr};
  if (!found) found = os::loaded_cuda();
  return found;
}

bool is_written_as(const std::array<unsigned char, 16>& raw, std::string text) {
  text.erase(std::remove(text.begin(), text.end(), '-'), text.end());
  char digits[33];
  for (std::size_t i = 0; i < raw.size(); ++i) std::snprintf(digits + 2 * i, 3, "%02x", raw[i]);
  return text.find(digits) != std::string::npos;
}

}  // namespace

std::optional<std::vector<std::array<unsigned char, 16>>> started_cuda_uuids() {
  void* cuda = cuda_library();
  if (!cuda) return std::nullopt;
  const auto find = [&](const char* name) { return os::find_symbol(cuda, name); };
  // Only the newer call gives a MIG slice's own UUID.
  void* uuid_symbol =
      find("cuDeviceGetUuid_v2") ? find("cuDeviceGetUuid_v2") : find("cuDeviceGetUuid");
  const auto get_count = reinterpret_cast<int (*)(int*)>(find("cuDeviceGetCount"));
  const auto get_device = reinterpret_cast<int (*)(int*, int)>(find("cuDeviceGet"));
  const auto get_uuid = reinterpret_cast<int (*)(unsigned char*, int)>(uuid_symbol);

  int count = 0;  // Counting fails until cuInit has been called.
  if (!get_count || !get_device || !get_uuid || get_count(&count) != 0) return std::nullopt;
  std::vector<std::array<unsigned char, 16>> uuids;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    if (get_device(&device, ordinal) != 0 || get_uuid(uuids.emplace_back().data(), device) != 0)
      return std::nullopt;
  }
  return uuids;
}

bool has_cuda_context(const std::string& uuid) {
  const auto uuids = started_cuda_uuids();
  if (!uuids) return false;
  const auto get_state = reinterpret_cast<int (*)(int, unsigned*, int*)>(
      os::find_symbol(cuda_library(), "cuDevicePrimaryCtxGetState"));
  for (std::size_t ordinal = 0; get_state && ordinal < uuids->size(); ++ordinal) {
    unsigned flags = 0;
    int is_active = 0;
    if (is_written_as((*uuids)[ordinal], uuid))
      return get_state(static_cast<int>(ordinal), &flags, &is_active) == 0 && is_active;
  }
  return false;
}

}  // namespace gpuprobe::nvml
