#include "python/plain_call.hpp"

#include <algorithm>
#include <utility>

#include "workers/call.hpp"

namespace gpuprobe::python {
namespace {

// Seconds. Waking a worker is quicker than this.
constexpr double kSlowReturn = 250e-6;
// Seconds for which the caller keeps the GIL. A few of the drop-in's calls take over half of it.
constexpr double kLongestPlainHold = 2e-3;
// Only giving up the GIL shows whether that is still slow. So it is tried once the workers have
// taken this many times as long as it did, or once the other threads are idle.
constexpr double kTurnsOfWorkers = 20, kLongestTurn = 0.1;
constexpr double kMostLateness = 8e-3;  // More than the kernel delays one hand-over.
constexpr double kLookEvery = 0.1, kIdleShare = 0.25;

// The GIL guards it.
struct {
  double allowance = 0;  // Seconds that the workers may still take.
  double looked_at = 0;
  double others_cpu = 0;  // As of then.
  double lateness = 0;    // The workers', of late.
  double no_workers_until = 0;
} contention;

void look_at_other_threads(double now) {
  const double used = os::cpu_seconds_of_other_threads();
  const double share = (used - std::exchange(contention.others_cpu, used)) /
                       (now - std::exchange(contention.looked_at, now));
  if (share < kIdleShare) contention.allowance = 0;
}

// With more busy processes than cores, a hand-over waits for the kernel as long as for the GIL.
void note_hand_over(double seconds, double now) {
  contention.lateness = std::max(0.0, contention.lateness + seconds - kSlowReturn);
  if (contention.lateness > kMostLateness)
    contention.no_workers_until = now + kTurnsOfWorkers * std::exchange(contention.lateness, 0);
}

// False if no worker has begun it in time.
bool call_by_worker(const std::function<void()>& work, double began_at) {
  nvml::session::prepare();
  const auto call = std::make_shared<workers::Call>(std::cref(work));
  using Reached = workers::Call::State;
  const Reached state = call->make_by(began_at + kLongestPlainHold);
  const double now = os::now(), seconds = now - began_at;
  contention.allowance -= seconds;
  if (state == Reached::kRunning) {
    without_gil([&] {
      while (!call->wait(os::kNever)) {
      }
    });
  } else {
    note_hand_over(seconds - (state == Reached::kDone ? call->seconds() : 0), now);
  }
  if (state == Reached::kWithdrawn) return false;
  call->rethrow_failure();
  return true;
}

}  // namespace

void call_watching_the_gil(const std::function<void()>& work) {
  double now = os::now();
  if (contention.allowance > 0 && now > contention.looked_at + kLookEvery)
    look_at_other_threads(now);
  if (contention.allowance > 0 && now > contention.no_workers_until && call_by_worker(work, now))
    return;

  const double done_at = without_gil([&] { return work(), os::now(); });
  now = os::now();
  if (now - done_at > kSlowReturn) {
    calls_to_watch = kCallsWatched;
    contention.allowance = std::min(kTurnsOfWorkers * (now - done_at), kLongestTurn);
    contention.looked_at = now;
    contention.others_cpu = os::cpu_seconds_of_other_threads();
  } else if (calls_to_watch > 0) {
    --calls_to_watch;
  }
}

}  // namespace gpuprobe::python
