"""Makes a machine of the output of `nvidia-smi -q`, XML or text, from driver 418 on."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar
from xml.etree.ElementTree import Element

from . import _dump_wholeness, _limits, _state
from ._architectures import compute_capability
from ._cards import Card, GpuSpec
from ._dump_text import read_text
from ._dump_values import ERRORS, damaged, first_of, matching, number_of, text_of, value_of
from ._dump_xml import is_xml_dump, read_xml
from ._libraries import USUAL_DRIVER
from ._sensors import ECC_PARTS
from ._slices import ProcessSpec, SliceSpec, profile_name
from ._wiring import Wiring

Node = TypeVar("Node")

_POWER = ("gpu_power_readings", "power_readings")
_COUNTER = "clocks_event_reasons_counters/clocks_event_reasons_counters_"
_LINK = "pci/pci_gpu_link_info/"


def _power(*tags: str) -> str:
    return " ".join(f"{section}/{tag}" for tag in tags for section in _POWER)


# By sensor: its elements, of which the first with a value counts. Drivers have renamed many.
_ELEMENTS = {
    **{
        name: f"utilization/{name}"
        for name in ("gpu_util", "memory_util", "encoder_util", "decoder_util")
    },
    # GA100 has no average, and there NVML's plain getter gives the instant figure.
    "power": _power("average_power_draw", "power_draw", "instant_power_draw"),
    "power_average": _power("average_power_draw"),
    "power_instant": _power("instant_power_draw"),
    "power_limit": _power("current_power_limit", "enforced_power_limit", "power_limit"),
    "power_limit_requested": _power("requested_power_limit", "power_limit"),
    "power_limit_default": _power("default_power_limit"),
    "temperature": "temperature/gpu_temp",
    "memory_temperature": "temperature/memory_temp",
    "fan_speed": "fan_speed",
    "pstate": "performance_state",
    **{
        f"{name}_clock{suffix}": f"{section}/{name.replace('memory', 'mem')}_clock"
        for name in ("sm", "memory", "graphics", "video")
        for suffix, section in (("", "clocks"), ("_max", "max_clocks"))
    },
    "power_throttle_time": f"{_COUNTER}sw_power_cap",
    "software_thermal_time": f"{_COUNTER}sw_therm_slowdown",
    "hardware_thermal_time": f"{_COUNTER}hw_therm_slowdown",
    "power_brake_time": f"{_COUNTER}hw_power_brake",
    "pcie_generation": f"{_LINK}pcie_gen/current_link_gen",
    "pcie_generation_max": f"{_LINK}pcie_gen/max_link_gen",
    "pcie_width": f"{_LINK}link_widths/current_link_width",
    "pcie_width_max": f"{_LINK}link_widths/max_link_width",
    "pcie_replays": "pci/replay_counter",
    "pcie_tx": "pci/tx_util",
    "pcie_rx": "pci/rx_util",
    "remapped_corrected": "remapped_rows/remapped_row_corr",
    "remapped_uncorrected": "remapped_rows/remapped_row_unc",
    "remap_pending": "remapped_rows/remapped_row_pending",
    "remap_failed": "remapped_rows/remapped_row_failure",
    "retirement_pending": "retired_pages/pending_retirement retired_pages/pending_blacklist",
    "recovery_action": "gpu_recovery_action",
    "reset_required": "gpu_reset_status/reset_required",
    "drain_and_reset_recommended": "gpu_reset_status/drain_and_reset_recommended",
    "retired_pages_corrected": "retired_pages/multiple_single_bit_retirement/retired_count",
    "retired_pages_uncorrected": "retired_pages/double_bit_retirement/retired_count",
    "sram_threshold_exceeded": "ecc_errors/aggregate/sram_threshold_exceeded",
    "memory_unrepairable": "ecc_errors/unrepairable_memory",
    "compute_mode": "compute_mode",
    "persistence_mode": "persistence_mode",
    "ecc_mode": "ecc_mode/current_ecc",
    "ecc_mode_pending": "ecc_mode/pending_ecc",
    "mig_mode_pending": "mig_mode/pending_mig mig_mode/current_mig",
    "display_mode": "display_attached display_mode",
    "display_active": "display_active",
    "memory_temperature_max": "temperature/gpu_temp_max_mem_threshold",
    "temperature_shutdown": "temperature/gpu_temp_max_threshold",
    "temperature_slowdown": "temperature/gpu_temp_slow_threshold",
    "temperature_max": "temperature/gpu_temp_max_gpu_threshold",
    "power_limit_min": _power("min_power_limit"),
    "power_limit_max": _power("max_power_limit"),
    "power_management": _power("power_management"),
    **{
        f"application_{name}_clock{suffix}": f"{prefix}applications_clocks/{tag}_clock"
        for name, tag in (("graphics", "graphics"), ("memory", "mem"))
        for suffix, prefix in (("", ""), ("_default", "default_"))
    },
}

_REASONS = {
    "gpu_idle": 0x1,
    "applications_clocks_setting": 0x2,
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sync_boost": 0x10,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
    "display_clocks_setting": 0x100,
    "board_limit": 0x200,
    "reliability": 0x400,
}
_FABRIC_STATES = {"not started": 1, "in progress": 2, "completed": 3}
# The place of each in NVML's health mask, and its values there.
_FABRIC_HEALTH = {
    "bandwidth": 0,
    "route_recovery_in_progress": 2,
    "route_unhealthy": 4,
    "access_timeout_recovery": 6,
}
_FABRIC_WORDS = {"true": 1, "degraded": 1, "false": 2, "full": 2}
_FABRIC_SUMMARIES = {"healthy": 1, "unhealthy": 2, "limited capacity": 3}
_LISTS = {"C": _state.COMPUTE, "G": _state.GRAPHICS, "M": _state.MPS}
_ADDRESS = r"\w{0,4}(\w{4}:\w\w:\w\w\.\d)"
_CORRUPT = re.compile(f"iscorruptedatgpu{_ADDRESS}")
_NO_HANDLE = re.compile(rf"for(?i:gpu)(?:\d+:(?=\w{{4,8}}:))?{_ADDRESS}:?(GPUislost)?")
_UUID = re.compile(r"(GPU-|MIG-)?[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


def parse(text: str, name: str, make_node: Callable[..., Node]) -> Node:
    log = read_xml(text) if is_xml_dump(text) else read_text(text)
    elements, unreached = log.findall("gpu"), _unreached(text)
    _limits.check("GPUs", len(elements) + len(unreached))
    if not elements and not unreached and text_of(log, "attached_gpus") != "0":
        raise damaged(log.get("line"), "begins a dump that has no <gpu> element or GPU")
    driver = matching(r"\d{1,9}(\.\d{1,9}){1,3}", log, "driver_version kmd_version")
    _dump_wholeness.check(log, driver, len(unreached))
    seen: set[str] = set()
    corrupt = _corrupt(text)
    gpus = [(_gpu(element, seen, corrupt), _wiring(element)) for element in elements]
    for gpu in unreached:  # NVML numbers GPUs by their addresses.
        place = sum(str(other.pci_bus_id) < str(gpu.pci_bus_id) for other, _ in gpus)
        gpus.insert(place, (gpu, Wiring()))
    cuda = matching(r"\d{1,3}\.\d{1,2}", log, "cuda_version cuda_umd_version")
    major, _, minor = (cuda or "0.0").partition(".")
    return make_node(
        *([gpu for gpu, _ in gpus], driver or USUAL_DRIVER, f"the machine in {name}"),
        1000 * int(major) + 10 * int(minor) or None,
        wiring=[wiring for _, wiring in gpus],
    )


def _warnings(text: str, start: str, whole: re.Pattern[str]) -> list[re.Match[str]]:
    """What nvidia-smi says beside its log. It is matched with no spaces, as it may be wrapped."""
    found = []
    for begun in re.finditer(r"\s*".join(start.replace(" ", "")), text):
        if not (match := whole.match("".join(text[begun.end() : begun.end() + 200].split()))):
            line = text.count("\n", 0, begun.start()) + 1
            raise damaged(line, f"has a warning that is cut or changed after {start!r}")
        found.append(match)
    return found


def _corrupt(text: str) -> set[str]:
    return {match[1].upper() for match in _warnings(text, "WARNING: infoROM", _CORRUPT)}


def _unreached(text: str) -> list[GpuSpec]:
    """The GPUs of which nvidia-smi printed only that it got no handle."""
    matches = _warnings(text, "Unable to determine the device handle", _NO_HANDLE)
    codes = {match[1].upper(): 15 if match[2] else 999 for match in matches}
    card = Card("NVIDIA GPU", None, None, 0, 0)
    return [
        GpuSpec(card, pci_bus_id=f"0000{address}", is_measured=True, fault=code)
        for address, code in codes.items()
    ]


def _memory(element: Element) -> dict[str, Any]:
    parts = ("total", "reserved", "used", "free")
    return {f"memory_{part}": value_of(element, f"fb_memory_usage/{part}") for part in parts}


def _clock_reasons(gpu: Element) -> Any:
    paths = " ".join(
        f"clocks_{word}_reasons/clocks_{word}_reason_{{0}}" for word in ("event", "throttle")
    )
    states = {bit: first_of(gpu, paths.format(reason)) for reason, bit in _REASONS.items()}
    if any(state in (0, 1) for state in states.values()):
        return sum(bit for bit, state in states.items() if state == 1)
    return next(filter(None, states.values()), None)


def _ecc_errors(gpu: Element, period: str, kind: str) -> dict[str, Any]:
    """Older drivers give each part and a total; newer SRAM and DRAM; the newest SRAM in two."""
    old = f"ecc_errors/{period}/{'single' if kind == 'corrected' else 'double'}_bit/"
    new = f"ecc_errors/{period}/{{}}_{kind.removesuffix('ed')}able"
    counts = {part: first_of(gpu, f"{new.format(part)} {old}{part}") for part in ECC_PARTS}
    counts["dram"] = first_of(gpu, f"{new.format('dram')} {old}device_memory")
    if counts["sram"] is None:
        counts["sram"] = _sum(
            [value_of(gpu, new.format("sram") + h) for h in ("_parity", "_secded")]
        )
    total = value_of(gpu, f"{old}total")
    if total is None:
        total = _sum([*counts.values()])
    name = f"ecc_{kind}" if period == "volatile" else f"ecc_{kind}_{period}_total"
    return {name: total} | {f"ecc_{kind}_{period}_{part}": n for part, n in counts.items()}


def _sum(values: list[Any]) -> Any:
    """Of those that are numbers. Where none is, the first error."""
    numbers = [value for value in values if isinstance(value, int | float)]
    return sum(numbers) if numbers else next(filter(None, values), None)


def _fabric(gpu: Element) -> dict[str, int]:
    def word(path: str) -> str:
        return text_of(gpu, f"fabric/{path}").lower()

    status = word("status")
    if not (state := number_of(gpu, "fabric/state", _FABRIC_STATES)) or status == "not supported":
        return {}
    configuration = word("health/incorrect_configuration")
    mask = {"": 0, "n/a": 0, "none": 1}.get(configuration, 2) << 8
    for tag, shift in _FABRIC_HEALTH.items():
        mask |= (number_of(gpu, f"fabric/health/{tag}", _FABRIC_WORDS) or 0) << shift
    code = 0 if status in ("success", "n/a", "") else ERRORS.get(status, 999)
    return {
        "fabric_state": state,
        "fabric_status": code,
        "fabric_health": mask,
        "fabric_summary": number_of(gpu, "fabric/health/summary", _FABRIC_SUMMARIES) or 0,
    }


def _wiring(gpu: Element) -> Wiring:
    """A dump tells of no link, but it names the fabric."""
    cluster = matching(
        r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", gpu, "fabric/clusterUuid"
    )
    clique = matching(r"\d{1,9}", gpu, "fabric/cliqueId")
    return Wiring(fabric=(cluster, int(clique)) if cluster and clique else None)


def _repairs(gpu: Element) -> int | None:
    parts = [number_of(gpu, f"ecc_errors/{part}_repair_pending") for part in ("channel", "tpc")]
    return None if parts == [None, None] else bool(parts[0]) + 2 * bool(parts[1])


def _lacks_licence(gpu: Element) -> bool | None:
    status = text_of(gpu, "vgpu_software_licensed_product/license_status").lower()
    return status.startswith("unlicensed") if "licensed" in status else None


def _processes(gpu: Element) -> list[tuple[tuple[int | None, int | None], ProcessSpec]]:
    """Each with the GPU instance and the compute instance that it runs in."""
    return [
        (
            (number_of(each, "gpu_instance_id"), number_of(each, "compute_instance_id")),
            ProcessSpec(
                pid,
                number_of(each, "used_memory"),
                text_of(each, "process_name"),
                sum(
                    {_LISTS.get(kind, _state.COMPUTE) for kind in text_of(each, "type").split("+")}
                ),
            ),
        )
        for each in gpu.findall("processes/process_info")
        if (pid := number_of(each, "pid")) is not None
    ]


def _uuid(element: Element, seen: set[str]) -> str | None:
    """People blank UUIDs out before they post a dump, or make them all the same."""
    uuid = matching(_UUID.pattern, element, "uuid")
    if uuid is None or uuid in seen:
        return None
    seen.add(uuid)
    return uuid


def _profile(part: Element, major: int) -> str | None:
    """A dump does not name it, but counts its multiprocessors."""
    count = number_of(part, "device_attributes/shared/multiprocessor_count")
    in_a_seventh = 14 if major < 9 else 16 if major == 9 else 18
    memory = number_of(part, "fb_memory_usage/total") or 0
    return profile_name(count // in_a_seventh, memory) if count else None


def _gpu(gpu: Element, seen: set[str], corrupt: set[str]) -> GpuSpec:
    readings = {name: first_of(gpu, paths) for name, paths in _ELEMENTS.items()}
    readings |= {"repair_pending": _repairs(gpu), "vgpu_unlicensed": _lacks_licence(gpu)}
    readings |= _fabric(gpu)
    readings["serial"] = matching(r"\d{1,29}", gpu, "serial")
    readings["vbios"] = matching(r"[0-9A-Fa-f.]{1,31}", gpu, "vbios_version")
    board = matching("(0x)?[0-9A-Fa-f]{8}", gpu, "pci/pci_sub_system_id")
    readings["pci_subsystem_id"] = int(board or "0", 16)
    if matching(r"[\w.]+", gpu, "inforom_version/img_version"):
        readings["inforom_corrupt"] = "".join(gpu.get("id", "").upper().split())[-12:] in corrupt
    readings["clock_reasons"] = _clock_reasons(gpu)
    for period in ("volatile", "aggregate"):
        readings |= _ecc_errors(gpu, period, "corrected") | _ecc_errors(gpu, period, "uncorrected")

    name = text_of(gpu, "product_name")
    name = "NVIDIA GPU" if name.lower() in ("", "n/a", *ERRORS) else name
    device_id = int(matching("(0x)?[0-9A-Fa-f]{8}", gpu, "pci/pci_device_id") or "10DE", 16)
    capability = compute_capability(text_of(gpu, "product_architecture"), name, device_id >> 16)

    processes, slices = _processes(gpu), {}
    parts = gpu.findall("mig_devices/mig_device")
    _limits.check("MIG slices on one GPU", len(parts))
    for position, part in enumerate(parts):
        instance = number_of(part, "gpu_instance_id")
        ids = (
            position if instance is None else instance,
            number_of(part, "compute_instance_id") or 0,
        )
        slices[ids] = SliceSpec(
            *ids,
            number_of(part, "fb_memory_usage/total") or 0,
            _uuid(part, seen),
            readings=_memory(part),
            processes=[process for place, process in processes if place == ids],
            is_measured=True,
            profile=_profile(part, capability[0] if capability else 0),
        )

    speed = 10 * capability[0] + capability[1] if capability else 0
    address = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d"
    bus_id = re.fullmatch(address, gpu.get("id", "").strip())
    is_split = bool(slices) or text_of(gpu, "mig_mode/current_mig") == "Enabled"
    return GpuSpec(
        Card(name, number_of(gpu, "fb_memory_usage/total"), capability, 0, speed),
        slices=list(slices.values()) if is_split else None,
        uuid=_uuid(gpu, seen),
        minor=number_of(gpu, "minor_number"),
        pci_bus_id=matching(address, gpu, "pci/pci_bus_id") or (bus_id[0] if bus_id else None),
        pci_device_id=device_id,
        readings=readings | _memory(gpu),
        processes=[process for place, process in processes if place not in slices],
        is_measured=True,
    )
