// The library exports all of nvml.h. What no other file defines is counted and answers
// NOT_SUPPORTED, as on a card without the feature. That includes every setter.
#include "sim/driver.hpp"

using gpuprobe::sim::Call;

#define NVML_FUNCTION(name)                                              \
  extern "C" [[gnu::weak, gnu::visibility("default")]] unsigned name() { \
    return gpuprobe::sim::unsupported(Call::name);                       \
  }
#include "sim/functions.inc"
