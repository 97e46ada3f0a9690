"""The simulated sensors, and the NVML calls that read each. The ids and units are nvml.h's.

This is kept apart from the core's catalog on purpose: a mistake in one then shows in a test.
"""

from __future__ import annotations

from dataclasses import dataclass

from . import _state
from ._functions import FUNCTIONS

_DOUBLE, _UNSIGNED_INT, _UNSIGNED_LONG_LONG = 0, 1, 3
_MILLI, _NANO, _KIBI, _MEBI = 1e3, 1e9, 2**-10, 2**-20


@dataclass(frozen=True)
class Wire:
    """`scale` is how many of the driver's units make one of gpuprobe's."""

    table: str
    key: int
    scale: float
    argument: int = 0
    value_type: int = 0


def _get(function: str, argument: int = 0, scale: float = 1) -> Wire:
    """`argument` is the one that selects, or else the position among the call's results."""
    return Wire("getters", FUNCTIONS.index(f"nvmlDeviceGet{function}"), scale, argument)


def _field(key: int, scale: float = 1, value_type: int = _UNSIGNED_INT) -> Wire:
    return Wire("fields", key, scale, value_type=value_type)


def _wide_field(key: int, scale: float = 1) -> Wire:
    return _field(key, scale, _UNSIGNED_LONG_LONG)


def _gpm(key: int, scale: float = 1) -> Wire:
    return Wire("gpm_metrics", key, scale)


# Each part of a GPU that counts its errors, and its nvmlMemoryLocation_t.
ECC_PARTS = {
    "l1_cache": 0,
    "l2_cache": 1,
    "dram": 2,
    "register_file": 3,
    "texture_memory": 4,
    "cbu": 6,
    "sram": 7,
}

# A sensor has the name of gpuprobe's metric, where there is one.
SENSORS = {
    "gpu_util": [_get("UtilizationRates", 0)],
    "memory_util": [_get("UtilizationRates", 1)],
    "encoder_util": [_get("EncoderUtilization")],
    "decoder_util": [_get("DecoderUtilization")],
    "power": [_get("PowerUsage", scale=_MILLI)],
    "energy": [_get("TotalEnergyConsumption", scale=_MILLI)],
    "power_average": [_field(185, _MILLI)],
    "power_instant": [_field(186, _MILLI)],
    "power_limit": [_get("EnforcedPowerLimit", scale=_MILLI)],
    "power_limit_requested": [_get("PowerManagementLimit", scale=_MILLI)],
    "power_limit_default": [_get("PowerManagementDefaultLimit", scale=_MILLI)],
    "temperature": [_get("Temperature"), _get("TemperatureV")],
    "memory_temperature": [_field(82)],
    "fan_speed": [_get("FanSpeed"), _get("FanSpeed_v2")],
    "pstate": [_get("PerformanceState"), _get("PowerState")],
    "sm_clock": [_get("ClockInfo", 1)],
    "memory_clock": [_get("ClockInfo", 2)],
    "graphics_clock": [_get("ClockInfo", 0)],
    "video_clock": [_get("ClockInfo", 3)],
    "sm_clock_max": [_get("MaxClockInfo", 1)],
    "memory_clock_max": [_get("MaxClockInfo", 2)],
    "graphics_clock_max": [_get("MaxClockInfo", 0)],
    "video_clock_max": [_get("MaxClockInfo", 3)],
    "clock_reasons": [_get("CurrentClocksEventReasons"), _get("CurrentClocksThrottleReasons")],
    "power_throttle_time": [_wide_field(74, _NANO), _get("ViolationStatus", 0, _NANO)],
    "software_thermal_time": [_wide_field(269, _NANO), _get("ViolationStatus", 1, _NANO)],
    "hardware_thermal_time": [_wide_field(270, _NANO)],
    "power_brake_time": [_wide_field(271, _NANO)],
    "pcie_generation": [_get("CurrPcieLinkGeneration")],
    "pcie_generation_max": [_get("MaxPcieLinkGeneration")],
    "pcie_width": [_get("CurrPcieLinkWidth")],
    "pcie_width_max": [_get("MaxPcieLinkWidth")],
    "pcie_replays": [_field(94), _get("PcieReplayCounter")],
    "pcie_tx": [_gpm(20, _MEBI), _get("PcieThroughput", 0, _KIBI)],
    "pcie_rx": [_gpm(21, _MEBI), _get("PcieThroughput", 1, _KIBI)],
    "ecc_corrected": [_wide_field(3), _get("TotalEccErrors", 0)],
    "ecc_uncorrected": [_wide_field(4), _get("TotalEccErrors", 1)],
    "remapped_corrected": [_wide_field(142), _get("RemappedRows", 0)],
    "remapped_uncorrected": [_wide_field(143), _get("RemappedRows", 1)],
    "remap_pending": [_wide_field(144), _get("RemappedRows", 2)],
    "remap_failed": [_wide_field(145), _get("RemappedRows", 3)],
    "retirement_pending": [_wide_field(31), _get("RetiredPagesPendingStatus")],
    "recovery_action": [_field(230)],
    "event_types": [_get("SupportedEventTypes")],
    "graphics_active": [_gpm(1)],
    "sm_active": [_gpm(2)],
    "sm_occupancy": [_gpm(3)],
    "tensor_active": [_gpm(5)],
    "dram_active": [_gpm(10)],
    "nvlink_rx": [_gpm(60, _MEBI)],
    "nvlink_tx": [_gpm(61, _MEBI)],
    "retired_pages_corrected": [_field(29)],
    "retired_pages_uncorrected": [_field(30)],
    "reset_required": [_field(226)],
    "drain_and_reset_recommended": [_field(227)],
    "sram_threshold_exceeded": [_get("SramEccErrorStatus")],
    "repair_pending": [_get("RepairStatus")],
    "memory_unrepairable": [_get("UnrepairableMemoryFlag_v1")],
    "inforom_corrupt": [_get("InforomConfigurationChecksum")],
    "fabric_state": [_get("GpuFabricInfo", 0), _get("GpuFabricInfoV", 0)],
    "fabric_status": [_get("GpuFabricInfo", 1), _get("GpuFabricInfoV", 1)],
    "fabric_health": [_get("GpuFabricInfoV", 2)],
    "fabric_summary": [_get("GpuFabricInfoV", 3)],
    "vgpu_unlicensed": [_get("GridLicensableFeatures_v4")],
    "memory_temperature_max": [_get("TemperatureThreshold", 2)],
    "persistence_mode": [_get("PersistenceMode")],
    "compute_mode": [_get("ComputeMode")],
    "power_source": [_get("PowerSource")],
    "nvlinks_up": [_get("NvLinkState", 0)],
    "nvlinks_down": [_get("NvLinkState", 1)],
    "nvlinks_to_switch": [_field(147)],
    "nvlink_replays": [_wide_field(52), _get("NvLinkErrorCounter", 0)],
    "nvlink_recoveries": [_wide_field(59), _get("NvLinkErrorCounter", 1)],
    "nvlink_flit_errors": [_wide_field(38), _get("NvLinkErrorCounter", 2)],
    "nvlink_data_errors": [_wide_field(45), _get("NvLinkErrorCounter", 3)],
    "nvlink_count": [_field(91)],
    "ecc_mode": [_get("EccMode", 0)],
    "ecc_mode_pending": [_get("EccMode", 1)],
    "mig_mode_pending": [_get("MigMode", 1)],  # A card without it has no MIG.
    "display_mode": [_get("DisplayMode")],
    "display_active": [_get("DisplayActive")],
    "confidential_not_ready": [
        Wire("getters", FUNCTIONS.index("nvmlSystemGetConfComputeGpusReadyState"), 1)
    ],
    "power_limit_min": [_get("PowerManagementLimitConstraints", 0, _MILLI)],
    "power_limit_max": [_get("PowerManagementLimitConstraints", 1, _MILLI)],
    "power_management": [_get("PowerManagementMode")],
    "application_graphics_clock": [_get("ApplicationsClock", 0)],
    "application_memory_clock": [_get("ApplicationsClock", 2)],
    "application_graphics_clock_default": [_get("DefaultApplicationsClock", 0)],
    "application_memory_clock_default": [_get("DefaultApplicationsClock", 2)],
    "temperature_shutdown": [_get("TemperatureThreshold", 0)],
    "temperature_slowdown": [_get("TemperatureThreshold", 1)],
    "temperature_max": [_get("TemperatureThreshold", 3)],
    "ecc_corrected_aggregate_total": [_get("TotalEccErrors", 2)],
    "ecc_uncorrected_aggregate_total": [_get("TotalEccErrors", 3)],
    **{
        f"ecc_{kind}_{period}_{part}": [Wire("ecc_counters", 4 * location + 2 * p + k, 1)]
        for part, location in ECC_PARTS.items()
        for p, period in enumerate(("volatile", "aggregate"))
        for k, kind in enumerate(("corrected", "uncorrected"))
    },
}
SLOTS = {name: slot for slot, name in enumerate(SENSORS, start=1)}


def is_whole(sensor: str) -> bool:
    """Whether the driver gives it only as a whole number of gpuprobe's units."""
    return all(wire.scale == 1 and wire.table != "gpm_metrics" for wire in SENSORS[sensor])


def is_on_slices(sensor: str) -> bool:
    return any(wire.table == "gpm_metrics" for wire in SENSORS[sensor])


def connect(node: _state.Node, driver: tuple[int, ...]) -> None:
    for name, wires in SENSORS.items():
        for wire in wires:
            raw = _state.Wire(SLOTS[name], wire.value_type, wire.scale)
            if wire.table == "getters":
                node.getters[wire.key][wire.argument] = raw
            else:
                getattr(node, wire.table)[wire.key] = raw
    if driver[0] == 545:  # It gives the memory's temperature the wrong type.
        node.fields[82].value_type = _DOUBLE
    # The throttle times have had two sets of ids. The other set then belongs to power smoothing.
    times = [_state.Wire.from_buffer_copy(wire) for wire in node.fields[269:272]]
    others = [_state.Wire(SLOTS["power_limit"], _UNSIGNED_INT, _MILLI)] * 3
    node.fields[251:254] = times if (575,) <= driver < (580, 82) else others
    node.fields[269:272] = times if driver >= (580, 82) else others
