#include "usage/window.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gpuprobe::usage {
namespace {

using reading::kEnergy;
using reading::MetricId;
using workers::Lane;

// Seconds. A sampler that has the counter reads it more often than this.
constexpr double kLongestUncounted = 2;
// Seconds that an end can take over the counters of eight GPUs.
constexpr double kCounterReach = 0.05;

reading::Devices chosen(const reading::Devices& all, const std::vector<std::size_t>& columns) {
  reading::Devices devices;
  devices.reserve(columns.size());
  for (const std::size_t column : columns) devices.push_back(all.at(column));
  return devices;
}

std::vector<MetricId> joined(std::vector<MetricId> sampled, const std::vector<MetricId>& ends) {
  const auto add = [&](MetricId id) {
    if (std::find(sampled.begin(), sampled.end(), id) == sampled.end()) sampled.push_back(id);
  };
  std::for_each(ends.begin(), ends.end(), add);
  add(kEnergy);
  return sampled;
}

}  // namespace

Window::Window(std::shared_ptr<sampling::Sampler> sampler, std::vector<std::size_t> columns,
               std::shared_ptr<const reading::Plan> ends, Counting counting)
    : sampler_(std::move(sampler)),
      columns_(std::move(columns)),
      ends_(std::move(ends)),
      counting_(counting),
      devices_(chosen(sampler_->devices(), columns_)),
      metrics_(joined(sampler_->metrics(), ends_->metrics())),
      accumulator_(devices_, metrics_, counting != Counting::kNever, kCounterReach),
      cells_(metrics_.size() * columns_.size()),
      troubles_(columns_.size()) {}

std::size_t Window::place_of(MetricId id) const {
  return static_cast<std::size_t>(std::find(metrics_.begin(), metrics_.end(), id) -
                                  metrics_.begin());
}

// A costly counter is read where that takes a hundredth of `seconds`, or of its own age; and where
// nothing else tells the power.
std::shared_ptr<Ends> Window::read_end(double longest_uncounted, double seconds) const {
  double affordable = 0;
  for (const auto& device : devices_) affordable += 100 * device->cost(kEnergy).seconds();
  const double now = os::now();
  std::vector<bool> reads_counter(devices_.size());
  for (std::size_t i = 0; i < devices_.size() && counting_ != Counting::kNever; ++i) {
    const reading::PowerHistory& history = devices_[i]->power_history();
    reads_counter[i] = counting_ == Counting::kAlways || !devices_[i]->cost(kEnergy).is_costly() ||
                       seconds >= affordable || !history.covers(now) ||
                       now - history.counted_at() > std::max(longest_uncounted, affordable);
  }
  auto ends = std::make_shared<Ends>(ends_, devices_, std::move(reads_counter),
                                     counting_ != Counting::kNever);
  ends->start(/*skips_hung=*/true);
  return ends;
}

std::shared_ptr<Ends> Window::read_first_end() const { return read_end(kLongestUncounted, 0); }

std::shared_ptr<Ends> Window::read_last_end() {
  sampler_->between_answers([&] { ending_at_ = os::now(); });
  return read_end(os::kNever, seconds());
}

void Window::take_ends(const Ends& ends, double time) {
  const std::vector<nvml::Reading> fresh = ends.collect();
  const auto take = [&](MetricId id, std::size_t device, const nvml::Reading& given) {
    const std::size_t i = place_of(id);
    const bool is_sampled = i < sampler_->metrics().size() && id != kEnergy;
    const double lasts = is_sampled ? sampler_->time_until_late(i, columns_[device]) : os::kNever;
    accumulator_.take({at(i, device), given.value, time, time + lasts});
    cells_[at(i, device)].is_fresh = true;
    const double waiting_since = sampler_->state(columns_[device]).waiting(Lane::kQuick);
    note(device, given.status,
         given.status == nvml::kSilent ? std::min(waiting_since, time) : time);
  };
  for (std::size_t device = 0, next = 0; device < columns_.size(); ++device) {
    for (const MetricId id : ends_->metrics()) take(id, device, fresh[next++]);
    if (const std::optional<nvml::Reading> counter = ends.counter(device)) {
      take(kEnergy, device, *counter);
    } else {
      cells_[at(place_of(kEnergy), device)].was_skipped = true;
    }
  }
}

void Window::open(const Ends& ends) {
  if (counting_ != Counting::kNever) sampler_->start_polling_power();
  sampler_->between_answers([&] {
    sampler_->add(*this);
    settled_at_ = opened_at_ = os::now();
    const auto take_latest = [&](bool looks_back) {
      for (std::size_t cell = 0; cell < cells_.size(); ++cell) {
        const std::size_t i = cell % metrics_.size(), device = cell / metrics_.size();
        if (i >= sampler_->metrics().size() || cells_[cell].is_fresh || metrics_[i] == kEnergy ||
            reading::metric(metrics_[i]).looks_back() != looks_back)
          continue;
        accumulator_.take(latest_sample(*sampler_, i, columns_[device], cell, opened_at_));
        note(device, sampler_->cell(sampler_->cell_at(i, columns_[device])).status, opened_at_);
      }
    };
    take_latest(/*looks_back=*/true);  // Such a value is of the time before, and so is no peak.
    accumulator_.begin(0, opened_at_);
    take_ends(ends, opened_at_);
    take_latest(false);
    for (std::size_t cell = 0; cell < cells_.size(); ++cell)
      cells_[cell].has_first = accumulator_.stands(cell);
    for (std::size_t device = 0; device < columns_.size(); ++device) {
      if (sampler_->is_silent(columns_[device])) note(device, nvml::kSilent, opened_at_);
    }
  });
}

void Window::stop(const Ends& ends) {
  sampler_->between_answers([&] {
    has_stopped_ = true;
    take_ends(ends, ending_at_);
  });
}

void Window::release(bool sample_first) {
  if (std::exchange(is_holding_, false)) sampler_->release(sample_first);
}

void Window::let_go() {
  sampler_->remove(*this);
  release(false);
}

void Window::close() {
  let_go();
  accumulator_.end(0, ending_at_);
  accumulator_.finish(ending_at_);
  const bool is_inherited = sampler_->is_inherited();
  const bool has_ended = sampler_->phase() == sampling::Sampler::Phase::kEnded && !is_inherited;
  for (std::size_t device = 0; device < columns_.size(); ++device) {
    const sampling::Sampler::DeviceState& state = sampler_->state(columns_[device]);
    if (is_inherited) note(device, nvml::kInherited, state.answered_at);
    for (const Lane lane : {Lane::kQuick, Lane::kSlow}) {
      // A sampler that has ended has waited for all the answers that were going to come.
      const double since = state.waiting(lane);
      if (since != os::kNever && (has_ended || sampler_->is_silent(columns_[device], lane)))
        note(device, nvml::kSilent, since);
    }
  }
}

std::optional<Tally> Window::tally(std::size_t metric, std::size_t device) const {
  const std::size_t cell = at(metric, device);
  if (cells_[cell].was_skipped) return std::nullopt;
  Tally tally = accumulator_.tally(0, cell);
  if (!cells_[cell].has_first || !accumulator_.stands(cell)) tally.change = nvml::kNoValue;
  return tally;
}

void Window::on_answer(const sampling::Answer& answer) {
  const auto found = std::find(columns_.begin(), columns_.end(), answer.device);
  if (found == columns_.end()) return;
  const auto device = static_cast<std::size_t>(found - columns_.begin());
  if (answer.was_hung) note(device, nvml::kSilent, answer.posted_at);
  answer.plan.for_each(answer.lane, [&](std::size_t i) {
    Sample sample = sample_in(*sampler_, answer, i, at(i, device));
    const bool is_past_its_end =
        cells_[sample.cell].is_fresh && (has_stopped_ || sample.time > ending_at_);
    if (sample.time < opened_at_ || is_past_its_end) return;
    sample.time = std::min(sample.time, ending_at_);
    accumulator_.take(sample);
    note(device, answer.readings[i].status, sample.time);
  });
  if (answer.ended_at > settled_at_ + 1 && ending_at_ == os::kNever)
    accumulator_.settle(settled_at_ = answer.ended_at);
}

void Window::note(std::size_t device, nvml::Status status, double time) {
  if (!devices_[device]->is_fault(status)) return;
  Trouble& trouble = troubles_[device];
  trouble.was_silent = trouble.was_silent || status == nvml::kSilent;
  if (!nvml::ok(trouble.status)) return;
  trouble.status = status;
  trouble.since = std::max(std::min(time, ending_at_), opened_at_) - opened_at_;
}

}  // namespace gpuprobe::usage
