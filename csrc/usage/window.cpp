#include "usage/window.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "os/awake_clock.hpp"
#include "sampling/metering.hpp"

namespace gpuprobe::usage {
namespace {

// Seconds. A meter whose sampler reads the counter is corrected more often than this.
constexpr double kLongestUncorrected = 2;

}  // namespace

double highest(reading::Kind kind, double a, double b) {
  if (kind != reading::Kind::kFlags || std::isnan(a) || std::isnan(b)) return std::fmax(a, b);
  return static_cast<double>(static_cast<std::uint64_t>(a) | static_cast<std::uint64_t>(b));
}

Window::Window(std::shared_ptr<sampling::Sampler> sampler, std::vector<std::size_t> columns,
               std::shared_ptr<const reading::Plan> ends, Counting counting)
    : sampler_(std::move(sampler)),
      columns_(std::move(columns)),
      ends_(std::move(ends)),
      counting_(counting),
      metrics_(sampler_->metrics()),
      troubles_(columns_.size()),
      energies_(columns_.size()) {
  devices_.reserve(columns_.size());
  for (const std::size_t column : columns_) devices_.push_back(sampler_->devices().at(column));
  const auto place_of = [&](reading::MetricId id) {
    const auto place = static_cast<std::size_t>(std::find(metrics_.begin(), metrics_.end(), id) -
                                                metrics_.begin());
    if (place == metrics_.size()) metrics_.push_back(id);
    return place;
  };
  for (const reading::MetricId id : ends_->metrics()) places_of_ends_.push_back(place_of(id));
  energy_at_ = place_of(reading::kEnergy);
  lines_.resize(metrics_.size() * columns_.size());
}

// `wants_counter(device, affordable)` is asked only where the counter is costly. `affordable` is
// the time of which reading all the counters would take a hundredth.
template <typename Choose>
std::shared_ptr<Ends> Window::read_end(Choose&& wants_counter) const {
  double affordable = 0;
  for (const auto& device : devices_) affordable += 100 * device->cost(reading::kEnergy).seconds();
  std::vector<bool> reads_counter(devices_.size());
  for (std::size_t device = 0; device < devices_.size() && counting_ != Counting::kNever;
       ++device) {
    reads_counter[device] = counting_ == Counting::kAlways ||
                            !devices_[device]->cost(reading::kEnergy).is_costly() ||
                            wants_counter(device, affordable);
  }
  auto ends = std::make_shared<Ends>(ends_, devices_, std::move(reads_counter));
  ends->start(/*skips_hung=*/true);
  return ends;
}

// Nobody knows yet how long it will be, so it reads the counter only to start a meter that stands.
std::shared_ptr<Ends> Window::read_first_end() const {
  const double now = os::now();
  return read_end([&](std::size_t device, double affordable) {
    const reading::Meter::State meter = devices_[device]->meter().state(now);
    return !meter.is_running ||
           now - meter.corrected_at > std::max(kLongestUncorrected, affordable);
  });
}

std::shared_ptr<Ends> Window::read_last_end() {
  ending_at_ = os::now();
  for (std::size_t device = 0; device < devices_.size(); ++device)
    energies_[device].end = devices_[device]->meter().close(ending_at_);
  return read_end([&](std::size_t device, double affordable) {
    const Energy& energy = energies_[device];
    return seconds() >= affordable || energy.start.gaps != energy.end.gaps;
  });
}

void Window::open(const Ends& ends) {
  const std::vector<nvml::Reading> fresh = ends.collect();
  if (counting_ != Counting::kNever) sampler_->feed_meters();
  sampler_->between_answers([&] {
    sampler_->add(*this);
    opened_at_ = os::now();
    suspended_ = os::time_suspended();
    const auto begin = [&](std::size_t i, std::size_t device, double value, nvml::Status status) {
      Line& line = lines_[at(i, device)];
      line.start = line.standing = value;
      line.peak = reading::metric(metrics_[i]).looks_back() ? nvml::kNoValue : value;
      line.counted_until = opened_at_;
      line.left_out = suspended_;
      note(device, status, opened_at_);
    };
    for (std::size_t device = 0; device < columns_.size(); ++device) {
      Energy& energy = energies_[device];
      energy.start = devices_[device]->meter().open(opened_at_);
      energy.power_limit = sampling::known_power_limit(*devices_[device]);
      energy.first_count = ends.counter(device);
      lines_[at(energy_at_, device)].is_end = true;
      begin(energy_at_, device, nvml::kNoValue,
            energy.first_count.value_or(nvml::Reading()).status);
      for (std::size_t end = 0; end < places_of_ends_.size(); ++end) {
        const nvml::Reading& reading = fresh[device * places_of_ends_.size() + end];
        lines_[at(places_of_ends_[end], device)].is_end = true;
        begin(places_of_ends_[end], device, reading.value, reading.status);
      }
      for (std::size_t i = 0; i < sampler_->metrics().size(); ++i) {
        const sampling::Sampler::Cell& cell =
            sampler_->cell(sampler_->cell_at(i, columns_[device]));
        if (!lines_[at(i, device)].is_end) begin(i, device, cell.value, cell.status);
      }
      for (const workers::Lane lane : {workers::Lane::kQuick, workers::Lane::kSlow}) {
        if (!sampler_->is_silent(columns_[device], lane)) continue;
        lose(device, lane, opened_at_);
        for (std::size_t i = 0; i < metrics_.size(); ++i) {
          Line& line = lines_[at(i, device)];
          if (!line.is_end && std::isnan(line.standing)) line.start = line.peak = nvml::kNoValue;
        }
      }
    }
  });
}

void Window::stop(const Ends& ends) {
  const double time = ending_at_;
  const std::vector<nvml::Reading> fresh = ends.collect();
  sampler_->between_answers([&] {
    stopped_at_ = time;
    suspended_ = std::max(suspended_, os::time_suspended());  // A forked child starts at 0.
    for (std::size_t device = 0; device < columns_.size(); ++device) {
      const double waiting_since = sampler_->state(columns_[device]).waiting(workers::Lane::kQuick);
      for (std::size_t end = 0; end < places_of_ends_.size(); ++end) {
        const nvml::Reading& reading = fresh[device * places_of_ends_.size() + end];
        if (reading.status == nvml::kSilent)
          lose(device, workers::Lane::kQuick, std::min(waiting_since, time));
        take(places_of_ends_[end], device, reading, time);
        lines_[at(places_of_ends_[end], device)].end = reading.value;
      }
      if (!sampler_->is_inherited()) sum_energy(device, ends.counter(device));
    }
  });
}

// The line has the counter's own readings where both ends read it, and else the meter's.
void Window::sum_energy(std::size_t device, const std::optional<nvml::Reading>& last_count) {
  Energy& energy = energies_[device];
  reading::Meter& meter = devices_[device]->meter();
  const bool was_read = last_count && nvml::ok(last_count->status);
  energy.used = meter.between(energy.start, energy.end, was_read);
  energy.power_limit =
      std::fmax(energy.power_limit, sampling::known_power_limit(*devices_[device]));
  if (last_count) note(device, last_count->status, stopped_at_);

  Line& line = lines_[at(energy_at_, device)];
  const bool has_both = energy.first_count && last_count;
  line.start = has_both ? energy.first_count->value : meter.as_counter(energy.start);
  line.end = has_both ? last_count->value : line.start + energy.used.joules;
  line.peak = std::fmax(line.peak, std::fmax(line.start, line.end));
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
  const bool has_ended =
      sampler_->phase() == sampling::Sampler::Phase::kEnded && !sampler_->is_inherited();
  for (std::size_t device = 0; device < columns_.size(); ++device) {
    const sampling::Sampler::DeviceState& state = sampler_->state(columns_[device]);
    if (sampler_->is_inherited()) note(device, nvml::kInherited, state.answered_at);
    for (const workers::Lane lane : {workers::Lane::kQuick, workers::Lane::kSlow}) {
      // A sampler that has ended has waited for all the answers that were going to come.
      const double since = state.waiting(lane);
      if (since != os::kNever && (has_ended || sampler_->is_silent(columns_[device], lane)))
        lose(device, lane, since);
    }
    for (std::size_t i = 0; i < metrics_.size(); ++i) {
      Line& line = lines_[at(i, device)];
      if (!line.is_end) line.end = line.standing;
      take(i, device, nvml::Reading::of(line.standing), stopped_at_);
    }
  }
}

void Window::on_answer(const sampling::Answer& answer) {
  const auto found = std::find(columns_.begin(), columns_.end(), answer.device);
  if (found == columns_.end()) return;
  const auto device = static_cast<std::size_t>(found - columns_.begin());
  suspended_ = os::time_suspended();
  if (answer.was_hung) lose(device, answer.lane, answer.posted_at);
  answer.plan.for_each(answer.lane, [&](std::size_t i) {
    const bool is_of_the_past = reading::metric(metrics_[i]).looks_back();
    const double time =
        answer.was_hung || is_of_the_past ? answer.ended_at : answer.readings[i].time;
    const bool is_past_its_end = lines_[at(i, device)].is_end && stopped_at_ != os::kNever;
    if (time >= opened_at_ && !is_past_its_end) take(i, device, answer.readings[i], time);
  });
}

// A value counts until the next replaces it, or, if it looks back, since the one before.
void Window::take(std::size_t i, std::size_t device, const nvml::Reading& reading, double time) {
  const reading::Metric& row = reading::metric(metrics_[i]);
  Line& line = lines_[at(i, device)];
  const double until = std::max(line.counted_until, std::min(time, stopped_at_));
  const double since = std::exchange(line.counted_until, until);
  // No value stands for the time in which the process was suspended.
  const double left_out = std::min(suspended_ - line.left_out, until - since);
  line.left_out += left_out;
  const double elapsed = until - since - left_out;
  const double held =
      row.looks_back() && !std::isnan(line.standing) ? reading.value : line.standing;
  if (!std::isnan(held)) {
    line.integral += (row.kind == reading::Kind::kFlags ? held != 0 : held) * elapsed;
    line.seconds += elapsed;
    if (row.kind == reading::Kind::kFlags)
      line.seconds_by_flags[static_cast<std::uint64_t>(held)] += elapsed;
  }
  line.standing = reading.value;
  line.peak = highest(row.kind, line.peak, reading.value);
  note(device, reading.status, time);
}

// Nothing is known of the lane's metrics from `since` until their next values.
void Window::lose(std::size_t device, workers::Lane lane, double since) {
  for (std::size_t i = 0; i < metrics_.size(); ++i) {
    if (reading::metric(metrics_[i]).waits() != (lane == workers::Lane::kSlow)) continue;
    take(i, device, nvml::Reading::failed(nvml::kSilent), since);
  }
}

void Window::note(std::size_t device, nvml::Status status, double time) {
  if (!devices_[device]->is_fault(status)) return;
  Trouble& trouble = troubles_[device];
  trouble.was_silent = trouble.was_silent || status == nvml::kSilent;
  if (!nvml::ok(trouble.status)) return;
  trouble.status = status;
  trouble.since = std::max(std::min(time, stopped_at_), opened_at_) - opened_at_;
}

}  // namespace gpuprobe::usage
