"""Reads the output of `nvidia-smi -q`, XML or text, from driver 418 on. Any part may be missing."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, ParseError, fromstring
from xml.parsers.expat import ErrorString

from . import _limits, _state
from ._architectures import compute_capability
from ._cards import Card, GpuSpec
from ._dump_text import read_text
from ._faults import Failing
from ._libraries import USUAL_DRIVER
from ._sensors import ECC_PARTS
from ._slices import ProcessSpec, SliceSpec, profile_name
from ._wiring import Wiring

Node = TypeVar("Node")

ROOT = "nvidia_smi_log"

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

_UNITS = {
    **dict.fromkeys(("", "%", "w", "c", "mhz", "x", "s", "b"), 1),
    "kib": 2**10,
    "mib": 2**20,
    "gib": 2**30,
    "kb/s": 2**10,
    "mb/s": 2**20,
    "ms": 1e-3,
    "us": 1e-6,
}
# Words for a flag, and for each of NVML's recovery actions.
_WORDS = {
    "no": 0,
    "yes": 1,
    "not active": 0,
    "active": 1,
    "disabled": 0,
    "enabled": 1,
    "supported": 1,
    "none": 0,
    "reset": 1,
    "gpu reset": 1,
    "reboot": 2,
    "node reboot": 2,
    "drain p2p": 3,
    "drain and reset": 4,
    "recover imex domain": 5,
    "bus reset": 6,
    "system reboot": 7,
    # The compute modes.
    "default": 0,
    "exclusive_thread": 1,
    "prohibited": 2,
    "exclusive_process": 3,
}
_ERRORS = {
    "insufficient permissions": 4,
    "gpu is lost": 15,
    "gpu requires reset": 16,
    "requested functionality has been deprecated": 26,
    "unknown error": 999,
    "err!": 999,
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
_LISTS = {"C": _state.COMPUTE, "G": _state.GRAPHICS, "M": _state.MPS}
# nvidia-smi warns of that beside its log, and otherwise says nothing of it.
_CORRUPT = re.compile(r"infoROM is corrupted at gpu \w{0,4}(\w{4}:\w\w:\w\w\.\d)")
_UUID = re.compile(r"(GPU-|MIG-)?[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


def parse(text: str, name: str, make_node: Callable[..., Node]) -> Node:
    log = _read_xml(text) if f"<{ROOT}" in text else read_text(text)
    _limits.check_nesting(log, iter)
    _limits.check("GPUs", len(log.findall("gpu")))
    seen: set[str] = set()
    corrupt = {address.upper() for address in _CORRUPT.findall(text)}
    gpus = [_gpu(element, seen, corrupt) for element in log.findall("gpu")]
    if not gpus and _text(log, "attached_gpus") != "0":
        raise ValueError("it has no <gpu> element or GPU. Save all that `nvidia-smi -q` prints.")
    driver = _match(r"\d{1,9}(\.\d{1,9}){1,3}", log, "driver_version kmd_version") or USUAL_DRIVER
    cuda = _match(r"\d{1,3}\.\d{1,2}", log, "cuda_version cuda_umd_version")
    major, _, minor = (cuda or "0.0").partition(".")
    return make_node(
        *(gpus, driver, f"the machine in {name}", 1000 * int(major) + 10 * int(minor) or None),
        wiring=[_wiring(element) for element in log.findall("gpu")],
    )


def _read_xml(text: str) -> Element:
    _limits.check("GPUs", sum(text.count(f"<gpu{end}") for end in " />"))
    _limits.check("processes", text.count("<process_info"))
    _limits.check(
        "elements", text.count("<") - text.count("</") + text.count("&") + text.count("=")
    )
    # Only the root element goes to the parser. That leaves out a pasted prompt, and the DOCTYPE
    # with it, so there is no DTD to fetch and no entity to expand.
    start = text.index(f"<{ROOT}")
    end = text.find(f"</{ROOT}>", start)
    if end < 0:
        raise ValueError(f"it is cut short: there is no </{ROOT}>. Save the whole output.")
    # A process's name is printed as it is, and a web page turns indents into no-break spaces.
    body = re.sub(r"&(?!#?\w+;)", "&amp;", text[start:end]).replace("\xa0", " ")
    try:
        return fromstring(f"{body}</{ROOT}>")
    except ParseError as error:
        line = text.count("\n", 0, start) + error.position[0]
        raise ValueError(f"its XML is broken at line {line}: {ErrorString(error.code)}.") from None


def _text(element: Element, path: str) -> str:
    return " ".join((element.findtext(path) or "").split())


def _match(pattern: str, element: Element, paths: str) -> str | None:
    texts = (_text(element, path) for path in paths.split())
    return next((text for text in texts if re.fullmatch(pattern, text, re.ASCII)), None)


def _value(element: Element, path: str) -> Any:
    """A number in gpuprobe's units, the error that nvidia-smi met, or None for N/A and its like."""
    text = _text(element, path)
    word = text.lower().strip("[]")
    if word in _ERRORS:
        return Failing(_ERRORS[word])
    number = re.fullmatch(r"p?(\d{1,20}(?:\.\d{1,20})?) ?([a-z%/]*)", word, re.ASCII)
    if number and number[2] in _UNITS:
        value = float(number[1]) * _UNITS[number[2]]
        return value if value < 1 << 62 else None  # All ones is how NVML says "not available".
    if word[:1].isdigit():
        raise ValueError(f"<{path}> holds {text[:40]!r:.80}, which nvidia-smi would not print.")
    return _WORDS.get(word)


def _first(element: Element, paths: str) -> Any:
    values = [value for path in paths.split() if (value := _value(element, path)) is not None]
    return min(values, key=lambda value: isinstance(value, Failing), default=None)


def _number(element: Element, path: str) -> int | None:
    value = _value(element, path)
    return None if value is None or isinstance(value, Failing) else round(value)


def _memory(element: Element) -> dict[str, Any]:
    parts = ("total", "reserved", "used", "free")
    return {f"memory_{part}": _value(element, f"fb_memory_usage/{part}") for part in parts}


def _clock_reasons(gpu: Element) -> Any:
    paths = " ".join(
        f"clocks_{word}_reasons/clocks_{word}_reason_{{0}}" for word in ("event", "throttle")
    )
    states = {bit: _first(gpu, paths.format(reason)) for reason, bit in _REASONS.items()}
    if any(state in (0, 1) for state in states.values()):
        return sum(bit for bit, state in states.items() if state == 1)
    return next(filter(None, states.values()), None)


def _ecc_errors(gpu: Element, period: str, kind: str) -> dict[str, Any]:
    """Older drivers give each part and a total; newer SRAM and DRAM; the newest SRAM in two."""
    old = f"ecc_errors/{period}/{'single' if kind == 'corrected' else 'double'}_bit/"
    new = f"ecc_errors/{period}/{{}}_{kind.removesuffix('ed')}able"
    counts = {part: _first(gpu, f"{new.format(part)} {old}{part}") for part in ECC_PARTS}
    counts["dram"] = _first(gpu, f"{new.format('dram')} {old}device_memory")
    if counts["sram"] is None:
        counts["sram"] = _sum([_value(gpu, new.format("sram") + h) for h in ("_parity", "_secded")])
    total = _value(gpu, f"{old}total")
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
        return _text(gpu, f"fabric/{path}").lower()

    status = word("status")
    if not (state := _FABRIC_STATES.get(word("state"))) or status == "not supported":
        return {}
    configuration = word("health/incorrect_configuration")
    mask = {"": 0, "n/a": 0, "none": 1}.get(configuration, 2) << 8
    for tag, shift in _FABRIC_HEALTH.items():
        mask |= _FABRIC_WORDS.get(word(f"health/{tag}"), 0) << shift
    summary = {"healthy": 1, "unhealthy": 2, "limited capacity": 3}.get(word("health/summary"), 0)
    code = 0 if status in ("success", "n/a", "") else _ERRORS.get(status, 999)
    return {
        "fabric_state": state,
        "fabric_status": code,
        "fabric_health": mask,
        "fabric_summary": summary,
    }


def _wiring(gpu: Element) -> Wiring:
    """A dump tells of no link, but it names the fabric."""
    cluster = _match(
        r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", gpu, "fabric/clusterUuid"
    )
    clique = _match(r"\d{1,9}", gpu, "fabric/cliqueId")
    return Wiring(fabric=(cluster, int(clique)) if cluster and clique else None)


def _repairs(gpu: Element) -> int | None:
    parts = [_number(gpu, f"ecc_errors/{part}_repair_pending") for part in ("channel", "tpc")]
    return None if parts == [None, None] else bool(parts[0]) + 2 * bool(parts[1])


def _lacks_licence(gpu: Element) -> bool | None:
    status = _text(gpu, "vgpu_software_licensed_product/license_status").lower()
    return status.startswith("unlicensed") if "licensed" in status else None


def _processes(gpu: Element) -> list[tuple[tuple[int | None, int | None], ProcessSpec]]:
    """Each with the GPU instance and the compute instance that it runs in."""
    return [
        (
            (_number(each, "gpu_instance_id"), _number(each, "compute_instance_id")),
            ProcessSpec(
                pid,
                _number(each, "used_memory"),
                _text(each, "process_name"),
                sum({_LISTS.get(kind, _state.COMPUTE) for kind in _text(each, "type").split("+")}),
            ),
        )
        for each in gpu.findall("processes/process_info")
        if (pid := _number(each, "pid")) is not None
    ]


def _uuid(element: Element, seen: set[str]) -> str | None:
    """People blank UUIDs out before they post a dump, or make them all the same."""
    uuid = _match(_UUID.pattern, element, "uuid")
    if uuid is None or uuid in seen:
        return None
    seen.add(uuid)
    return uuid


def _profile(part: Element, major: int) -> str | None:
    """A dump does not name it, but counts its multiprocessors."""
    count = _number(part, "device_attributes/shared/multiprocessor_count")
    in_a_seventh = 14 if major < 9 else 16 if major == 9 else 18
    memory = _number(part, "fb_memory_usage/total") or 0
    return profile_name(count // in_a_seventh, memory) if count else None


def _gpu(gpu: Element, seen: set[str], corrupt: set[str]) -> GpuSpec:
    readings = {name: _first(gpu, paths) for name, paths in _ELEMENTS.items()}
    readings |= {"repair_pending": _repairs(gpu), "vgpu_unlicensed": _lacks_licence(gpu)}
    readings |= _fabric(gpu)
    readings["serial"] = _match(r"\d{1,29}", gpu, "serial")
    readings["vbios"] = _match(r"[0-9A-Fa-f.]{1,31}", gpu, "vbios_version")
    board = _match("(0x)?[0-9A-Fa-f]{8}", gpu, "pci/pci_sub_system_id")
    readings["pci_subsystem_id"] = int(board or "0", 16)
    if _match(r"[\w.]+", gpu, "inforom_version/img_version"):
        readings["inforom_corrupt"] = gpu.get("id", "").upper()[-12:] in corrupt
    readings["clock_reasons"] = _clock_reasons(gpu)
    for period in ("volatile", "aggregate"):
        readings |= _ecc_errors(gpu, period, "corrected") | _ecc_errors(gpu, period, "uncorrected")

    name = _text(gpu, "product_name")
    name = "NVIDIA GPU" if name.lower() in ("", "n/a", *_ERRORS) else name
    device_id = int(_match("(0x)?[0-9A-Fa-f]{8}", gpu, "pci/pci_device_id") or "10DE", 16)
    capability = compute_capability(_text(gpu, "product_architecture"), name, device_id >> 16)

    processes, slices = _processes(gpu), {}
    parts = gpu.findall("mig_devices/mig_device")
    _limits.check("MIG slices on one GPU", len(parts))
    for position, part in enumerate(parts):
        instance = _number(part, "gpu_instance_id")
        ids = position if instance is None else instance, _number(part, "compute_instance_id") or 0
        slices[ids] = SliceSpec(
            *ids,
            _number(part, "fb_memory_usage/total") or 0,
            _uuid(part, seen),
            readings=_memory(part),
            processes=[process for place, process in processes if place == ids],
            is_measured=True,
            profile=_profile(part, capability[0] if capability else 0),
        )

    speed = 10 * capability[0] + capability[1] if capability else 0
    address = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d"
    bus_id = re.fullmatch(address, gpu.get("id", "").strip())
    is_split = bool(slices) or _text(gpu, "mig_mode/current_mig") == "Enabled"
    return GpuSpec(
        Card(name, _number(gpu, "fb_memory_usage/total"), capability, 0, speed),
        slices=list(slices.values()) if is_split else None,
        uuid=_uuid(gpu, seen),
        minor=_number(gpu, "minor_number"),
        pci_bus_id=_match(address, gpu, "pci/pci_bus_id") or (bus_id[0] if bus_id else None),
        pci_device_id=device_id,
        readings=readings | _memory(gpu),
        processes=[process for place, process in processes if place not in slices],
        is_measured=True,
    )
