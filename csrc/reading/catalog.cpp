#include "reading/catalog.hpp"

#include <iterator>
#include <string_view>

#include "nvml/readings.hpp"
#include "nvml/sources/condition.hpp"
#include "nvml/sources/fields.hpp"
#include "nvml/sources/getters.hpp"
#include "nvml/sources/gpm.hpp"
#include "nvml/sources/ownership.hpp"

namespace gpuprobe::reading {
namespace rows {

using namespace nvml::sources;
using nvml::Library;

constexpr Kind kGauge = Kind::kGauge, kCounter = Kind::kCounter, kFlags = Kind::kFlags;
constexpr double kMilli = 1e3, kNano = 1e9, kKibi = 1.0 / (1 << 10), kMebi = 1.0 / (1 << 20);

// All ones, in 32 bits or in 64, is beyond each of these.
constexpr Unit kBytes{"bytes", nvml::kMostBytes}, kBytesPerSecond{"bytes/s", 4e12};
constexpr Unit kPercent{"percent", nvml::kMostPercent};
constexpr Unit kLoosePercent{"percent", 200};  // Of a nominal maximum, which can be exceeded.
constexpr Unit kWatts{"W", nvml::kMostWatts}, kJoules{"J", nvml::kMostJoules};
constexpr Unit kCelsius{"°C", nvml::kMostCelsius}, kMegahertz{"MHz", nvml::kMostMegahertz};
constexpr Unit kSeconds{"s", 1e9}, kBits{"bits", 1e15}, kCount{"count", 4e9}, kRows{"rows", 4e9};
constexpr Unit kLanes{"lanes", 1024}, kLinks{"links", 1024}, kNumber{"", 1024};

constexpr Recipe from(const nvml::Source& source, unsigned key = 0) { return {{&source, key}}; }
constexpr Recipe field(unsigned id) { return from(fields, id); }
constexpr Recipe profiled(unsigned id) { return from(gpm, id).covering(0.1).costing(2.1e-3); }

template <unsigned kind>
constexpr Recipe kEccTotal =
    from(getter<&Library::nvmlDeviceGetTotalEccErrors, kind, NVML_VOLATILE_ECC>);

// Name, unit, kind, default interval; how it is read; what it is. Fast polling holds the driver's
// lock, and only memory changes quickly enough to reward it.
// clang-format off
constexpr Metric kCatalog[] = {
    {"memory_used", kBytes, kGauge, 0.01, from(memory, kUsed),
     "Memory allocated by all processes"},
    {"memory_free", kBytes, kGauge, 0.01, from(memory, kFree),
     "Memory that can still be allocated"},
    {"memory_total", kBytes, kGauge, 1, from(memory, kTotal),
     "Memory installed"},
    {"gpu_util", kPercent, kGauge, 0.1, from(utilization, kGpuBusy).covering(1),
     "Time in which some kernel ran"},
    {"memory_util", kPercent, kGauge, 0.1, from(utilization, kMemoryBusy).covering(1),
     "Time in which memory was read or written"},
    {"power", kWatts, kGauge, 0.1,
     from(getter<&Library::nvmlDeviceGetPowerUsage>).per(kMilli).covering(1),
     "Power draw; a 1 s average on Ampere and later, except GA100"},
    {"energy", kJoules, kCounter, 0.1,
     from(getter<&Library::nvmlDeviceGetTotalEnergyConsumption>).per(kMilli).covering(0.1)
         .costing(3.3e-3),
     "Energy used since the driver loaded; Volta and later"},
    {"temperature", kCelsius, kGauge, 1, from(temperature),
     "Temperature of the die"},
    {"sm_clock", kMegahertz, kGauge, 0.1,
     from(getter<&Library::nvmlDeviceGetClockInfo, NVML_CLOCK_SM>),
     "Clock of the multiprocessors"},
    {"memory_clock", kMegahertz, kGauge, 0.1,
     from(getter<&Library::nvmlDeviceGetClockInfo, NVML_CLOCK_MEM>),
     "Clock of the memory"},

    {"memory_reserved", kBytes, kGauge, 1, from(memory, kReserved),
     "Memory that the driver keeps; driver 510 and later"},
    {"power_limit", kWatts, kGauge, 1,
     from(getter<&Library::nvmlDeviceGetEnforcedPowerLimit>).per(kMilli),
     "The power limit in force"},
    {"power_limit_default", kWatts, kGauge, 1,
     from(getter<&Library::nvmlDeviceGetPowerManagementDefaultLimit>).per(kMilli),
     "The power limit that the card starts with"},
    {"power_instant", kWatts, kGauge, 0.1,
     field(NVML_FI_DEV_POWER_INSTANT).per(kMilli).covering(0.1),
     "Power draw, not averaged"},
    // Cards without the sensor are reported to answer 0.
    {"memory_temperature", kCelsius, kGauge, 1, field(NVML_FI_DEV_MEMORY_TEMP).within(1, 255),
     "Temperature of the memory"},
    {"fan_speed", kLoosePercent, kGauge, 1, from(getter<&Library::nvmlDeviceGetFanSpeed>),
     "Speed that the fan is set to, which can exceed 100"},
    {"pstate", kNumber, kGauge, 0.1,
     from(getter<&Library::nvmlDeviceGetPerformanceState>).within(0, 15),
     "Performance state, from 0 (fastest) to 15"},
    {"sm_clock_max", kMegahertz, kGauge, 1,
     from(getter<&Library::nvmlDeviceGetMaxClockInfo, NVML_CLOCK_SM>).costing(1.4e-3),
     "Highest clock of the multiprocessors"},
    {"encoder_util", kPercent, kGauge, 0.1, from(encoder).covering(1),
     "Use of the video encoder"},
    {"decoder_util", kPercent, kGauge, 0.1, from(decoder).covering(1),
     "Use of the video decoder"},
    {"pcie_generation", kNumber, kGauge, 1,
     from(getter<&Library::nvmlDeviceGetCurrPcieLinkGeneration>),
     "Generation of the PCIe link now, which drops at idle"},
    {"pcie_width", kLanes, kGauge, 1, from(getter<&Library::nvmlDeviceGetCurrPcieLinkWidth>),
     "Width of the PCIe link now"},
    {"pcie_generation_max", kNumber, kGauge, 1,
     from(getter<&Library::nvmlDeviceGetMaxPcieLinkGeneration>),
     "Highest generation that the card and its slot allow"},
    {"pcie_width_max", kLanes, kGauge, 1, from(getter<&Library::nvmlDeviceGetMaxPcieLinkWidth>),
     "Greatest width of the PCIe link"},
    {"pcie_replays", kCount, kCounter, 1,
     field(NVML_FI_DEV_PCIE_REPLAY_COUNTER).costing(0.2e-3)
         .or_else(from(getter<&Library::nvmlDeviceGetPcieReplayCounter>)),
     "PCIe packets sent again"},

    {"clock_reasons", kBits, kFlags, 0.1, from(clock_reasons),
     "Why the clocks are held down, as NVML's clocks event reasons"},
    {"power_throttle_time", kSeconds, kCounter, 1,
     field(NVML_FI_DEV_PERF_POLICY_POWER).per(kNano).or_else(from(power_violation).per(kNano)),
     "Time for which the power limit held the clocks down"},
    // The older getter has only the first of these two, so it is no fallback.
    {"thermal_throttle_time", kSeconds, kCounter, 1,
     field(NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN)
         .plus(NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN).per(kNano).costing(0.6e-3),
     "Time for which heat held the clocks down, by software and by hardware"},
    {"power_brake_time", kSeconds, kCounter, 1,
     field(NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN).per(kNano).costing(0.6e-3),
     "Time for which the power brake held the clocks down"},

    {"ecc_corrected", kCount, kCounter, 1,
     field(NVML_FI_DEV_ECC_SBE_VOL_TOTAL).or_else(kEccTotal<NVML_MEMORY_ERROR_TYPE_CORRECTED>),
     "Memory errors corrected since the driver loaded"},
    {"ecc_uncorrected", kCount, kCounter, 1,
     field(NVML_FI_DEV_ECC_DBE_VOL_TOTAL).or_else(kEccTotal<NVML_MEMORY_ERROR_TYPE_UNCORRECTED>),
     "Memory errors not corrected since the driver loaded"},
    {"remapped_corrected", kRows, kCounter, 1,
     field(NVML_FI_DEV_REMAPPED_COR).or_else(from(remapped_rows, kRowsCorrected)),
     "Rows of memory replaced after corrected errors"},
    {"remapped_uncorrected", kRows, kCounter, 1,
     field(NVML_FI_DEV_REMAPPED_UNC).or_else(from(remapped_rows, kRowsUncorrected)),
     "Rows of memory replaced after uncorrected errors"},
    {"remap_pending", kNumber, kFlags, 1,
     field(NVML_FI_DEV_REMAPPED_PENDING).or_else(from(remapped_rows, kRowsPending)),
     "1 if a row waits for a reset to be replaced"},
    {"remap_failed", kNumber, kFlags, 1,
     field(NVML_FI_DEV_REMAPPED_FAILURE).or_else(from(remapped_rows, kRowsFailed)),
     "1 if a row could not be replaced"},
    {"retirement_pending", kNumber, kFlags, 1,
     field(NVML_FI_DEV_RETIRED_PENDING)
         .or_else(from(getter<&Library::nvmlDeviceGetRetiredPagesPendingStatus>)),
     "1 if a page waits for a reboot to be retired; before Ampere"},
    {"recovery_action", kNumber, kGauge, 1,
     field(NVML_FI_DEV_GET_GPU_RECOVERY_ACTION).or_else(from(reset_flags)),
     "What the driver wants done, as NVML's enum; 0 is nothing"},

    {"graphics_active", kLoosePercent, kGauge, 0.2, profiled(NVML_GPM_METRIC_GRAPHICS_UTIL),
     "Time in which any compute or graphics work ran; GPM"},
    {"sm_active", kLoosePercent, kGauge, 0.2, profiled(NVML_GPM_METRIC_SM_UTIL),
     "Share of the multiprocessors that were busy; GPM"},
    {"sm_occupancy", kLoosePercent, kGauge, 0.2, profiled(NVML_GPM_METRIC_SM_OCCUPANCY),
     "Active warps, of the most that fit; GPM"},
    {"tensor_active", kLoosePercent, kGauge, 0.2, profiled(NVML_GPM_METRIC_ANY_TENSOR_UTIL),
     "Time in which the tensor cores worked; GPM"},
    {"dram_active", kLoosePercent, kGauge, 0.2, profiled(NVML_GPM_METRIC_DRAM_BW_UTIL),
     "Share of the memory's bandwidth in use; GPM"},
    {"pcie_tx", kBytesPerSecond, kGauge, 0.5,
     profiled(NVML_GPM_METRIC_PCIE_TX_PER_SEC).per(kMebi)
         .or_else(from(pcie_throughput<NVML_PCIE_UTIL_TX_BYTES>).per(kKibi)),
     "PCIe traffic from the GPU; GPM, or else a 20 ms count"},
    {"pcie_rx", kBytesPerSecond, kGauge, 0.5,
     profiled(NVML_GPM_METRIC_PCIE_RX_PER_SEC).per(kMebi)
         .or_else(from(pcie_throughput<NVML_PCIE_UTIL_RX_BYTES>).per(kKibi)),
     "PCIe traffic to the GPU; GPM, or else a 20 ms count"},
    {"nvlink_rx", kBytesPerSecond, kGauge, 0.2,
     profiled(NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC).per(kMebi),
     "NVLink traffic to the GPU, over all links; GPM"},
    {"nvlink_tx", kBytesPerSecond, kGauge, 0.2,
     profiled(NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC).per(kMebi),
     "NVLink traffic from the GPU, over all links; GPM"},

    {"own_memory", kBytes, kGauge, 0.25, from(ownership, kOwnMemory),
     "Memory that the driver charges to this process"},
    {"own_memory_with_children", kBytes, kGauge, 0.25, from(ownership, kFamilyMemory),
     "The same for this process and all that descend from it"},
    {"other_processes", kCount, kGauge, 0.25, from(ownership, kOtherProcesses),
     "Processes that compute on the GPU, besides this one and its descendants"},

    {"retired_pages", kCount, kCounter, 1,
     field(NVML_FI_DEV_RETIRED_SBE).plus(NVML_FI_DEV_RETIRED_DBE),
     "Pages of memory taken out of use; before Ampere"},
    {"sram_threshold_exceeded", kNumber, kFlags, 1, from(sram_threshold),
     "1 if the SRAM has had more uncorrected errors than NVIDIA allows"},
    {"repair_pending", kNumber, kFlags, 1, from(repair),
     "What waits for a reset to be replaced: 1 for a memory channel, 2 for a TPC"},
    {"memory_unrepairable", kNumber, kFlags, 1, from(unrepairable_memory),
     "1 if the memory has a fault that no spare can replace"},
    {"inforom_corrupt", kNumber, kFlags, 1, from(inforom),
     "1 if the InfoROM, where the card keeps its records, is corrupt"},
    {"fabric_state", kNumber, kGauge, 1, from(fabric, kFabricState),
     "Joining the NVSwitch fabric: 1 not started, 2 in progress, 3 completed"},
    {"fabric_status", kNumber, kGauge, 1, from(fabric, kFabricStatus),
     "How that ended, as NVML's error code; 0 is success"},
    {"fabric_health", kBits, kFlags, 1, from(fabric, kFabricHealth),
     "The fabric's condition, as NVML's health mask"},
    {"fabric_summary", kNumber, kGauge, 1, from(fabric, kFabricSummary),
     "The driver's verdict on it: 1 healthy, 2 unhealthy, 3 of limited capacity"},
    {"vgpu_unlicensed", kNumber, kFlags, 1, from(licence),
     "1 if this vGPU needs a licence and has none"},
    {"memory_temperature_max", kCelsius, kGauge, 1,
     from(getter<&Library::nvmlDeviceGetTemperatureThreshold, NVML_TEMPERATURE_THRESHOLD_MEM_MAX>)
         .within(1, 255),
     "Highest temperature that the memory is made for"},
    {"persistence_mode", kNumber, kGauge, 1, from(getter<&Library::nvmlDeviceGetPersistenceMode>),
     "1 if the driver keeps the GPU awake with no client"},
    {"compute_mode", kNumber, kGauge, 1, from(getter<&Library::nvmlDeviceGetComputeMode>),
     "Who may compute: 0 all, 1 one thread, 2 nobody, 3 one process"},
    {"power_source", kNumber, kGauge, 1, from(getter<&Library::nvmlDeviceGetPowerSource>),
     "0 for the mains, 1 for a battery, 2 for a supply that is too small"},

    {"nvlinks_up", kLinks, kGauge, 1, from(nvlinks, kLinksUp),
     "NVLinks that are up"},
    {"nvlinks_down", kLinks, kGauge, 1, from(nvlinks, kLinksDown),
     "NVLinks that are down, as are all those of a card with no bridge"},
    {"nvlinks_to_switch", kLinks, kGauge, 1, field(NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT),
     "NVLinks that lead to an NVSwitch"},
    {"nvlink_flit_errors", kCount, kCounter, 1,
     field(NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL),
     "CRC errors in NVLink's flow control, over all links"},
    {"nvlink_data_errors", kCount, kCounter, 1,
     field(NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL),
     "CRC errors in NVLink's data, over all links"},
    {"nvlink_replays", kCount, kCounter, 1, field(NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL),
     "NVLink packets sent again, over all links"},
    {"nvlink_recoveries", kCount, kCounter, 1, field(NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL),
     "Times that an NVLink had to be trained again, over all links"},

    {"graphics_clock", kMegahertz, kGauge, 0.1,
     from(getter<&Library::nvmlDeviceGetClockInfo, NVML_CLOCK_GRAPHICS>),
     "Clock of the shaders"},
    {"video_clock", kMegahertz, kGauge, 0.1,
     from(getter<&Library::nvmlDeviceGetClockInfo, NVML_CLOCK_VIDEO>),
     "Clock of the video encoder and decoder"},
    {"graphics_clock_max", kMegahertz, kGauge, 1,
     from(getter<&Library::nvmlDeviceGetMaxClockInfo, NVML_CLOCK_GRAPHICS>).costing(1.4e-3),
     "Highest clock of the shaders"},
    {"memory_clock_max", kMegahertz, kGauge, 1,
     from(getter<&Library::nvmlDeviceGetMaxClockInfo, NVML_CLOCK_MEM>).costing(1.4e-3),
     "Highest clock of the memory"},
    {"power_average", kWatts, kGauge, 0.1, field(NVML_FI_DEV_POWER_AVERAGE).per(kMilli).covering(1),
     "Power draw over the last second"},
    {"power_limit_requested", kWatts, kGauge, 1,
     from(getter<&Library::nvmlDeviceGetPowerManagementLimit>).per(kMilli),
     "The power limit that software has set; a lower one may be in force"},
    {"software_thermal_time", kSeconds, kCounter, 1,
     field(NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN).per(kNano).costing(0.6e-3),
     "The driver's part of thermal_throttle_time"},
    {"hardware_thermal_time", kSeconds, kCounter, 1,
     field(NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN).per(kNano).costing(0.6e-3),
     "The hardware's part of thermal_throttle_time"},
    {"retired_pages_corrected", kCount, kCounter, 1, field(NVML_FI_DEV_RETIRED_SBE),
     "Pages retired after corrected errors; before Ampere"},
    {"retired_pages_uncorrected", kCount, kCounter, 1, field(NVML_FI_DEV_RETIRED_DBE),
     "Pages retired after uncorrected errors; before Ampere"},
    {"confidential_not_ready", kNumber, kFlags, 1, from(confidential_readiness),
     "1 if confidential computing is on, and the machine's GPUs accept no work yet"},
};
// clang-format on
static_assert(std::size(kCatalog) <= kMostMetrics);

constexpr MetricId named(std::string_view name) {
  MetricId id = 0;
  while (kCatalog[id].name != name) ++id;
  return id;
}

}  // namespace rows

constexpr MetricId kEnergy = rows::named("energy");
constexpr MetricId kPower = rows::named("power");
constexpr MetricId kPowerInstant = rows::named("power_instant");
constexpr MetricId kPowerAverage = rows::named("power_average");
constexpr MetricId kPowerLimit = rows::named("power_limit");
constexpr MetricId kPowerLimitDefault = rows::named("power_limit_default");

std::size_t metric_count() { return std::size(rows::kCatalog); }
const Metric& metric(MetricId id) { return rows::kCatalog[id]; }

}  // namespace gpuprobe::reading
