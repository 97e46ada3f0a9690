// _core.Sampler, the native half of gpuprobe.Sampler.
#pragma once

#include <memory>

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

}  // namespace gpuprobe::python
