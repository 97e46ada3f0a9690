// _core.Sampler, the native half of gpuprobe.Sampler.
#pragma once

#include <memory>

#include "python/waiting.hpp"
#include "sampling/sampler.hpp"

namespace gpuprobe::python {

// Python's share of a sampler. When it goes, nobody is left to read, and the thread is told to end.
struct OwnedSampler {
  explicit OwnedSampler(std::shared_ptr<sampling::Sampler> sampler) : native(std::move(sampler)) {}
  ~OwnedSampler() { native->abandon(); }
  OwnedSampler(const OwnedSampler&) = delete;
  OwnedSampler& operator=(const OwnedSampler&) = delete;

  const std::shared_ptr<sampling::Sampler> native;
};

template <bool (sampling::Sampler::*wait)(double)>
bool await(sampling::Sampler& sampler, double seconds) {
  return (sampler.*wait)(0) ||
         answering_signals(seconds, [&](double step) { return (sampler.*wait)(step); });
}
constexpr auto await_first_sample = await<&sampling::Sampler::wait_until_running>;
constexpr auto await_thread = await<&sampling::Sampler::wait_until_ended>;

}  // namespace gpuprobe::python
