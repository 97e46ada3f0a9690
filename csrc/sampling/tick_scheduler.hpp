// A sampler's own thread. At each tick it gives the workers what is due, and then writes a row.
// Between ticks it gives them the budget's calls. It never calls the driver, so a GPU that hangs
// does not stop it.
#pragma once

#include <memory>

#include "os/awake_clock.hpp"
#include "sampling/budget.hpp"
#include "sampling/sampler.hpp"

namespace gpuprobe::sampling {

class TickScheduler {
 public:
  explicit TickScheduler(const std::shared_ptr<Sampler>& sampler);
  void run();

 private:
  class Round;

  reading::Plan::Subset due_at(double tick);
  void settle(Round& round, double until, double quiet, bool is_of_all = true);
  double begin();
  bool rest(double until);
  void make(const Budget::Call& call);
  template <typename Due>
  void take_sample(Due&& due_of, bool is_thorough, double next_tick_at);
  bool has_news() const { return sampler_.answers_ != answers_in_rows_; }

  Sampler& sampler_;
  os::DueTime due_time_{os::now()};
  Budget budget_;
  const std::shared_ptr<Round> quick_;
  const std::shared_ptr<Round> slow_;
  reading::Plan::Subset background_;
  std::vector<double> periods_begun_;  // By metric.
  std::vector<double> row_;
  std::uint64_t answers_in_rows_ = 0;
};

}  // namespace gpuprobe::sampling
