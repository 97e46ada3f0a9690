// GPU performance monitoring, on Hopper and later. A key is a GPM metric's id, and its value covers
// the time between two samples.
#pragma once

#include <utility>

#include "nvml/sources/source.hpp"

namespace gpuprobe::nvml {

// One reader's last sample of one device, and room for the next.
class GpmSamples {
 public:
  GpmSamples() = default;
  ~GpmSamples() {
    if (last_ || next_) release();
  }
  GpmSamples(const GpmSamples&) = delete;
  GpmSamples& operator=(const GpmSamples&) = delete;

  // Takes a first sample, unless there is one from this session.
  Status begin(const Target& target);
  // Takes the next, sleeping first if the last is too recent, and answers from the two.
  Status read(const Request& request);
  // The seconds slept since this was last asked, which cost the driver nothing.
  double take_sleep() { return std::exchange(slept_, 0); }

 private:
  Status take(const Target& target, nvmlGpmSample_t& sample);
  void release();

  const Library* library_ = nullptr;  // The one that allocated the samples.
  Generation generation_ = 0;
  nvmlGpmSample_t last_ = nullptr;
  nvmlGpmSample_t next_ = nullptr;
  double taken_at_ = kNoValue;
  double slept_ = 0;
  Status refusal_ = NVML_SUCCESS;  // Why begin() failed, for the read that follows it.
};

namespace sources {
extern const Source gpm;
}

}  // namespace gpuprobe::nvml
