"""Turns the text of `nvidia-smi -q` into the elements of its XML, which _dump.py then reads."""

from __future__ import annotations

import re
from xml.etree.ElementTree import Element, SubElement

from . import _limits

_GPU = re.compile(
    r"^[> \t\xa0]*GPU[ \xa0]([0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d)\s*?$", re.M
)
_TITLE = "NVSMI LOG"

_CLOCKS = {name: f"{name}_clock" for name in ("graphics", "sm", "video")} | {"memory": "mem_clock"}
_POWER = {"instantaneous_power_draw": "instant_power_draw", "gpu_ceiling_power_limit": ""}
_REASONS = {
    "idle": "gpu_idle",
    "display_clock_setting": "display_clocks_setting",
}
_COUNTERS = {
    "sw_power_capping": "sw_power_cap",
    "sw_thermal_slowdown": "sw_therm_slowdown",
    "hw_thermal_slowdown": "hw_therm_slowdown",
    "hw_power_braking": "hw_power_brake",
}
# A label becomes a tag in lower case, with underscores. These differ, by the element that they are
# in. A section whose tag is empty has no element of its own.
_TAGS: dict[str, dict[str, str]] = {
    "gpu": {
        "serial_number": "serial",
        "gpu_uuid": "uuid",
        "mig_device": "mig_devices/mig_device",
        "reset_status": "gpu_reset_status",
    },
    "mig_mode": {"current": "current_mig", "pending": "pending_mig"},
    "ecc_mode": {"current": "current_ecc", "pending": "pending_ecc"},
    "mig_device": {"shared_fb_memory_usage": "fb_memory_usage"},
    "inforom_version": {"image_version": "img_version"},
    "pci": {
        "device_id": "pci_device_id",
        "bus_id": "pci_bus_id",
        "sub_system_id": "pci_sub_system_id",
        "gpu_link_info": "pci_gpu_link_info",
        "replays_since_reset": "replay_counter",
        "tx_throughput": "tx_util",
        "rx_throughput": "rx_util",
    },
    "pci_gpu_link_info": {"pcie_generation": "pcie_gen", "link_width": "link_widths"},
    "pcie_gen": {"max": "max_link_gen", "current": "current_link_gen"},
    "link_widths": {"max": "max_link_width", "current": "current_link_width"},
    "clocks_event_reasons": _REASONS,
    "clocks_throttle_reasons": _REASONS,
    "clocks_event_reasons_counters": _COUNTERS,
    "utilization": {name: f"{name}_util" for name in ("gpu", "memory", "encoder", "decoder")},
    "volatile": {"sram_uncorrectable_sec_ded": "sram_uncorrectable_secded"},
    "aggregate": {"sram_uncorrectable_sec_ded": "sram_uncorrectable_secded"},
    "retired_pages": {
        "single_bit_ecc": "multiple_single_bit_retirement/retired_count",
        "double_bit_ecc": "double_bit_retirement/retired_count",
        "pending_page_blacklist": "pending_blacklist",
        "pending": "pending_retirement",
    },
    "remapped_rows": {
        "correctable_error": "remapped_row_corr",
        "uncorrectable_error": "remapped_row_unc",
        "pending": "remapped_row_pending",
        "remapping_failure_occurred": "remapped_row_failure",
    },
    "temperature": {
        "gpu_current_temp": "gpu_temp",
        "gpu_shutdown_temp": "gpu_temp_max_threshold",
        "gpu_slowdown_temp": "gpu_temp_slow_threshold",
        "gpu_max_operating_temp": "gpu_temp_max_gpu_threshold",
        "memory_current_temp": "memory_temp",
        "memory_max_operating_temp": "gpu_temp_max_mem_threshold",
    },
    "gpu_power_readings": _POWER,
    "power_readings": _POWER,
    "clocks": _CLOCKS,
    "max_clocks": _CLOCKS,
    "applications_clocks": _CLOCKS,
    "default_applications_clocks": _CLOCKS,
    "fabric": {"cliqueid": "cliqueId", "clusteruuid": "clusterUuid"},
    "processes": {"process_id": "pid", "name": "process_name", "used_gpu_memory": "used_memory"},
}
_PREFIXES = {
    "clocks_event_reasons": "clocks_event_reason_",
    "clocks_throttle_reasons": "clocks_throttle_reason_",
    "clocks_event_reasons_counters": "clocks_event_reasons_counters_",
}


def is_text_dump(text: str) -> bool:
    return _TITLE in text or bool(_GPU.search(text))


def read_text(text: str) -> Element:
    """Of several logs, as `-l` prints, the first. What stands around it is of no effect."""
    before, _, after = text.replace("\xa0", " ").partition(_TITLE)
    lines = after.partition(_TITLE)[0] or before
    whole, _, last = lines.rpartition("\n")
    if last[-1:].isdigit() or last[-1:] == ".":  # It may have been cut inside a figure.
        lines = whole
    _limits.check("elements", lines.count("\n"))
    _limits.check("processes", lines.count("Process ID"))
    log, gpus = Element("nvidia_smi_log"), 0
    sections: list[tuple[int, Element]] = []  # Those that are open, each with its indent.
    for line in lines.splitlines():
        content = line.lstrip("> \t")
        indent = len(line[: len(line) - len(content)].expandtabs(4))
        if not content:
            continue
        if gpu := _GPU.match(line):
            sections = [(indent, SubElement(log, "gpu", id=gpu[1]))]
            _limits.check("GPUs", gpus := gpus + 1)
            continue
        while sections and sections[-1][0] >= indent:
            sections.pop()
        label, colon, value = content.partition(" :")
        if sections or (colon and not gpus):
            element = _add(sections[-1][1] if sections else log, label)
            if colon:
                element.text = value
            else:
                sections.append((indent, element))
                _limits.check("levels of nesting", len(sections))
    if any(not len(gpu) for gpu in log.iterfind("gpu")):
        raise ValueError(
            "a GPU in it has no indented lines. It was cut short, or pasting has lost the indents "
            "that show its sections. Save it with `nvidia-smi -q > dump.txt`."
        )
    return log


def _add(parent: Element, label: str) -> Element:
    word = "_".join(re.findall("[a-z0-9]+", label[:100].lower())) or "_"
    path = _TAGS.get(parent.tag, {}).get(word, word)
    if not path:
        return parent
    group, _, tag = (_PREFIXES.get(parent.tag, "") + path).rpartition("/")
    if parent.tag == "processes":  # One follows another, and each starts by repeating a label.
        is_next = not len(parent) or parent[-1].find(tag) is not None or len(parent[-1]) > 20
        parent = SubElement(parent, "process_info") if is_next else parent[-1]
    elif group:
        is_there = len(parent) and parent[-1].tag == group
        parent = parent[-1] if is_there else SubElement(parent, group)
    return SubElement(parent, tag)
