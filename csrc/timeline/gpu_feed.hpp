// What a timeline hears of the GPUs: its sampler's answers, the energy meters, Xids and faults.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "reading/events.hpp"
#include "sampling/sampler.hpp"
#include "timeline/totals.hpp"

namespace gpuprobe::timeline {

// Something that is followed on each device.
struct Series {
  static constexpr int kMeter = -1;

  int metric;          // Among the sampler's; or the power, by the energy meter.
  std::uint64_t mask;  // Unless this is 0, the value is 1 while any of these bits is set.
};

// A device has begun to fail, or with NVML_SUCCESS has recovered.
struct Fault {
  std::size_t device;
  nvml::Status status;
  double time;
};

class GpuFeed final : sampling::Listener {
 public:
  struct News {
    std::vector<Sample> samples;  // In order of time. A cell is by device, then by series.
    std::vector<Fault> faults;
    std::vector<reading::Xid> xids;
  };

  // Times are given in seconds after `origin`.
  GpuFeed(std::shared_ptr<sampling::Sampler> sampler, std::shared_ptr<reading::XidQueue> xids,
          std::vector<Series> series, double origin);
  ~GpuFeed();
  GpuFeed(const GpuFeed&) = delete;
  GpuFeed& operator=(const GpuFeed&) = delete;

  std::vector<reading::Kind> kinds() const;
  // All that has come since the last call. `now` is on the clock of os::now().
  News take(double now);

 private:
  struct DeviceState {
    reading::Meter::Mark mark;
    nvml::Status status = NVML_SUCCESS;
  };

  void on_answer(const sampling::Answer& answer) override;
  void hear(std::size_t device, std::size_t metric, double value, double time);
  void read_meter(std::size_t device, double now, News& news);
  nvml::Status status_of(std::size_t device) const;

  const std::shared_ptr<sampling::Sampler> sampler_;
  const std::shared_ptr<reading::XidQueue> xids_;
  const std::vector<Series> series_;
  const double origin_;
  std::vector<DeviceState> states_;

  std::mutex mutex_;  // For what follows. Nothing is locked under it.
  std::vector<Sample> answered_;
};

}  // namespace gpuprobe::timeline
