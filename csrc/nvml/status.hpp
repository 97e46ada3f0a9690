// The outcome of a driver call. A value, never an exception: a throw costs more than pynvml's
// error.
#pragma once

#include "nvml/api.hpp"

namespace gpuprobe::nvml {

using Status = nvmlReturn_t;

inline bool ok(Status status) { return status == NVML_SUCCESS; }

// gpuprobe's own status, for a call that has not returned in time. NVML's codes are far smaller.
constexpr Status kSilent = ~Status{0};

// The card or the driver does not have this, so asking again gives the same answer.
inline bool is_lacking(Status status) {
  return status == NVML_ERROR_NOT_SUPPORTED || status == NVML_ERROR_FUNCTION_NOT_FOUND;
}

}  // namespace gpuprobe::nvml
