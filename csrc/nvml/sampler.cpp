#include "nvml/sampler.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>
#include <thread>

namespace gpuprobe::nvml {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

Clock::time_point at(double seconds) {
  return Clock::time_point(std::chrono::ceil<Clock::duration>(Seconds(seconds)));
}

}  // namespace

double now() { return Seconds(Clock::now().time_since_epoch()).count(); }

Sampler::Sampler(std::vector<std::shared_ptr<Device>> devices, std::vector<const Metric*> metrics,
                 std::vector<double> intervals, std::size_t capacity)
    : devices_(std::move(devices)),
      metrics_(std::move(metrics)),
      intervals_(std::move(intervals)),
      tick_(*std::min_element(intervals_.begin(), intervals_.end())),
      ring_(capacity, 1 + metrics_.size() * devices_.size()),
      latest_(metrics_.size() * devices_.size()),
      failures_(devices_.size()),
      sampled_at_(-std::numeric_limits<double>::infinity()) {
  for (std::atomic<double>& value : latest_) value = kNoValue;
}

bool Sampler::start() {
  if (is_inherited()) return false;
  const std::lock_guard lock(mutex_);
  if (phase_ != Phase::kNew) return false;
  std::thread([self = shared_from_this()] { self->run(); }).detach();
  phase_ = Phase::kStarting;
  return true;
}

void Sampler::request_stop(bool sample_first) {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  if (phase_ == Phase::kNew) phase_ = Phase::kEnded;
  stopping_ = true;
  sample_before_stopping_ = sample_first;
  changed_.notify_all();
}

bool Sampler::wait_for(Phase phase, double seconds) {
  if (is_inherited()) return true;
  std::unique_lock lock(mutex_);
  return changed_.wait_until(lock, at(now() + seconds), [&] { return phase_ >= phase; });
}

void Sampler::add(Listener& listener) {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  listeners_.push_back(&listener);
}

void Sampler::remove(Listener& listener) {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  listeners_.erase(std::remove(listeners_.begin(), listeners_.end(), &listener), listeners_.end());
}

std::uint64_t Sampler::mark_read(std::uint64_t row) {
  std::uint64_t before = read_up_to_.load();
  while (before < row && !read_up_to_.compare_exchange_weak(before, row)) {
  }
  return before;
}

// Ticks are counted from the start, so lateness never adds up. A tick whose time has passed is
// skipped, and not made up for with a burst.
void Sampler::run() {
  Sample sample{std::vector<double>(ring_.width()), std::vector<bool>(metrics_.size())};
  std::vector<double> periods_begun(metrics_.size(), -1);
  const double origin = now();
  bool is_last = false;
  for (double tick = 0;;) {
    for (std::size_t i = 0; i < metrics_.size(); ++i) {
      const double period = std::floor((tick + 0.5) * tick_ / intervals_[i]);
      sample.is_fresh[i] = is_last || period > periods_begun[i];
      periods_begun[i] = period;
    }
    take(sample);

    std::unique_lock lock(mutex_);
    for (Listener* listener : listeners_) listener->on_sample(sample);
    if (tick == 0) enter(Phase::kRunning);
    changed_.wait_until(lock, at(origin + (tick + 1) * tick_), [&] { return stopping_; });
    if (stopping_ && (is_last || !sample_before_stopping_)) return enter(Phase::kEnded);
    is_last = stopping_;

    const double next = std::max(tick + 1, std::floor((now() - origin) / tick_));
    missed_ticks_ += static_cast<std::uint64_t>(next - tick - 1);
    tick = next;
  }
}

void Sampler::take(Sample& sample) {
  std::vector<const Metric*> due;
  for (std::size_t i = 0; i < metrics_.size(); ++i) {
    if (sample.is_fresh[i]) due.push_back(metrics_[i]);
  }
  std::vector<double> values(due.size());
  std::vector<Status> statuses(due.size());

  sample.row[0] = now();
  for (std::size_t device = 0; device < devices_.size(); ++device) {
    read_metrics(*devices_[device], due, values.data(), statuses.data(), 1);
    for (std::size_t i = 0, answer = 0; i < metrics_.size(); ++i) {
      if (!sample.is_fresh[i]) continue;
      if (!ok(statuses[answer])) {
        failures_[device].last = statuses[answer];
        ++failures_[device].count;
      }
      sample.row[1 + cell(i, device)] = values[answer];
      latest_[cell(i, device)].store(values[answer++], std::memory_order_relaxed);
    }
  }
  ring_.push(sample.row);
  sampled_at_ = now();
}

void Sampler::enter(Phase phase) {
  phase_ = phase;
  changed_.notify_all();
}

}  // namespace gpuprobe::nvml
