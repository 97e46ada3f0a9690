// nvmlDeviceGetFieldValues, which reads any number of fields in one call. A key is a field's id.
#pragma once

#include "nvml/sources/source.hpp"

namespace gpuprobe::nvml::sources {

extern const Source fields;

}  // namespace gpuprobe::nvml::sources
