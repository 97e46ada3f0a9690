// The outcome of a driver call. A value, never an exception: a throw costs more than pynvml's
// error.
#pragma once

#include "nvml/api.hpp"

namespace gpuprobe::nvml {

using Status = nvmlReturn_t;

inline bool ok(Status status) { return status == NVML_SUCCESS; }

}  // namespace gpuprobe::nvml
