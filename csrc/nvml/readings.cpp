#include "nvml/readings.hpp"

#include "nvml/host.hpp"

namespace gpuprobe::nvml {
namespace {

// Prefers v2, which agrees with nvidia-smi. Old drivers lack it and WSL's may fail it; v1 counts
// reserved memory as used.
Status read_driver_memory(const Library& nvml, nvmlDevice_t handle, Memory& memory) {
  nvmlMemory_v2_t v2{};
  v2.version = nvmlMemory_v2;
  if (ok(nvml.nvmlDeviceGetMemoryInfo_v2(handle, &v2))) {
    memory = {v2.total, v2.free, v2.used, v2.reserved, false};
    return NVML_SUCCESS;
  }
  nvmlMemory_t v1{};
  const Status status = nvml.nvmlDeviceGetMemoryInfo(handle, &v1);
  memory = {v1.total, v1.free, v1.used, 0, false};
  return status;
}

Status read_host_memory(Memory& memory) {
  const std::optional<host::Memory> host = host::memory();
  if (!host) return NVML_ERROR_NOT_SUPPORTED;
  memory = {host->total, host->available, host->total - host->available, 0, true};
  return NVML_SUCCESS;
}

Status read_clock(Device& device, nvmlClockType_t clock, unsigned& megahertz) {
  return device.ask([&](const Library& nvml, nvmlDevice_t handle) {
    return nvml.nvmlDeviceGetClockInfo(handle, clock, &megahertz);
  });
}

}  // namespace

Status read_memory(Device& device, Memory& memory) {
  const Status status = device.ask([&](const Library& nvml, nvmlDevice_t handle) {
    return read_driver_memory(nvml, handle, memory);
  });
  if (status == NVML_ERROR_NOT_SUPPORTED && device.integrated()) return read_host_memory(memory);
  return status;
}

Status read_utilization(Device& device, nvmlUtilization_t& percent) {
  return device.ask([&](const Library& nvml, nvmlDevice_t handle) {
    return nvml.nvmlDeviceGetUtilizationRates(handle, &percent);
  });
}

Status read_power(Device& device, double& watts) {
  unsigned milliwatts = 0;
  const Status status = device.ask([&](const Library& nvml, nvmlDevice_t handle) {
    return nvml.nvmlDeviceGetPowerUsage(handle, &milliwatts);
  });
  watts = milliwatts / 1000.0;
  return status;
}

Status read_energy(Device& device, double& joules) {
  unsigned long long millijoules = 0;
  const Status status = device.ask([&](const Library& nvml, nvmlDevice_t handle) {
    return nvml.nvmlDeviceGetTotalEnergyConsumption(handle, &millijoules);
  });
  joules = static_cast<double>(millijoules) / 1000.0;
  return status;
}

Status read_temperature(Device& device, int& celsius) {
  return device.ask([&](const Library& nvml, nvmlDevice_t handle) {
    nvmlTemperature_t versioned{nvmlTemperature_v1, NVML_TEMPERATURE_GPU, 0};
    if (ok(nvml.nvmlDeviceGetTemperatureV(handle, &versioned))) {
      celsius = versioned.temperature;
      return Status{NVML_SUCCESS};
    }
    unsigned plain = 0;
    const Status status = nvml.nvmlDeviceGetTemperature(handle, NVML_TEMPERATURE_GPU, &plain);
    celsius = static_cast<int>(plain);
    return status;
  });
}

Status read_sm_clock(Device& device, unsigned& megahertz) {
  return read_clock(device, NVML_CLOCK_SM, megahertz);
}

Status read_memory_clock(Device& device, unsigned& megahertz) {
  return read_clock(device, NVML_CLOCK_MEM, megahertz);
}

Status read_clocks(Device& device, Clocks& megahertz) {
  const Status status = read_sm_clock(device, megahertz.sm);
  return ok(status) ? read_memory_clock(device, megahertz.memory) : status;
}

}  // namespace gpuprobe::nvml
