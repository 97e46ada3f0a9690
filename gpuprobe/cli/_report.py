"""Everything that the table shows, as plain data. `gpuprobe --json` prints it as it is."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar

from .. import Device, _core, snapshot
from .._processes import process_name
from .._topology import inventory
from ..errors import AccessError, GpuProbeError, NotSupportedError

T = TypeVar("T")


def all_devices() -> list[Device]:
    """Each GPU, followed by its MIG slices."""
    return list(inventory().by_place.values())


def cuda_ordinal(device: Device) -> int | None:
    visible = _core.current_view().devices
    return visible.index(device) if device in visible else None


def versions() -> dict[str, str]:
    cuda = _core.cuda_version()
    return {"driver": _core.driver_version(), "cuda": f"{cuda // 1000}.{cuda % 1000 // 10}"}


def gather() -> dict[str, Any]:
    devices = all_devices()
    readings = snapshot(devices=devices)
    failures = readings.errors
    rows = []
    for column, device in enumerate(devices):
        errors = {metric: error for (metric, at), error in failures.items() if at == column}
        row = _identify(device, errors)
        for metric, values in readings.items():
            value = float(values[column])
            whole = metric not in ("power", "energy")
            row[metric] = None if math.isnan(value) else int(value) if whole else value
        row["unified_memory"] = readings.unified_memory[column]
        row["processes"] = _attempt(_processes, device, "processes", errors)
        row["errors"] = {name: str(error) for name, error in errors.items()}
        row["problem"] = _problem(device, devices, errors)
        rows.append(row)
    return {**versions(), "devices": rows}


def _attempt(
    read: Callable[[Device], T], device: Device, name: str, errors: dict[str, GpuProbeError]
) -> T | None:
    try:
        return read(device)
    except GpuProbeError as error:
        errors[name] = error
        return None


def _identify(device: Device, errors: dict[str, GpuProbeError]) -> dict[str, Any]:
    facts = ("nvml_index", "uuid", "name", "pci_bus_id", "compute_capability")
    return {
        "cuda_ordinal": cuda_ordinal(device),
        **{fact: _attempt(attrgetter(fact), device, fact, errors) for fact in facts},
        "parent": device.parent.uuid if device.parent else None,
    }


def _processes(device: Device) -> list[dict[str, Any]]:
    return [
        {"pid": pid, "name": process_name(pid), "used_memory": used_memory}
        for pid, used_memory in device.processes()
    ]


def _problem(device: Device, devices: list[Device], errors: dict[str, GpuProbeError]) -> str | None:
    """The first error that is a fault, and not a reading which this kind of device never has."""
    is_mig_parent = any(other.parent == device for other in devices)
    for error in errors.values():
        expected = isinstance(error, NotSupportedError) or (
            is_mig_parent and isinstance(error, AccessError)
        )
        if not expected:
            return str(error)
    return None
