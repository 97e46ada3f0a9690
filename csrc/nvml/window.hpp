// Peaks and means over a stretch of a sampler's life. They are kept as the samples come, so they
// do not depend on what the ring still holds.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "nvml/sampler.hpp"

namespace gpuprobe::nvml {

// One metric of one device. A value counts until the next replaces it.
struct Tally {
  double first = kNoValue;  // The one that stood when the window opened.
  double last = kNoValue;
  double peak = kNoValue;  // Only of values that were read inside the window.
  double integral = 0;
  double seconds = 0;  // For which there was a value.
};

class Window final : Listener {
 public:
  // By device: memory used, and the energy counter.
  using Ends = std::vector<std::array<double, 2>>;

  // With `ask_driver` the ends are read on the calling thread, and else taken from the sampler.
  Window(std::shared_ptr<Sampler> sampler, std::vector<std::size_t> devices, bool ask_driver);
  ~Window() { sampler_->remove(*this); }
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  void close();

  // After close(). The tallies are by the sampler's metrics, then by this window's devices.
  const std::vector<Tally>& tallies() const { return tallies_; }
  const Ends& before() const { return before_; }
  const Ends& after() const { return after_; }
  bool was_stale() const { return was_stale_; }

 private:
  void on_sample(const Sample& sample) override;
  void advance_to(double time);
  Ends read_ends();

  const std::shared_ptr<Sampler> sampler_;
  const std::vector<std::size_t> devices_;
  const bool ask_driver_;
  bool was_stale_ = false;
  Ends before_;
  Ends after_;
  double counted_until_ = 0;
  std::vector<Tally> tallies_;
};

}  // namespace gpuprobe::nvml
