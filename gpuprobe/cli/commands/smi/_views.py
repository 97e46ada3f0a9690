"""The rows of `--query-gpu` and `--query-compute-apps`, and the lines of `-L` and `--version`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from ...._devices.device import known_name, known_uuid
from ...._faults import ABSENT, fault_of
from ...._machine.rows import MachineReport, Row
from ...._machine.smi_fields import DEPRECATED, ERROR_TEXTS, UNKNOWN_ERROR, Field
from ...._quantities import plain
from ....errors import NO_PERMISSION, GpuProbeError
from ._gpus import Gpus

Output = tuple[list[str], list[GpuProbeError]]  # The lines, and what went wrong.

_RESET_REQUIRED = 16
# Where a GPU has no memory of its own, these are the host's, and nvidia-smi has none.
_HOSTS = ("memory_total", "memory_reserved", "memory_used", "memory_free")


def _answering(report: MachineReport, problems: list[GpuProbeError]) -> list[Row]:
    """Those that are neither lost nor hung. Every fault but a refusal is added to `problems`."""
    for row in report.rows:
        allowed = [name for name, error in row.errors.items() if error.code != NO_PERMISSION]
        if problem := row.failure() or row.problem(allowed):
            problems.append(problem)
    # Scripts look for "[GPU requires reset]" in the row of such a GPU.
    return [row for row in report.rows if not (e := row.failure()) or e.code == _RESET_REQUIRED]


def _line(row: Row, values: dict[str, Any], fields: Sequence[Field], has_units: bool) -> str:
    def cell(field: Field) -> str:
        value = (
            None if values["unified_memory"] and field.source in _HOSTS else values[field.source]
        )
        if field.dropped_in and _major(values["driver"]) >= field.dropped_in:
            return f"[{ERROR_TEXTS[DEPRECATED]}]"
        if value is not None and (text := field.show(value)) is not None:
            return plain(text) + f" {field.unit}" * bool(field.unit and has_units)
        error = row.errors.get(field.source)
        if error and (error.code in (NO_PERMISSION, DEPRECATED) or row.problem([field.source])):
            return f"[{ERROR_TEXTS.get(error.code or -1, UNKNOWN_ERROR)}]"
        return "N/A" if field.is_bare else "[N/A]"

    return ", ".join(map(cell, fields))


def _major(driver: str | None) -> int:
    number = (driver or "").partition(".")[0]
    return int(number) if number.isdecimal() else 0


def gpu_rows(gpus: Gpus, fields: Sequence[Field], has_units: bool) -> Output:
    problems: list[GpuProbeError] = []
    report = gpus.read([field.source for field in fields])
    shared = {"time": time.time(), "driver": report.driver, "count": len(gpus.machine.gpus)}
    rows = _answering(report, problems)
    return [_line(row, row.values | shared, fields, has_units) for row in rows], problems


def app_rows(gpus: Gpus, fields: Sequence[Field], has_units: bool) -> Output:
    from ...._devices.processes import ProcessLists, listing_error  # No other view needs them.

    # A GPU in MIG mode keeps its list from most users, and its slices do not.
    asked = {gpu: [part for _, part in gpus.slices_of(gpu)] or [gpu] for gpu in gpus.chosen}
    lists = ProcessLists(device for each in asked.values() for device in each)
    report = gpus.read([field.source for field in fields])
    lists.wait(gpus.reading.left())

    lines, problems, now = [], list[GpuProbeError](), time.time()
    for row in _answering(report, problems):
        for device in asked[row.device]:
            listed = lists[device]
            if fault_of(listed.status, device) > ABSENT or listed.status == NO_PERMISSION:
                problems.append(listing_error(listed.status, device))
            for process in listed.value:
                own = {
                    "time": now,
                    "pid": process.pid,
                    "used_memory": process.used_memory,
                    "process_name": process.command or "[Not Found]",
                }
                if not process.is_graphics_only:
                    lines.append(_line(row, row.values | own, fields, has_units))
    return lines, problems


def listing(gpus: Gpus) -> Output:
    lines, problems = [], list[GpuProbeError]()
    for row in _answering(gpus.read(()), problems):
        index, name, uuid = (row.values[key] for key in ("nvml_index", "name", "uuid"))
        lines.append(f"GPU {index}: {name or 'N/A'} (UUID: {uuid or 'N/A'})")
        for number, part in gpus.slices_of(row.device):
            profile = (known_name(part) or "").rpartition("MIG ")[2]
            lines.append(f"  MIG {profile:<11} Device {number:2}: (UUID: {known_uuid(part)})")
    return [*map(plain, lines)], problems


def versions(gpus: Gpus) -> Output:
    found = MachineReport(gpus.machine, (), (), gpus.reading).versions
    driver, cuda = (plain(found[key] or "N/A") for key in ("driver", "cuda"))
    labelled = {
        "NVIDIA-SMI version": driver,
        "NVML version": ".".join(driver.split(".")[:2]),
        "DRIVER version": driver,
        "CUDA Version": cuda,
    }
    return [f"{label:<20}: {version}" for label, version in labelled.items()], []
