"""Facts and readings as plain data, all read by the workers against one deadline."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import _core
from .._catalog import CATALOG, plan_for
from .._devices.device import Device, known_name, known_uuid
from .._devices.facts import FactQuery, Facts
from .._devices.inventory import Inventory
from .._faults import ABSENT, fault_of
from .._waiting import Deadline
from ..errors import DriverTimeoutError, GpuLostError, GpuProbeError

FACTS = ("nvml_index", "uuid", "name", "pci_bus_id", "compute_capability", "parent")
# NVML has one counter for nvidia-smi's "dram" and "device_memory". The volatile totals are metrics.
_ECC_PARTS = ("dram", "sram", "register_file", "l1_cache", "l2_cache", "texture_memory", "cbu")
_ECC_COUNTERS = [
    f"ecc_{kind}_{period}_{part}"
    for kind in ("corrected", "uncorrected")
    for period, parts in (("volatile", _ECC_PARTS), ("aggregate", (*_ECC_PARTS, "total")))
    for part in parts
]
# Those that are read only on request: the core's fact, and the place in its answer.
MORE_FACTS = {
    "serial": ("serial", 0),
    "vbios": ("vbios", 0),
    "pci_device_id": ("pci_ids", 0),
    "pci_subsystem_id": ("pci_ids", 1),
    "mig_mode": ("mig_mode", 0),
    "mig_mode_pending": ("mig_mode", 1),
    "ecc_mode": ("ecc_mode", 0),
    "ecc_mode_pending": ("ecc_mode", 1),
    "display_mode": ("display_mode", 0),
    "display_active": ("display_active", 0),
    "power_limit_min": ("power_limit_range", 0),  # In watts, as the metrics are.
    "power_limit_max": ("power_limit_range", 1),
    "power_management": ("power_management", 0),
    "application_graphics_clock": ("application_graphics_clock", 0),
    "application_memory_clock": ("application_memory_clock", 0),
    "application_graphics_clock_default": ("application_graphics_clock_default", 0),
    "application_memory_clock_default": ("application_memory_clock_default", 0),
    **{name: (name, 0) for name in _ECC_COUNTERS},
}
_ASKED = ("pci_bus_id", "compute_capability")
_NOT_SUPPORTED = 3
_FRACTIONAL_UNITS = ("W", "J", "s")


class Row:
    """`values` is None wherever `errors` has the reason."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.values: dict[str, Any] = {}
        self.errors: dict[str, GpuProbeError] = {}
        self._faults: set[str] = set()  # The errors that are more than a reading which it lacks.

    def take(self, name: str, status: int, value: Any, action: str = "") -> None:
        self.values[name] = None if status else value
        self.note(name, status, action)

    def note(self, name: str, status: int, action: str = "") -> None:
        if status:
            self.errors[name] = _core.make_error(status, action or f"read {name}", self.device)
            if fault_of(status, self.device) > ABSENT:
                self._faults.add(name)

    def problem(self, names: Sequence[str] | None = None) -> GpuProbeError | None:
        """The first error that is a fault, and not a reading that this kind of device lacks."""
        faults = self._faults if names is None else self._faults.intersection(names)
        return next((error for name, error in self.errors.items() if name in faults), None)

    def failure(self) -> GpuProbeError | None:
        """The first error that says that the GPU is lost, hung or cannot be listed."""
        faults = ((name, error) for name, error in self.errors.items() if name in self._faults)
        is_grave = (GpuLostError, DriverTimeoutError)
        return next((e for name, e in faults if name == "uuid" or isinstance(e, is_grave)), None)


class MachineReport:
    def __init__(
        self,
        machine: Inventory,
        devices: Sequence[Device],
        metrics: Sequence[str],
        reading: Deadline,
        *,
        more_facts: Sequence[str] = (),
    ) -> None:
        # Posted first, so that one wait for a silent GPU serves them all.
        wanted = (*_ASKED, *(MORE_FACTS[name][0] for name in more_facts))
        asked = [FactQuery(name, gpu.parent or gpu) for gpu in devices for name in wanted]
        facts = Facts([FactQuery("cuda_version"), *asked])
        names, readings = _read(metrics, devices, reading) if metrics else ((), [])
        facts.readout.wait(reading.left())

        self.driver = machine.listing.driver_version or None
        self.cuda: int | None = facts.first(FactQuery("cuda_version"))
        self.rows = [Row(gpu) for gpu in devices]
        for row, answers in zip(self.rows, readings, strict=False):
            for name, status in zip(names, answers.statuses, strict=True):
                row.note(name, status)
        for column, row in enumerate(self.rows):
            _identify(row, machine, facts)
            for i, name in enumerate(names):
                row.values[name] = _plain_number(readings[column].values[i], CATALOG[name].unit)
            row.values["unified_memory"] = bool(names and readings[column].is_unified)
            for name in more_facts:
                fact, place = MORE_FACTS[name]
                answer = facts[FactQuery(fact, row.device.parent or row.device)]
                value = None if answer.status else answer.value[place]
                if value is not None and fact == "power_limit_range":
                    value /= 1000
                row.take(name, answer.status, value)

    @property
    def versions(self) -> dict[str, str | None]:
        cuda = f"{self.cuda // 1000}.{self.cuda % 1000 // 10}" if self.cuda else None
        return {"driver": self.driver, "cuda": cuda}


def _read(
    metrics: Sequence[str], devices: Sequence[Device], deadline: Deadline
) -> tuple[tuple[str, ...], list[_core._DeviceReadings]]:
    """Not as a snapshot, since importing NumPy takes longer than all the rest of a query."""
    names, plan = plan_for(metrics)
    readout = plan.post(tuple(devices))
    readout.wait(deadline.left())
    readout.withdraw()
    return names, readout.answers()


def _identify(row: Row, machine: Inventory, facts: Facts) -> None:
    gpu, index = row.device, _core.last_index(row.device)
    entry = None if index is None else machine.listing.gpus[index]
    bus_id, capability = (facts[FactQuery(name, gpu.parent or gpu)] for name in _ASKED)
    failure = (entry.status if entry else 0) or bus_id.status or _NOT_SUPPORTED
    for name, value in (
        ("nvml_index", index),
        ("uuid", known_uuid(gpu)),
        ("name", known_name(gpu)),
    ):
        row.take(name, failure if value is None else 0, value)
    row.take("pci_bus_id", bus_id.status, "".join(bus_id.value))
    row.take("compute_capability", capability.status, capability.value)
    if entry and entry.status and entry.is_identified:
        row.note("slices", entry.status, "list the devices")
        row.errors = {"slices": row.errors["slices"], **row.errors}
    row.values["parent"] = known_uuid(gpu.parent) if gpu.parent else None


def _plain_number(value: float, unit: str) -> float | None:
    if math.isnan(value):
        return None
    return int(value) if value.is_integer() and unit not in _FRACTIONAL_UNITS else value
