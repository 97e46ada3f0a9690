// Finding devices, and their fixed facts.
#include <cstdio>

#include "sim/exports.hpp"

namespace {

struct Address {
  unsigned domain = 0;
  unsigned bus = 0;
  unsigned device = 0;

  bool parse(const char* text) {
    return text && std::sscanf(text, "%x:%x:%x", &domain, &bus, &device) == 3;
  }
};

Status give_handle(Call call, Node& node, unsigned index, int slot, nvmlDevice_t* device) {
  if (!device || index >= node.gpu_count) return NVML_ERROR_INVALID_ARGUMENT;
  if (const Status status = gpu_status(call, node, node.gpus[index])) return status;
  wake(node, index);
  *device = static_cast<nvmlDevice_t>(handle_of(index, slot));
  return NVML_SUCCESS;
}

Status handle_by_index(Call call, unsigned index, nvmlDevice_t* device) {
  Node* node = nullptr;
  if (const Status status = enter(call, node)) return status;
  return give_handle(call, *node, index, -1, device);
}

Status handle_by_bus_id(Call call, const char* bus_id, nvmlDevice_t* device) {
  Node* node = nullptr;
  if (const Status status = enter(call, node)) return status;
  Address wanted;
  if (!wanted.parse(bus_id)) return NVML_ERROR_INVALID_ARGUMENT;
  for (unsigned index = 0; index < node->gpu_count; ++index) {
    Address own;
    if (own.parse(node->gpus[index].bus_id) && own.domain == wanted.domain &&
        own.bus == wanted.bus && own.device == wanted.device) {
      return give_handle(call, *node, index, -1, device);
    }
  }
  return NVML_ERROR_NOT_FOUND;
}

Status give_text(Call call, nvmlDevice_t device, Text Part::* text, char* buffer, unsigned size) {
  Target target{};
  if (const Status status = enter(call, device, target)) return status;
  return copy_text(view(target.part->*text), buffer, size);
}

Status give_label(Call call, nvmlDevice_t device, Text Gpu::* text, char* buffer, unsigned size) {
  Target target{};
  if (const Status status = enter(call, device, target)) return status;
  const std::string_view label = view(target.gpu->*text);
  return target.is_slice() || label.empty() ? NVML_ERROR_NOT_SUPPORTED
                                            : copy_text(label, buffer, size);
}

Status give_instance(Call call, nvmlDevice_t device, Number Part::* instance, unsigned* id) {
  return answer(call, device, id, [&](const Target& target) {
    return target.is_slice() ? (target.part->*instance).load() : -1;
  });
}

}  // namespace

Status gpuprobe::sim::describe_pci(const Gpu& gpu, nvmlPciInfo_t* pci) {
  Address own;
  if (!own.parse(gpu.bus_id)) return NVML_ERROR_NOT_SUPPORTED;
  *pci = {};
  pci->domain = own.domain;
  pci->bus = own.bus;
  pci->device = own.device;
  pci->pciDeviceId = static_cast<unsigned>(gpu.pci_device_id);
  pci->pciSubSystemId = static_cast<unsigned>(gpu.pci_subsystem_id);
  view(gpu.bus_id).copy(pci->busId, sizeof pci->busId - 1);
  std::snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "%04X:%02X:%02X.0", own.domain & 0xFFFF,
                own.bus & 0xFF, own.device & 0xFF);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  return handle_by_index(Call::nvmlDeviceGetHandleByIndex, index, device);
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  return handle_by_index(Call::nvmlDeviceGetHandleByIndex_v2, index, device);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  constexpr Call call = Call::nvmlDeviceGetHandleByUUID;
  Node* node = nullptr;
  if (const Status status = enter(call, node)) return status;
  if (!uuid || !*uuid) return NVML_ERROR_INVALID_ARGUMENT;
  for (unsigned index = 0; index < node->gpu_count; ++index) {
    if (node->gpus[index].lost) return NVML_ERROR_GPU_IS_LOST;  // Whichever GPU was asked for.
  }
  for (unsigned index = 0; index < node->gpu_count; ++index) {
    const Gpu& gpu = node->gpus[index];
    for (int slot = -1; slot < static_cast<int>(kMostSlices); ++slot) {
      const Part& part = slot < 0 ? gpu.whole : gpu.slices[slot];
      if (view(part.uuid) == uuid) return give_handle(call, *node, index, slot, device);
    }
  }
  return NVML_ERROR_NOT_FOUND;
}

// The two GPUs of one board have the same serial number, which then names neither.
nvmlReturn_t nvmlDeviceGetHandleBySerial(const char* serial, nvmlDevice_t* device) {
  constexpr Call call = Call::nvmlDeviceGetHandleBySerial;
  Node* node = nullptr;
  if (const Status status = enter(call, node)) return status;
  if (!serial || !*serial) return NVML_ERROR_INVALID_ARGUMENT;
  unsigned matches = 0;
  unsigned found = 0;
  for (unsigned index = 0; index < node->gpu_count; ++index) {
    if (node->gpus[index].lost) return NVML_ERROR_GPU_IS_LOST;
    if (view(node->gpus[index].serial) != serial) continue;
    ++matches;
    found = index;
  }
  if (matches != 1) return matches ? NVML_ERROR_INVALID_ARGUMENT : NVML_ERROR_NOT_FOUND;
  return give_handle(call, *node, found, -1, device);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char* bus_id, nvmlDevice_t* device) {
  return handle_by_bus_id(Call::nvmlDeviceGetHandleByPciBusId, bus_id, device);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, nvmlDevice_t* device) {
  return handle_by_bus_id(Call::nvmlDeviceGetHandleByPciBusId_v2, bus_id, device);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  return give_text(Call::nvmlDeviceGetUUID, device, &Part::uuid, uuid, length);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  return give_text(Call::nvmlDeviceGetName, device, &Part::name, name, length);
}

nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t device, char* serial, unsigned length) {
  return give_label(Call::nvmlDeviceGetSerial, device, &Gpu::serial, serial, length);
}

nvmlReturn_t nvmlDeviceGetVbiosVersion(nvmlDevice_t device, char* version, unsigned length) {
  return give_label(Call::nvmlDeviceGetVbiosVersion, device, &Gpu::vbios, version, length);
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  return answer(Call::nvmlDeviceGetIndex, device, index, [](const Target& target) {
    return target.is_slice() ? static_cast<unsigned>(target.slot) : target.index;
  });
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned* minor) {
  return answer_for_gpu(Call::nvmlDeviceGetMinorNumber, device, minor,
                        [](const Gpu& gpu) { return gpu.minor.load(); });
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  Target target{};
  if (const Status status = enter(Call::nvmlDeviceGetPciInfo_v3, device, target)) return status;
  if (!pci || target.is_slice()) return NVML_ERROR_INVALID_ARGUMENT;
  return describe_pci(*target.gpu, pci);
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  if (!minor) return NVML_ERROR_INVALID_ARGUMENT;
  return answer_for_gpu(Call::nvmlDeviceGetCudaComputeCapability, device, major, [&](Gpu& gpu) {
    *minor = static_cast<int>(gpu.capability_minor);
    return gpu.capability_major.load();
  });
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  if (!pending) return NVML_ERROR_INVALID_ARGUMENT;
  constexpr Call call = Call::nvmlDeviceGetMigMode;
  return answer(call, device, current, [&](const Target& target) -> std::int64_t {
    double next = 0;
    const Wire& wire = target.node->getters[static_cast<std::size_t>(call)][1];
    const bool has_mig = sense(*target.part, wire, next) == NVML_SUCCESS;
    *pending = has_mig ? rounded<unsigned>(next) : 1;
    return has_mig || is_mig_parent(target) ? target.gpu->mig_enabled.load() : -1;
  });
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned* count) {
  return answer(Call::nvmlDeviceGetMaxMigDeviceCount, device, count, [](const Target& target) {
    return is_mig_parent(target) ? std::int64_t{kMostSlices} : 0;
  });
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned slot,
                                                 nvmlDevice_t* slice) {
  constexpr Call call = Call::nvmlDeviceGetMigDeviceHandleByIndex;
  Target target{};
  if (const Status status = enter(call, device, target)) return status;
  if (!is_mig_parent(target)) return NVML_ERROR_NOT_SUPPORTED;
  if (slot >= kMostSlices) return NVML_ERROR_INVALID_ARGUMENT;
  if (!target.gpu->slices[slot].uuid[0]) return NVML_ERROR_NOT_FOUND;
  return give_handle(call, *target.node, target.index, static_cast<int>(slot), slice);
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t slice,
                                                          nvmlDevice_t* device) {
  constexpr Call call = Call::nvmlDeviceGetDeviceHandleFromMigDeviceHandle;
  Target target{};
  if (const Status status = enter(call, slice, target)) return status;
  if (!target.is_slice()) return NVML_ERROR_INVALID_ARGUMENT;
  return give_handle(call, *target.node, target.index, -1, device);
}

nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t device, unsigned* is_slice) {
  return answer(Call::nvmlDeviceIsMigDeviceHandle, device, is_slice,
                [](const Target& target) { return target.is_slice() ? 1 : 0; });
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned* id) {
  return give_instance(Call::nvmlDeviceGetGpuInstanceId, device, &Part::gpu_instance, id);
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned* id) {
  return give_instance(Call::nvmlDeviceGetComputeInstanceId, device, &Part::compute_instance, id);
}

// zeus asks this to learn whether there is an energy counter.
nvmlReturn_t nvmlDeviceGetArchitecture(nvmlDevice_t device,
                                       nvmlDeviceArchitecture_t* architecture) {
  // By the lowest compute capability of each, newest first.
  static constexpr std::int64_t kArchitectures[][2] = {
      {100, NVML_DEVICE_ARCH_BLACKWELL}, {90, NVML_DEVICE_ARCH_HOPPER},
      {89, NVML_DEVICE_ARCH_ADA},        {80, NVML_DEVICE_ARCH_AMPERE},
      {75, NVML_DEVICE_ARCH_TURING},     {70, NVML_DEVICE_ARCH_VOLTA},
      {60, NVML_DEVICE_ARCH_PASCAL},     {50, NVML_DEVICE_ARCH_MAXWELL},
      {30, NVML_DEVICE_ARCH_KEPLER}};
  const auto of = [](const Target& target) -> std::int64_t {
    for (const auto& [lowest, name] : kArchitectures) {
      if (10 * target.gpu->capability_major + target.gpu->capability_minor >= lowest) return name;
    }
    return -1;
  };
  return answer(Call::nvmlDeviceGetArchitecture, device, architecture, of);
}
