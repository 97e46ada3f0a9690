// One reading of some devices by their workers, which the caller may give up on.
#pragma once

#include <memory>
#include <vector>

#include "reading/plan.hpp"
#include "workers/worker.hpp"

namespace gpuprobe::reading {

class Readout : public workers::Batch {
 public:
  Readout(std::shared_ptr<const Plan> plan, Devices devices, Reuse reuse = {});

  // With `skips_hung`, a device whose worker is already hung is not asked.
  void start(bool skips_hung = false);

  // By device, then by metric. What has not been answered is nvml::kSilent.
  std::vector<Reading> collect() const;

  // The seconds that its costly calls can be expected to take, one after another.
  double cost() const { return cost_; }

  // Whether the answer can be expected within a millisecond.
  bool is_quick() const { return is_urgent_; }
  const Plan& plan() const { return *plan_; }

 protected:
  // On the device's worker, after its quick metrics.
  virtual void read_more(std::size_t /*device*/) {}
  bool has_answered(std::size_t device) const { return is_answered_[2 * device]; }

  const std::shared_ptr<const Plan> plan_;
  const Devices devices_;
  double cost_ = 0;

 private:
  void run(std::size_t job) override;
  Reading* readings_of(std::size_t job) { return &readings_[job / 2 * plan_->metrics().size()]; }

  const Reuse reuse_;
  std::vector<Reading> readings_;
  std::vector<std::atomic<bool>> is_answered_;  // By job, two for each device.
};

}  // namespace gpuprobe::reading
