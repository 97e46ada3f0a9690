// What CUDA itself says of its devices, where the program has started it. Asking never starts it.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

namespace gpuprobe::nvml {

// The 16 bytes of each device's UUID, by ordinal. Nothing if CUDA has not started in this process.
std::optional<std::vector<std::array<unsigned char, 16>>> started_cuda_uuids();

// Whether this process has the primary context, which all frameworks use, on NVML's device `uuid`.
bool has_cuda_context(const std::string& uuid);

}  // namespace gpuprobe::nvml
