#include "nvml/sources/condition.hpp"

#include <algorithm>
#include <iterator>

#include "nvml/links.hpp"

namespace gpuprobe::nvml::sources {
namespace {

Status answer_flag(const Request& request, Status status, bool is_set) {
  return request.answer(status, {is_set ? 1.0 : 0.0});
}

Status ask_fabric(const Request& request) {
  nvmlGpuFabricInfoV_t info{};
  const Status status = read_fabric(request.target.nvml, request.target.handle, info);
  const double health = info.version ? info.healthMask : kNoValue;
  const double summary = info.healthSummary ? info.healthSummary : kNoValue;
  return request.answer(
      status, {static_cast<double>(info.state), static_cast<double>(info.status), health, summary});
}

Status ask_nvlinks(const Request& request) {
  double up = 0;
  double down = 0;
  const Status status =
      for_each_nvlink(request.target.nvml, request.target.handle, [&](unsigned, bool is_up) {
        ++(is_up ? up : down);
        return NVML_SUCCESS;
      });
  return request.answer(status, {up, down});
}

Status ask_sram_threshold(const Request& request) {
  nvmlEccSramErrorStatus_t errors{};
  errors.version = nvmlEccSramErrorStatus_v1;
  const Status status =
      request.target.nvml.nvmlDeviceGetSramEccErrorStatus(request.target.handle, &errors);
  return answer_flag(request, status, errors.bThresholdExceeded);
}

Status ask_repair(const Request& request) {
  nvmlRepairStatus_t repair{};
  repair.version = nvmlRepairStatus_v1;
  const Status status =
      request.target.nvml.nvmlDeviceGetRepairStatus(request.target.handle, &repair);
  const unsigned bits = (repair.bChannelRepairPending ? 1 : 0) | (repair.bTpcRepairPending ? 2 : 0);
  return request.answer(status, {static_cast<double>(bits)});
}

Status ask_unrepairable_memory(const Request& request) {
  nvmlUnrepairableMemoryStatus_v1_t memory{};
  const Status status =
      request.target.nvml.nvmlDeviceGetUnrepairableMemoryFlag_v1(request.target.handle, &memory);
  return answer_flag(request, status, memory.bUnrepairableMemory);
}

// Not by NVML's call to validate it, which reads all of the flash memory.
Status ask_inforom(const Request& request) {
  unsigned checksum = 0;
  const Status status = request.target.nvml.nvmlDeviceGetInforomConfigurationChecksum(
      request.target.handle, &checksum);
  const bool is_corrupt = status == NVML_ERROR_CORRUPTED_INFOROM;
  return answer_flag(request, is_corrupt ? NVML_SUCCESS : status, is_corrupt);
}

// It lacks one if some feature is switched on, and none that is has a licence.
Status ask_licence(const Request& request) {
  nvmlGridLicensableFeatures_t all{};
  const Status status =
      request.target.nvml.nvmlDeviceGetGridLicensableFeatures_v4(request.target.handle, &all);
  if (ok(status) && !all.isGridLicenseSupported) return NVML_ERROR_NOT_SUPPORTED;
  const std::size_t count =
      std::min<std::size_t>(all.licensableFeaturesCount, std::size(all.gridLicensableFeatures));
  bool needs_one = false;
  bool has_one = false;
  for (std::size_t i = 0; i < count; ++i) {
    const nvmlGridLicensableFeature_t& feature = all.gridLicensableFeatures[i];
    needs_one = needs_one || feature.featureEnabled;
    has_one = has_one || feature.featureState;
  }
  return answer_flag(request, status, needs_one && !has_one);
}

// Under protected PCIe the feature itself reads off, and only the newer call tells of that mode.
Status read_is_confidential(const Library& nvml, bool& is_on) {
  nvmlSystemConfComputeSettings_t settings{};
  settings.version = nvmlSystemConfComputeSettings_v1;
  if (ok(nvml.nvmlSystemGetConfComputeSettings(&settings))) {
    is_on = settings.ccFeature || settings.devToolsMode || settings.multiGpuMode;
    return NVML_SUCCESS;
  }
  nvmlConfComputeSystemState_t state{};
  const Status status = nvml.nvmlSystemGetConfComputeState(&state);
  is_on = state.ccFeature || state.devToolsMode;
  return status;
}

// The ready state means nothing on an ordinary machine, where it may read "not accepting".
Status ask_confidential_readiness(const Request& request) {
  if (request.target.traits.is_slice) return NVML_ERROR_NOT_SUPPORTED;  // Its GPU tells.
  const Library& nvml = request.target.nvml;
  bool is_on = false;
  unsigned accepts_work = NVML_CC_ACCEPTING_CLIENT_REQUESTS_TRUE;
  Status status = read_is_confidential(nvml, is_on);
  if (ok(status) && is_on) status = nvml.nvmlSystemGetConfComputeGpusReadyState(&accepts_work);
  return answer_flag(request, status, !accepts_work);
}

}  // namespace

const Source fabric{ask_fabric};
const Source nvlinks{ask_nvlinks};
const Source sram_threshold{ask_sram_threshold};
const Source repair{ask_repair};
const Source unrepairable_memory{ask_unrepairable_memory};
const Source inforom{ask_inforom};
const Source licence{ask_licence};
const Source confidential_readiness{ask_confidential_readiness};

}  // namespace gpuprobe::nvml::sources
