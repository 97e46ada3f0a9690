"""nvidia-smi's field names, each with the metric or fact behind it, and how it is printed."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Show = Callable[[Any], str | None]

DEPRECATED = 26
# By NVML's code.
ERROR_TEXTS = {
    0: "Success",
    4: "Insufficient Permissions",
    10: "Timeout",
    14: "Corrupted infoROM",
    16: "GPU requires reset",
    19: "In use by another client",
    20: "Insufficient Memory",
    23: "Insufficient Resources",
    DEPRECATED: "Requested functionality has been deprecated",
    27: "System is not in ready state",
}
UNKNOWN_ERROR = "Unknown Error"


class Field(NamedTuple):
    names: str  # The first is its heading.
    source: str  # A metric, or a key of a report's row.
    show: Show = str  # None stands for no value.
    unit: str = ""
    is_bare: bool = False  # Its N/A has no brackets.
    dropped_in: int = 0  # From this driver on, nvidia-smi calls it deprecated.


def _words(*words: str | None, shift: int = 0, mask: int = -1) -> Show:
    """For an enum, or some bits of a number."""

    def show(value: int) -> str | None:
        number = value >> shift & mask
        return words[number] if number < len(words) else str(number)

    return show


def _mebibytes(size: int) -> str:
    return str(math.ceil(size / 2**20))


def _timestamp(moment: float) -> str:
    return time.strftime("%Y/%m/%d %H:%M:%S", time.localtime(moment)) + f"{moment % 1:.6f}"[1:5]


def _address(part: int, digits: int) -> Show:
    return lambda bus_id: f"0x{int(bus_id.replace('.', ':').split(':')[part], 16):0{digits}X}"


def _reason(name: str, bit: int) -> Field:
    show = _words("Not Active", "Active", shift=bit, mask=1)
    return Field(
        f"clocks_event_reasons.{name} clocks_throttle_reasons.{name}", "clock_reasons", show
    )


def _counter(name: str, metric: str) -> Field:
    names = f"clocks_event_reasons_counters.{name} clocks_throttle_reasons_counters.{name}"
    return Field(names, metric, lambda seconds: str(round(seconds * 1e9) // 1000), "us")


def _two_decimals(number: float) -> str:
    """nvidia-smi rounds a 32-bit float, which decides a figure that ends in 5 mW."""
    from array import array

    return f"{array('f', [number])[0]:.2f}"


def _watts(name: str, source: str) -> Field:
    return Field(name, source, _two_decimals, "W")


def _ecc_errors(kind: str, period: str, part: str) -> Field:
    """The device's memory and the DRAM are one counter."""
    source = f"ecc_{kind}_{period}_{part}".replace("device_memory", "dram")
    return Field(f"ecc.errors.{kind}.{period}.{part}", source.removesuffix("_volatile_total"))


def _application_clock(group: str, name: str, short: str) -> Field:
    source = f"application_{name}_clock" + "_default" * group.startswith("default")
    names = f"clocks.{group}.{name} clocks.{group}.{short}"
    return Field(names, source, unit="MHz", dropped_in=590)


def _fabric(name: str, source: str, show: Show = str) -> Field:
    return Field(f"fabric.{name}", source, show, is_bare=True)


def _fabric_health(name: str, shift: int, *words: str) -> Field:
    show = _words(None, *(words or ("True", "False")), shift=shift, mask=3)
    return _fabric(f"health.{name}", "fabric_health", show)


_ENABLED, _YES = _words("Disabled", "Enabled"), _words("No", "Yes")
_COMPUTE_MODES = _words("Default", "Exclusive_Thread", "Prohibited", "Exclusive_Process")
_RECOVERIES = _words("None", "Reset", "Reboot", "Drain P2P", "Drain and Reset")
_ECC_PARTS = (
    *("device_memory", "dram", "register_file", "l1_cache", "l2_cache", "texture_memory", "cbu"),
    *("sram", "total"),
)
_TIME = Field("timestamp", "time", _timestamp)

GPU_FIELDS = (
    _TIME,
    Field("driver_version", "driver"),
    Field("kmd_version", "driver"),
    Field("count", "count"),
    Field("index", "nvml_index"),
    Field("name gpu_name", "name"),
    Field("serial gpu_serial", "serial"),
    Field("uuid gpu_uuid", "uuid"),
    Field("vbios_version", "vbios"),
    Field("compute_cap", "compute_capability", "{0[0]}.{0[1]}".format),
    Field("pci.bus_id gpu_bus_id", "pci_bus_id"),
    Field("pci.domain", "pci_bus_id", _address(0, 4)),
    Field("pci.bus", "pci_bus_id", _address(1, 2)),
    Field("pci.device", "pci_bus_id", _address(2, 2)),
    Field("pci.device_id", "pci_device_id", "0x{:08X}".format),
    Field("pci.sub_device_id", "pci_subsystem_id", "0x{:08X}".format),
    Field("pcie.link.gen.current", "pcie_generation"),
    Field("pcie.link.gen.gpucurrent", "pcie_generation"),
    Field("pcie.link.gen.max", "pcie_generation_max"),
    Field("pcie.link.width.current", "pcie_width"),
    Field("pcie.link.width.max", "pcie_width_max"),
    Field("display_mode", "display_mode", _ENABLED, dropped_in=575),
    Field("display_attached", "display_mode", _YES),
    Field("display_active", "display_active", _ENABLED),
    Field("persistence_mode", "persistence_mode", _ENABLED),
    Field("compute_mode", "compute_mode", _COMPUTE_MODES),
    Field("mig.mode.current", "mig_mode", _ENABLED),
    Field("mig.mode.pending", "mig_mode_pending", _ENABLED),
    Field("ecc.mode.current", "ecc_mode", _ENABLED),
    Field("ecc.mode.pending", "ecc_mode_pending", _ENABLED),
    Field("inforom.checksum_validation", "inforom_corrupt", _words("valid", "corrupted")),
    Field("gpu_recovery_action", "recovery_action", _RECOVERIES),
    Field("fan.speed", "fan_speed", unit="%"),
    Field("pstate", "pstate", "P{}".format),
    Field(
        "clocks_event_reasons.active clocks_throttle_reasons.active",
        "clock_reasons",
        "0x{:016X}".format,
    ),
    _reason("gpu_idle", 0),
    _reason("applications_clocks_setting", 1),
    _reason("sw_power_cap", 2),
    _reason("hw_slowdown", 3),
    _reason("sync_boost", 4),
    _reason("sw_thermal_slowdown", 5),
    _reason("hw_thermal_slowdown", 6),
    _reason("hw_power_brake_slowdown", 7),
    _counter("sw_power_cap", "power_throttle_time"),
    _counter("sw_thermal_slowdown", "software_thermal_time"),
    _counter("hw_thermal_slowdown", "hardware_thermal_time"),
    _counter("hw_power_brake_slowdown", "power_brake_time"),
    *(
        Field(f"memory.{part}", f"memory_{part}", _mebibytes, "MiB")
        for part in ("total", "reserved", "used", "free")
    ),
    *(
        Field(f"utilization.{part}", f"{part}_util", unit="%")
        for part in ("gpu", "memory", "encoder", "decoder")
    ),
    *(
        _ecc_errors(kind, period, part)
        for kind in ("corrected", "uncorrected")
        for period in ("volatile", "aggregate")
        for part in _ECC_PARTS
    ),
    Field(
        "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded", "sram_threshold_exceeded", _YES
    ),
    Field("retired_pages.single_bit_ecc.count retired_pages.sbe", "retired_pages_corrected"),
    Field("retired_pages.double_bit.count retired_pages.dbe", "retired_pages_uncorrected"),
    Field("retired_pages.pending", "retirement_pending", _YES),
    Field("remapped_rows.correctable", "remapped_corrected"),
    Field("remapped_rows.uncorrectable", "remapped_uncorrected"),
    Field("remapped_rows.pending", "remap_pending", _YES),
    Field("remapped_rows.failure", "remap_failed", _YES),
    Field("temperature.gpu", "temperature"),
    Field("temperature.memory", "memory_temperature", is_bare=True),
    Field("power.management", "power_management", _ENABLED, dropped_in=590),
    _watts("power.draw", "power"),
    _watts("power.draw.average", "power_average"),
    _watts("power.draw.instant", "power_instant"),
    _watts("power.limit", "power_limit_requested"),
    _watts("enforced.power.limit", "power_limit"),
    _watts("power.default_limit", "power_limit_default"),
    _watts("power.min_limit", "power_limit_min"),
    _watts("power.max_limit", "power_limit_max"),
    Field("clocks.current.graphics clocks.gr", "graphics_clock", unit="MHz"),
    Field("clocks.current.sm clocks.sm", "sm_clock", unit="MHz"),
    Field("clocks.current.memory clocks.mem", "memory_clock", unit="MHz"),
    Field("clocks.current.video clocks.video", "video_clock", unit="MHz"),
    *(
        _application_clock(group, *names)
        for group in ("applications", "default_applications")
        for names in (("graphics", "gr"), ("memory", "mem"))
    ),
    Field("clocks.max.graphics clocks.max.gr", "graphics_clock_max", unit="MHz"),
    Field("clocks.max.sm", "sm_clock_max", unit="MHz"),
    Field("clocks.max.memory clocks.max.mem", "memory_clock_max", unit="MHz"),
    _fabric("state", "fabric_state", _words(None, "Not Started", "In Progress", "Completed")),
    _fabric("status", "fabric_status", lambda code: ERROR_TEXTS.get(code, UNKNOWN_ERROR)),
    _fabric(
        "health.summary", "fabric_summary", _words(None, "Healthy", "Unhealthy", "Limited Capacity")
    ),
    _fabric_health("bandwidth", 0, "Degraded", "Full"),
    _fabric_health("route_recovery_in_progress", 2),
    _fabric_health("route_unhealthy", 4),
    _fabric_health("access_timeout_recovery", 6),
)

APP_FIELDS = (
    _TIME,
    Field("gpu_name", "name"),
    Field("gpu_bus_id", "pci_bus_id"),
    Field("gpu_serial", "serial"),
    Field("gpu_uuid", "uuid"),
    Field("pid", "pid"),
    Field("process_name name", "process_name"),
    Field("used_gpu_memory used_memory", "used_memory", _mebibytes, "MiB"),
)


def by_name(fields: Sequence[Field]) -> dict[str, Field]:
    return {name: field for field in fields for name in field.names.split()}


def heading(field: Field) -> str:
    return field.names.split()[0] + f" [{field.unit}]" * bool(field.unit)
