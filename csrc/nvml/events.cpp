#include "nvml/events.hpp"

#include <algorithm>
#include <utility>

#include "nvml/facts.hpp"
#include "os/clock.hpp"

namespace gpuprobe::nvml {
namespace {

// From driver 565, the Xids that put a GPU out of reach can come by the second route, or by both.
constexpr unsigned long long kRoutes =
    nvmlEventTypeXidCriticalError | nvmlEventTypeGpuUnavailableError;
constexpr unsigned long long kUnknownXid = 999;  // As NVML has it on the first route.
constexpr double kLongestEcho = 5;
constexpr std::size_t kMostReports = 256;

}  // namespace

Status XidSet::open(const Target& target) {
  const Library& nvml = target.nvml;
  unsigned long long supported = 0;
  Status status = nvml.nvmlDeviceGetSupportedEventTypes(target.handle, &supported);
  if (!ok(status)) return status;
  if (!(supported & nvmlEventTypeXidCriticalError)) return NVML_ERROR_NOT_SUPPORTED;

  nvmlEventSet_t fresh = nullptr;
  if (status = nvml.nvmlEventSetCreate(&fresh); !ok(status)) return status;
  status = nvml.nvmlDeviceRegisterEvents(target.handle, supported & kRoutes, fresh);
  if (status == NVML_ERROR_NOT_SUPPORTED)
    status = nvml.nvmlDeviceRegisterEvents(target.handle, nvmlEventTypeXidCriticalError, fresh);
  if (!ok(status)) {
    nvml.nvmlEventSetFree(fresh);
    return status;
  }
  close();
  lease_.emplace();
  nvml_ = &nvml;
  gpu_ = target.handle;
  set_ = fresh;
  return NVML_SUCCESS;
}

void XidSet::close() {
  if (set_) nvml_->nvmlEventSetFree(std::exchange(set_, nullptr));
  lease_.reset();
}

// A layer in front of the driver may have two handles for one GPU.
bool XidSet::is_own(nvmlDevice_t device) const {
  if (!device || device == gpu_) return true;
  std::string theirs, ours;
  return ok(read_uuid(*nvml_, device, theirs)) && ok(read_uuid(*nvml_, gpu_, ours)) &&
         theirs == ours;
}

Status XidSet::wait(double seconds, nvmlEventData_t& event) {
  const auto milliseconds = static_cast<unsigned>(seconds * 1000);
  event = {nullptr, 0, 0, ~0U, ~0U};  // The older call does not write the two MIG ids.
  const Status status = nvml_->nvmlEventSetWait_v2
                            ? nvml_->nvmlEventSetWait_v2(set_, &event, milliseconds)
                            : nvml_->nvmlEventSetWait(set_, &event, milliseconds);
  // Another library has shut NVML down, and the set has gone with it.
  if (status == NVML_ERROR_UNINITIALIZED) set_ = nullptr;
  if (!ok(status)) return status;
  if (!(event.eventType & kRoutes)) return NVML_ERROR_TIMEOUT;
  if (event.eventData == 0) event.eventData = kUnknownXid;
  if (is_own(event.device)) event.device = gpu_;
  return status;
}

bool XidEchoes::is_echo(const XidSet& heard_by, const nvmlEventData_t& event) {
  const double now = os::now();
  const Path path{&heard_by, event.eventType};
  for (Report& report : reports_) {
    if (report.xid != event.eventData || now >= report.time + kLongestEcho) continue;
    if (std::count(report.paths.begin(), report.paths.end(), path)) continue;
    report.paths.push_back(path);
    return true;
  }
  reports_.push_back({event.eventData, now, {path}});
  if (reports_.size() > kMostReports) reports_.pop_front();
  return false;
}

}  // namespace gpuprobe::nvml
