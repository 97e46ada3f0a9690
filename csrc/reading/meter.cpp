#include "reading/meter.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <utility>

#include "nvml/readings.hpp"
#include "os/fork.hpp"

namespace gpuprobe::reading {
namespace {

// On an A100 or an H100 the counter and the power move this often, and each power is the mean of
// the 25 ms before (arXiv 2312.02741). So a power is on average `kLag` behind the truth.
constexpr double kStep = 0.1;
constexpr double kLag = (kStep + 0.025) / 2;

constexpr double kPowerLasts = 0.5;   // Seconds for which one reading of it stands.
constexpr double kRepayment = 0.5;    // Seconds over which a correction is spread.
constexpr double kBiasGain = 0.8;     // The share of an error that is expected again.
constexpr double kSlowest = 0.5;      // Corrections slow the meter to this share of the power.
constexpr double kLeastShare = 0.85;  // Of the least power seen, a sound counter shows this much.
constexpr double kLongestComparison = 0.7;  // Seconds over which it has to.
constexpr double kResolution = 2e-3;        // The counter's, in joules, with room for its rounding.

// One for all meters, so that a forked child has a new one. Nothing is locked under it.
struct MeterLock {
  std::mutex mutex;
};
std::mutex& meter_mutex() { return os::per_process<MeterLock>().mutex; }

}  // namespace

void Meter::advance(double time) {
  if (time > sensed_at_ + kPowerLasts) ++now_.gaps;
  const double seconds = std::max(0.0, time - now_.time);
  const double rise = std::max(watts_ + bias_, kSlowest * watts_) * seconds;
  const double repaid =
      std::max(-debt_ * std::expm1(-seconds / kRepayment), kSlowest * watts_ * seconds - rise);
  debt_ -= repaid;
  now_.time += seconds;
  now_.integral += watts_ * seconds;
  now_.estimate += rise;
  now_.shown += rise + repaid;
}

void Meter::take_power(double watts, double mean_watts, double time) {
  const std::lock_guard lock(meter_mutex());
  if (time < sensed_at_) return;  // Another thread's is newer.
  advance(time);
  const double before = std::exchange(sensed_at_, std::isnan(watts) ? -os::kNever : time);
  mean_watts_ = mean_watts;
  least_watts_ = std::fmin(least_watts_, std::fmin(watts, mean_watts));
  if (std::isnan(watts) || watts == watts_) return;

  const double unseen = time - before;
  if (unseen <= kPowerLasts) {
    // The change came earlier than it showed. Readings that queued behind other GPUs' may have been
    // too far apart to show the counter's steps, so it has them unless it was seen to have none.
    const bool lags = last_ && steps_ != Steps::kNone;
    double late = (watts - watts_) * (unseen / 2 + (lags ? kLag : 0));
    // A counter read meanwhile may have shown it first, and it must not count twice.
    if (last_ && last_->ended_at > before) {
      const double shown = std::clamp(last_error_, std::min(0.0, late), std::max(0.0, late));
      late -= shown;
      last_error_ -= shown;
    }
    doubt_ = std::max(doubt_, std::abs(watts - watts_) * kStep);
    now_.estimate += late;
    debt_ += late;
  }
  // Other cards step more often, and then nothing can be told of the next step.
  const bool is_usual_step = time - std::exchange(changed_at_, time) > kStep / 2;
  if (!is_usual_step || unseen > kPowerLasts) step_.reset();
  if (is_usual_step && unseen < kStep / 2) step_ = {before, time};
  watts_ = watts;
}

// The counter is of some moment in the step before it was asked, or of a known one.
Meter::Range Meter::offset_from(const Count& count) const {
  double oldest = count.asked_at - (steps_ == Steps::kNone ? 0 : kStep);
  double newest = count.ended_at;
  if (step_ && steps_ == Steps::kSome) {
    const double since = kStep * std::floor((count.asked_at - step_->high) / kStep);
    oldest = step_->low + since;
    if (oldest + kStep > count.ended_at) newest = step_->high + since;
  }
  const auto at = [&](double time) {
    return count.joules + count.watts * (count.ended_at - time) - count.estimate;
  };
  return {at(newest), at(oldest)};
}

// The least that reconciles this reading with those before it. At a steady power that is nothing,
// however the readings fall between the counter's steps.
double Meter::error_from(const Count& last, const Count& count) {
  const Range found = offset_from(count);
  if (now_.gaps != gaps_when_counted_) {
    return (found.low + found.high - offset_.low - offset_.high) / 2;
  }
  const auto narrow = [&](const Range& to) {
    offset_ = {std::clamp(to.low, offset_.low, offset_.high),
               std::clamp(to.high, offset_.low, offset_.high)};
  };
  narrow(offset_from(last));  // The steps' timing may have shown since.
  narrow(found);
  return std::max(0.0, found.low - offset_.high) + std::min(0.0, found.high - offset_.low);
}

void Meter::learn_steps(const Count& last, const Count& count) {
  const double rise = count.joules - last.joules;
  const double apart = count.ended_at - last.asked_at;
  if (rise == 0 && count.watts * (count.asked_at - last.ended_at) > kResolution) {
    steps_ = Steps::kSome;
  } else if (steps_ == Steps::kUnknown && rise > 0 && apart < kStep / 2) {
    const double between = count.ended_at - last.ended_at;
    const bool is_step = rise > 2 * count.watts * between + kResolution;
    steps_ = is_step && count.watts > 0 ? Steps::kSome : Steps::kNone;
  }
}

bool Meter::is_faulty(const Count& last, const Count& count) {
  const double rise = count.joules - last.joules;
  if (rise != 0 || count.watts == 0 || last.watts == 0) moved_at_ = count.ended_at;
  const bool was_frozen = std::exchange(is_frozen_, count.asked_at - moved_at_ > 2 * kStep);
  const double most = nvml::kMostWatts * (count.ended_at - last.asked_at + 1);
  const bool is_broken = was_frozen || is_frozen_ || rise < 0 || rise > most;
  if (is_broken || now_.gaps != gaps_when_counted_) base_.reset();
  return falls_short(count) || is_broken;
}

// It can count too slowly, or stand still or start again from nothing between two readings.
bool Meter::falls_short(const Count& count) {
  const double seconds = base_ ? count.asked_at - base_->ended_at - kStep - kLag : 0;
  const bool is_short =
      base_ && seconds > 0 && count.joules - base_->joules < kLeastShare * least_watts_ * seconds;
  const bool is_conclusive = !base_ || is_short || seconds > kLongestComparison;
  if (!is_conclusive) return is_short_;
  base_ = count;
  least_watts_ = std::fmin(watts_, mean_watts_);
  return is_short_ = is_short;
}

void Meter::correct(Count count) {
  const std::lock_guard lock(meter_mutex());
  if (last_ && count.asked_at < last_->ended_at) return;  // Either may be the newer.
  advance(count.ended_at);
  count.estimate = now_.estimate - watts_ * (now_.time - count.ended_at);
  count.watts = watts_;

  const std::optional<Count> last = last_;
  if (last) learn_steps(*last, count);
  if (!last || is_faulty(*last, count)) {
    now_.faults += last.has_value();
    if (!last) moved_at_ = count.ended_at;
    debt_ = bias_ = last_error_ = 0;
    offset_ = offset_from(count);
  } else {
    const bool had_gap = now_.gaps != gaps_when_counted_;
    const double error = error_from(*last, count);
    *stretch_ = {stretch_->began_at, count.ended_at, error};
    now_.estimate += error;
    count.estimate += error;
    if (had_gap) {
      debt_ = bias_ = last_error_ = 0;
      offset_ = offset_from(count);
    } else {
      debt_ += error;
      // One error alone, or one beside a change, is of a moment that the sensor did not show.
      const bool is_repeated =
          error * std::exchange(last_error_, error) > 0 && std::abs(error) > doubt_;
      if (is_repeated || error * bias_ < 0) {
        const double step = kBiasGain * error / std::max(1.0, count.ended_at - last->ended_at);
        bias_ += is_repeated ? step : std::clamp(step, -std::abs(bias_), std::abs(bias_));
      }
    }
  }
  if (!last) falls_short(count);
  last_ = count;
  doubt_ = 0;
  gaps_when_counted_ = now_.gaps;
  now_.counter = count.joules;
  now_.stretch = stretch_ = std::make_shared<Stretch>(Stretch{count.ended_at});
}

// Corrections are carried over so that windows add up. One that follows no other starts without.
Meter::Mark Meter::open(double time) {
  const std::lock_guard lock(meter_mutex());
  advance(time);
  if (windows_++ == 0 && time > closed_at_ + kStep) debt_ = 0;
  return now_;
}

Meter::Mark Meter::close(double time) {
  const std::lock_guard lock(meter_mutex());
  advance(time);
  --windows_;
  closed_at_ = time;
  return now_;
}

// The error that showed at the end of its stretch is taken to have grown evenly.
double Meter::in_hindsight(const Mark& mark) {
  const auto [began_at, ended_at, error] = *mark.stretch;
  return mark.estimate +
         error * std::clamp((mark.time - began_at) / (ended_at - began_at), 0.0, 1.0);
}

Meter::Used Meter::between(const Mark& start, const Mark& end, bool was_read) {
  const std::lock_guard lock(meter_mutex());
  const bool has_power = start.gaps == end.gaps;
  const bool is_sound = start.stretch && start.faults == now_.faults && !is_short_;
  const bool is_counted = was_read && is_sound && now_.counter != start.counter &&
                          (end.time - start.time >= kStep || !has_power);
  if (const double joules = is_counted ? in_hindsight(end) - in_hindsight(start) : 0; joules > 0) {
    debt_ = 0;  // This has taken in the corrections, so what follows must not.
    return {joules, true};
  }
  if (!has_power) return {};
  return {is_sound ? end.shown - start.shown : end.integral - start.integral, false,
          start.stretch && !is_sound};
}

double Meter::as_counter(const Mark& mark) {
  const std::lock_guard lock(meter_mutex());
  return mark.stretch && mark.faults == now_.faults ? mark.estimate + offset_.low : nvml::kNoValue;
}

Meter::State Meter::state(double time) {
  const std::lock_guard lock(meter_mutex());
  const bool is_running = time <= sensed_at_ + kPowerLasts && now_.gaps == gaps_when_counted_;
  return {sensed_at_, is_running, last_ ? last_->ended_at : -os::kNever, steps_ != Steps::kUnknown};
}

}  // namespace gpuprobe::reading
