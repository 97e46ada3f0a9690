#include "engine/sampler.hpp"

#include <algorithm>
#include <utility>

#include "engine/conductor.hpp"

namespace gpuprobe::engine {
namespace {

constexpr double kOverslept = 0.25;
constexpr double kLate = 0.1;

}  // namespace

Sampler::Sampler(Devices devices, std::vector<MetricId> metrics, std::vector<double> intervals,
                 std::size_t capacity)
    : devices_(std::move(devices)),
      metrics_(std::move(metrics)),
      intervals_(std::move(intervals)),
      tick_(*std::min_element(intervals_.begin(), intervals_.end())),
      ring_(capacity, 1 + metrics_.size() * devices_.size()),
      cells_(metrics_.size() * devices_.size()),
      states_(devices_.size()) {}

bool Sampler::start() {
  if (is_inherited()) return false;
  const std::lock_guard lock(mutex_);
  if (phase_ != Phase::kNew && phase_ != Phase::kEnded) return false;
  is_stopping_ = false;
  os::start_thread("gpuprobe-ticks", [self = shared_from_this()] { Conductor(self).run(); });
  phase_ = Phase::kStarting;
  return true;
}

void Sampler::request_stop(bool sample_first) {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  if (phase_ == Phase::kNew) phase_ = Phase::kEnded;
  is_stopping_ = true;
  samples_before_stopping_ = sample_first;
  changed_.notify_all();
}

bool Sampler::wait_for(Phase phase, double until) {
  if (is_inherited()) return true;
  std::unique_lock lock(mutex_);
  return changed_.wait_until(lock, os::at(until), [&] { return phase_ >= phase; });
}

void Sampler::remove(Listener& listener) {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  listeners_.erase(std::remove(listeners_.begin(), listeners_.end(), &listener), listeners_.end());
}

double Sampler::age() const {
  double oldest = os::kNever;
  for (const DeviceState& state : states_) oldest = std::min(oldest, state.answered_at.load());
  return os::now() - oldest;
}

bool Sampler::is_stale() const {
  if (is_inherited()) return true;
  for (std::size_t device = 0; device < devices_.size(); ++device) {
    if (is_silent(device)) return true;
  }
  return is_overdue(os::now() - age() + 2 * tick_, Lane::kQuick);
}

double Sampler::awake_since() const {
  const double now = os::now();
  return now > due_back_at_ + kOverslept && !is_inherited() ? now : resumed_at_.load();
}

void Sampler::expect_back(double time) {
  resumed_at_ = awake_since();
  due_back_at_ = std::max(time, os::now());
}

void Sampler::publish(const Answer& answer) {
  DeviceState& state = states_[answer.device];
  const std::lock_guard lock(mutex_);
  answer.plan.for_each(answer.lane, [&](std::size_t i) {
    const Reading& reading = answer.readings[i];
    const bool is_fault = devices_[answer.device]->is_fault(reading.status);
    state.failures += is_fault;
    // A missing sensor must not hide a fault.
    if (is_fault || (!nvml::ok(reading.status) && state.failures == 0))
      state.last_failure = reading.status;
    Cell& latest = cells_[cell_at(i, answer.device)];
    latest.status.store(reading.status, std::memory_order_release);
    latest.value.store(reading.value, std::memory_order_release);
    latest.asked_at.store(answer.asked_at, std::memory_order_release);
  });
  for (Listener* listener : listeners_) listener->on_answer(answer);
  state.answered_at = answer.ended_at;
  state.waiting(answer.lane) = os::kNever;
  ++answers_;
}

// A metric repeats its last value until its next is due, but not once that is late.
void Sampler::push_row(double time, std::vector<double>& row) {
  row[0] = time;
  const std::lock_guard lock(mutex_);
  for (std::size_t device = 0; device < devices_.size(); ++device) {
    const double waited =
        os::now() - std::max(states_[device].waiting(Lane::kQuick).load(), awake_since());
    const bool is_gone[] = {waited >= std::clamp(tick_, kLate, patience(Lane::kQuick)),
                            is_silent(device, Lane::kSlow)};
    for (std::size_t i = 0; i < metrics_.size(); ++i) {
      const std::size_t at = cell_at(i, device);
      row[1 + at] =
          is_gone[metric(metrics_[i]).is_slow()] ? nvml::kNoValue : cells_[at].value.load();
    }
  }
  ring_.push(row);
}

void Sampler::enter(Phase phase) {
  const std::lock_guard lock(mutex_);
  phase_ = phase;
  changed_.notify_all();
}

}  // namespace gpuprobe::engine
