#include "timeline/gpu_feed.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gpuprobe::timeline {
namespace {

// Seconds between two readings of a meter. It interpolates, so more would tell nothing.
constexpr double kMeterStep = 0.01;
// Seconds by which a value may outlast two of its intervals.
constexpr double kGrace = 0.25;

}  // namespace

GpuFeed::GpuFeed(std::shared_ptr<sampling::Sampler> sampler,
                 std::shared_ptr<reading::XidQueue> xids, std::vector<Series> series, double origin)
    : sampler_(std::move(sampler)),
      xids_(std::move(xids)),
      series_(std::move(series)),
      origin_(origin) {
  for (const auto& device : sampler_->devices()) states_.push_back({device->meter().open(origin)});
  sampler_->between_answers([&] {
    sampler_->add(*this);
    for (std::size_t device = 0; device < states_.size(); ++device) {
      for (std::size_t metric = 0; metric < sampler_->metrics().size(); ++metric)
        hear(device, metric, sampler_->cell(sampler_->cell_at(metric, device)).value, origin);
    }
  });
}

GpuFeed::~GpuFeed() {
  sampler_->remove(*this);
  for (const auto& device : sampler_->devices()) device->meter().close(os::now());
}

std::vector<reading::Kind> GpuFeed::kinds() const {
  std::vector<reading::Kind> kinds;
  for (std::size_t cell = 0; cell < states_.size() * series_.size(); ++cell) {
    const auto [metric, mask] = series_[cell % series_.size()];
    const bool is_derived = metric == Series::kMeter || mask;
    kinds.push_back(
        is_derived
            ? reading::Kind::kGauge
            : reading::metric(sampler_->metrics().at(static_cast<std::size_t>(metric))).kind);
  }
  return kinds;
}

void GpuFeed::on_answer(const sampling::Answer& answer) {
  answer.plan.for_each(answer.lane, [&](std::size_t metric) {
    const nvml::Reading& reading = answer.readings[metric];
    hear(answer.device, metric, reading.value, answer.was_hung ? answer.ended_at : reading.time);
  });
}

void GpuFeed::hear(std::size_t device, std::size_t metric, double value, double time) {
  const double since = std::max(0.0, time - origin_);
  const double expires_at = since + 2 * sampler_->interval(metric, device) + kGrace;
  const std::lock_guard lock(mutex_);
  for (std::size_t i = 0; i < series_.size(); ++i) {
    if (series_[i].metric != static_cast<int>(metric)) continue;
    const bool is_masked = series_[i].mask && !std::isnan(value);
    const double shown =
        is_masked ? (static_cast<std::uint64_t>(value) & series_[i].mask) != 0 : value;
    answered_.push_back({device * series_.size() + i, shown, since, expires_at});
  }
}

// The energy since the last reading becomes a power that has held since then.
void GpuFeed::read_meter(std::size_t device, double now, News& news) {
  reading::Meter& meter = sampler_->devices()[device]->meter();
  reading::Meter::Mark& last = states_[device].mark;
  if (now < last.time + kMeterStep) return;
  const reading::Meter::Mark next = meter.open(now);
  meter.close(now);
  const double watts = meter.between(last, next, false).joules / (next.time - last.time);
  for (std::size_t i = 0; i < series_.size(); ++i) {
    if (series_[i].metric != Series::kMeter) continue;
    news.samples.push_back(
        {device * series_.size() + i, watts, last.time - origin_, next.time - origin_ + kGrace});
  }
  last = next;
}

nvml::Status GpuFeed::status_of(std::size_t device) const {
  if (sampler_->is_silent(device, workers::Lane::kQuick)) return nvml::kSilent;
  // The first metric is the memory, which every device has and which is read most often.
  const nvml::Status status = sampler_->cell(sampler_->cell_at(0, device)).status;
  return sampler_->devices()[device]->is_fault(status) ? status : NVML_SUCCESS;
}

GpuFeed::News GpuFeed::take(double now) {
  News news;
  {
    const std::lock_guard lock(mutex_);
    news.samples.swap(answered_);
  }
  for (std::size_t device = 0; device < states_.size(); ++device) {
    read_meter(device, now, news);
    const nvml::Status status = status_of(device);
    if (std::exchange(states_[device].status, status) != status)
      news.faults.push_back({device, status, now - origin_});
  }
  while (const auto xid = xids_->take()) news.xids.push_back(*xid);
  std::stable_sort(news.samples.begin(), news.samples.end(),
                   [](const Sample& a, const Sample& b) { return a.time < b.time; });
  return news;
}

}  // namespace gpuprobe::timeline
