// How long the driver takes over one metric of one device, measured each time that it is read.
#pragma once

#include <algorithm>
#include <atomic>

#include "os/clock.hpp"

namespace gpuprobe::reading {

// Seconds. From here on a call is rationed, and its value is reused.
constexpr double kCostly = 100e-6;

// It is the least of the recent times, since a call that queued behind another, or whose thread was
// preempted, took longer than it cost. So one quick call makes it cheap, and only a run of slow
// ones makes it costly. Threads that race lose a measurement at worst.
class Cost {
 public:
  double seconds() const { return std::min(get(earlier_), get(least_)); }
  bool is_costly() const { return seconds() >= kCostly; }

  void assume(double seconds) { set(earlier_, seconds); }

  void note(double seconds, double now) {
    const double least = std::min(get(least_), seconds);
    const int calls = get(calls_) + 1;
    if (calls == 1) set(since_, now);
    const bool is_run = calls >= kFewestCalls && now - get(since_) >= kShortestRun;
    if (is_run) set(earlier_, least);
    set(least_, is_run ? os::kNever : least);
    set(calls_, is_run ? 0 : calls);
  }

 private:
  static constexpr int kFewestCalls = 3;
  static constexpr double kShortestRun = 0.5;

  template <typename Value>
  static Value get(const std::atomic<Value>& cell) {
    return cell.load(std::memory_order_relaxed);
  }
  template <typename Value>
  static void set(std::atomic<Value>& cell, Value value) {
    cell.store(value, std::memory_order_relaxed);
  }

  std::atomic<double> earlier_{0};         // The least of the last whole run of calls,
  std::atomic<double> least_{os::kNever};  // and of the run since.
  std::atomic<double> since_{0};
  std::atomic<int> calls_{0};
};

}  // namespace gpuprobe::reading
