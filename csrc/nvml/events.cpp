#include "nvml/events.hpp"

#include <utility>

namespace gpuprobe::nvml {

Status XidSet::open(const Target& target) {
  const Library& nvml = target.nvml;
  unsigned long long supported = 0;
  Status status = nvml.nvmlDeviceGetSupportedEventTypes(target.handle, &supported);
  if (!ok(status)) return status;
  if (!(supported & nvmlEventTypeXidCriticalError)) return NVML_ERROR_NOT_SUPPORTED;

  nvmlEventSet_t fresh = nullptr;
  if (status = nvml.nvmlEventSetCreate(&fresh); !ok(status)) return status;
  status = nvml.nvmlDeviceRegisterEvents(target.handle, nvmlEventTypeXidCriticalError, fresh);
  if (!ok(status)) {
    nvml.nvmlEventSetFree(fresh);
    return status;
  }
  close();
  lease_.emplace();
  nvml_ = &nvml;
  set_ = fresh;
  return NVML_SUCCESS;
}

void XidSet::close() {
  if (set_) nvml_->nvmlEventSetFree(std::exchange(set_, nullptr));
  lease_.reset();
}

Status XidSet::wait(double seconds, nvmlEventData_t& event) {
  event = {nullptr, 0, 0, ~0U, ~0U};  // The older call does not write the two MIG ids.
  const auto milliseconds = static_cast<unsigned>(seconds * 1000);
  const Status status = nvml_->nvmlEventSetWait_v2
                            ? nvml_->nvmlEventSetWait_v2(set_, &event, milliseconds)
                            : nvml_->nvmlEventSetWait(set_, &event, milliseconds);
  // Another library has shut NVML down, and the set has gone with it.
  if (status == NVML_ERROR_UNINITIALIZED) set_ = nullptr;
  return ok(status) && event.eventType != nvmlEventTypeXidCriticalError ? NVML_ERROR_TIMEOUT
                                                                        : status;
}

}  // namespace gpuprobe::nvml
