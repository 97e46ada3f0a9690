// What a sampler has read: the latest value of each metric of each device, and a ring of rows.
// Its tick scheduler decides when to read, and the devices' workers do the reading.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "reading/plan.hpp"
#include "sampling/ring.hpp"

namespace gpuprobe::sampling {

// The one rule for lateness: the seconds for which a value stands, if it is read at that interval.
constexpr double time_until_late(double interval, workers::Lane lane) {
  return 2 * interval + workers::patience(lane);
}

// One device's answer to one plan. `readings` is by the sampler's metrics.
struct Answer {
  std::size_t device;
  workers::Lane lane;
  const reading::Plan& plan;
  const nvml::Reading* readings;
  double posted_at;  // When the worker was asked,
  double ended_at;   // and when it had answered.
  bool was_hung;     // Whether the worker hung at any time between the two.
};

class Listener {
 public:
  // Called under the sampler's lock, so it must be quick and must not call the driver.
  virtual void on_answer(const Answer& answer) = 0;

 protected:
  ~Listener() = default;
};

// Its threads share its ownership, so nobody has to wait for one that hangs in the driver.
class Sampler : public std::enable_shared_from_this<Sampler> {
 public:
  enum class Phase { kNew, kStarting, kRunning, kEnded };

  enum class Pace {
    kExact,       // The caller named the metric and its interval.
    kBudgeted,    // While it is costly, it is read as often as the budget allows.
    kBackground,  // The same, and then not for the first or the last sample either.
  };

  struct Cell {
    std::atomic<double> value{nvml::kNoValue};
    std::atomic<nvml::Status> status{nvml::kSilent};
    std::atomic<double> asked_at{-os::kNever};  // Stored last, so the value is at least this new.
    std::atomic<double> rationed_to{0};         // The budget's interval, while that applies.

    void store(const nvml::Reading& reading) {
      status.store(reading.status, std::memory_order_release);
      value.store(reading.value, std::memory_order_release);
      asked_at.store(reading.time, std::memory_order_release);
    }
  };

  struct DeviceState {
    std::atomic<std::uint64_t> failures{0};
    std::atomic<nvml::Status> last_failure{NVML_SUCCESS};
    std::atomic<double> answered_at{-os::kNever};
    std::atomic<double> answered_at_awake{-os::kNever};  // The same, by os::awake_now().
    // By lane, quick or slow: when the question that is now outstanding was put.
    std::atomic<double> waiting_since[2] = {os::kNever, os::kNever};

    std::atomic<double>& waiting(workers::Lane lane) {
      return waiting_since[lane == workers::Lane::kSlow];
    }
    double waiting(workers::Lane lane) const { return waiting_since[lane == workers::Lane::kSlow]; }
  };

  // The ring has only the first `recorded` of the metrics.
  Sampler(reading::Devices devices, std::vector<reading::MetricId> metrics,
          std::vector<double> intervals, std::vector<Pace> paces, std::size_t capacity,
          std::size_t recorded);

  // It runs while its owner or a window holds it. None of these waits, and none runs Python code,
  // so a signal handler can call them at any moment. It has an owner only once.
  bool own();
  void disown(bool for_good);
  // False if it has stopped for good.
  bool hold();
  // With `sample_first`, the last holder has every metric read once more.
  void release(bool sample_first);
  // For good, whoever holds it.
  void abandon();

  // Whether, by the time `until`, it has its first sample; and whether its thread has ended, or is
  // wanted again. A forked child has nothing to wait for.
  bool wait_until_running(double until);
  bool wait_until_ended(double until);
  Phase phase() const { return is_inherited() ? Phase::kEnded : phase_.load(); }
  bool is_inherited() const { return origin_.is_inherited(); }
  bool is_wanted() const { return is_wanted_ && !is_inherited(); }
  bool is_owned() const { return is_owned_ && is_wanted(); }
  std::size_t holds() const { return holds_; }

  // From now on it ends by itself, once nobody has held it for as long as an idle worker lives.
  void linger();
  // Ends those that linger and are not held. It waits only for those that do not hang.
  static void end_lingering();

  // From now on it keeps the devices' power histories going: between its ticks too, while it has a
  // listener.
  void start_polling_power() { polls_power_ = true; }

  // Takes over a value that somebody else has read since its own.
  void adopt_recent(std::size_t at);

  // Runs `work` while no answer comes in. A forked child has no threads, and leaves the lock alone.
  template <typename Work>
  void between_answers(Work&& work) {
    std::unique_lock lock(mutex_, std::defer_lock);
    if (!is_inherited()) lock.lock();
    work();
  }
  // From within between_answers().
  void add(Listener& listener);
  void remove(Listener& listener);

  const reading::Devices& devices() const { return devices_; }
  const std::vector<reading::MetricId>& metrics() const { return metrics_; }
  const std::vector<double>& intervals() const { return intervals_; }
  std::size_t cell_at(std::size_t metric, std::size_t device) const {
    return metric * devices_.size() + device;
  }
  std::size_t cell_count() const { return cells_.size(); }
  const Cell& cell(std::size_t at) const { return cells_[at]; }
  // How often a metric of a device is read now.
  double interval(std::size_t metric, std::size_t device) const {
    return std::max(intervals_[metric], cells_[cell_at(metric, device)].rationed_to.load());
  }
  double time_until_late(std::size_t metric, std::size_t device) const;
  const DeviceState& state(std::size_t device) const { return states_[device]; }

  // A row is the time, then the cells, then when each counter's cell was read.
  const Ring& ring() const { return ring_; }
  std::uint64_t missed_ticks() const { return missed_ticks_.load(); }
  // Seconds since the device that has been quiet the longest answered.
  double age() const;
  bool is_stale() const;
  // Whether a question of this sampler's waits for a worker that is hung.
  bool is_silent(std::size_t device, workers::Lane lane) const {
    return awaited(device, lane).is_hung;
  }
  bool is_silent(std::size_t device) const {
    return is_silent(device, workers::Lane::kQuick) || is_silent(device, workers::Lane::kSlow);
  }

 private:
  friend class Budget;
  friend class TickScheduler;

  // That worker's status while this sampler waits for it, and else an idle one's.
  workers::WorkerStatus awaited(std::size_t device, workers::Lane lane) const;
  void void_rationed(std::size_t device);
  void publish(const Answer& answer);
  void push_row(double time, std::vector<double>& row);
  void note_running();
  // At the end of a run. Whether it has been held again meanwhile.
  bool runs_again();
  // These two need the lock.
  void run();
  void stop(bool sample_first);
  // Sleeps until then, or until the power is due, and says whether it is to go on.
  bool rest(double until);

  const reading::Devices devices_;
  const std::vector<reading::MetricId> metrics_;
  const std::vector<double> intervals_;
  const std::vector<Pace> paces_;
  const std::size_t recorded_;
  const double tick_;  // The shortest interval.
  const os::Origin origin_;

  Ring ring_;
  std::vector<Cell> cells_;
  std::vector<DeviceState> states_;
  std::atomic<std::uint64_t> answers_{0};
  std::atomic<std::uint64_t> missed_ticks_{0};
  std::atomic<bool> polls_power_{false};
  std::atomic<bool> polls_between_ticks_{false};

  // Guards what follows, and writes to the cells. Held across no driver call, and only
  // the locks of the power histories, the thread pool and the clock are taken under it.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<Phase> phase_{Phase::kNew};
  std::atomic<bool> is_stopping_{false};
  std::atomic<bool> samples_before_stopping_{false};
  bool lingers_ = false;
  bool is_spent_ = false;
  std::atomic<bool> is_wanted_{false};
  std::atomic<bool> is_owned_{false};
  std::atomic<std::size_t> holds_{0};
  double released_at_ = 0;
  std::vector<Listener*> listeners_;
};

}  // namespace gpuprobe::sampling
