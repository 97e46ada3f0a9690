#include "reading/device.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "nvml/facts.hpp"
#include "reading/enumeration.hpp"

namespace gpuprobe::reading {

using nvml::ok;

Device::Device(Identity identity, bool is_integrated)
    : identity_(std::move(identity)),
      traits_{identity_.is_slice, {is_integrated}},
      index_(identity_.index.value_or(kUnknownIndex)),
      recent_(metric_count()),
      costs_(metric_count()),
      has_worked_(metric_count()) {
  for (MetricId id = 0; id < costs_.size(); ++id) costs_[id].assume(metric(id).recipe.usual_cost);
}

// Nothing of a lost GPU is rationed, so that no value outlives it by more than its own interval.
void Device::take_failure(Status status, double time) {
  if (!nvml::is_lost(status)) return;
  for (Cost& cost : costs_) cost.note(0, time);
}

workers::WorkerId Device::worker(workers::Lane lane) const {
  const std::optional<unsigned> known = index();
  return {known ? *known : std::hash<std::string>()(identity_.uuid), lane};
}

void Device::remember(nvml::Generation generation, nvmlDevice_t handle) {
  // Threads that locate the device together find the same handle, so one store is enough.
  if (generation_.exchange(kBeingWritten) == kBeingWritten) return;
  handle_.store(handle);
  generation_.store(generation);
}

bool Device::is_named(const std::string& uuid) const {
  if (identity_.uuid.empty()) return true;
  // What follows a well-formed UUID is rubbish from a driver that did not end the string.
  const bool is_start_enough = identity_.is_prefix || identity_.uuid.size() == 40;
  return is_start_enough ? uuid.rfind(identity_.uuid, 0) == 0 : uuid == identity_.uuid;
}

nvmlDevice_t Device::find_in(const nvml::GpuEntry& gpu) const {
  if (!traits_.is_slice) return gpu.is_identified && is_named(gpu.uuid) ? gpu.handle : nullptr;
  const bool needs_slot = identity_.is_shared || identity_.uuid.empty();
  for (const nvml::SliceEntry& slice : gpu.slices) {
    if (is_named(slice.uuid) && (!needs_slot || identity_.slot == slice.index)) return slice.handle;
  }
  return nullptr;
}

// The driver may give the handle of a destroyed slice to a new one.
bool Device::still_names_me(const nvml::Library& nvml, nvmlDevice_t handle) const {
  std::string uuid;
  return identity_.uuid.empty() || (ok(nvml::read_uuid(nvml, handle, uuid)) && is_named(uuid));
}

Status Device::look_at(const nvml::Lease& lease, unsigned index, nvmlDevice_t& handle) {
  if (Enumeration::is_waiting_for(index)) return nvml::kSilent;
  // The first time, a whole GPU is where it was listed. Asking again takes a real driver 0.4 ms.
  const bool is_new = generation_.load() == 0 && !traits_.is_slice;
  const auto listed = is_new ? Enumeration::last_listed(index, lease.generation()) : std::nullopt;
  const nvml::GpuEntry gpu = listed ? *listed : nvml::describe_gpu(lease.library(), index);
  handle = find_in(gpu);
  if (!handle) return ok(gpu.status) ? NVML_ERROR_NOT_FOUND : gpu.status;
  index_.store(index, std::memory_order_relaxed);
  is_split_ = gpu.mig_enabled && !traits_.is_slice;
  remember(lease.generation(), handle);
  return NVML_SUCCESS;
}

// Not through nvmlDeviceGetHandleByUUID, which may fail for every GPU once one of them is lost.
Status Device::locate(const nvml::Lease& lease, nvmlDevice_t& handle) {
  if (const std::optional<unsigned> last = index()) {
    const Status status = look_at(lease, *last, handle);
    const bool goes_by_place = identity_.uuid.empty() || identity_.is_shared;
    if (ok(status) || goes_by_place || status == NVML_ERROR_UNINITIALIZED) return status;
  }

  const Listing listing = Enumeration::take({identity_.uuid});
  if (!ok(listing.status)) return listing.status;
  const auto is_here = [&](const nvml::GpuEntry& gpu) { return find_in(gpu) != nullptr; };
  const auto found = std::find_if(listing.gpus.begin(), listing.gpus.end(), is_here);
  if (std::count_if(found, listing.gpus.end(), is_here) == 1)
    return look_at(lease, found->index, handle);
  // A GPU that cannot tell its UUID may be this one.
  const auto is_sick = [](const nvml::GpuEntry& gpu) { return !ok(gpu.status); };
  const auto sick = std::find_if(listing.gpus.begin(), listing.gpus.end(), is_sick);
  return sick == listing.gpus.end() ? NVML_ERROR_NOT_FOUND : sick->status;
}

// Two of NVML's codes each stand for several causes.
Status Device::explain(const nvml::Lease& lease, nvmlDevice_t handle, Status failure) {
  if (nvml::is_lacking(failure)) return failure;
  const double now = os::now();
  for (Recent& recent : recent_) recent.keep(nvml::kNoValue, now);  // It may be lost.

  if (failure == NVML_ERROR_UNKNOWN) {
    nvmlPstates_t state = 0;
    const Status other = lease.library().nvmlDeviceGetPerformanceState(handle, &state);
    return other == NVML_ERROR_UNKNOWN || other == NVML_ERROR_GPU_IS_LOST ? nvml::kVanished
                                                                          : failure;
  }
  if (failure != NVML_ERROR_INVALID_ARGUMENT) return failure;
  // A slice's handle was checked just now, and slices do reject the queries that they lack.
  if (traits_.is_slice) return NVML_ERROR_NOT_SUPPORTED;
  // A handle changes when another library shuts NVML down fully and starts it again.
  nvmlDevice_t current = nullptr;
  if (const Status status = locate(lease, current); !ok(status)) return status;
  return current == handle ? failure : nvml::kRestarted;
}

}  // namespace gpuprobe::reading
