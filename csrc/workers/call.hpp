// One call that a worker makes for a caller who stays until it has ended.
#pragma once

#include <exception>

#include "workers/worker.hpp"

namespace gpuprobe::workers {

class Call final : public Batch {
 public:
  // `work` may refer to the caller's stack.
  explicit Call(std::function<void()> work) : Batch(1), work_(std::move(work)) {}

  enum class State { kDone, kRunning, kWithdrawn };
  // Spins until then at most. If it is still running, the caller must wait().
  State make_by(double until);
  // Once it is done.
  double seconds() const { return seconds_; }
  void rethrow_failure() const;

 private:
  void run(std::size_t job) override;

  const std::function<void()> work_;
  double seconds_ = 0;
  std::exception_ptr failure_;
  std::atomic<bool> is_taken_{false};  // By the worker, or back by the caller.
};

}  // namespace gpuprobe::workers
