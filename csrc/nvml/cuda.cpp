#include "nvml/cuda.hpp"

#include "os/host.hpp"

namespace gpuprobe::nvml {

std::optional<std::vector<std::array<unsigned char, 16>>> started_cuda_uuids() {
  void* cuda = os::loaded_cuda();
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

}  // namespace gpuprobe::nvml
