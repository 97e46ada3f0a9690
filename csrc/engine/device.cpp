#include "engine/device.hpp"

#include <functional>
#include <utility>

#include "engine/survey.hpp"
#include "nvml/facts.hpp"

namespace gpuprobe::engine {

using nvml::ok;

Device::Device(std::string uuid, std::optional<unsigned> index, bool is_integrated)
    : uuid_(std::move(uuid)),
      traits_{uuid_.rfind("MIG-", 0) == 0, is_integrated},
      index_(index.value_or(kUnknownIndex)),
      recent_(metric_count()) {}

WorkerId Device::worker(Lane lane) const {
  const std::optional<unsigned> known = index();
  return {known ? *known : std::hash<std::string>()(uuid_), lane};
}

void Device::remember(nvml::Generation generation, nvmlDevice_t handle) {
  // Threads that locate the device together find the same handle, so one store is enough.
  if (generation_.exchange(kBeingWritten) == kBeingWritten) return;
  handle_.store(handle);
  generation_.store(generation);
}

bool Device::is_named(const std::string& uuid) const {
  return !uuid.empty() && uuid.rfind(uuid_, 0) == 0;
}

// The driver may give the handle of a destroyed slice to a new one.
bool Device::still_names_me(const nvml::Library& nvml, nvmlDevice_t handle) const {
  std::string uuid;
  return ok(nvml::read_uuid(nvml, handle, uuid)) && is_named(uuid);
}

Status Device::look_at(const nvml::Lease& lease, unsigned index, nvmlDevice_t& handle) {
  if (Survey::is_waiting_for(index)) return nvml::kSilent;
  const nvml::GpuEntry gpu = nvml::describe_gpu(lease.library(), index);
  handle = is_named(gpu.uuid) ? gpu.handle : nullptr;
  for (const nvml::SliceEntry& slice : gpu.slices) {
    if (traits_.is_slice && is_named(slice.uuid)) handle = slice.handle;
  }
  if (!handle) return ok(gpu.status) ? NVML_ERROR_NOT_FOUND : gpu.status;
  index_.store(index, std::memory_order_relaxed);
  remember(lease.generation(), handle);
  return NVML_SUCCESS;
}

// Not through nvmlDeviceGetHandleByUUID, which may fail for every GPU once one of them is lost.
Status Device::locate(const nvml::Lease& lease, nvmlDevice_t& handle) {
  if (const std::optional<unsigned> last = index()) {
    const Status status = look_at(lease, *last, handle);
    if (ok(status) || uuid_.empty() || status == NVML_ERROR_UNINITIALIZED) return status;
  }

  const Listing listing = Survey::take({uuid_});
  if (!ok(listing.status)) return listing.status;
  Status reason = NVML_ERROR_NOT_FOUND;
  for (const nvml::GpuEntry& gpu : listing.gpus) {
    bool is_here = is_named(gpu.uuid);
    for (const nvml::SliceEntry& slice : gpu.slices) is_here = is_here || is_named(slice.uuid);
    if (is_here) return look_at(lease, gpu.index, handle);
    if (!ok(gpu.status)) reason = gpu.status;  // A GPU that cannot tell its UUID may be this one.
  }
  return reason;
}

// A handle changes when another library shuts NVML down fully and starts it again.
Status Device::explain_rejection(const nvml::Lease& lease, nvmlDevice_t rejected) {
  // A slice's handle was checked just now, and slices do reject the queries that they lack.
  if (traits_.is_slice) return NVML_ERROR_NOT_SUPPORTED;
  nvmlDevice_t current = nullptr;
  if (const Status status = locate(lease, current); !ok(status)) return status;
  return current == rejected ? NVML_ERROR_INVALID_ARGUMENT : NVML_ERROR_UNINITIALIZED;
}

}  // namespace gpuprobe::engine
