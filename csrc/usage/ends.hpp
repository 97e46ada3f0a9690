// One end of a window: its metrics, and the energy counter of the devices that are to read it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "reading/readout.hpp"

namespace gpuprobe::usage {

class Ends final : public reading::Readout {
 public:
  // `plan` does not have the counter.
  Ends(std::shared_ptr<const reading::Plan> plan, reading::Devices devices,
       std::vector<bool> reads_counter, bool polls_power);

  // Nothing, for a device that was not to read it.
  std::optional<nvml::Reading> counter(std::size_t device) const;

 private:
  void read_more(std::size_t device) override;

  const std::vector<bool> reads_counter_;
  const bool polls_power_;
  std::vector<nvml::Reading> counters_;
};

}  // namespace gpuprobe::usage
