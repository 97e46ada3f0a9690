// What a query needs to ask about one device.
#pragma once

#include "nvml/session.hpp"

namespace gpuprobe::nvml {

// What is known of a device for as long as it exists.
struct Traits {
  bool is_slice;
  bool is_integrated;  // It shares the host's memory.
};

// Good only while the Lease that it came from lives.
struct Target {
  const Library& nvml;
  nvmlDevice_t handle;
  Generation generation;
  Traits& traits;
};

}  // namespace gpuprobe::nvml
