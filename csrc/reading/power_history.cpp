#include "reading/power_history.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "nvml/readings.hpp"
#include "os/fork.hpp"

namespace gpuprobe::reading {
namespace {

using Entry = PowerHistory::Entry;

constexpr std::size_t kMostEntries = 1024;
constexpr double kLeastApart = 0.01;  // Seconds between two of the counter, so that they last.
constexpr double kOldest = kSensorStep + kSensorSpan;  // Of what a power just read can be of.

struct Lock {
  std::mutex mutex;
};

double beyond(double value, double margin) { return value - std::clamp(value, -margin, margin); }

// `entry` as it stands at `time`, with those watts meanwhile.
Entry advanced(Entry entry, double time, const Entry& level) {
  const double seconds = time - std::exchange(entry.time, time);
  entry.counter = nvml::kNoValue;
  if (!std::isfinite(seconds)) return entry;
  entry.joules += level.poll.watts * seconds;
  entry.usual_joules += level.usual_watts * seconds;
  entry.unknown_seconds += level.is_known ? 0 : seconds;
  return entry;
}

// The entry at the end of a gap. `watts` is NaN if nothing tells its mean.
Entry after_gap(Entry entry, double time, double watts) {
  entry.is_gap = true;
  entry.is_known = !std::isnan(watts);
  entry.poll.watts = entry.usual_watts = std::fmax(watts, 0);
  entry.poll.good_until = -os::kNever;
  entry.of_since = time;
  entry.missed = {};
  entry.counter_excess = 0;
  return advanced(entry, time, entry);
}

}  // namespace

std::mutex& PowerHistory::mutex() { return os::per_process<Lock>().mutex; }

void PowerHistory::start() {
  if (is_started_) return;
  const std::lock_guard lock(mutex());
  if (!ring_.empty()) return;
  ring_.resize(kMostEntries);
  add({});
  is_started_ = true;
}

bool PowerHistory::has_last(double watts) const {
  const std::lock_guard lock(mutex());
  const Poll& last = (*this)[end_ - 1].poll;
  return watts == last.watts || watts == last.mean_watts;
}

void PowerHistory::add(const Entry& entry) {
  ring_[end_++ % ring_.size()] = entry;
  covered_until_ = std::max(entry.time, entry.poll.good_until);
}

std::uint64_t PowerHistory::first_after(double time) const {
  std::uint64_t number = end_;
  while (number > oldest() && (*this)[number - 1].time > time) --number;
  return number;
}

Entry PowerHistory::at(double time) const {
  if (ring_.empty()) return advanced({}, time, {});
  const std::uint64_t next = std::max(first_after(time), oldest() + 1);
  const Entry& last = (*this)[next - 1];
  if (next < end_ && (*this)[next].is_gap) {
    const Entry& gap = (*this)[next];
    return advanced(gap, time, gap);
  }
  const bool is_late = next == end_ && time > last.poll.good_until;
  return is_late ? after_gap(last, time, nvml::kNoValue) : advanced(last, time, last);
}

void PowerHistory::take_power(const Poll& poll) {
  const std::lock_guard lock(mutex());
  Entry last = (*this)[end_ - 1];
  if (poll.time < last.time) return;  // Another thread's is newer.
  polled_at_ = poll.time;
  has_instant_power_ = poll.is_instant;
  if (std::isnan(poll.watts)) {
    last = advanced(last, last.time, last);
    if (std::exchange(last.poll.good_until, -os::kNever) > poll.time) add(last);
    return;
  }
  if (poll.time > std::max(last.poll.good_until, last.time + kSensorStep))
    add(last = after_gap(last, poll.time, nvml::kNoValue));

  Entry entry = advanced(last, poll.time, last);
  const bool has_moved = !last.is_gap && poll.watts != last.poll.watts;
  entry.poll = poll;
  entry.is_gap = false;
  entry.is_known = true;
  entry.of_since = std::max(poll.time - kOldest, last.is_gap ? -os::kNever : last.of_since);
  // Two sensors that change as one neither lag nor average.
  const bool are_alike = poll.watts == poll.mean_watts;
  if (has_moved) {
    entry.of_since = std::max(entry.of_since, last.poll.time - kSensorSpan);
    const double lag = (poll.time - last.poll.time) / 2 + (are_alike ? 0 : kOldest / 2);
    entry.joules += (poll.watts - last.poll.watts) * lag;
  }
  if (are_alike || std::isnan(poll.mean_watts)) {
    entry.missed = {0, 0, poll.time, are_alike ? poll.time - 1 - kOldest : -os::kNever};
    // Where there is no mean, the counter tells what is missed.
    entry.usual_watts = std::max(0.0, poll.watts + (are_alike ? 0 : entry.counter_excess));
  } else if (has_moved || poll.mean_watts != last.poll.mean_watts ||
             poll.time > entry.missed.worked_out_at + kOldest) {
    work_out_missed(entry);
  }
  add(entry);
}

// It goes back to the middle of a step, where a poll's lateness makes no difference.
void PowerHistory::work_out_missed(Entry& entry) const {
  const Entry* first = &entry;
  double variation = 0;
  const double since = entry.time - 1;
  std::uint64_t number = end_;
  for (; number > oldest() + 1; --number) {
    const Entry& earlier = (*this)[number - 1];
    if (earlier.is_gap || earlier.time < since + kSensorStep / 2) break;
    variation += std::abs(earlier.poll.watts - first->poll.watts);
    first = &earlier;
  }
  // Of the time before a gap's end, only the first mean tells.
  const bool is_whole = !(*this)[number - 1].is_gap;
  const double watts_before = is_whole ? first->poll.watts : first->poll.mean_watts;
  const double seen = entry.joules - first->joules + watts_before * (first->time - since);
  const double missed = entry.poll.mean_watts - seen;
  entry.missed = {missed, is_whole ? beyond(missed, variation * kOldest / 2) : 0, entry.time,
                  is_whole ? first->of_since : -os::kNever};
  // A lone change is never timed exactly, and one before the first poll not at all.
  const double change = std::abs(entry.poll.watts - first->poll.watts);
  const double unseen = std::abs(first->poll.watts - watts_before);
  const double drift = std::abs(entry.poll.mean_watts - first->poll.mean_watts);
  const double margin =
      variation > 1.5 * change ? 0 : change * kSensorStep + std::min(unseen / 4, drift);
  // The mean shows a miss half a second late, so one that grows is taken to be greater already.
  const double growth = missed - (is_whole ? first->missed.watts : 0);
  entry.usual_watts = std::max(0.0, entry.poll.watts + beyond(missed + growth / 4, margin));
}

double PowerHistory::counter_excess(const Entry& entry) const {
  double least = os::kNever, most = 0;
  for (std::uint64_t number = end_; number > oldest(); --number) {
    const Entry& earlier = (*this)[number - 1];
    const double seconds = entry.time - earlier.time;
    if (earlier.is_gap && std::isnan(earlier.counter)) break;
    for (const double watts : {earlier.poll.watts, earlier.poll.mean_watts}) {
      least = earlier.is_gap ? least : std::fmin(least, watts);
      most = std::fmax(most, watts);
    }
    if (!std::isnan(earlier.counter) && seconds > 1 - 2 * kSensorStep) {
      if (earlier.counter_faults != entry.counter_faults) break;
      const double watts = (entry.counter - earlier.counter) / seconds;
      const double seen = std::isnan(entry.poll.mean_watts)
                              ? (entry.joules - earlier.joules) / seconds
                              : std::clamp(watts, std::min(least, most), most);
      return beyond(watts - seen, std::max(most, watts) * kOldest / seconds);
    }
    if (earlier.is_gap) break;
  }
  return 0;
}

void PowerHistory::add_counter(double joules, double time) {
  const std::lock_guard lock(mutex());
  const Entry& last = (*this)[end_ - 1];
  time = std::max(time, last.time);
  const double rise = joules - counted_.counter;
  if (rise != 0 || last.poll.watts == 0) counter_moved_at_ = time;
  const bool is_faulty = rise < 0 || rise > nvml::kMostWatts * (time - counted_.time + 1) ||
                         time > counter_moved_at_ + 2 * kSensorStep;
  if (time < counted_.time + kLeastApart && (rise == 0 || !is_faulty)) return;
  Entry entry = advanced(last, time, last);
  if (time > last.poll.good_until) {
    const bool tells = !is_faulty && last.unknown_seconds < counted_.unknown_seconds + kSensorStep;
    const double unseen = rise - (last.usual_joules - counted_.usual_joules);
    entry = after_gap(last, time, tells ? unseen / (time - last.time) : nvml::kNoValue);
  }
  entry.counter = joules;
  entry.counter_faults += is_faulty;
  entry.counter_excess = is_faulty || entry.is_gap ? 0 : counter_excess(entry);
  add(counted_ = entry);
  counted_at_ = time;
}

}  // namespace gpuprobe::reading
