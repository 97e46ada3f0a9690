// When one sampler makes its costly calls.
//
// The costly calls that this process's samplers make of a GPU share a small part of the time
// equally. Each is made alone, between two ticks, with a pause after it.
#pragma once

#include <optional>
#include <vector>

#include "sampling/sampler.hpp"

namespace gpuprobe::sampling {

// How often a GPU's budget allows costly calls that take these seconds together.
double affordable_interval(double cost);

class Budget {
 public:
  // One driver call, and the sampler's metrics that it answers.
  struct Call {
    std::size_t device;
    std::size_t metric;  // The first of them.
    reading::Plan::Subset metrics;
  };

  explicit Budget(Sampler& sampler);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  // Follows the costs as they are now, and tells the sampler's cells how often each is read.
  void review();
  // The device's metrics that are read in their turn, and not at a tick.
  const reading::Plan::Subset& rationed(std::size_t device) const {
    return accounts_[device].rationed;
  }

  // When there may next be a call to make.
  double next_at() const { return turn_ ? turn_at_ : due_at_; }
  // The call to make now, if any. It counts as made.
  std::optional<Call> take(double now);

 private:
  struct Account {
    reading::Plan::Subset rationed;
    std::vector<Call> calls;
    std::atomic<std::size_t>* sharers;  // The costly calls of this GPU, in all samplers.
  };

  void list_calls(std::size_t device, const reading::Plan::Subset& rationed);
  double cost_of(const Call& call) const;
  double& made_at(const Call& call) { return made_at_[sampler_.cell_at(call.metric, call.device)]; }

  Sampler& sampler_;
  std::vector<Account> accounts_;  // By device.
  std::vector<double> made_at_;    // By cell.
  std::optional<Call> due_;        // The one that is due first.
  double due_at_ = os::kNever;
  std::optional<Call> turn_;  // The one for which a moment has been booked.
  double turn_at_ = 0;
};

}  // namespace gpuprobe::sampling
