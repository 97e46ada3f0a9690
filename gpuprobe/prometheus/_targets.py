"""Which devices are exported, and under which labels. A sick GPU keeps its place and its labels."""

from __future__ import annotations

import logging
import os
import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass

from .. import _core
from .._devices.cuda_view import Finder
from .._devices.device import Device, known_name, known_uuid
from .._devices.facts import FactQuery, Facts
from .._devices.inventory import Inventory
from .._devices.lookup import Devices
from .._devices.selection import select
from .._faults import is_lacking
from ..errors import GpuProbeError

Labels = dict[str, str]


@dataclass(frozen=True)
class Target:
    """A whole GPU, or one GPU instance of a GPU in MIG mode."""

    device: Device
    labels: Labels
    is_complete: bool  # Otherwise some label is still to be learnt.

    @property
    def gpu(self) -> Device:
        return self.device.parent or self.device


def host_labels() -> Labels:
    """dcgm-exporter has spelt this label both ways, and dashboards exist for each."""
    name = os.environ.get("NODE_NAME") or socket.gethostname()
    return {"Hostname": name, "hostname": name}


class TargetList:
    def __init__(self, devices: Devices) -> None:
        self._asked_for = devices
        self._takes_all = devices is None and _core.cuda_variables().visible is None
        self._wanted: dict[Device, list[Target]] = {}

    @property
    def targets(self) -> list[Target]:
        # The compute instances of one GPU instance have the same labels, and the same readings.
        found = (target for targets in self._wanted.values() for target in targets)
        return [*{tuple(target.labels.items()): target for target in found}.values()]

    def update(self, finder: Finder) -> None:
        machine = finder.list_afresh() if self._wanted else self._choose(finder)
        wanted = {_identify(gpu, machine): targets for gpu, targets in self._wanted.items()}
        if self._takes_all:
            places = {*map(_core.last_index, wanted)}
            for gpu, entry in zip(machine.gpus, machine.listing.gpus, strict=True):
                if entry.index not in places or not entry.status:
                    wanted.setdefault(gpu, [])

        sound = machine.sound
        bus_ids = _bus_ids({gpu.parent or gpu for gpu in wanted if gpu in sound}, finder)
        for gpu, known in wanted.items():
            if gpu in sound and (not known or (gpu.parent or gpu) in bus_ids):
                wanted[gpu] = [*_describe(gpu, machine, bus_ids.get(gpu.parent or gpu))]
            elif not known:
                wanted[gpu] = [Target(gpu, _labels(gpu, machine, None), is_complete=False)]
        self._wanted = wanted

    def _choose(self, finder: Finder) -> Inventory:
        machine = finder.inventory()
        try:
            devices = () if self._takes_all else select(self._asked_for, finder).devices
        except GpuProbeError as error:
            if self._asked_for is not None or not machine.doubt():
                raise
            logging.getLogger("gpuprobe").warning(
                "Exporting every GPU, since it is not known which are visible. %s", error
            )
            self._takes_all, devices = True, ()
        self._wanted = {gpu: [] for gpu in devices}
        return machine


def _identify(gpu: Device, machine: Inventory) -> Device:
    """The listing's own Device for one that was known only by its place or the start of a UUID."""
    index = _core.last_index(gpu)
    if known_uuid(gpu):
        found = [each for each in machine.by_place.values() if each == gpu]
    elif index is None:
        found = machine.matching(str(gpu))
    else:
        found = [] if gpu.parent else machine.gpus[index : index + 1]
    return found[0] if len(found) == 1 else gpu


def _bus_ids(wanted: set[Device], finder: Finder) -> dict[Device, str]:
    """Empty for a GPU that has none, and left out for one that fails to tell."""
    queries = {gpu: FactQuery("pci_bus_id", gpu) for gpu in wanted}
    facts = Facts(queries.values())
    facts.readout.wait(min(finder.deadline.left(), 1))
    outcomes = {gpu: facts[query] for gpu, query in queries.items()}
    return {
        gpu: "".join(outcome.value)
        for gpu, outcome in outcomes.items()
        if not outcome.status or is_lacking(outcome.status)
    }


def _describe(gpu: Device, machine: Inventory, bus_id: str | None) -> Iterator[Target]:
    """As in dcgm-exporter, a GPU that has slices is shown as those, under its own UUID."""
    entry, labels = machine.entry_of(gpu), _labels(gpu.parent or gpu, machine, bus_id)
    if not entry.slices:
        yield Target(gpu, labels, is_complete=bus_id is not None)
    for part in entry.slices:
        device = machine.by_place[entry.index, part.slot]
        if gpu in (device, device.parent):
            profile = re.sub(r"^(.* )?MIG (\d+c\.)?", "", part.name)
            instance = {"GPU_I_PROFILE": profile, "GPU_I_ID": str(part.gpu_instance)}
            yield Target(device, labels | instance, is_complete=bus_id is not None)


def _labels(gpu: Device, machine: Inventory, bus_id: str | None) -> Labels:
    index = _core.last_index(gpu)
    labels = {
        "gpu": None if index is None else str(index),
        "UUID": str(gpu) if index is None else known_uuid(gpu),
        "pci_bus_id": bus_id,
        "device": None if index is None else f"nvidia{index}",
        "modelName": known_name(gpu),
        **host_labels(),
        "DCGM_FI_DRIVER_VERSION": machine.listing.driver_version,
    }
    return {name: value for name, value in labels.items() if value}
