#include "usage/ends.hpp"

#include <utility>

#include "sampling/metering.hpp"

namespace gpuprobe::usage {

Ends::Ends(std::shared_ptr<const reading::Plan> plan, reading::Devices devices,
           std::vector<bool> reads_counter)
    : reading::Readout(std::move(plan), std::move(devices)),
      reads_counter_(std::move(reads_counter)),
      counters_(devices_.size()) {
  for (std::size_t device = 0; device < devices_.size(); ++device) {
    if (reads_counter_[device])
      cost_ += reading::plan_of(reading::kEnergy)->cost(*devices_[device], workers::Lane::kQuick);
  }
}

std::optional<nvml::Reading> Ends::counter(std::size_t device) const {
  if (!reads_counter_[device]) return std::nullopt;
  return has_answered(device) ? counters_[device] : nvml::Reading::failed(nvml::kSilent);
}

void Ends::read_first(std::size_t device) {
  if (!reads_counter_[device]) return sampling::refresh_meter(*devices_[device]);
  sampling::prepare_meter(*devices_[device]);
  counters_[device] = reading::read_directly(reading::kEnergy, *devices_[device]);
}

}  // namespace gpuprobe::usage
