// The outcome of a driver call. A value, never an exception: a throw costs more than pynvml's
// error.
#pragma once

#include "nvml/api.hpp"

namespace gpuprobe::nvml {

using Status = nvmlReturn_t;

inline bool ok(Status status) { return status == NVML_SUCCESS; }

// gpuprobe's own statuses. NVML's codes are far smaller. gpuprobe/errors.py words the first three.
constexpr Status kSilent = ~Status{0};      // The call has not returned in time.
constexpr Status kImpossible = ~Status{1};  // It gave a figure that cannot be true.
constexpr Status kVanished = ~Status{2};    // The GPU answers UNKNOWN to everything.
constexpr Status kRestarted = ~Status{3};   // Another library has shut NVML down and started it.

// The card or the driver does not have this, so asking again gives the same answer.
inline bool is_lacking(Status status) {
  return status == NVML_ERROR_NOT_SUPPORTED || status == NVML_ERROR_FUNCTION_NOT_FOUND;
}

}  // namespace gpuprobe::nvml
