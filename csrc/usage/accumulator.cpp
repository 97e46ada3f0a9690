#include "usage/accumulator.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gpuprobe::usage {
namespace {

using reading::Kind;

// Seconds. Shorter stretches are metered together, since there can be millions.
constexpr double kBrief = 0.01;
// Seconds for which a stretch that ended in a gap of the power waits for the counter to fill it.
constexpr double kLongestUnsettled = 2;

std::uint64_t bits(double value) { return static_cast<std::uint64_t>(value); }

// `before` is NaN if the rise from it is not the block's.
void see(Tally& tally, double& first, Kind kind, double value, double before) {
  if (std::isnan(first)) first = std::isnan(before) ? value : before;
  if (kind == Kind::kFlags) {
    tally.peak = static_cast<double>(bits(std::fmax(tally.peak, 0)) | bits(value));
    tally.change = static_cast<double>(bits(value) & ~bits(first));
    return;
  }
  tally.peak = std::fmax(tally.peak, value);
  if (!std::isnan(before)) tally.change += value - before;
  if (kind != Kind::kCounter) return;
  if (value < before) tally.change = nvml::kNoValue;
  tally.integral = tally.change;
}

}  // namespace

Sample latest_sample(const sampling::Sampler& sampler, std::size_t metric, std::size_t device,
                     std::size_t cell, double time) {
  const sampling::Sampler::Cell& latest = sampler.cell(sampler.cell_at(metric, device));
  const double late_at = latest.asked_at + sampler.time_until_late(metric, device);
  return {cell, late_at < time ? nvml::kNoValue : latest.value.load(), time, late_at};
}

Sample sample_in(const sampling::Sampler& sampler, const sampling::Answer& answer,
                 std::size_t metric, std::size_t cell) {
  const nvml::Reading& given = answer.readings[metric];
  const bool is_of_end = answer.was_hung || reading::metric(sampler.metrics()[metric]).looks_back();
  const double time = is_of_end ? answer.ended_at : given.time;
  return {cell, given.value, time, time + sampler.time_until_late(metric, answer.device)};
}

Accumulator::Accumulator(reading::Devices devices, std::vector<reading::MetricId> metrics,
                         bool has_energy, double reach)
    : devices_(std::move(devices)), has_energy_(has_energy), reach_(reach) {
  cells_.reserve(devices_.size() * metrics.size());
  while (cells_.size() < devices_.size() * metrics.size())
    cells_.push_back({&reading::metric(metrics[cells_.size() % metrics.size()])});
}

void Accumulator::advance(double time) {
  now_ = std::max(now_, time);
  if (now_ <= first_late_at_) return;
  first_late_at_ = os::kNever;
  for (const Cell& cell : cells_) {
    const Sample& last = cell.last_known;
    if (cell.stands && last.late_at < now_) replace({last.cell, nvml::kNoValue, last.late_at, 0});
    if (cell.stands) first_late_at_ = std::min(first_late_at_, last.late_at);
  }
}

void Accumulator::begin(std::size_t number, double time) {
  advance(time);
  if (number >= blocks_.size()) blocks_.resize(number + 1);
  Block& block = blocks_[number];
  if (block.open++ > 0) return;
  block.open_since = time;
  if (std::exchange(block.is_active, true)) return;
  block.sums.resize(cells_.size());
  block.energies.resize(devices_.size());
  active_.push_back(number);
}

void Accumulator::end(std::size_t number, double time) {
  advance(time);
  Block& block = blocks_[number];
  if (--block.open > 0) return;
  const double seconds = time - block.open_since;
  block.covered += seconds;
  if (seconds < kBrief) {
    block.brief += seconds;
  } else {
    block.unsettled.push_back({meters_of(block), time});
  }
  block.meters.clear();
}

std::vector<Meter> Accumulator::meters_of(const Block& block) const {
  if (!block.meters.empty() || !has_energy_) return block.meters;
  return std::vector<Meter>(devices_.size(), Meter(block.open_since, reach_));
}

void Accumulator::take(const Sample& sample) {
  advance(sample.time);
  replace(sample);
  if (!std::isnan(sample.value)) first_late_at_ = std::min(first_late_at_, sample.late_at);
}

// A value counts until the next replaces it, or, if it looks back, since the one before.
void Accumulator::replace(const Sample& sample) {
  Cell& cell = cells_[sample.cell];
  const Sample& last = cell.last_known;
  const bool has_value = !std::isnan(sample.value);
  const double held = has_value && cell.metric->looks_back() ? sample.value : last.value;
  for (const std::size_t number : active_) {
    Block& block = blocks_[number];
    Sum& sum = block.sums[sample.cell];
    hold(sum, cell, held, block.covered_by(sample.time));
    if (!has_value || !block.open || block.open_since > sample.time) continue;
    const bool is_own_rise = cell.stands || last.time >= block.open_since;
    see(sum, sum.first, cell.metric->kind, sample.value, is_own_rise ? last.value : nvml::kNoValue);
  }
  cell.stands = has_value;
  if (has_value) cell.last_known = sample;
}

void Accumulator::hold(Sum& sum, const Cell& cell, double value, double covered) const {
  if (covered <= sum.covered) return;
  const double seconds = covered - std::exchange(sum.covered, covered);
  if (!cell.stands) return;
  sum.seconds += seconds;
  if (cell.metric->kind == Kind::kGauge) sum.integral += value * seconds;
  if (cell.metric->kind != Kind::kFlags) return;
  sum.integral += (value != 0) * seconds;
  sum.seconds_by_flags[bits(value)] += seconds;
}

void Accumulator::settle(double time) {
  advance(time);
  const auto is_done = [&](std::size_t number) { return !settle(blocks_[number]); };
  active_.erase(std::remove_if(active_.begin(), active_.end(), is_done), active_.end());
}

void Accumulator::finish(double time) {
  advance(time);
  for (const std::size_t number : active_) {
    for (std::size_t i = 0; i < devices_.size(); ++i)
      blocks_[number].energies[i] = energy(number, i);
  }
  has_energy_ = false;
}

// Gives whether it is still active.
bool Accumulator::settle(Block& block) {
  if (block.open && block.meters.empty()) block.meters = meters_of(block);
  const auto is_settled = [&](const Stretch& stretch) {
    const auto covers = [&](const auto& gpu) {
      return gpu->power_history().covers(stretch.ended_at);
    };
    const bool may_wait = now_ < stretch.ended_at + kLongestUnsettled;
    if (may_wait && !std::all_of(devices_.begin(), devices_.end(), covers)) return false;
    for (std::size_t i = 0; i < stretch.meters.size(); ++i)
      block.energies[i] += stretch.meters[i].used(devices_[i]->power_history(), stretch.ended_at);
    return true;
  };
  auto& unsettled = block.unsettled;
  unsettled.erase(unsettled.begin(),
                  std::find_if_not(unsettled.begin(), unsettled.end(), is_settled));
  for (std::size_t i = 0; i < devices_.size() && has_energy_; ++i) {
    const reading::PowerHistory& history = devices_[i]->power_history();
    if (block.open) block.meters[i].follow(history, now_);
    if (block.brief > 0) block.energies[i] += Meter(now_ - block.brief).used(history, now_);
  }
  block.brief = 0;

  block.is_active = block.open || !unsettled.empty();
  for (std::size_t i = 0; i < cells_.size() && !block.open; ++i) {
    const Cell& cell = cells_[i];
    if (cell.stands && cell.metric->looks_back() && block.sums[i].covered < block.covered) {
      block.is_active = true;  // The next value is the one of its time.
    } else {
      hold(block.sums[i], cell, cell.last_known.value, block.covered);
    }
  }
  return block.is_active;
}

Tally Accumulator::tally(std::size_t number, std::size_t cell) const {
  Sum sum = blocks_[number].sums[cell];
  hold(sum, cells_[cell], cells_[cell].last_known.value, covered(number));
  if (sum.seconds == 0) sum.change = nvml::kNoValue;
  return std::move(sum);
}

Energy Accumulator::energy(std::size_t number, std::size_t device) const {
  const Block& block = blocks_[number];
  if (!has_energy_) return block.energies[device];
  const reading::PowerHistory& history = devices_[device]->power_history();
  Energy energy = block.energies[device];
  for (const Stretch& stretch : block.unsettled)
    energy += stretch.meters[device].used(history, stretch.ended_at);
  if (block.brief > 0) energy += Meter(now_ - block.brief).used(history, now_);
  if (block.open && !block.meters.empty()) energy += block.meters[device].used(history, now_);
  return energy;
}

}  // namespace gpuprobe::usage
