// Reads metrics on a thread of its own, which knows nothing of Python.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "nvml/metrics.hpp"
#include "nvml/ring.hpp"

namespace gpuprobe::nvml {

// Seconds on the clock of Python's time.monotonic().
double now();

// One pass over the devices. `row` is the time, then a cell for each device of each metric.
struct Sample {
  std::vector<double> row;
  std::vector<bool> is_fresh;  // By metric. The cells of the others repeat their last value.
};

class Listener {
 public:
  // Called under the sampler's lock, so it must be quick and must not call the driver.
  virtual void on_sample(const Sample& sample) = 0;

 protected:
  ~Listener() = default;
};

// The thread shares ownership, so nobody has to wait for it when it hangs in the driver.
class Sampler : public std::enable_shared_from_this<Sampler> {
 public:
  enum class Phase { kNew, kStarting, kRunning, kEnded };

  struct Failures {
    std::atomic<std::uint64_t> count{0};
    std::atomic<Status> last{NVML_SUCCESS};
  };

  Sampler(std::vector<std::shared_ptr<Device>> devices, std::vector<const Metric*> metrics,
          std::vector<double> intervals, std::size_t capacity);

  // False if it has been started or stopped before.
  bool start();
  // Does not wait. With `sample_first`, the thread reads every metric once more.
  void request_stop(bool sample_first);
  // Whether it got at least that far in time. In a forked child it has ended.
  bool wait_for(Phase phase, double seconds);
  Phase phase() const { return is_inherited() ? Phase::kEnded : phase_.load(); }

  void add(Listener& listener);
  void remove(Listener& listener);

  const std::vector<std::shared_ptr<Device>>& devices() const { return devices_; }
  const std::vector<const Metric*>& metrics() const { return metrics_; }
  std::size_t cell(std::size_t metric, std::size_t device) const {
    return metric * devices_.size() + device;
  }
  double latest(std::size_t cell) const { return latest_[cell].load(std::memory_order_relaxed); }

  const Ring& ring() const { return ring_; }
  // Marks the rows before `row` as read, and returns the previous mark.
  std::uint64_t mark_read(std::uint64_t row);

  std::uint64_t missed_ticks() const { return missed_ticks_.load(); }
  const Failures& failures(std::size_t device) const { return failures_[device]; }
  double age() const { return now() - sampled_at_.load(); }
  // A longer time without a sample is the driver hanging, and not the schedule.
  double patience() const { return 2 * tick_ + 0.5; }
  bool is_stale() const { return age() > patience(); }

 private:
  // A child has no thread, and the lock may have been held when it was forked.
  bool is_inherited() const { return fork_depth_ != session::fork_depth(); }

  void run();
  void take(Sample& sample);
  void enter(Phase phase);

  const std::vector<std::shared_ptr<Device>> devices_;
  const std::vector<const Metric*> metrics_;
  const std::vector<double> intervals_;
  const double tick_;  // The shortest interval.
  const unsigned fork_depth_ = session::fork_depth();

  Ring ring_;
  std::vector<std::atomic<double>> latest_;
  std::vector<Failures> failures_;
  std::atomic<double> sampled_at_;
  std::atomic<std::uint64_t> missed_ticks_{0};
  std::atomic<std::uint64_t> read_up_to_{0};

  // Guards what follows. Held across no driver call, and nothing else is locked under it.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<Phase> phase_{Phase::kNew};
  bool stopping_ = false;
  bool sample_before_stopping_ = false;
  std::vector<Listener*> listeners_;
};

}  // namespace gpuprobe::nvml
