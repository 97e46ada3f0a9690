// What a GPU's power sensors and its energy counter have shown in the last seconds.
//
// The instant power gives the shape of a load, but sees only a part of the time. The mean of the
// last second tells what it has missed. The counter fills the gaps in which nobody read either.
// An entry never changes, and usage/meter.hpp only reads them.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "nvml/sources/source.hpp"
#include "os/clock.hpp"

namespace gpuprobe::reading {

// Seconds. On an A100 or an H100 the sensors move this often, and an instant power is the mean of
// the 25 ms before (arXiv 2312.02741).
constexpr double kSensorStep = 0.1, kSensorSpan = 0.025;

class PowerHistory {
 public:
  // NaN stands for a read that failed.
  struct Poll {
    double time;
    double good_until;
    double watts;
    bool is_instant;  // If not, `watts` may be a mean of a second itself.
    double mean_watts;
    double limit;
  };

  // What the mean shows beyond the instant power of the same second, in watts.
  struct Missed {
    double watts = 0;
    double certain = 0;             // As far as the timing of the changes cannot explain it.
    double worked_out_at = 0;       // The end of that second.
    double of_since = -os::kNever;  // As an entry's, for the whole second.
  };

  struct Entry {
    Poll poll{-os::kNever, -os::kNever, 0, true, nvml::kNoValue, nvml::kNoValue};
    double time = -os::kNever;
    double of_since = 0;  // The power is of no time before this.
    bool is_gap = true;   // The power was not read since the entry before. This has its mean.
    bool is_known = false;
    Missed missed;
    double usual_watts = 0;  // Right over some seconds, for times that the sensors cannot resolve.
    double counter = nvml::kNoValue;  // If it was read just then.
    double counter_excess = 0;  // Watts that the counter's last second shows and no power does.
    // These add up from the first entry on.
    double joules = 0;
    double usual_joules = 0;
    double unknown_seconds = 0;
    unsigned counter_faults = 0;  // It ran backward, jumped or stood still.
  };

  // One for all histories, so that a forked child has a new one. Nothing is locked under it.
  static std::mutex& mutex();

  // Until then it ignores the counter, so one that nobody uses costs nothing.
  void start();
  void take_power(const Poll& poll);
  void take_counter(double joules, double time) {
    if (is_started_.load(std::memory_order_relaxed)) add_counter(joules, time);
  }
  bool has_instant_power() const { return has_instant_power_; }
  // Whether the last poll had that, as its power or as its mean.
  bool has_last(double watts) const;
  double polled_at() const { return polled_at_; }
  double counted_at() const { return counted_at_; }
  // Whether it has said all that it will about that time.
  bool covers(double time) const { return time <= covered_until_; }

  // These need the lock. Entries are numbered from 0 as they come.
  std::uint64_t end() const { return end_; }
  const Entry& operator[](std::uint64_t number) const { return ring_[number % ring_.size()]; }
  std::uint64_t first_after(double time) const;
  // The last entry, brought up to that time.
  Entry at(double time) const;

 private:
  std::uint64_t oldest() const { return end_ - std::min<std::uint64_t>(end_, ring_.size()); }
  void add_counter(double joules, double time);
  void add(const Entry& entry);
  void work_out_missed(Entry& entry) const;
  double counter_excess(const Entry& entry) const;

  std::atomic<bool> is_started_{false};
  std::atomic<double> polled_at_{-os::kNever};
  std::atomic<double> counted_at_{-os::kNever};
  std::atomic<double> covered_until_{-os::kNever};
  std::atomic<bool> has_instant_power_{false};
  std::vector<Entry> ring_;
  std::uint64_t end_ = 0;
  Entry counted_;  // The last that has the counter.
  double counter_moved_at_ = 0;
};

}  // namespace gpuprobe::reading
