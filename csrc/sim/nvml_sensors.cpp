// The getters and the fields. Which sensor answers each is in the wires, which Python sets.
#include <algorithm>
#include <type_traits>

#include "sim/exports.hpp"

namespace {

// Stores the sensors that are wired to `call`, from its argument `first` on, in `results`.
template <typename... Results>
Status store_sensors(Call call, const Target& target, unsigned first, Results*... results) {
  if ((!results || ...) || first > kMostArguments - sizeof...(results))
    return NVML_ERROR_INVALID_ARGUMENT;
  const Wire* wire = &target.node->getters[static_cast<std::size_t>(call)][first];
  Status outcome = NVML_SUCCESS;
  const auto store = [&](auto& result) {
    double value = 0;
    if (outcome == NVML_SUCCESS) outcome = sense(*target.part, *wire++, value, target.gpu);
    if (outcome == NVML_SUCCESS) result = rounded<std::remove_reference_t<decltype(result)>>(value);
  };
  (store(*results), ...);
  return outcome;
}

template <typename... Results>
Status read_sensors(Call call, nvmlDevice_t device, unsigned first, Results*... results) {
  Target target{};
  if (const Status status = enter(call, device, target)) return status;
  return store_sensors(call, target, first, results...);
}

template <typename Info, typename... Health>
Status read_fabric(Call call, nvmlDevice_t device, Info& info, Health*... health) {
  Target target{};
  if (const Status status = enter(call, device, target)) return status;
  std::copy_n(target.gpu->wiring.cluster, sizeof info.clusterUuid, info.clusterUuid);
  info.cliqueId = static_cast<unsigned>(target.gpu->wiring.clique);
  return store_sensors(call, target, 0, &info.state, &info.status, health...);
}

Status read_codec(Call call, nvmlDevice_t device, unsigned* percent, unsigned* period_us) {
  if (!period_us) return NVML_ERROR_INVALID_ARGUMENT;
  *period_us = 100'000;
  return read_sensors(call, device, 0, percent);
}

}  // namespace

#define SIM_GETTER(name, Result)                           \
  nvmlReturn_t name(nvmlDevice_t device, Result* result) { \
    return read_sensors(Call::name, device, 0, result);    \
  }
#define SIM_GETTER_BY_ARGUMENT(name)                                            \
  nvmlReturn_t name(nvmlDevice_t device, unsigned argument, unsigned* result) { \
    return read_sensors(Call::name, device, argument, result);                  \
  }

SIM_GETTER(nvmlDeviceGetPowerUsage, unsigned)
SIM_GETTER(nvmlDeviceGetEnforcedPowerLimit, unsigned)
SIM_GETTER(nvmlDeviceGetPowerManagementLimit, unsigned)
SIM_GETTER(nvmlDeviceGetPowerManagementDefaultLimit, unsigned)
SIM_GETTER(nvmlDeviceGetFanSpeed, unsigned)
SIM_GETTER(nvmlDeviceGetPerformanceState, nvmlPstates_t)
SIM_GETTER(nvmlDeviceGetCurrPcieLinkGeneration, unsigned)
SIM_GETTER(nvmlDeviceGetCurrPcieLinkWidth, unsigned)
SIM_GETTER(nvmlDeviceGetMaxPcieLinkGeneration, unsigned)
SIM_GETTER(nvmlDeviceGetMaxPcieLinkWidth, unsigned)
SIM_GETTER(nvmlDeviceGetPcieReplayCounter, unsigned)
SIM_GETTER(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long)
SIM_GETTER(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long)
SIM_GETTER(nvmlDeviceGetSupportedEventTypes, unsigned long long)
SIM_GETTER(nvmlDeviceGetRetiredPagesPendingStatus, nvmlEnableState_t)
SIM_GETTER(nvmlDeviceGetComputeMode, nvmlComputeMode_t)
SIM_GETTER(nvmlDeviceGetPowerSource, nvmlPowerSource_t)
SIM_GETTER(nvmlDeviceGetPersistenceMode, nvmlEnableState_t)
SIM_GETTER(nvmlDeviceGetDisplayMode, nvmlEnableState_t)
SIM_GETTER(nvmlDeviceGetDisplayActive, nvmlEnableState_t)
SIM_GETTER(nvmlDeviceGetPowerManagementMode, nvmlEnableState_t)
SIM_GETTER(nvmlDeviceGetPowerState, nvmlPstates_t)
SIM_GETTER_BY_ARGUMENT(nvmlDeviceGetApplicationsClock)
SIM_GETTER_BY_ARGUMENT(nvmlDeviceGetDefaultApplicationsClock)
SIM_GETTER_BY_ARGUMENT(nvmlDeviceGetClockInfo)
SIM_GETTER_BY_ARGUMENT(nvmlDeviceGetMaxClockInfo)
SIM_GETTER_BY_ARGUMENT(nvmlDeviceGetPcieThroughput)

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* percent) {
  if (!percent) return NVML_ERROR_INVALID_ARGUMENT;
  return read_sensors(Call::nvmlDeviceGetUtilizationRates, device, 0, &percent->gpu,
                      &percent->memory);
}

nvmlReturn_t nvmlDeviceGetEccMode(nvmlDevice_t device, nvmlEnableState_t* current,
                                  nvmlEnableState_t* pending) {
  return read_sensors(Call::nvmlDeviceGetEccMode, device, 0, current, pending);
}

nvmlReturn_t nvmlDeviceGetPowerManagementLimitConstraints(nvmlDevice_t device, unsigned* least,
                                                          unsigned* most) {
  return read_sensors(Call::nvmlDeviceGetPowerManagementLimitConstraints, device, 0, least, most);
}

nvmlReturn_t nvmlDeviceGetFanSpeed_v2(nvmlDevice_t device, unsigned fan, unsigned* percent) {
  const Status status = read_sensors(Call::nvmlDeviceGetFanSpeed_v2, device, 0, percent);
  return status == NVML_SUCCESS && fan ? NVML_ERROR_INVALID_ARGUMENT : status;
}

// A card has one fan, or none.
nvmlReturn_t nvmlDeviceGetNumFans(nvmlDevice_t device, unsigned* count) {
  return answer(Call::nvmlDeviceGetNumFans, device, count, [](const Target& target) {
    const auto getter = static_cast<std::size_t>(Call::nvmlDeviceGetFanSpeed);
    return sensor_at(*target.part, target.node->getters[getter][0]).state != Sensor::kAbsent;
  });
}

nvmlReturn_t nvmlDeviceGetEncoderUtilization(nvmlDevice_t device, unsigned* percent,
                                             unsigned* period_us) {
  return read_codec(Call::nvmlDeviceGetEncoderUtilization, device, percent, period_us);
}

nvmlReturn_t nvmlDeviceGetDecoderUtilization(nvmlDevice_t device, unsigned* percent,
                                             unsigned* period_us) {
  return read_codec(Call::nvmlDeviceGetDecoderUtilization, device, percent, period_us);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned* celsius) {
  if (sensor != NVML_TEMPERATURE_GPU) return NVML_ERROR_INVALID_ARGUMENT;
  return read_sensors(Call::nvmlDeviceGetTemperature, device, 0, celsius);
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t* reading) {
  if (!reading || reading->sensorType != NVML_TEMPERATURE_GPU) return NVML_ERROR_INVALID_ARGUMENT;
  if (reading->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return read_sensors(Call::nvmlDeviceGetTemperatureV, device, 0, &reading->temperature);
}

// The sensor says whether there is a counter. The history of the power has its value.
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long* energy) {
  constexpr Call call = Call::nvmlDeviceGetTotalEnergyConsumption;
  Target target{};
  if (const Status status = enter(call, device, target)) return status;
  if (!energy) return NVML_ERROR_INVALID_ARGUMENT;
  double unused = 0;
  const Wire& wire = target.node->getters[static_cast<std::size_t>(call)][0];
  if (const Status status = sense(*target.part, wire, unused)) return status;
  const double joules = energy_counter(*target.gpu, sensor_at(*target.part, wire));
  *energy = rounded<unsigned long long>(joules * wire.scale);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t kind,
                                         nvmlEccCounterType_t counter, unsigned long long* count) {
  if (kind > 1 || counter > 1) return NVML_ERROR_INVALID_ARGUMENT;
  return read_sensors(Call::nvmlDeviceGetTotalEccErrors, device, 2 * counter + kind, count);
}

nvmlReturn_t nvmlDeviceGetMemoryErrorCounter(nvmlDevice_t device, nvmlMemoryErrorType_t kind,
                                             nvmlEccCounterType_t counter,
                                             nvmlMemoryLocation_t location,
                                             unsigned long long* count) {
  Target target{};
  if (const Status status = enter(Call::nvmlDeviceGetMemoryErrorCounter, device, target))
    return status;
  if (!count || kind > 1 || counter > 1 || location >= kEccLocations)
    return NVML_ERROR_INVALID_ARGUMENT;
  double value = 0;
  const Wire& wire = target.node->ecc_counters[4 * location + 2 * counter + kind];
  const Status status = sense(*target.part, wire, value);
  if (status == NVML_SUCCESS) *count = rounded<unsigned long long>(value);
  return status;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* corrected,
                                       unsigned* uncorrected, unsigned* is_pending,
                                       unsigned* has_failed) {
  return read_sensors(Call::nvmlDeviceGetRemappedRows, device, 0, corrected, uncorrected,
                      is_pending, has_failed);
}

nvmlReturn_t nvmlDeviceGetViolationStatus(nvmlDevice_t device, nvmlPerfPolicyType_t policy,
                                          nvmlViolationTime_t* time) {
  if (!time) return NVML_ERROR_INVALID_ARGUMENT;
  if (policy >= kMostArguments) return unsupported(Call::nvmlDeviceGetViolationStatus);
  time->referenceTime = static_cast<unsigned long long>(microseconds_since_1970());
  return read_sensors(Call::nvmlDeviceGetViolationStatus, device, policy, &time->violationTime);
}

nvmlReturn_t nvmlDeviceGetTemperatureThreshold(nvmlDevice_t device, unsigned which,
                                               unsigned* celsius) {
  constexpr Call call = Call::nvmlDeviceGetTemperatureThreshold;
  return which < kMostArguments ? read_sensors(call, device, which, celsius) : unsupported(call);
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t* info) {
  if (!info) return NVML_ERROR_INVALID_ARGUMENT;
  *info = {};
  return read_fabric(Call::nvmlDeviceGetGpuFabricInfo, device, *info);
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t* info) {
  if (!info) return NVML_ERROR_INVALID_ARGUMENT;
  if (info->version != nvmlGpuFabricInfo_v2 && info->version != nvmlGpuFabricInfo_v3)
    return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  unsigned char unused = 0;  // The second version has no room for the summary.
  return read_fabric(Call::nvmlDeviceGetGpuFabricInfoV, device, *info, &info->healthMask,
                     info->version == nvmlGpuFabricInfo_v3 ? &info->healthSummary : &unused);
}

// Every error is the first link's.
nvmlReturn_t nvmlDeviceGetNvLinkErrorCounter(nvmlDevice_t device, unsigned link, unsigned counter,
                                             unsigned long long* count) {
  const Status status = read_sensors(Call::nvmlDeviceGetNvLinkErrorCounter, device, counter, count);
  if (status == NVML_SUCCESS && link) *count = 0;
  return status;
}

nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t device, nvmlEccSramErrorStatus_t* sram) {
  if (!sram) return NVML_ERROR_INVALID_ARGUMENT;
  if (sram->version != nvmlEccSramErrorStatus_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return read_sensors(Call::nvmlDeviceGetSramEccErrorStatus, device, 0, &sram->bThresholdExceeded);
}

nvmlReturn_t nvmlDeviceGetRepairStatus(nvmlDevice_t device, nvmlRepairStatus_t* repair) {
  if (!repair) return NVML_ERROR_INVALID_ARGUMENT;
  if (repair->version != nvmlRepairStatus_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  unsigned bits = 0;
  const Status status = read_sensors(Call::nvmlDeviceGetRepairStatus, device, 0, &bits);
  *repair = {nvmlRepairStatus_v1, bits & 1, bits >> 1 & 1};
  return status;
}

nvmlReturn_t nvmlDeviceGetUnrepairableMemoryFlag_v1(nvmlDevice_t device,
                                                    nvmlUnrepairableMemoryStatus_v1_t* memory) {
  if (!memory) return NVML_ERROR_INVALID_ARGUMENT;
  return read_sensors(Call::nvmlDeviceGetUnrepairableMemoryFlag_v1, device, 0,
                      &memory->bUnrepairableMemory);
}

nvmlReturn_t nvmlDeviceGetInforomConfigurationChecksum(nvmlDevice_t device, unsigned* checksum) {
  const Status status =
      read_sensors(Call::nvmlDeviceGetInforomConfigurationChecksum, device, 0, checksum);
  return status == NVML_SUCCESS && *checksum ? NVML_ERROR_CORRUPTED_INFOROM : status;
}

nvmlReturn_t nvmlDeviceGetGridLicensableFeatures_v4(nvmlDevice_t device,
                                                    nvmlGridLicensableFeatures_t* features) {
  if (!features) return NVML_ERROR_INVALID_ARGUMENT;
  *features = {};
  unsigned is_unlicensed = 0;
  const Status status =
      read_sensors(Call::nvmlDeviceGetGridLicensableFeatures_v4, device, 0, &is_unlicensed);
  if (status != NVML_SUCCESS) return status;
  features->isGridLicenseSupported = 1;
  features->licensableFeaturesCount = 1;
  features->gridLicensableFeatures[0].featureEnabled = 1;
  features->gridLicensableFeatures[0].featureState = !is_unlicensed;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* fields) {
  Target target{};
  if (const Status status = enter(Call::nvmlDeviceGetFieldValues, device, target)) return status;
  if (!fields) return NVML_ERROR_INVALID_ARGUMENT;
  const long long timestamp = microseconds_since_1970();
  for (nvmlFieldValue_t* field = fields; field < fields + count; ++field) {
    const bool is_known = field->fieldId < kMostIds;
    const Wire wire = is_known ? target.node->fields[field->fieldId] : Wire{};
    if (is_known) hold_driver(*target.node, target.node->field_latency_ns[field->fieldId]);
    double value = 0;
    field->nvmlReturn =
        is_known ? sense(*target.part, wire, value, target.gpu) : NVML_ERROR_INVALID_ARGUMENT;
    field->timestamp = timestamp;
    field->latencyUsec = 0;
    field->valueType = static_cast<nvmlValueType_t>(wire.value_type);
    field->value.ullVal = ~0ULL;  // What the type does not cover is undefined.
    if (field->nvmlReturn != NVML_SUCCESS) continue;
    if (field->valueType == NVML_VALUE_TYPE_UNSIGNED_LONG_LONG) {
      field->value.ullVal = rounded<unsigned long long>(value);
    } else {  // Also where driver 545 says that it is a double.
      field->value.uiVal = rounded<unsigned>(value);
    }
  }
  return NVML_SUCCESS;
}
