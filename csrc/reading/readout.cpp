#include "reading/readout.hpp"

#include <utility>

namespace gpuprobe::reading {
namespace {

workers::Lane lane_of(std::size_t job) {
  return job % 2 ? workers::Lane::kSlow : workers::Lane::kQuick;
}

}  // namespace

Readout::Readout(std::shared_ptr<const Plan> plan, Devices devices, Reuse reuse)
    : workers::Batch(2 * devices.size()),
      plan_(std::move(plan)),
      devices_(std::move(devices)),
      reuse_(reuse),
      readings_(devices_.size() * plan_->metrics().size()),
      is_answered_(2 * devices_.size()) {}

void Readout::start(bool skips_hung) {
  skips_hung_ = skips_hung;
  std::vector<Order> orders;
  orders.reserve(is_answered_.size());
  for (std::size_t job = 0; job < is_answered_.size(); ++job) {
    const Device& device = *devices_[job / 2];
    const workers::Lane lane = lane_of(job);
    if (!plan_->uses(lane)) continue;
    if (plan_->recall(device, lane, reuse_.max_age, readings_of(job))) {
      is_answered_[job] = true;
    } else {
      cost_ += plan_->cost(device, lane, reuse_);
      orders.push_back({job, device.worker(lane)});
    }
  }
  is_urgent_ = !plan_->uses(workers::Lane::kSlow) && cost_ < kLongestQuick;
  post(orders);
}

void Readout::run(std::size_t job) {
  GpmSamples gpm;
  plan_->read(*devices_[job / 2], lane_of(job), gpm, readings_of(job), reuse_);
  if (lane_of(job) == workers::Lane::kQuick) read_more(job / 2);
  is_answered_[job].store(true, std::memory_order_release);
}

std::vector<Reading> Readout::collect() const {
  std::vector<Reading> readings(readings_.size(), Reading::failed(nvml::kSilent));
  for (std::size_t job = 0; job < is_answered_.size(); ++job) {
    if (!is_answered_[job].load(std::memory_order_acquire)) continue;
    const std::size_t first = job / 2 * plan_->metrics().size();
    plan_->for_each(lane_of(job),
                    [&](std::size_t i) { readings[first + i] = readings_[first + i]; });
  }
  return readings;
}

}  // namespace gpuprobe::reading
