// Process lists, in each layout that drivers have used.
#include <algorithm>
#include <type_traits>
#include <vector>

#include "sim/exports.hpp"

namespace {

#if SIM_DRIVER == 53543
using RecordV3 = nvmlProcessDetail_v1_t;  // 32 bytes, under a name that promises 24.
#else
using RecordV3 = nvmlProcessInfo_t;
#endif

enum Kind { kCompute, kGraphics };

template <typename Record>
Record record_of(const Process& process, const Target& target) {
  Record record{};
  record.pid = static_cast<unsigned>(process.pid);
  record.usedGpuMemory = static_cast<unsigned long long>(process.used_memory);
  if constexpr (!std::is_same_v<Record, nvmlProcessInfo_v1_t>) {
    const auto id = [&](const Number& instance) {
      return target.is_slice() ? static_cast<unsigned>(instance) : ~0U;
    };
    record.gpuInstanceId = id(target.part->gpu_instance);
    record.computeInstanceId = id(target.part->compute_instance);
  }
  return record;
}

template <typename Record>
Status list(Call call, Kind kind, nvmlDevice_t device, unsigned* count, Record* records) {
  Target target{};
  if (const Status status = enter(call, device, target)) return status;
  if (!count) return NVML_ERROR_INVALID_ARGUMENT;
  if (is_mig_parent(target)) return NVML_ERROR_NO_PERMISSION;

  Node& node = *target.node;
  std::vector<Record> found;
  for (std::int64_t i = 0; i < node.process_count; ++i) {
    const Process& process = node.processes[i];
    if (process.gpu == target.index && process.slot == target.slot && process.graphics == kind) {
      found.push_back(record_of<Record>(process, target));
    }
  }
  if (const std::int64_t arriving = node.processes_to_come.exchange(0))
    node.process_count += arriving;

  const unsigned capacity = *count;
  if (node.quirk == kGrowingCounts) {
    *count = capacity + 1;
    return NVML_ERROR_INSUFFICIENT_SIZE;
  }
  if (node.quirk == kAbsurdCounts) {
    *count = kAbsurd;
    return kind == kCompute ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
  }
  *count = static_cast<unsigned>(found.size());
  if (*count > capacity) return NVML_ERROR_INSUFFICIENT_SIZE;
  if (!records && !found.empty()) return NVML_ERROR_INVALID_ARGUMENT;
  std::copy(found.begin(), found.end(), records);
  return NVML_SUCCESS;
}

}  // namespace

#define SIM_PROCESS_LIST(name, kind, Declared, Written)                                \
  nvmlReturn_t name(nvmlDevice_t device, unsigned* count, Declared* records) {         \
    return list(Call::name, kind, device, count, reinterpret_cast<Written*>(records)); \
  }

SIM_PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses, kCompute, nvmlProcessInfo_v1_t,
                 nvmlProcessInfo_v1_t)
SIM_PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses, kGraphics, nvmlProcessInfo_v1_t,
                 nvmlProcessInfo_v1_t)
#if SIM_DRIVER >= 46000
SIM_PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v2, kCompute, nvmlProcessInfo_v2_t,
                 nvmlProcessInfo_v2_t)
SIM_PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, kGraphics, nvmlProcessInfo_v2_t,
                 nvmlProcessInfo_v2_t)
#endif
#if SIM_DRIVER >= 51000
SIM_PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v3, kCompute, nvmlProcessInfo_t, RecordV3)
SIM_PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, kGraphics, nvmlProcessInfo_t, RecordV3)
#endif

// Clients tell the layouts apart by which of these two a library exports.
#if SIM_DRIVER >= 53543
nvmlReturn_t nvmlDeviceGetConfComputeMemSizeInfo(nvmlDevice_t, nvmlConfComputeMemSizeInfo_t*) {
  return unsupported(Call::nvmlDeviceGetConfComputeMemSizeInfo);
}
#endif
#if SIM_DRIVER >= 53598
nvmlReturn_t nvmlDeviceGetRunningProcessDetailList(nvmlDevice_t, nvmlProcessDetailList_t*) {
  return unsupported(Call::nvmlDeviceGetRunningProcessDetailList);
}
#endif

nvmlReturn_t nvmlSystemGetProcessName(unsigned pid, char* name, unsigned length) {
  Node* node = nullptr;
  if (const Status status = enter(Call::nvmlSystemGetProcessName, node)) return status;
  if (length == 0) return NVML_ERROR_INVALID_ARGUMENT;
  for (std::int64_t i = 0; i < node->process_count; ++i) {
    const Process& process = node->processes[i];
    if (process.pid == pid)
      return copy_text(view(process.name).substr(0, length - 1), name, length);
  }
  return NVML_ERROR_NOT_FOUND;
}
