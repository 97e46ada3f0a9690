#include "workers/call.hpp"

#include "nvml/thread_state.hpp"
#include "workers/thread_pool.hpp"

namespace gpuprobe::workers {

// Each calling thread has a worker of its own. A GPU's could be stuck in another function, which a
// call on the caller's own thread would not wait for.
Call::State Call::make_by(double until) {
  is_urgent_ = true;
  const auto caller = reinterpret_cast<std::uintptr_t>(&nvml::ThreadState::of_this_thread());
  post({{0, {caller, Lane::kQuick}}});
  spin_until(until, [&] { return !is_outstanding(0); });
  if (is_taken_.exchange(true)) return is_outstanding(0) ? State::kRunning : State::kDone;
  withdraw();
  return State::kWithdrawn;
}

void Call::run(std::size_t) {
  using nvml::ThreadState;
  if (ThreadState::of_this_thread().role == ThreadState::Role::kRefusing) return;
  if (is_taken_.exchange(true)) return;
  const double began_at = os::now();
  try {
    work_();
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
  seconds_ = os::now() - began_at;
}

void Call::rethrow_failure() const {
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace gpuprobe::workers
