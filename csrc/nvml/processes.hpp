// Who is using a device.
#pragma once

#include <optional>
#include <vector>

#include "nvml/target.hpp"

namespace gpuprobe::nvml {

struct Process {
  unsigned pid;
  std::optional<unsigned long long> used_memory;
};

// Compute and graphics processes, each once.
GPUPROBE_APART Status read_processes(const Target& target, std::vector<Process>& processes);

}  // namespace gpuprobe::nvml
