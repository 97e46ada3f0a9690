// Sources that tell of a GPU's faults, beyond those that are plain getters or fields.
#pragma once

#include "nvml/sources/source.hpp"

namespace gpuprobe::nvml::sources {

enum FabricKey : unsigned { kFabricState, kFabricStatus, kFabricHealth, kFabricSummary };
extern const Source fabric;

enum NvlinkKey : unsigned { kLinksUp, kLinksDown };
extern const Source nvlinks;

extern const Source sram_threshold;
extern const Source repair;
extern const Source unrepairable_memory;
extern const Source inforom;
extern const Source licence;
extern const Source confidential_readiness;

}  // namespace gpuprobe::nvml::sources
