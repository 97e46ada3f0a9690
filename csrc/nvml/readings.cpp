#include "nvml/readings.hpp"

#include "os/host.hpp"

namespace gpuprobe::nvml {
namespace {

// Prefers v2, which agrees with nvidia-smi. Old drivers lack it and WSL's may fail it; v1 counts
// reserved memory as used.
Status read_driver_memory(const Target& target, Memory& memory) {
  nvmlMemory_v2_t v2{};
  v2.version = nvmlMemory_v2;
  if (ok(target.nvml.nvmlDeviceGetMemoryInfo_v2(target.handle, &v2))) {
    memory = {v2.total, v2.free, v2.used, v2.reserved, false, true};
    return NVML_SUCCESS;
  }
  nvmlMemory_t v1{};
  const Status status = target.nvml.nvmlDeviceGetMemoryInfo(target.handle, &v1);
  memory = {v1.total, v1.free, v1.used, 0, false, false};
  return status;
}

GPUPROBE_APART Status read_host_memory(Memory& memory) {
  const std::optional<os::Memory> host = os::memory();
  if (!host) return NVML_ERROR_NOT_SUPPORTED;
  memory = {host->total, host->available, host->total - host->available, 0, true, false};
  return NVML_SUCCESS;
}

}  // namespace

Status read_memory(const Target& target, Memory& memory) {
  const Status status = read_driver_memory(target, memory);
  const bool is_hosts = status == NVML_ERROR_NOT_SUPPORTED && target.traits.is_integrated;
  return is_hosts ? read_host_memory(memory) : status;
}

Status read_utilization(const Target& target, nvmlUtilization_t& percent) {
  return target.nvml.nvmlDeviceGetUtilizationRates(target.handle, &percent);
}

Status read_power(const Target& target, double& watts) {
  unsigned milliwatts = 0;
  const Status status = target.nvml.nvmlDeviceGetPowerUsage(target.handle, &milliwatts);
  watts = milliwatts / 1000.0;
  return status;
}

Status read_energy(const Target& target, double& joules) {
  unsigned long long millijoules = 0;
  const Status status =
      target.nvml.nvmlDeviceGetTotalEnergyConsumption(target.handle, &millijoules);
  joules = static_cast<double>(millijoules) / 1000.0;
  return status;
}

Status read_temperature(const Target& target, int& celsius) {
  nvmlTemperature_t versioned{nvmlTemperature_v1, NVML_TEMPERATURE_GPU, 0};
  if (ok(target.nvml.nvmlDeviceGetTemperatureV(target.handle, &versioned))) {
    celsius = versioned.temperature;
    return NVML_SUCCESS;
  }
  unsigned plain = 0;
  const Status status =
      target.nvml.nvmlDeviceGetTemperature(target.handle, NVML_TEMPERATURE_GPU, &plain);
  celsius = static_cast<int>(plain);
  return status;
}

Status read_clocks(const Target& target, Clocks& megahertz) {
  const auto& get = target.nvml.nvmlDeviceGetClockInfo;
  const Status status = get(target.handle, NVML_CLOCK_SM, &megahertz.sm);
  return ok(status) ? get(target.handle, NVML_CLOCK_MEM, &megahertz.memory) : status;
}

}  // namespace gpuprobe::nvml
