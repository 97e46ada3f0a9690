#include "nvml/inventory.hpp"

#include "nvml/facts.hpp"

namespace gpuprobe::nvml {
namespace {

// Far beyond any machine. A larger count is a broken driver, not a reason to allocate.
constexpr unsigned kMostDevices = 4096;

Status identify(const Library& nvml, Entry& entry) {
  const Status status = read_uuid(nvml, entry.handle, entry.uuid);
  if (ok(status)) read_name(nvml, entry.handle, entry.name);
  return status;
}

Status list_slices(const Library& nvml, GpuEntry& gpu) {
  unsigned current = 0;
  unsigned pending = 0;
  Status status = nvml.nvmlDeviceGetMigMode(gpu.handle, &current, &pending);
  if (is_lacking(status)) return NVML_SUCCESS;
  gpu.mig_enabled = ok(status) && current == NVML_DEVICE_MIG_ENABLE;
  if (!gpu.mig_enabled) return status;

  unsigned slots = 0;
  status = nvml.nvmlDeviceGetMaxMigDeviceCount(gpu.handle, &slots);
  if (ok(status) && slots > kMostDevices) return NVML_ERROR_UNKNOWN;
  for (unsigned slot = 0; slot < slots && ok(status); ++slot) {
    SliceEntry slice;
    slice.index = slot;
    status = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu.handle, slot, &slice.handle);
    if (status == NVML_ERROR_NOT_FOUND || status == NVML_ERROR_NO_PERMISSION) {
      status = NVML_SUCCESS;  // An empty slot, or another container's.
      continue;
    }
    if (ok(status)) status = identify(nvml, slice);
    if (ok(status)) status = nvml.nvmlDeviceGetGpuInstanceId(slice.handle, &slice.gpu_instance);
    if (ok(status)) {
      status = nvml.nvmlDeviceGetComputeInstanceId(slice.handle, &slice.compute_instance);
    }
    if (ok(status)) gpu.slices.push_back(std::move(slice));
  }
  return status;
}

}  // namespace

GpuEntry describe_gpu(const Library& nvml, unsigned index, const std::function<void()>& on_awake) {
  GpuEntry gpu;
  gpu.index = index;
  gpu.status = nvml.nvmlDeviceGetHandleByIndex_v2(index, &gpu.handle);
  if (on_awake) on_awake();
  if (ok(gpu.status)) gpu.status = identify(nvml, gpu);
  if (ok(gpu.status)) gpu.status = list_slices(nvml, gpu);
  return gpu;
}

Status count_gpus(const Library& nvml, unsigned& count) {
  const Status status = nvml.nvmlDeviceGetCount_v2(&count);
  return ok(status) && count > kMostDevices ? NVML_ERROR_UNKNOWN : status;
}

}  // namespace gpuprobe::nvml
