// Time as seconds in a double, on the clock of Python's time.monotonic().
#pragma once

#include <algorithm>
#include <chrono>
#include <ctime>
#include <limits>

namespace gpuprobe::os {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr double kNever = std::numeric_limits<double>::infinity();

inline double now() { return Seconds(Clock::now().time_since_epoch()).count(); }

// The same as of the kernel's last tick, some milliseconds ago at most, in a quarter of the time.
inline double coarse_now() {
#ifdef CLOCK_MONOTONIC_COARSE
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
#else
  return now();
#endif
}

// For a timed wait. The clock cannot hold kNever, so this is at most a week away.
inline Clock::time_point at(double time) {
  const double bounded = std::clamp(time, 0.0, now() + 7 * 86400);
  return Clock::time_point(std::chrono::ceil<Clock::duration>(Seconds(bounded)));
}

}  // namespace gpuprobe::os
