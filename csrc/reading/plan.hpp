// A plan is the sources that some metrics need, worked out once. Reading it calls each source once.
#pragma once

#include <bitset>
#include <memory>
#include <vector>

#include "nvml/sources/gpm.hpp"
#include "reading/catalog.hpp"
#include "reading/device.hpp"

namespace gpuprobe::reading {

using nvml::GpmSamples;
using nvml::Reading;

// How old a value may be, and still be given in place of asking the driver.
struct Reuse {
  double max_age = 0;
  bool within_period = false;  // A costly value may be as old as its sensor's period instead.
};

constexpr double kLongestQuick = 1e-3;  // Seconds.

class Plan {
 public:
  using Subset = std::bitset<kMostMetrics>;  // Of positions in a plan's metrics.

  // It reads only the metrics in `wanted`, and leaves the others' readings alone.
  explicit Plan(std::vector<MetricId> metrics, const Subset& wanted = Subset().set());

  const std::vector<MetricId>& metrics() const { return metrics_; }
  bool uses(workers::Lane lane) const { return !outputs(lane).empty(); }

  // Takes the first of GPM's two samples, so that many devices can share one wait for the second.
  void begin(Device& device, GpmSamples& gpm) const;
  // Fills the readings of the lane's metrics. `readings` has a place for each of metrics().
  void read(Device& device, workers::Lane lane, GpmSamples& gpm, Reading* readings,
            Reuse reuse = {}, const nvml::Library* through = nullptr) const;
  // For a caller in a tight loop: false, or the same as read() of the quick lane but for the clock.
  // That takes a third of a cheap call's time, and is read only once in each of the kernel's ticks.
  bool read_untimed(Device& device, Reading* readings) const;
  // Whether it could fill them all from recent values.
  bool recall(const Device& device, workers::Lane lane, double max_age, Reading* readings) const;
  // The seconds that read() can be expected to spend on costly calls.
  double cost(const Device& device, workers::Lane lane, Reuse reuse = {}) const;
  bool is_quick(const Device& device, Reuse reuse = {}) const {
    return !uses(workers::Lane::kSlow) &&
           cost(device, workers::Lane::kQuick, reuse) < kLongestQuick;
  }

  // Calls `visit(position)` for each metric that read() fills.
  template <typename Visit>
  void for_each(workers::Lane lane, Visit&& visit) const {
    for (const Output& output : outputs(lane)) visit(output.position);
  }

 private:
  template <bool is_timed>
  class Pass;

  // One source, and the range of `keys_` that it is asked for.
  struct Step {
    const nvml::Source* source;
    std::size_t first;
    std::size_t count;
  };
  // Where a Term's answers are found.
  struct Place {
    std::size_t step;
    std::size_t key;
    std::size_t added_key;
  };
  struct Output {
    std::size_t position;
    MetricId id;
    const Metric* row;
    Place term;
    Place fallback;
  };

  const std::vector<Output>& outputs(workers::Lane lane) const {
    return lane == workers::Lane::kSlow ? slow_ : quick_;
  }
  Place place_of(const Term& term) const;

  std::vector<MetricId> metrics_;
  std::vector<Step> steps_;
  std::vector<unsigned> keys_;
  std::vector<MetricId> owners_;  // By key.
  std::vector<Output> quick_;
  std::vector<Output> slow_;
};

// Reads every device on the calling thread. `readings` is by device, then by metric.
GPUPROBE_APART void read_directly(const Plan& plan, Device* const* devices, std::size_t count,
                                  Reading* readings, Reuse reuse = {});

// The plan for that metric alone.
const std::shared_ptr<const Plan>& plan_of(MetricId id);
Reading read_directly(const Plan& of_one_metric, Device& device);
inline Reading read_directly(MetricId id, Device& device) {
  return read_directly(*plan_of(id), device);
}

}  // namespace gpuprobe::reading
