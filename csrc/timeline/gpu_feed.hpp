// What a timeline hears of the GPUs: its sampler's answers, Xids and faults.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "reading/events.hpp"
#include "usage/accumulator.hpp"

namespace gpuprobe::timeline {

// A device has begun to fail, or with NVML_SUCCESS has recovered.
struct Fault {
  std::size_t device;
  nvml::Status status;
};

class GpuFeed final : sampling::Listener {
 public:
  struct Arrivals {
    std::vector<usage::Sample> samples;  // In order of time.
    std::vector<Fault> faults;
    std::vector<reading::Xid> xids;
  };

  // It begins with the sampler's latest values, as of `origin`.
  GpuFeed(std::shared_ptr<sampling::Sampler> sampler, std::shared_ptr<reading::XidQueue> xids,
          double origin);
  ~GpuFeed() { sampler_->remove(*this); }
  GpuFeed(const GpuFeed&) = delete;
  GpuFeed& operator=(const GpuFeed&) = delete;

  const sampling::Sampler& sampler() const { return *sampler_; }
  // All that has come since the last call.
  Arrivals take();

 private:
  void on_answer(const sampling::Answer& answer) override;
  nvml::Status status_of(std::size_t device) const;

  const std::shared_ptr<sampling::Sampler> sampler_;
  const std::shared_ptr<reading::XidQueue> xids_;
  std::vector<nvml::Status> statuses_;

  std::mutex mutex_;  // For what follows. Nothing is locked under it.
  std::vector<usage::Sample> answered_;
};

}  // namespace gpuprobe::timeline
