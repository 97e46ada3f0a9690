"""The whole machine as plain data: readings, processes, health and claims."""

from __future__ import annotations

from typing import Any

from .._catalog import METRICS
from .._claims.report import holders
from .._devices.cuda_view import Finder
from .._devices.device import Device
from .._devices.inventory import Inventory
from .._devices.lookup import Devices
from .._devices.selection import select
from .._health.checking import Check
from .._health.results import NOTE
from ..errors import GpuProbeError, NotSupportedError
from .processes import Processes
from .rows import MachineReport


def shown_devices(finder: Finder, which: Devices) -> dict[Device, int | None]:
    """With their CUDA ordinals. By default each GPU, followed by its MIG slices."""
    machine = finder.inventory()
    visible = () if machine.doubt() else finder.view().devices  # Its row names the cause.
    devices = machine.by_place.values() if which is None else select(which, finder).devices
    return {gpu: visible.index(gpu) if gpu in visible else None for gpu in devices}


def gather(finder: Finder, which: Devices = None) -> dict[str, Any]:
    """Everything that the table shows. `gpuprobe --json` prints it as it is."""
    machine, ordinals = finder.inventory(), shown_devices(finder, which)
    devices, reading = [*ordinals], finder.for_reading()
    check, processes = Check(devices), Processes(devices)  # One wait for a silent GPU serves all.
    report = MachineReport(machine, devices, (*METRICS, "power_limit", "compute_mode"), reading)
    check.readout.wait(reading.left())
    processes.add_to(report.rows, reading)
    claims, claims_problem = _claims(machine)
    rows: list[dict[str, Any]] = [
        {
            "cuda_ordinal": ordinals[row.device],
            **row.values,
            "errors": {name: str(error) for name, error in row.errors.items()},
            "problem": str(problem) if (problem := row.problem()) else None,
            "health": {
                "status": health.status,
                "findings": [vars(finding) for finding in health.findings],
                "unchecked": health.unchecked,
            },
            "claims": claims.get(row.values["uuid"]),
        }
        for row, health in zip(report.rows, check.collect(), strict=True)
    ]
    for row in rows if claims_problem else ():
        row["errors"]["claims"] = claims_problem
    return {**report.versions, "devices": rows}


def alarms_of(row: dict[str, Any]) -> list[dict[str, str]]:
    """A gathered row's warnings and failures, less those that its parent or its problem tells."""
    told = ("lost", "not_answering", "unreadable") if row["problem"] else ()
    findings = () if row["parent"] else row["health"]["findings"]
    return [each for each in findings if each["severity"] != NOTE and each["code"] not in told]


def _claims(machine: Inventory) -> tuple[dict[str, list[dict[str, Any]]], str | None]:
    """The claims by UUID, and the reason if they cannot be read."""
    try:
        found = holders(machine)
    except NotSupportedError:  # Nobody can claim on this system.
        return {}, None
    except GpuProbeError as error:
        return {}, str(error)
    return {uuid: [holder._asdict() for holder in each] for uuid, each in found.items()}, None
