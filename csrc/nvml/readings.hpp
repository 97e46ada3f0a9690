// What changes from moment to moment, in bytes, watts, joules, °C, MHz and percent.
#pragma once

#include "nvml/device.hpp"

namespace gpuprobe::nvml {

struct Memory {
  unsigned long long total;
  unsigned long long free;
  unsigned long long used;
  unsigned long long reserved;
  bool unified;  // The figures are the host's.
};

struct Clocks {
  unsigned sm;
  unsigned memory;
};

Status read_memory(Device& device, Memory& memory);
Status read_utilization(Device& device, nvmlUtilization_t& percent);
Status read_power(Device& device, double& watts);
Status read_energy(Device& device, double& joules);
Status read_temperature(Device& device, int& celsius);
Status read_sm_clock(Device& device, unsigned& megahertz);
Status read_memory_clock(Device& device, unsigned& megahertz);
Status read_clocks(Device& device, Clocks& megahertz);

}  // namespace gpuprobe::nvml
