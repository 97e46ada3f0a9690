// Memory and the sensors.
#include <algorithm>

#include "sim/exports.hpp"

namespace {

Status read_memory(Call call, nvmlDevice_t device, nvmlMemory_v2_t& memory) {
  Target target{};
  if (const Status status = enter(call, device, target)) return status;
  if (is_mig_parent(target)) return NVML_ERROR_NO_PERMISSION;
  if (target.part->memory_total < 0) return NVML_ERROR_NOT_SUPPORTED;
  memory.total = static_cast<unsigned long long>(target.part->memory_total);
  memory.used = static_cast<unsigned long long>(target.part->memory_used);
  memory.reserved = static_cast<unsigned long long>(target.part->memory_reserved);
  memory.free = memory.total - std::min(memory.total, memory.used + memory.reserved);
  return NVML_SUCCESS;
}

template <typename Result>
Status read_sensor(Call call, nvmlDevice_t device, Number Gpu::* sensor, Result* result) {
  return answer_for_gpu(call, device, result, [&](const Gpu& gpu) { return (gpu.*sensor).load(); });
}

Status read_clock(Call call, nvmlDevice_t device, nvmlClockType_t type, unsigned* clock) {
  if (type >= NVML_CLOCK_COUNT) return NVML_ERROR_INVALID_ARGUMENT;
  return read_sensor(call, device, type == NVML_CLOCK_MEM ? &Gpu::memory_clock : &Gpu::sm_clock,
                     clock);
}

const Meter& meter_of(const Gpu& gpu) { return gpu.meters[gpu.meter & 1]; }

}  // namespace

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  if (!memory) return NVML_ERROR_INVALID_ARGUMENT;
  nvmlMemory_v2_t full{};
  if (const Status status = read_memory(Call::nvmlDeviceGetMemoryInfo, device, full)) return status;
  *memory = {full.total, full.free, full.used + full.reserved};
  return NVML_SUCCESS;
}

#if SIM_DRIVER >= 51000
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (!memory) return NVML_ERROR_INVALID_ARGUMENT;
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return read_memory(Call::nvmlDeviceGetMemoryInfo_v2, device, *memory);
}
#endif

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* utilization) {
  Target target{};
  if (const Status status = enter(Call::nvmlDeviceGetUtilizationRates, device, target)) {
    return status;
  }
  if (!utilization) return NVML_ERROR_INVALID_ARGUMENT;
  if (target.gpu->mig_enabled) return NVML_ERROR_NOT_SUPPORTED;
  *utilization = {static_cast<unsigned>(target.gpu->gpu_util),
                  static_cast<unsigned>(target.gpu->memory_util)};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* power) {
  return answer_for_gpu(Call::nvmlDeviceGetPowerUsage, device, power,
                        [](const Gpu& gpu) { return meter_of(gpu).milliwatts.load(); });
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long* energy) {
  return answer_for_gpu(Call::nvmlDeviceGetTotalEnergyConsumption, device, energy, [](Gpu& gpu) {
    if (gpu.capability_major < 7) return std::int64_t{-1};  // The counter came with Volta.
    const Meter& meter = meter_of(gpu);
    return meter.millijoules + meter.milliwatts * ((now_ns() - meter.since_ns) / 1000) / 1'000'000;
  });
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* limit) {
  return read_sensor(Call::nvmlDeviceGetEnforcedPowerLimit, device, &Gpu::power_limit, limit);
}

nvmlReturn_t nvmlDeviceGetPowerManagementLimit(nvmlDevice_t device, unsigned* limit) {
  return read_sensor(Call::nvmlDeviceGetPowerManagementLimit, device, &Gpu::power_limit, limit);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned* temperature) {
  if (sensor != NVML_TEMPERATURE_GPU) return NVML_ERROR_INVALID_ARGUMENT;
  return read_sensor(Call::nvmlDeviceGetTemperature, device, &Gpu::temperature, temperature);
}

#if SIM_DRIVER >= 57000
nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t* reading) {
  if (!reading || reading->sensorType != NVML_TEMPERATURE_GPU) return NVML_ERROR_INVALID_ARGUMENT;
  if (reading->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return read_sensor(Call::nvmlDeviceGetTemperatureV, device, &Gpu::temperature,
                     &reading->temperature);
}
#endif

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned* clock) {
  return read_clock(Call::nvmlDeviceGetClockInfo, device, type, clock);
}

nvmlReturn_t nvmlDeviceGetFanSpeed(nvmlDevice_t device, unsigned* speed) {
  return read_sensor(Call::nvmlDeviceGetFanSpeed, device, &Gpu::fan_speed, speed);
}

nvmlReturn_t nvmlDeviceGetPerformanceState(nvmlDevice_t device, nvmlPstates_t* state) {
  return answer_for_gpu(Call::nvmlDeviceGetPerformanceState, device, state, [](const Gpu& gpu) {
    return gpu.gpu_util ? NVML_PSTATE_0 : NVML_PSTATE_8;
  });
}

// nvitop cannot draw a MIG slice without it.
nvmlReturn_t nvmlDeviceGetBAR1MemoryInfo(nvmlDevice_t device, nvmlBAR1Memory_t* bar1) {
  if (!bar1) return NVML_ERROR_INVALID_ARGUMENT;
  nvmlMemory_v2_t memory{};
  const Status status = read_memory(Call::nvmlDeviceGetBAR1MemoryInfo, device, memory);
  if (status == NVML_SUCCESS) *bar1 = {memory.total, memory.total, 0};
  return status;
}
