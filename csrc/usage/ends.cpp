#include "usage/ends.hpp"

#include <utility>

#include "sampling/power_poll.hpp"

namespace gpuprobe::usage {

Ends::Ends(std::shared_ptr<const reading::Plan> plan, reading::Devices devices,
           std::vector<bool> reads_counter, bool polls_power)
    : reading::Readout(std::move(plan), std::move(devices)),
      reads_counter_(std::move(reads_counter)),
      polls_power_(polls_power),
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

void Ends::read_more(std::size_t device) {
  if (!polls_power_) return;
  reading::Device& gpu = *devices_[device];
  gpu.power_history().start();
  if (reads_counter_[device]) counters_[device] = reading::read_directly(reading::kEnergy, gpu);
  sampling::poll_power(gpu);
}

}  // namespace gpuprobe::usage
