// What does not change while a driver is loaded.
#pragma once

#include <cstdio>
#include <cstring>
#include <string>
#include <utility>

#include "nvml/library.hpp"

namespace gpuprobe::nvml {

// Calls `getter(arguments..., buffer, size)`. The driver is not trusted to end the string.
template <unsigned size = NVML_DEVICE_UUID_V2_BUFFER_SIZE, typename Getter, typename... Arguments>
Status read_text(std::string& text, const Getter& getter, Arguments... arguments) {
  char buffer[size] = {};
  const Status status = getter(arguments..., buffer, size);
  if (ok(status)) text.assign(buffer, strnlen(buffer, sizeof buffer));
  return status;
}

// Such as {535, 104}. It is {0, 0} where it cannot be had.
using DriverVersion = std::pair<unsigned, unsigned>;

inline Status read_driver_version(const Library& nvml, DriverVersion& version) {
  std::string text;
  const Status status = read_text(text, nvml.nvmlSystemGetDriverVersion);
  if (std::sscanf(text.c_str(), "%u.%u", &version.first, &version.second) != 2) version = {};
  return status;
}

inline Status read_uuid(const Library& nvml, nvmlDevice_t handle, std::string& uuid) {
  return read_text(uuid, nvml.nvmlDeviceGetUUID, handle);
}

inline Status read_name(const Library& nvml, nvmlDevice_t handle, std::string& name) {
  return read_text(name, nvml.nvmlDeviceGetName, handle);
}

inline Status read_pci_bus_id(const Library& nvml, nvmlDevice_t handle, std::string& bus_id) {
  nvmlPciInfo_t pci{};
  const Status status = nvml.nvmlDeviceGetPciInfo_v3(handle, &pci);
  bus_id.assign(pci.busId, strnlen(pci.busId, sizeof pci.busId));
  return status;
}

inline Status read_compute_capability(const Library& nvml, nvmlDevice_t handle,
                                      std::pair<int, int>& version) {
  return nvml.nvmlDeviceGetCudaComputeCapability(handle, &version.first, &version.second);
}

}  // namespace gpuprobe::nvml
