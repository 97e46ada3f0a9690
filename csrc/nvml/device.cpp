#include "nvml/device.hpp"

#include <vector>

#include "nvml/facts.hpp"
#include "nvml/inventory.hpp"

namespace gpuprobe::nvml {

void Device::remember(Generation generation, nvmlDevice_t handle) {
  if (generation_.exchange(kBeingWritten) == kBeingWritten) return;  // Another thread is at it.
  handle_.store(handle);
  generation_.store(generation);
}

bool Device::is_named(const std::string& uuid) const {
  return !uuid.empty() && uuid.rfind(uuid_, 0) == 0;
}

// The driver may give the handle of a destroyed slice to a new one.
bool Device::still_names_me(const Library& nvml, nvmlDevice_t handle) const {
  std::string uuid;
  return ok(read_uuid(nvml, handle, uuid)) && is_named(uuid);
}

// Not through nvmlDeviceGetHandleByUUID, which may fail for every GPU once one of them is lost.
Status Device::locate(const Lease& lease, nvmlDevice_t& handle) {
  const auto found_in = [&](const GpuEntry& gpu) {
    handle = is_named(gpu.uuid) ? gpu.handle : nullptr;
    for (const SliceEntry& slice : gpu.slices) {
      if (is_slice_ && is_named(slice.uuid)) handle = slice.handle;
    }
    if (!handle) return false;
    index_.store(gpu.index, std::memory_order_relaxed);
    remember(lease.generation(), handle);
    return true;
  };

  if (const std::optional<unsigned> last = index()) {
    const GpuEntry gpu = describe_gpu(lease.library(), *last);
    if (found_in(gpu)) return NVML_SUCCESS;
    if (uuid_.empty()) return ok(gpu.status) ? NVML_ERROR_NOT_FOUND : gpu.status;
  }

  std::vector<GpuEntry> gpus;
  if (const Status status = list_gpus(lease.library(), gpus); !ok(status)) return status;
  Status reason = NVML_ERROR_NOT_FOUND;
  for (const GpuEntry& gpu : gpus) {
    if (found_in(gpu)) return NVML_SUCCESS;
    if (!ok(gpu.status)) reason = gpu.status;  // It may be this one.
  }
  return reason;
}

// A handle that has changed means that NVML was shut down fully and started by somebody else.
Status Device::explain_rejection(const Lease& lease, nvmlDevice_t rejected) {
  // A slice's handle was checked just now, and slices do reject the queries that they lack.
  if (is_slice_) return NVML_ERROR_INVALID_ARGUMENT;
  nvmlDevice_t current = nullptr;
  if (const Status status = locate(lease, current); !ok(status)) return status;
  return current == rejected ? NVML_ERROR_INVALID_ARGUMENT : NVML_ERROR_UNINITIALIZED;
}

}  // namespace gpuprobe::nvml
