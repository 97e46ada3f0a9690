#include "sampling/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "os/awake_clock.hpp"
#include "sampling/power_poll.hpp"
#include "sampling/tick_scheduler.hpp"

namespace gpuprobe::sampling {
namespace {

// Seconds. However short the tick, a row repeats a value while its next is no later than this.
constexpr double kLate = 0.1;

bool is_counter(reading::MetricId id) {
  return reading::metric(id).kind == reading::Kind::kCounter;
}

// How many values a row has for each device: one for each metric, and two for a counter.
std::size_t count_values(const std::vector<reading::MetricId>& metrics, std::size_t recorded) {
  std::size_t values = recorded;
  for (std::size_t i = 0; i < recorded; ++i) values += is_counter(metrics.at(i));
  return values;
}

struct Lingering {
  std::mutex mutex;  // Nothing is locked under it.
  std::vector<std::weak_ptr<Sampler>> samplers;
};

}  // namespace

Sampler::Sampler(reading::Devices devices, std::vector<reading::MetricId> metrics,
                 std::vector<double> intervals, std::vector<Pace> paces, std::size_t capacity,
                 std::size_t recorded)
    : devices_(std::move(devices)),
      metrics_(std::move(metrics)),
      intervals_(std::move(intervals)),
      paces_(std::move(paces)),
      recorded_(recorded),
      tick_(*std::min_element(intervals_.begin(), intervals_.end())),
      ring_(capacity, 1 + count_values(metrics_, recorded) * devices_.size()),
      cells_(metrics_.size() * devices_.size()),
      states_(devices_.size()) {}

void Sampler::run() {
  if (phase_ == Phase::kNew || phase_ == Phase::kEnded) {
    os::start_thread("gpuprobe-ticks", [self = shared_from_this()] {
      do {
        TickScheduler(self).run();
      } while (self->runs_again());
    });
    is_stopping_ = false;
    phase_ = Phase::kStarting;
  }
  is_wanted_ = true;
  changed_.notify_all();
}

void Sampler::stop(bool sample_first) {
  is_wanted_ = false;
  is_stopping_ = true;
  samples_before_stopping_ = sample_first;
  changed_.notify_all();
}

bool Sampler::runs_again() {
  const std::lock_guard lock(mutex_);
  is_stopping_ = !is_wanted_;
  phase_ = is_wanted_ ? Phase::kStarting : Phase::kEnded;
  changed_.notify_all();
  return is_wanted_;
}

bool Sampler::own() {
  if (is_inherited()) return false;
  const std::lock_guard lock(mutex_);
  if (is_spent_ || is_owned_) return false;
  run();
  is_owned_ = true;
  return true;
}

void Sampler::disown(bool for_good) {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  is_spent_ = is_spent_ || for_good;
  if (is_owned_.exchange(false) && holds_ == 0) stop(false);
}

bool Sampler::hold() {
  if (is_inherited()) return false;
  const std::lock_guard lock(mutex_);
  if (!is_wanted_) {
    if (is_spent_ || lingers_) return false;
    run();
  }
  ++holds_;
  return true;
}

void Sampler::release(bool sample_first) {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  released_at_ = os::now();
  if (--holds_ == 0 && !is_owned_ && !lingers_) stop(sample_first);
}

void Sampler::abandon() {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  is_spent_ = true;
  stop(false);
}

bool Sampler::wait_until_running(double until) {
  if (is_inherited()) return true;
  std::unique_lock lock(mutex_);
  return changed_.wait_until(lock, os::at(until), [&] {
    return !is_wanted_ || (phase_ == Phase::kRunning && !is_stopping_);
  });
}

bool Sampler::wait_until_ended(double until) {
  if (is_inherited()) return true;
  std::unique_lock lock(mutex_);
  return changed_.wait_until(lock, os::at(until), [&] {
    return is_wanted_ || phase_ == Phase::kNew || phase_ == Phase::kEnded;
  });
}

void Sampler::linger() {
  between_answers([&] {
    lingers_ = true;
    changed_.notify_all();
  });
  Lingering& all = os::per_process<Lingering>();
  const std::lock_guard lock(all.mutex);
  const auto is_gone = [](const std::weak_ptr<Sampler>& each) { return each.expired(); };
  all.samplers.erase(std::remove_if(all.samplers.begin(), all.samplers.end(), is_gone),
                     all.samplers.end());
  all.samplers.push_back(weak_from_this());
}

void Sampler::end_lingering() {
  std::vector<std::weak_ptr<Sampler>> known;
  {
    Lingering& all = os::per_process<Lingering>();
    const std::lock_guard lock(all.mutex);
    known = all.samplers;
  }
  const double until = os::now() + kLate;
  for (const std::weak_ptr<Sampler>& each : known) {
    const std::shared_ptr<Sampler> sampler = each.lock();
    if (!sampler) continue;
    sampler->between_answers([&] {
      if (sampler->holds_ == 0) sampler->stop(false);
    });
    sampler->wait_until_ended(until);
  }
}

bool Sampler::rest(double until) {
  std::unique_lock lock(mutex_);
  const double power_due_at = os::now() + kPowerInterval;
  for (double now = os::now(); !is_stopping_; now = os::now()) {
    polls_between_ticks_ = polls_power_ && tick_ > kPowerInterval && !listeners_.empty();
    if (polls_between_ticks_) until = std::min(until, power_due_at);
    // A release wakes nobody, so while it is held it looks again after as long as it would linger.
    const double ends_at =
        lingers_ ? (holds_ ? now : released_at_) + workers::kIdleLife : os::kNever;
    if (now >= ends_at) stop(false);
    if (now >= std::min(until, ends_at)) break;
    changed_.wait_until(lock, os::at(std::min(until, ends_at)));
  }
  return !is_stopping_;
}

void Sampler::adopt_recent(std::size_t at) {
  const reading::Device& device = *devices_[at % devices_.size()];
  between_answers([&] {
    if (const auto newer = device.recent(metrics_[at / devices_.size()]).find(cells_[at].asked_at))
      cells_[at].store(*newer);
  });
}

void Sampler::add(Listener& listener) {
  if (is_inherited()) return;
  listeners_.push_back(&listener);
  if (tick_ > kPowerInterval && !polls_between_ticks_) changed_.notify_all();
}

void Sampler::remove(Listener& listener) {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  listeners_.erase(std::remove(listeners_.begin(), listeners_.end(), &listener), listeners_.end());
}

double Sampler::time_until_late(std::size_t metric, std::size_t device) const {
  const bool is_slow = reading::metric(metrics_[metric]).waits();
  return sampling::time_until_late(interval(metric, device),
                                   is_slow ? workers::Lane::kSlow : workers::Lane::kQuick);
}

double Sampler::age() const {
  double oldest = os::kNever;
  for (const DeviceState& state : states_) oldest = std::min(oldest, state.answered_at.load());
  return os::now() - oldest;
}

bool Sampler::is_stale() const {
  if (is_inherited()) return true;
  for (std::size_t device = 0; device < devices_.size(); ++device) {
    double shortest = os::kNever;
    for (std::size_t i = 0; i < metrics_.size(); ++i)
      shortest = std::min(shortest, interval(i, device));
    const double age = os::awake_now() - states_[device].answered_at_awake;
    if (is_silent(device) || age >= sampling::time_until_late(shortest, workers::Lane::kQuick))
      return true;
  }
  return false;
}

workers::WorkerStatus Sampler::awaited(std::size_t device, workers::Lane lane) const {
  const bool is_waiting = states_[device].waiting(lane) != os::kNever;
  return is_waiting ? workers::status_of(devices_[device]->worker(lane)) : workers::WorkerStatus{};
}

// After a hang they wait for their turn. Meanwhile the values from before it must not come back.
void Sampler::void_rationed(std::size_t device) {
  for (std::size_t i = 0; i < metrics_.size(); ++i) {
    Cell& cell = cells_[cell_at(i, device)];
    if (cell.rationed_to > 0 && nvml::ok(cell.status))
      cell.store({nvml::kNoValue, nvml::kSilent, false, cell.asked_at});
  }
}

void Sampler::publish(const Answer& answer) {
  DeviceState& state = states_[answer.device];
  const std::lock_guard lock(mutex_);
  if (answer.was_hung) void_rationed(answer.device);
  answer.plan.for_each(answer.lane, [&](std::size_t i) {
    const nvml::Reading& reading = answer.readings[i];
    const bool is_fault = devices_[answer.device]->is_fault(reading.status);
    state.failures += is_fault;
    // A missing sensor must not hide a fault.
    if (is_fault || (!nvml::ok(reading.status) && state.failures == 0))
      state.last_failure = reading.status;
    cells_[cell_at(i, answer.device)].store(reading);
  });
  for (Listener* listener : listeners_) listener->on_answer(answer);
  state.answered_at = answer.ended_at;
  state.answered_at_awake = os::awake_now();
  state.waiting(answer.lane) = os::kNever;
  answers_ += answer.plan.uses(answer.lane);
}

// A metric repeats its last value until its next is due, but not once that is late.
void Sampler::push_row(double time, std::vector<double>& row) {
  row[0] = time;
  const std::lock_guard lock(mutex_);
  for (std::size_t device = 0; device < devices_.size(); ++device) {
    const double waited = awaited(device, workers::Lane::kQuick).silent_for;
    const bool is_gone[] = {
        waited >= std::clamp(tick_, kLate, workers::patience(workers::Lane::kQuick)),
        is_silent(device, workers::Lane::kSlow)};
    for (std::size_t i = 0; i < recorded_; ++i) {
      const std::size_t at = cell_at(i, device);
      row[1 + at] =
          is_gone[reading::metric(metrics_[i]).waits()] ? nvml::kNoValue : cells_[at].value.load();
    }
  }
  std::size_t next = 1 + recorded_ * devices_.size();
  for (std::size_t i = 0; i < recorded_; ++i) {
    for (std::size_t device = 0; device < devices_.size() && is_counter(metrics_[i]); ++device) {
      const std::size_t at = cell_at(i, device);
      row[next++] = std::isnan(row[1 + at]) ? nvml::kNoValue : cells_[at].asked_at.load();
    }
  }
  ring_.push(row);
}

void Sampler::note_running() {
  const std::lock_guard lock(mutex_);
  phase_ = Phase::kRunning;
  changed_.notify_all();
}

}  // namespace gpuprobe::sampling
