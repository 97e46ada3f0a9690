// What the GPUs did during some blocks of time: a window's one, or a timeline's for each name.
//
// A block can open and close many times, and costs the same however many GPUs there are. It only
// counts its time, which is multiplied out with a value when that is about to change.
#pragma once

#include <map>
#include <vector>

#include "sampling/sampler.hpp"
#include "usage/meter.hpp"

namespace gpuprobe::usage {

// A value of one metric of one device. A cell is by device, then by metric.
struct Sample {
  std::size_t cell;
  double value;  // NaN for a read that failed.
  double time;
  double late_at;  // From then on it no longer stands for the present.
};

// The sampler's latest value, for that cell and as of that time.
Sample latest_sample(const sampling::Sampler& sampler, std::size_t metric, std::size_t device,
                     std::size_t cell, double time);
Sample sample_in(const sampling::Sampler& sampler, const sampling::Answer& answer,
                 std::size_t metric, std::size_t cell);

// One cell, while a block was open. gpuprobe/_usage/sums.py has the same fields.
struct Tally {
  double peak = nvml::kNoValue;  // For flags, every bit that was seen.
  double integral = 0;           // Over time. For flags, the time with any set. A counter's rise.
  double seconds = 0;            // For which there was a value.
  double change = 0;             // For flags, the bits that came on. NaN if a counter was reset.
  std::map<std::uint64_t, double> seconds_by_flags;
};

// Its times are on the clock of os::now(), and come in order.
class Accumulator {
 public:
  // `reach` is as for a Meter. Without `has_energy`, it has none.
  Accumulator(reading::Devices devices, std::vector<reading::MetricId> metrics, bool has_energy,
              double reach = 0);

  // Blocks are numbered from 0. One is open while it has begun more often than it has ended.
  void begin(std::size_t number, double time);
  void end(std::size_t number, double time);
  void take(const Sample& sample);
  // Brings the sums up to that time. It is to be called every second or so.
  void settle(double time);
  // The same for good: the energies no longer depend on what the histories hold.
  void finish(double time);

  // As of the last time given.
  double covered(std::size_t number) const { return blocks_[number].covered_by(now_); }
  Tally tally(std::size_t number, std::size_t cell) const;
  Energy energy(std::size_t number, std::size_t device) const;
  // The blocks whose sums may still change.
  const std::vector<std::size_t>& active() const { return active_; }
  // The last sample that had a value, and whether that still stands.
  const Sample& last_known(std::size_t cell) const { return cells_[cell].last_known; }
  bool stands(std::size_t cell) const { return cells_[cell].stands; }
  std::size_t device_count() const { return devices_.size(); }

 private:
  struct Cell {
    const reading::Metric* metric;
    Sample last_known{0, nvml::kNoValue, -os::kNever, os::kNever};
    bool stands = false;
  };
  struct Sum : Tally {
    double covered = 0;  // As much of its block's time as it has.
    double first = nvml::kNoValue;
  };
  // A stretch for which a block was open, with a meter for each device.
  struct Stretch {
    std::vector<Meter> meters;
    double ended_at;
  };
  struct Block {
    std::uint64_t open = 0;
    double open_since = 0;
    double covered = 0;  // Before `open_since`.
    double brief = 0;    // The part of that which `energies` lack.
    bool is_active = false;
    std::vector<Sum> sums;
    std::vector<Energy> energies;
    std::vector<Meter> meters;  // Made once it has been open for a while.
    std::vector<Stretch> unsettled;

    double covered_by(double time) const {
      return covered + (open ? std::max(0.0, time - open_since) : 0);
    }
  };

  void advance(double time);
  void replace(const Sample& sample);
  void hold(Sum& sum, const Cell& cell, double value, double covered) const;
  bool settle(Block& block);
  std::vector<Meter> meters_of(const Block& block) const;

  const reading::Devices devices_;
  bool has_energy_;
  const double reach_;
  std::vector<Cell> cells_;
  std::vector<Block> blocks_;
  std::vector<std::size_t> active_;
  double now_ = 0;
  double first_late_at_ = os::kNever;
};

}  // namespace gpuprobe::usage
