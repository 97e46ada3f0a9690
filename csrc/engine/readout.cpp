#include "engine/readout.hpp"

#include <utility>

namespace gpuprobe::engine {
namespace {

Lane lane_of(std::size_t job) { return job % 2 ? Lane::kSlow : Lane::kQuick; }

}  // namespace

void keep_recent(const Plan& plan, Device& device, Lane lane, const Reading* readings,
                 double asked_at) {
  plan.for_each(lane, [&](std::size_t i) {
    device.recent(plan.metrics()[i]).keep(readings[i].value, asked_at);
  });
}

Readout::Readout(std::shared_ptr<const Plan> plan, Devices devices)
    : Batch(2 * devices.size()),
      plan_(std::move(plan)),
      devices_(std::move(devices)),
      readings_(devices_.size() * plan_->metrics().size()),
      answered_at_(2 * devices_.size()) {
  is_urgent_ = !plan_->uses(Lane::kSlow);
}

void Readout::start(bool skips_hung) {
  skips_hung_ = skips_hung;
  std::vector<Order> orders;
  orders.reserve(answered_at_.size());
  for (std::size_t job = 0; job < answered_at_.size(); ++job) {
    if (plan_->uses(lane_of(job))) orders.push_back({job, devices_[job / 2]->worker(lane_of(job))});
  }
  post(orders);
}

void Readout::run(std::size_t job) {
  Device& device = *devices_[job / 2];
  Reading* readings = &readings_[job / 2 * plan_->metrics().size()];
  const double asked_at = os::now();
  GpmSamples gpm;
  plan_->read(device, lane_of(job), gpm, readings);
  keep_recent(*plan_, device, lane_of(job), readings, asked_at);
  answered_at_[job].store(os::now(), std::memory_order_release);
}

std::vector<Reading> Readout::collect() const {
  std::vector<Reading> readings(readings_.size(), Reading::failed(nvml::kSilent));
  for (std::size_t job = 0; job < answered_at_.size(); ++job) {
    if (answered_at_[job].load(std::memory_order_acquire) == 0) continue;
    const std::size_t first = job / 2 * plan_->metrics().size();
    plan_->for_each(lane_of(job),
                    [&](std::size_t i) { readings[first + i] = readings_[first + i]; });
  }
  return readings;
}

}  // namespace gpuprobe::engine
