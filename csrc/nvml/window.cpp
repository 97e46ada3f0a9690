#include "nvml/window.hpp"

#include <cmath>
#include <utility>

namespace gpuprobe::nvml {

Window::Window(std::shared_ptr<Sampler> sampler, std::vector<std::size_t> devices, bool ask_driver)
    : sampler_(std::move(sampler)), devices_(std::move(devices)), ask_driver_(ask_driver) {
  before_ = read_ends();
  for (std::size_t metric = 0; metric < sampler_->metrics().size(); ++metric) {
    for (const std::size_t device : devices_) {
      const double standing = sampler_->latest(sampler_->cell(metric, device));
      tallies_.push_back({standing, standing});
    }
  }
  counted_until_ = now();
  sampler_->add(*this);
}

void Window::close() {
  sampler_->remove(*this);
  advance_to(now());
  after_ = read_ends();
}

void Window::on_sample(const Sample& sample) {
  if (sample.row[0] < counted_until_) return;  // It was begun before the window was.
  advance_to(sample.row[0]);
  for (std::size_t metric = 0; metric < sample.is_fresh.size(); ++metric) {
    for (std::size_t i = 0; i < devices_.size() && sample.is_fresh[metric]; ++i) {
      Tally& tally = tallies_[metric * devices_.size() + i];
      tally.last = sample.row[1 + sampler_->cell(metric, devices_[i])];
      tally.peak = std::fmax(tally.peak, tally.last);
    }
  }
}

void Window::advance_to(double time) {
  const double elapsed = time - std::exchange(counted_until_, time);
  if (elapsed > sampler_->patience()) was_stale_ = true;
  for (Tally& tally : tallies_) {
    if (std::isnan(tally.last)) continue;
    tally.integral += tally.last * elapsed;
    tally.seconds += elapsed;
  }
}

Window::Ends Window::read_ends() {
  Ends ends(devices_.size(), {kNoValue, kNoValue});
  // A sampler with no fresh data is stuck in the driver, and the caller would be as well.
  if (sampler_->is_stale()) {
    was_stale_ = true;
    return ends;
  }
  const std::vector<const Metric*> wanted = {&metric_named("memory_used"), &metric_named("energy")};
  const std::vector<const Metric*>& sampled = sampler_->metrics();
  for (std::size_t i = 0; i < devices_.size(); ++i) {
    if (ask_driver_) {
      std::array<Status, 2> statuses{};
      read_metrics(*sampler_->devices()[devices_[i]], wanted, ends[i].data(), statuses.data(), 1);
      continue;
    }
    for (std::size_t metric = 0; metric < sampled.size(); ++metric) {
      const double value = sampler_->latest(sampler_->cell(metric, devices_[i]));
      if (sampled[metric] == wanted[0]) ends[i][0] = value;
      if (sampled[metric] == wanted[1]) ends[i][1] = value;
    }
  }
  return ends;
}

}  // namespace gpuprobe::nvml
