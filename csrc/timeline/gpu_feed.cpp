#include "timeline/gpu_feed.hpp"

#include <algorithm>
#include <utility>

namespace gpuprobe::timeline {

GpuFeed::GpuFeed(std::shared_ptr<sampling::Sampler> sampler,
                 std::shared_ptr<reading::XidQueue> xids, double origin)
    : sampler_(std::move(sampler)),
      xids_(std::move(xids)),
      statuses_(sampler_->devices().size(), NVML_SUCCESS) {
  sampler_->between_answers([&] {
    sampler_->add(*this);
    const std::size_t width = sampler_->metrics().size();
    for (std::size_t cell = 0; cell < sampler_->cell_count(); ++cell)
      answered_.push_back(
          usage::latest_sample(*sampler_, cell % width, cell / width, cell, origin));
  });
}

void GpuFeed::on_answer(const sampling::Answer& answer) {
  const std::size_t first = answer.device * sampler_->metrics().size();
  const std::lock_guard lock(mutex_);
  answer.plan.for_each(answer.lane, [&](std::size_t metric) {
    answered_.push_back(usage::sample_in(*sampler_, answer, metric, first + metric));
  });
}

nvml::Status GpuFeed::status_of(std::size_t device) const {
  if (sampler_->is_silent(device, workers::Lane::kQuick)) return nvml::kSilent;
  // The first metric is the memory, which every device has and which is read most often.
  const nvml::Status status = sampler_->cell(sampler_->cell_at(0, device)).status;
  return sampler_->devices()[device]->is_fault(status) ? status : NVML_SUCCESS;
}

GpuFeed::Arrivals GpuFeed::take() {
  Arrivals arrivals;
  {
    const std::lock_guard lock(mutex_);
    arrivals.samples.swap(answered_);
  }
  for (std::size_t device = 0; device < statuses_.size(); ++device) {
    const nvml::Status status = status_of(device);
    if (std::exchange(statuses_[device], status) != status)
      arrivals.faults.push_back({device, status});
  }
  while (const auto xid = xids_->take()) arrivals.xids.push_back(*xid);
  std::stable_sort(arrivals.samples.begin(), arrivals.samples.end(),
                   [](const usage::Sample& a, const usage::Sample& b) { return a.time < b.time; });
  return arrivals;
}

}  // namespace gpuprobe::timeline
