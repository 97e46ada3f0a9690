"""Turns the text of `nvidia-smi -q` into the elements of its XML, which _dump.py then reads."""

from __future__ import annotations

import re
from xml.etree.ElementTree import Element, SubElement

from . import _limits
from ._dump_values import ELISION, damaged

_HEADING = r"GPU ([0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d)"
_TITLE = "NVSMI LOG"
_COLON = re.compile(r"\s:(?:\s|$)")
# Only a line of the dump has this, where a remark after it may well have a colon.
_PADDED_COLON = re.compile(r"(\s\s|\t):(\s|$)")
_INTERRUPTS = "breaks into a GPU's lines: the text is wrapped, or has '...' or a remark there"
_IS_BARE = (
    "has no value and no indented lines: the text is cut or wrapped there, the line is doubled, "
    "or pasting has lost the indents"
)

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
        "gpu_shutdown_t_limit_temp": "gpu_temp_max_tlimit_threshold",
        "gpu_slowdown_t_limit_temp": "gpu_temp_slow_tlimit_threshold",
        "gpu_max_operating_t_limit_temp": "gpu_temp_max_gpu_tlimit_threshold",
        "memory_max_operating_t_limit_temp": "gpu_temp_max_mem_tlimit_threshold",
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
    return _TITLE in text or bool(re.search(rf"{_HEADING}|Attached GPUs\s+:", text))


def read_text(text: str) -> Element:
    """Of several logs, as `-l` prints, the first. What stands around it is of no effect."""
    before, title, after = text.partition(_TITLE)
    body, first = (after, before.count("\n") + 1) if title else (before, 1)
    # A title that is repeated before any GPU was doubled, and begins no other log.
    heading = re.search(_HEADING, body)
    end = body.find(_TITLE, heading.end() if heading else 0)
    body = body if end < 0 else body[:end]
    _limits.check("elements", body.count("\n"))
    _limits.check("processes", body.count("Process ID"))
    reader, lines = _Reader(first), body.split("\n")
    for number, line in enumerate(lines, first):
        reader.read(number, line.expandtabs())
    if reader.is_in_gpu and re.search(r"[\d.:]$", lines[-1].rstrip()):
        raise damaged(first + len(lines) - 1, "ends it with no line break, so it may be cut short")
    return reader.finish()


class _Reader:
    def __init__(self, first: int) -> None:
        self._log = Element("nvidia_smi_log", line=str(first))
        self._sections: list[tuple[int, Element]] = []  # Those that are open, with their indents.
        self._gpus = 0
        self._heading: tuple[int, int] | None = None  # The last line and its indent, if it was one.
        self._least = 0  # The indent of a GPU's own lines.
        self._break = 0  # The line that ended the last GPU.

    @property
    def is_in_gpu(self) -> bool:
        return bool(self._sections)

    def read(self, number: int, line: str) -> None:
        content = line.lstrip("> ")
        indent, content = len(line) - len(content), content.rstrip()
        if not content:
            return
        self._end_heading(indent)
        if gpu := re.fullmatch(_HEADING, content):
            _limits.check("GPUs", self._gpus + 1)
            self._sections = [(indent, SubElement(self._log, "gpu", id=gpu[1], line=str(number)))]
            self._gpus, self._heading, self._least = self._gpus + 1, (number, indent), 0
            return
        if self._sections and indent <= self._sections[0][0]:
            self._sections, self._break = [], number
        label, *value = _COLON.split(content, maxsplit=1)
        if self._sections:
            self._read_in_gpu(number, indent, label, value)
        elif self._gpus and _PADDED_COLON.search(line):
            raise damaged(self._break, _INTERRUPTS)
        elif re.fullmatch(rf".*[\s:|\]]{_HEADING}", content) and not self._gpus:
            raise damaged(
                number, "has something before its GPU, such as a number or a log's prefix"
            )
        elif value and not self._gpus:
            _add(self._log, label, number).text = value[0]

    def finish(self) -> Element:
        self._end_heading(-1)
        log, gpus = self._log, self._log.findall("gpu")
        if gpus and log.find("attached_gpus") is None:
            cause = "has a GPU with no `Attached GPUs` before it: the top is cut off or wrapped"
            raise damaged(gpus[0].get("line"), cause)
        has_readings = any(len(part) for gpu in gpus for part in gpu if part.tag != "processes")
        for gpu in gpus:
            if gpu.find("product_name") is None or not has_readings:
                cause = "begins only an excerpt of a GPU, as from `-d`, grep, cutting or wrapping"
                raise damaged(gpu.get("line"), cause)
        return log

    def _end_heading(self, next_indent: int) -> None:
        heading, self._heading = self._heading, None
        if heading and next_indent <= heading[1]:
            raise damaged(heading[0], _IS_BARE)

    def _read_in_gpu(self, number: int, indent: int, label: str, value: list[str]) -> None:
        if ELISION.search(label):
            raise damaged(number, "has '...' in place of lost lines")
        if not label[:1].isalnum():
            raise damaged(number, "starts with no label: it is wrapped, or has been marked")
        self._least = self._least or indent
        if indent < self._least:
            raise damaged(number, _INTERRUPTS)
        if value and label != "Name" and _PADDED_COLON.search(value[0]):
            raise damaged(number, "has two lines run together")
        while self._sections[-1][0] >= indent:
            self._sections.pop()
        element = _add(self._sections[-1][1], label, number)
        if value:
            element.text = value[0]
        else:
            self._sections.append((indent, element))
            self._heading = number, indent
            _limits.check("levels of nesting", len(self._sections))


def _add(parent: Element, label: str, line: int) -> Element:
    word = "_".join(re.findall("[a-z0-9]+", label[:100].lower())) or "_"
    path = _TAGS.get(parent.tag, {}).get(word, word)
    if not path:
        return parent
    group, _, tag = (_PREFIXES.get(parent.tag, "") + path).rpartition("/")
    if parent.tag == "processes":  # One follows another, and each starts by repeating a label.
        is_next = not len(parent) or parent[-1].find(tag) is not None or len(parent[-1]) > 20
        parent = SubElement(parent, "process_info", line=str(line)) if is_next else parent[-1]
    elif group:
        is_there = len(parent) and parent[-1].tag == group
        parent = parent[-1] if is_there else SubElement(parent, group, line=str(line))
    return SubElement(parent, tag, line=str(line))
