// One reading of some devices by their workers, which the caller may give up on.
#pragma once

#include <memory>
#include <vector>

#include "engine/plan.hpp"
#include "engine/worker.hpp"

namespace gpuprobe::engine {

// Lets each device keep what was read of it, for callers that accept a recent value.
void keep_recent(const Plan& plan, Device& device, Lane lane, const Reading* readings,
                 double asked_at);

class Readout final : public Batch {
 public:
  Readout(std::shared_ptr<const Plan> plan, Devices devices);

  // With `skips_hung`, a device whose worker is already hung is not asked.
  void start(bool skips_hung = false);

  // By device, then by metric. What has not been answered is nvml::kSilent.
  std::vector<Reading> collect() const;

  // When the device's quick metrics were answered, or NaN.
  double answered_at(std::size_t device) const {
    return answered_at_[2 * device] != 0 ? answered_at_[2 * device].load() : nvml::kNoValue;
  }

  // Whether the answer can be expected within a millisecond.
  bool is_quick() const { return is_urgent_; }
  const Plan& plan() const { return *plan_; }

 private:
  void run(std::size_t job) override;

  const std::shared_ptr<const Plan> plan_;
  const Devices devices_;
  std::vector<Reading> readings_;
  std::vector<std::atomic<double>> answered_at_;  // By job, two for each device; 0 until then.
};

}  // namespace gpuprobe::engine
