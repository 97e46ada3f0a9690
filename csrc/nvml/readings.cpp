#include "nvml/readings.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "nvml/facts.hpp"
#include "os/host.hpp"

namespace gpuprobe::nvml {
namespace {

template <typename... Numbers>
Status at_most(double most, Status status, Numbers... numbers) {
  return ok(status) && ((std::abs(static_cast<double>(numbers)) > most) || ...) ? kImpossible
                                                                                : status;
}

Status read_memory_v2(const Target& target, Memory& memory) {
  nvmlMemory_v2_t v2{};
  v2.version = nvmlMemory_v2;
  const Status status = target.nvml.nvmlDeviceGetMemoryInfo_v2(target.handle, &v2);
  memory = {v2.total, v2.free, v2.used, v2.reserved, false, true};
  return status;
}

// v1 counts reserved memory as used, so it stands in only for a v2 that this device has never had.
// Old drivers lack v2, and WSL's fail it with UNKNOWN.
GPUPROBE_APART Status read_memory_without_v2(const Target& target, Status status, Memory& memory) {
  const auto is_absent = [&] {
    return is_lacking(status) || status == NVML_ERROR_ARGUMENT_VERSION_MISMATCH ||
           status == NVML_ERROR_INVALID_ARGUMENT || status == NVML_ERROR_UNKNOWN;
  };
  if (target.traits.has_given_memory_v2 || !is_absent()) return status;
  if (!target.traits.has_given_memory) {  // Before relying on it, see that the error does not pass.
    status = read_memory_v2(target, memory);
    if (!is_absent()) return status;
  }
  nvmlMemory_t v1{};
  const Status older = target.nvml.nvmlDeviceGetMemoryInfo(target.handle, &v1);
  memory = {v1.total, v1.free, v1.used, 0, false, false};
  return older == NVML_ERROR_FUNCTION_NOT_FOUND ? status : older;
}

// Names change from one driver to the next. These compute capabilities are of Jetsons and GB10.
bool is_integrated(const Target& target) {
  constexpr std::pair<int, int> kIntegrated[] = {{5, 3},  {6, 2},  {7, 2}, {8, 7},
                                                 {10, 1}, {11, 0}, {12, 1}};
  std::pair<int, int> capability;
  if (!target.traits.is_integrated &&
      ok(read_compute_capability(target.nvml, target.handle, capability))) {
    target.traits.is_integrated =
        std::count(std::begin(kIntegrated), std::end(kIntegrated), capability) != 0;
  }
  return target.traits.is_integrated;
}

// For a GPU whose driver gives it no memory, or a total of 0.
GPUPROBE_APART Status read_host_memory(const Target& target, Status status, Memory& memory) {
  if (target.traits.has_given_memory || !is_integrated(target))
    return ok(status) ? kImpossible : status;
  const std::optional<os::Memory> host = os::memory();
  if (!host) return NVML_ERROR_NOT_SUPPORTED;
  const std::uint64_t available = std::min(host->available, host->total);
  memory = {host->total, available, host->total - available, 0, true, false};
  return NVML_SUCCESS;
}

void note(std::atomic<bool>& fact) {
  if (!fact.load(std::memory_order_relaxed)) fact = true;
}

}  // namespace

Status read_memory(const Target& target, Memory& memory) {
  Status status = read_memory_v2(target, memory);
  if (!ok(status)) status = read_memory_without_v2(target, status, memory);
  if (ok(status) ? memory.total == 0 : status == NVML_ERROR_NOT_SUPPORTED) {
    return read_host_memory(target, status, memory);
  }
  if (!ok(status)) return status;
  constexpr auto kMost = static_cast<unsigned long long>(kMostBytes);
  if ((memory.total | memory.used) >= kMost) return kImpossible;
  note(target.traits.has_given_memory);
  if (memory.knows_reserved) note(target.traits.has_given_memory_v2);
  if (memory.reserved >= kMost) {  // The other figures are good without it.
    memory.reserved = 0;
    memory.knows_reserved = false;
  }

  // Under a quota more can be used than the total, and the driver's subtraction then wraps round.
  const unsigned long long left = memory.total - std::min(memory.used, memory.total);
  if (memory.free > left) memory.free = left - std::min(memory.reserved, left);
  return NVML_SUCCESS;
}

Status read_utilization(const Target& target, nvmlUtilization_t& percent) {
  const Status status = target.nvml.nvmlDeviceGetUtilizationRates(target.handle, &percent);
  return at_most(kMostPercent, status, percent.gpu, percent.memory);
}

Status read_power(const Target& target, double& watts) {
  unsigned milliwatts = 0;
  const Status status = target.nvml.nvmlDeviceGetPowerUsage(target.handle, &milliwatts);
  watts = milliwatts / 1000.0;
  return at_most(1000 * kMostWatts, status, milliwatts);
}

// The two calls give the same figure, so any failure of the newer may fall back on the older.
// The newer is signed, so there all ones is -1.
Status read_temperature(const Target& target, int& celsius) {
  nvmlTemperature_t versioned{nvmlTemperature_v1, NVML_TEMPERATURE_GPU, 0};
  const Status newer = target.nvml.nvmlDeviceGetTemperatureV(target.handle, &versioned);
  celsius = versioned.temperature;
  if (ok(newer)) return celsius == -1 ? kImpossible : at_most(kMostCelsius, newer, celsius);
  unsigned plain = 0;
  const Status older =
      target.nvml.nvmlDeviceGetTemperature(target.handle, NVML_TEMPERATURE_GPU, &plain);
  celsius = static_cast<int>(plain);
  return at_most(kMostCelsius, older == NVML_ERROR_FUNCTION_NOT_FOUND ? newer : older, plain);
}

Status read_clocks(const Target& target, Clocks& megahertz) {
  const auto& get = target.nvml.nvmlDeviceGetClockInfo;
  Status status = get(target.handle, NVML_CLOCK_SM, &megahertz.sm);
  if (ok(status)) status = get(target.handle, NVML_CLOCK_MEM, &megahertz.memory);
  return at_most(kMostMegahertz, status, megahertz.sm, megahertz.memory);
}

}  // namespace gpuprobe::nvml
