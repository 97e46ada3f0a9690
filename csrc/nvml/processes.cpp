#include "nvml/processes.hpp"

#include <algorithm>
#include <cstring>

namespace gpuprobe::nvml {
namespace {

// A list costs the driver milliseconds, so the first guess is large enough to need no second call.
constexpr unsigned kFirstCapacity = 64;
constexpr unsigned kMostProcesses = 1U << 16;

// Every version of the record begins as the first does. Only the stride differs.
using Head = nvmlProcessInfo_v1_t;
using Widest = nvmlProcessDetail_v1_t;

template <typename Record>
using Lister = Symbol<Status(nvmlDevice_t, unsigned*, Record*)>;

void add(const Head& record, std::vector<Process>& processes) {
  const auto same = [&](const Process& known) { return known.pid == record.pid; };
  // Pid 0 stands for any process that the driver cannot name, so those are not one process.
  if (record.pid != 0 && std::any_of(processes.begin(), processes.end(), same)) return;
  const bool known =
      record.usedGpuMemory != static_cast<unsigned long long>(NVML_VALUE_NOT_AVAILABLE);
  processes.push_back({record.pid, known ? std::optional(record.usedGpuMemory) : std::nullopt});
}

template <typename Record>
Status read_list(const Lister<Record>& list, nvmlDevice_t handle, std::size_t stride,
                 std::vector<Process>& processes) {
  std::vector<Widest> buffer;  // Room for the widest record, whichever the driver writes.
  for (unsigned capacity = kFirstCapacity; capacity <= kMostProcesses;) {
    buffer.assign(capacity, {});
    unsigned count = capacity;
    const Status status = list(handle, &count, reinterpret_cast<Record*>(buffer.data()));
    if (status == NVML_ERROR_INSUFFICIENT_SIZE) {
      capacity = 2 * std::clamp(count, capacity, kMostProcesses);
      continue;
    }
    if (!ok(status)) return status;
    if (count > capacity) return NVML_ERROR_UNKNOWN;
    for (std::size_t i = 0; i < count; ++i) {
      Head head{};
      std::memcpy(&head, reinterpret_cast<const char*>(buffer.data()) + i * stride, sizeof head);
      add(head, processes);
    }
    return NVML_SUCCESS;
  }
  return NVML_ERROR_INSUFFICIENT_SIZE;
}

}  // namespace

Status read_processes(const Target& target, std::vector<Process>& processes) {
  const Library& nvml = target.nvml;
  nvmlDevice_t handle = target.handle;
  const auto read_newest = [&](const auto& v3, const auto& v2, const auto& v1) {
    const std::size_t v3_stride =
        nvml.wide_process_records ? sizeof(Widest) : sizeof(nvmlProcessInfo_t);
    if (v3) return read_list(v3, handle, v3_stride, processes);
    if (v2) return read_list(v2, handle, sizeof(nvmlProcessInfo_v2_t), processes);
    return read_list(v1, handle, sizeof(nvmlProcessInfo_v1_t), processes);
  };

  processes.clear();
  const Status compute = read_newest(nvml.nvmlDeviceGetComputeRunningProcesses_v3,
                                     nvml.nvmlDeviceGetComputeRunningProcesses_v2,
                                     nvml.nvmlDeviceGetComputeRunningProcesses);
  if (!ok(compute)) return compute;
  const Status graphics = read_newest(nvml.nvmlDeviceGetGraphicsRunningProcesses_v3,
                                      nvml.nvmlDeviceGetGraphicsRunningProcesses_v2,
                                      nvml.nvmlDeviceGetGraphicsRunningProcesses);
  return graphics == NVML_ERROR_NOT_SUPPORTED ? compute : graphics;
}

}  // namespace gpuprobe::nvml
