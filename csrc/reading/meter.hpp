// A GPU's energy at any moment, without asking the driver.
//
// The driver's counter is costly, and moves in steps. So the meter integrates the power, which is
// cheap, and is corrected at each reading of the counter, whoever makes it. It only does sums:
// sampling/metering.hpp does the reading.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "nvml/sources/source.hpp"
#include "os/clock.hpp"

namespace gpuprobe::reading {

class Meter {
  // The time from one reading of the counter to the next, and the error that the next showed.
  struct Stretch {
    double began_at;
    double ended_at = os::kNever;
    double error = 0;
  };

 public:
  // The meter at one moment. Only differences between two marks mean anything.
  struct Mark {
    double time = 0;
    double integral = 0;              // Of the power alone.
    double estimate = 0;              // With every correction so far, so it can jump either way.
    double shown = 0;                 // With the corrections spread out, so it never runs backward.
    double counter = nvml::kNoValue;  // Its last reading.
    unsigned gaps = 0;                // Counts the moments at which the power was not known.
    unsigned faults = 0;              // Counts the counter's resets, jumps and freezes.
    std::shared_ptr<const Stretch> stretch;
  };

  struct Used {
    double joules = nvml::kNoValue;
    bool is_counted = false;  // The counter was read at the end, and is believed.
    bool is_disbelieved = false;
  };

  // It ignores the counter until then, so a meter that nobody uses costs nothing.
  void start() { is_started_ = true; }
  bool is_started() const { return is_started_.load(std::memory_order_relaxed); }
  // `mean_watts` is by the sensor that averages. Each is NaN for a read that failed.
  void take_power(double watts, double mean_watts, double time);
  void take_counter(double joules, double asked_at, double ended_at) {
    if (is_started()) correct({joules, asked_at, ended_at});
  }

  // The two ends of a window.
  Mark open(double time);
  Mark close(double time);
  // From `start` to `end`. With `was_read`, the counter has been read since `end`.
  Used between(const Mark& start, const Mark& end, bool was_read);
  // What the counter would show at that mark, if it did not step; NaN if there is none.
  double as_counter(const Mark& mark);

  struct State {
    double sensed_at;
    bool is_running;      // It has known the power ever since its last correction.
    double corrected_at;  // -os::kNever if it has had no counter.
    bool knows_steps;  // Whether the counter moves in steps shows in two readings close together.
  };
  State state(double time);

 private:
  struct Count {
    double joules;
    double asked_at;
    double ended_at;
    // The meter's own at `ended_at`.
    double estimate = 0;
    double watts = 0;
  };
  // Of what has to be added to the estimate to give the counter's scale.
  struct Range {
    double low;
    double high;
  };
  enum class Steps { kUnknown, kNone, kSome };

  void advance(double time);
  void correct(Count count);
  void learn_steps(const Count& last, const Count& count);
  bool falls_short(const Count& count);
  bool is_faulty(const Count& last, const Count& count);
  Range offset_from(const Count& count) const;
  double error_from(const Count& last, const Count& count);
  static double in_hindsight(const Mark& mark);

  std::atomic<bool> is_started_{false};
  // All the rest is guarded by one lock for the process's meters.
  Mark now_;
  double debt_ = 0;  // Corrections that `shown` has still to take in.
  double bias_ = 0;  // Watts that the power sensor misses: it sees a quarter of the time.
  double last_error_ = 0;
  double doubt_ = 0;  // Joules that the largest change since the last correction may account for.
  std::size_t windows_ = 0;
  double closed_at_ = -os::kNever;

  double watts_ = 0;
  double mean_watts_ = 0;
  double least_watts_ = 0;  // By either sensor, since `base_`.
  double sensed_at_ = -os::kNever;
  double changed_at_ = -os::kNever;
  // The sensors took a step between these two times, and take another every 0.1 s from then.
  std::optional<Range> step_;
  Steps steps_ = Steps::kUnknown;

  std::optional<Count> last_;
  std::optional<Count> base_;  // A reading from which its rise is compared with the power.
  bool is_short_ = false;
  double moved_at_ = 0;
  bool is_frozen_ = false;
  unsigned gaps_when_counted_ = 0;
  Range offset_{};
  std::shared_ptr<Stretch> stretch_;
};

}  // namespace gpuprobe::reading
