// Time in which the whole process stood still, as after Ctrl-Z. The driver is not to blame for it.
#pragma once

#include <atomic>

#include "os/clock.hpp"

namespace gpuprobe::os {
namespace suspension {

constexpr double kShortest = 1;  // Seconds. A busy host delays a thread by less.
inline std::atomic<double> total{0};
inline std::atomic<double> ended_at{0};

}  // namespace suspension

// The seconds of all the suspensions that some thread has noticed.
inline double time_suspended() { return suspension::total.load(); }

// A clock that stops during those.
inline double awake_now() { return now() - time_suspended(); }

// For a thread that has slept, and should have woken by `due`.
inline void note_waking(double due) {
  const double woke_at = now();
  if (woke_at - due < suspension::kShortest) return;
  // Several threads can notice one suspension, and each adds only what the others have not.
  const double seconds = woke_at - std::max(due, suspension::ended_at.exchange(woke_at));
  double before = suspension::total.load();
  while (seconds > 0 && !suspension::total.compare_exchange_weak(before, before + seconds)) {
  }
}

}  // namespace gpuprobe::os
