// What the process lists say of this process, and of the others.
#pragma once

#include "nvml/sources/source.hpp"

namespace gpuprobe::nvml::sources {

enum OwnershipKey : unsigned { kOwnMemory, kFamilyMemory, kOtherProcesses };
extern const Source ownership;

}  // namespace gpuprobe::nvml::sources
