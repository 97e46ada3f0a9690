// Memory, in both versions of its struct.
#include "sim/exports.hpp"

namespace {

Status read_memory(Call call, nvmlDevice_t device, nvmlMemory_v2_t& memory) {
  Target target{};
  if (const Status status = enter(call, device, target)) return status;
  const Part& part = *target.part;
  if (const std::int64_t status = part.memory_status) return static_cast<Status>(status);
  const std::int64_t total = part.memory_total;
  const std::int64_t used = part.memory_used;
  const std::int64_t reserved = part.memory_reserved;
  if (total < 0 || (call == Call::nvmlDeviceGetMemoryInfo_v2 && part.lacks_reserved)) {
    return NVML_ERROR_NOT_SUPPORTED;
  }
  const std::int64_t left = total - used - reserved + part.memory_slack;
  memory.total = static_cast<unsigned long long>(total);
  memory.used = static_cast<unsigned long long>(used);
  memory.reserved = static_cast<unsigned long long>(reserved);
  memory.free = static_cast<unsigned long long>(
      left > 0 || target.node->quirk == kWrappingFreeMemory ? left : 0);
  return NVML_SUCCESS;
}

}  // namespace

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  if (!memory) return NVML_ERROR_INVALID_ARGUMENT;
  nvmlMemory_v2_t full{};
  if (const Status status = read_memory(Call::nvmlDeviceGetMemoryInfo, device, full)) return status;
  *memory = {full.total, full.free, full.used + full.reserved};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (!memory) return NVML_ERROR_INVALID_ARGUMENT;
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return read_memory(Call::nvmlDeviceGetMemoryInfo_v2, device, *memory);
}

// nvitop cannot draw a MIG slice without it.
nvmlReturn_t nvmlDeviceGetBAR1MemoryInfo(nvmlDevice_t device, nvmlBAR1Memory_t* bar1) {
  if (!bar1) return NVML_ERROR_INVALID_ARGUMENT;
  nvmlMemory_v2_t memory{};
  const Status status = read_memory(Call::nvmlDeviceGetBAR1MemoryInfo, device, memory);
  if (status == NVML_SUCCESS) *bar1 = {memory.total, memory.total, 0};
  return status;
}
