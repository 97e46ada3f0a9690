// Finds libnvidia-ml and resolves its symbols.
#pragma once

#include <string>
#include <vector>

#include "nvml/status.hpp"
#include "os/compiler.hpp"

namespace gpuprobe::nvml {

// Every function that the core calls. None of them changes a GPU.
#define GPUPROBE_NVML_SYMBOLS(X)                  \
  X(nvmlInit_v2)                                  \
  X(nvmlShutdown)                                 \
  X(nvmlErrorString)                              \
  X(nvmlSystemGetDriverVersion)                   \
  X(nvmlSystemGetCudaDriverVersion)               \
  X(nvmlSystemGetProcessName)                     \
  X(nvmlSystemGetConfComputeState)                \
  X(nvmlSystemGetConfComputeSettings)             \
  X(nvmlSystemGetConfComputeGpusReadyState)       \
  X(nvmlDeviceGetCount_v2)                        \
  X(nvmlDeviceGetHandleByIndex_v2)                \
  X(nvmlDeviceGetUUID)                            \
  X(nvmlDeviceGetName)                            \
  X(nvmlDeviceGetSerial)                          \
  X(nvmlDeviceGetVbiosVersion)                    \
  X(nvmlDeviceGetEccMode)                         \
  X(nvmlDeviceGetDisplayMode)                     \
  X(nvmlDeviceGetDisplayActive)                   \
  X(nvmlDeviceGetPowerManagementLimit)            \
  X(nvmlDeviceGetPowerManagementLimitConstraints) \
  X(nvmlDeviceGetPowerManagementMode)             \
  X(nvmlDeviceGetApplicationsClock)               \
  X(nvmlDeviceGetDefaultApplicationsClock)        \
  X(nvmlDeviceGetMemoryErrorCounter)              \
  X(nvmlDeviceGetProcessUtilization)              \
  X(nvmlDeviceGetPciInfo_v3)                      \
  X(nvmlDeviceGetCudaComputeCapability)           \
  X(nvmlDeviceGetCpuAffinity)                     \
  X(nvmlDeviceGetMemoryAffinity)                  \
  X(nvmlDeviceGetNumaNodeId)                      \
  X(nvmlDeviceGetTopologyCommonAncestor)          \
  X(nvmlDeviceGetP2PStatus)                       \
  X(nvmlDeviceGetNvLinkState)                     \
  X(nvmlDeviceGetNvLinkRemotePciInfo_v2)          \
  X(nvmlDeviceGetMigMode)                         \
  X(nvmlDeviceGetMaxMigDeviceCount)               \
  X(nvmlDeviceGetMigDeviceHandleByIndex)          \
  X(nvmlDeviceGetDeviceHandleFromMigDeviceHandle) \
  X(nvmlDeviceGetGpuInstanceId)                   \
  X(nvmlDeviceGetComputeInstanceId)               \
  X(nvmlDeviceGetMemoryInfo)                      \
  X(nvmlDeviceGetMemoryInfo_v2)                   \
  X(nvmlDeviceGetUtilizationRates)                \
  X(nvmlDeviceGetPowerUsage)                      \
  X(nvmlDeviceGetTotalEnergyConsumption)          \
  X(nvmlDeviceGetTemperature)                     \
  X(nvmlDeviceGetTemperatureV)                    \
  X(nvmlDeviceGetClockInfo)                       \
  X(nvmlDeviceGetMaxClockInfo)                    \
  X(nvmlDeviceGetEnforcedPowerLimit)              \
  X(nvmlDeviceGetPowerManagementDefaultLimit)     \
  X(nvmlDeviceGetFanSpeed)                        \
  X(nvmlDeviceGetPerformanceState)                \
  X(nvmlDeviceGetEncoderUtilization)              \
  X(nvmlDeviceGetDecoderUtilization)              \
  X(nvmlDeviceGetCurrPcieLinkGeneration)          \
  X(nvmlDeviceGetCurrPcieLinkWidth)               \
  X(nvmlDeviceGetMaxPcieLinkGeneration)           \
  X(nvmlDeviceGetMaxPcieLinkWidth)                \
  X(nvmlDeviceGetPcieReplayCounter)               \
  X(nvmlDeviceGetPcieThroughput)                  \
  X(nvmlDeviceGetCurrentClocksEventReasons)       \
  X(nvmlDeviceGetCurrentClocksThrottleReasons)    \
  X(nvmlDeviceGetViolationStatus)                 \
  X(nvmlDeviceGetTotalEccErrors)                  \
  X(nvmlDeviceGetRemappedRows)                    \
  X(nvmlDeviceGetRetiredPagesPendingStatus)       \
  X(nvmlDeviceGetSramEccErrorStatus)              \
  X(nvmlDeviceGetRepairStatus)                    \
  X(nvmlDeviceGetUnrepairableMemoryFlag_v1)       \
  X(nvmlDeviceGetInforomConfigurationChecksum)    \
  X(nvmlDeviceGetGpuFabricInfo)                   \
  X(nvmlDeviceGetGpuFabricInfoV)                  \
  X(nvmlDeviceGetGridLicensableFeatures_v4)       \
  X(nvmlDeviceGetComputeMode)                     \
  X(nvmlDeviceGetPersistenceMode)                 \
  X(nvmlDeviceGetTemperatureThreshold)            \
  X(nvmlDeviceGetPowerSource)                     \
  X(nvmlDeviceGetFieldValues)                     \
  X(nvmlDeviceGetSupportedEventTypes)             \
  X(nvmlDeviceRegisterEvents)                     \
  X(nvmlEventSetCreate)                           \
  X(nvmlEventSetFree)                             \
  X(nvmlEventSetWait)                             \
  X(nvmlEventSetWait_v2)                          \
  X(nvmlGpmQueryDeviceSupport)                    \
  X(nvmlGpmSampleAlloc)                           \
  X(nvmlGpmSampleFree)                            \
  X(nvmlGpmSampleGet)                             \
  X(nvmlGpmMigSampleGet)                          \
  X(nvmlGpmMetricsGet)                            \
  X(nvmlDeviceGetComputeRunningProcesses)         \
  X(nvmlDeviceGetComputeRunningProcesses_v2)      \
  X(nvmlDeviceGetComputeRunningProcesses_v3)      \
  X(nvmlDeviceGetMPSComputeRunningProcesses)      \
  X(nvmlDeviceGetMPSComputeRunningProcesses_v2)   \
  X(nvmlDeviceGetMPSComputeRunningProcesses_v3)   \
  X(nvmlDeviceGetGraphicsRunningProcesses)        \
  X(nvmlDeviceGetGraphicsRunningProcesses_v2)     \
  X(nvmlDeviceGetGraphicsRunningProcesses_v3)

// One function of the driver. Where the library lacks it, that call alone fails.
template <typename Function>
struct Symbol {
  Function* address = nullptr;

  explicit operator bool() const { return address != nullptr; }

  template <typename... Arguments>
  Status operator()(Arguments... arguments) const {
    return address ? address(arguments...) : NVML_ERROR_FUNCTION_NOT_FOUND;
  }
};

// A loaded library. It is never closed, since a thread may still be inside it at exit.
struct Library {
#define GPUPROBE_DECLARE(name) Symbol<decltype(::name)> name;
  GPUPROBE_NVML_SYMBOLS(GPUPROBE_DECLARE)
#undef GPUPROBE_DECLARE

  void* module = nullptr;
  std::string path;
  bool has_process_detail_list = false;
  bool has_confidential_memory = false;

  std::vector<std::string> missing_symbols() const;
};

struct Search {
  const Library* library = nullptr;
  std::vector<std::string> failures;  // The loader's word on each path tried in vain.
};

// Reads GPUPROBE_NVML_LIBRARY. Only with the GIL: getenv can crash while Python sets a variable.
GPUPROBE_COLD void note_environment();

// The paths to try, best first: only GPUPROBE_NVML_LIBRARY where that is set.
std::vector<std::string> candidate_paths();

// The library that holds this function, if that is NVML.
const Library* library_holding(void* function);

// Loads the first candidate that is an NVML library.
Search find_library();

}  // namespace gpuprobe::nvml
