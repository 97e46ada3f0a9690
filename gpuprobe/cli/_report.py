"""Facts, readings and processes as plain data, all read by the workers against one deadline."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import CATALOG, METRICS, Device, _core
from .._claims.report import holders
from .._devices.deadline import Deadline
from .._devices.device import known_name, known_uuid
from .._devices.inventory import Inventory, inventory
from .._devices.processes import process_name
from .._devices.topology import current_view
from .._health.checking import Check
from .._health.results import NOTE
from .._sampling.snapshot import taking_snapshot
from .._sampling.steps import run
from ..errors import AccessError, GpuProbeError, NotSupportedError
from ._options import for_reading

FACTS = ("nvml_index", "uuid", "name", "pci_bus_id", "compute_capability", "parent")
_NOT_SUPPORTED = 3
_FRACTIONAL_UNITS = ("W", "J", "s")


@dataclass
class Row:
    """`values` is None wherever `errors` has the reason."""

    device: Device
    values: dict[str, Any] = field(default_factory=dict)
    errors: dict[str, GpuProbeError] = field(default_factory=dict)
    is_mig_parent: bool = False

    def take(self, name: str, status: int, value: Any, action: str = "") -> None:
        self.values[name] = None if status else value
        if status:
            self.errors[name] = _core.make_error(status, action or f"read {name}", self.device)

    def problem(self, names: Sequence[str] | None = None) -> GpuProbeError | None:
        """The first error that is a fault, and not a reading that this kind of device lacks."""
        expected = (NotSupportedError, AccessError) if self.is_mig_parent else NotSupportedError
        errors = (error for name, error in self.errors.items() if names is None or name in names)
        return next((error for error in errors if not isinstance(error, expected)), None)


class Report:
    def __init__(
        self,
        machine: Inventory,
        devices: Sequence[Device],
        metrics: Sequence[str],
        deadline: Deadline,
        *,
        processes: bool,
    ) -> None:
        reading = for_reading(deadline)
        wholes = tuple(gpu.parent or gpu for gpu in devices)
        # Posted first, so that one wait for a silent GPU serves both.
        inspection = _core.Inspection(tuple(devices), wholes, facts=True, processes=processes)
        snap = run(taking_snapshot(metrics, devices, reading)) if metrics else None
        inspection.wait(reading.left())

        self.driver = machine.listing.driver_version or None
        cuda = inspection.cuda_version()
        self.cuda = None if cuda.status else cuda.value
        self.rows = [Row(gpu) for gpu in devices]
        for (name, column), error in snap.errors.items() if snap else ():
            self.rows[column].errors[name] = error
        for column, row in enumerate(self.rows):
            details = inspection.details(column)
            _identify(row, machine, details)
            for name, values in snap.items() if snap else ():
                row.values[name] = _plain_number(float(values[column]), CATALOG[name].unit)
            row.values["unified_memory"] = bool(snap and snap.unified_memory[column])
            if processes:
                listed = [*map(_process, details.processes.value)]
                row.take("processes", details.processes.status, listed, "list the processes")
                row.values["mps"] = any(map(_is_of_mps, details.processes.value))

    @property
    def versions(self) -> dict[str, str | None]:
        cuda = f"{self.cuda // 1000}.{self.cuda % 1000 // 10}" if self.cuda else None
        return {"driver": self.driver, "cuda": cuda}


def gather(deadline: Deadline) -> dict[str, Any]:
    """Everything that the table shows. `gpuprobe --json` prints it as it is."""
    machine = inventory(deadline)
    visible = () if machine.doubt() else current_view(deadline).devices  # Its row names the cause.
    devices = list(machine.by_place.values())  # Each GPU, followed by its MIG slices.
    reading, check = for_reading(deadline), Check(devices)  # One wait for a silent GPU serves both.
    report = Report(machine, devices, (*METRICS, "power_limit"), reading, processes=True)
    check.readout.wait(reading.left())
    claims, claims_problem = _claims(machine)
    rows: list[dict[str, Any]] = [
        {
            "cuda_ordinal": visible.index(row.device) if row.device in visible else None,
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


def _identify(row: Row, machine: Inventory, details: _core._Details) -> None:
    gpu, index = row.device, _core.last_index(row.device)
    entry = None if index is None else machine.listing.gpus[index]
    row.is_mig_parent = bool(entry and entry.mig_enabled and not gpu.parent)
    failure = (entry.status if entry else 0) or details.pci_bus_id.status or _NOT_SUPPORTED
    for name, value in (
        ("nvml_index", index),
        ("uuid", known_uuid(gpu)),
        ("name", known_name(gpu)),
    ):
        row.take(name, failure if value is None else 0, value)
    for name in ("pci_bus_id", "compute_capability"):
        outcome = getattr(details, name)
        row.take(name, outcome.status, outcome.value)
    if entry and entry.status and entry.is_identified:
        row.errors = {
            "slices": _core.make_error(entry.status, "list the devices", gpu),
            **row.errors,
        }
    row.values["parent"] = known_uuid(gpu.parent) if gpu.parent else None


def _plain_number(value: float, unit: str) -> float | None:
    if math.isnan(value):
        return None
    return int(value) if value.is_integer() and unit not in _FRACTIONAL_UNITS else value


def _process(process: _core._NamedProcess) -> dict[str, Any]:
    name = process_name(process.pid, process.command)
    return {"pid": process.pid, "name": name, "used_memory": process.used_memory}


def _is_of_mps(process: _core._NamedProcess) -> bool:
    return process.is_mps_client or process.is_mps_server
