#include "usage/meter.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gpuprobe::usage {
namespace {

using reading::kSensorStep;

// Seconds. A shorter block need not have a reading that is of it alone.
constexpr double kResolved = kSensorStep + reading::kSensorSpan;
constexpr double kMostDisagreement = 0.08;

}  // namespace

Energy& Energy::operator+=(const Energy& other) {
  for (const auto sum : {&Energy::joules, &Energy::seconds, &Energy::uncertain, &Energy::counted,
                         &Energy::disputed, &Energy::by_counter, &Energy::by_power})
    this->*sum += other.*sum;
  peak_watts = std::fmax(peak_watts, other.peak_watts);
  limit = std::fmax(limit, other.limit);
  return *this;
}

void Meter::follow(const History& history, double until) {
  if (!history.covers(began_at_)) return;
  const std::lock_guard lock(History::mutex());
  take_in(history, until);
}

void Meter::take_in(const History& history, double until) {
  if (!std::exchange(has_start_, true)) start_ = history.at(began_at_);
  next_ = std::max(next_, history.first_after(began_at_ - reach_));
  for (; next_ < history.end() && history[next_].time <= until; ++next_) {
    if (history[next_].time > began_at_) take(history[next_]);
    take_count(history[next_]);
  }
}

void Meter::take(const History::Entry& entry) {
  if (entry.of_since < began_at_) return;
  const double watts = entry.poll.watts;
  if (first_at_ == os::kNever) {
    first_at_ = entry.time;
    first_watts_ = last_watts_ = watts;
    offset_ = watts * (entry.time - began_at_) - entry.joules;
    usual_missed_ = start_.usual_joules + offset_;
  }
  variation_ += std::abs(watts - std::exchange(last_watts_, watts));
  has_lagged_ = has_lagged_ || watts != entry.poll.mean_watts;
  most_excess_ = std::max(most_excess_, std::abs(entry.counter_excess));
  least_watts_ = std::fmin(least_watts_, entry.is_gap ? 0 : watts);
  if (!entry.is_gap) peak_watts_ = std::fmax(peak_watts_, watts);

  const bool ends_second = entry.missed.worked_out_at == entry.time &&
                           entry.missed.of_since >= began_at_ &&
                           entry.time > corrected_until_ + 1 - kSensorStep / 2;
  if (ends_second) {
    missed_ += entry.missed.watts * (entry.time - corrected_until_);
    if (std::isnan(first_missed_watts_)) first_missed_watts_ = entry.missed.watts;
  } else if (entry.is_gap) {
    // The gap got what the counter showed beyond the usual joules, so those must count up to it.
    missed_ += entry.usual_joules - entry.joules - usual_missed_;
    if (!entry.is_known || corrected_until_ == began_at_) first_count_.reset();
  }
  if (!ends_second && !entry.is_gap) return;
  corrected_until_ = entry.time;
  usual_missed_ = entry.usual_joules - entry.joules;
}

// Until a whole second is the block's own, the mean may be of its neighbours.
double Meter::missed_watts(const History::Entry& entry) const {
  if (!std::isnan(first_missed_watts_)) return entry.missed.watts;
  return entry.time - began_at_ > 2 * kResolved ? entry.missed.certain : 0;
}

double Meter::missed_until(const History::Entry& entry) const {
  return missed_ + missed_watts(entry) * (entry.time - corrected_until_);
}

// A load that keeps changing may do so unseen at the block's ends; with no mean, anywhere in it.
double Meter::uncertainty(const History::Entry& end) const {
  const double step = end.poll.is_instant ? kSensorStep : 0.5;
  const double changes = end.poll.is_instant ? variation_ / 2 : variation_;
  double at_ends = step * std::fmin(peak_watts_ - least_watts_, changes);
  const double seconds = end.time - began_at_;
  if (std::isnan(end.poll.mean_watts)) {
    const double counted = first_count_ ? last_count_.time - first_count_->time : 0;
    at_ends = std::max(at_ends, most_excess_ * (seconds - counted));
  } else if (!std::isnan(first_missed_watts_)) {
    return at_ends;
  }
  const double missed = std::abs(end.missed.watts) * (end.time - corrected_until_);
  return std::max({at_ends, variation_ > 0 || end.missed.certain != 0 ? missed : 0,
                   kSensorStep * variation_ / (5 * std::sqrt(seconds))});
}

void Meter::take_count(const History::Entry& entry) {
  if (std::isnan(entry.counter)) return;
  const bool is_early = std::isnan(first_missed_watts_);
  last_count_ = {entry.time,
                 entry.counter,
                 entry.counter_faults,
                 entry.joules,
                 entry.poll.watts,
                 entry.counter_excess,
                 is_early ? missed_ : missed_until(entry),
                 is_early ? entry.time - corrected_until_ : 0};
  if (!first_count_) first_count_ = last_count_;
}

Energy Meter::used(const History& history, double until) const {
  const std::lock_guard lock(History::mutex());
  Meter all = *this;
  all.take_in(history, until);
  for (auto n = all.next_; n < history.end() && history[n].time <= until + reach_; ++n)
    all.take_count(history[n]);
  const History::Entry &start = all.start_, end = history.at(until);

  Energy energy;
  energy.seconds = until - began_at_ - (end.unknown_seconds - start.unknown_seconds);
  if (!start.is_known && !end.is_known && all.first_at_ == os::kNever) return {};
  energy.limit = std::fmax(start.poll.limit, end.poll.limit);
  energy.peak_watts = std::isnan(all.peak_watts_) && !end.is_gap ? end.poll.watts : all.peak_watts_;
  if (all.first_at_ == os::kNever || until - began_at_ < kResolved) {
    energy.joules = end.usual_joules - start.usual_joules;
    energy.uncertain = std::fmax(energy.limit * energy.seconds, energy.joules);
    if (end.is_gap) energy.counted = energy.seconds;
    return energy;
  }
  energy.joules = all.offset_ + end.joules + all.missed_until(end);
  energy.uncertain = all.uncertainty(end);
  if (all.first_count_) all.compare_with_counter(*all.first_count_, end, energy);
  energy.joules = std::max(energy.joules, 0.0);
  return energy;
}

void Meter::compare_with_counter(const Count& first, const History::Entry& end,
                                 Energy& energy) const {
  const Count& last = last_count_;
  const double seconds = end.time - began_at_, apart = last.time - first.time;
  // Sensors that do not lag have no mean to add, and a counter as prompt as they are.
  const bool is_prompt = variation_ > 0 && !has_lagged_;
  const bool has_mean = !is_prompt && !std::isnan(end.poll.mean_watts);
  const bool is_faulty = last.faults != first.faults;
  if (apart < 1 - 2 * kSensorStep && has_mean && !is_faulty &&
      std::abs(last.excess) * seconds > kMostDisagreement * energy.joules) {
    energy.disputed = seconds;
    energy.by_power = energy.joules;
    energy.by_counter = energy.joules + last.excess * seconds;
    return;
  }
  if (apart < std::min(seconds / 4, 1 - 2 * kSensorStep)) return;
  const auto seen_by = [&](const Count& count) {
    return count.time < first_at_ ? first_watts_ * (count.time - began_at_)
                                  : offset_ + count.joules;
  };
  const auto missed_by = [&](const Count& count) {
    const double watts = std::isnan(first_missed_watts_) ? missed_watts(end) : first_missed_watts_;
    return count.missed + watts * count.uncorrected;
  };
  const double rise = last.counter - first.counter;
  const double by_instant = seen_by(last) - seen_by(first);
  const double by_mean = by_instant + missed_by(last) - missed_by(first);
  // Each of the two readings is of some moment in the step before it.
  const double most_watts = std::fmax(
      peak_watts_,
      std::max({start_.poll.watts, first.watts, end.usual_watts, energy.joules / seconds}));
  const double step = is_prompt ? reading::kSensorSpan : kSensorStep;
  const double margin = most_watts * (step + std::max(0.0, began_at_ - first.time)) +
                        (has_mean ? energy.uncertain : 0);
  const auto excess_over = [&](double joules) {
    return rise - joules - std::clamp(rise - joules, -margin, margin);
  };
  const auto agrees_with = [&](double joules) {
    return std::abs(excess_over(joules)) <=
           kMostDisagreement * std::max(rise, joules) + (has_mean ? 0 : variation_ * step / 2);
  };
  const bool agrees = !is_faulty && (agrees_with(by_mean) || agrees_with(by_instant));
  // Without a mean, a load in step with the instant power is the likelier cause.
  if (agrees || (!is_faulty && !has_mean)) {
    energy.joules += excess_over(by_mean) * std::clamp(seconds / apart, 1.0, has_mean ? 1.0 : 2.0);
    energy.counted = seconds;
    if (!has_mean && excess_over(by_mean) != 0)  // The part within the margin may be real too.
      energy.uncertain = std::max(energy.uncertain, margin * seconds / apart);
  }
  if (!agrees) {
    energy.disputed = seconds;
    energy.by_counter = is_faulty ? nvml::kNoValue : rise * seconds / apart;
    energy.by_power = by_mean * seconds / apart;
  }
}

}  // namespace gpuprobe::usage
