"""How pairs of GPUs are joined. Which links are up is read each time, and the rest only once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Final, Literal, NamedTuple

from .. import _core
from .._catalog import plan_for
from .._devices.device import Device
from .._devices.facts import FactQuery, Facts, Outcome
from .._devices.placement import Placement
from .._devices.selection import wholes_of
from .._faults import ABSENT, UNANSWERED, fault_of
from .._waiting import Deadline
from .._waiting.steps import Steps
from ..errors import GpuProbeError

PcieLevel = Literal["X", "PIX", "PXB", "PHB", "NODE", "SYS"]

# By NVML's level, the nearest first. Two GPUs on one board share its bridge.
PCIE_LEVELS: dict[int, PcieLevel] = {
    0: "PIX",
    10: "PIX",
    20: "PXB",
    30: "PHB",
    40: "NODE",
    50: "SYS",
}
_ITSELF: Final = "X"
# By NVML's peer-to-peer status: 1 to 5 are reasons for a no, and 6 is "unknown".
_IS_ALLOWED = {0: True, **dict.fromkeys(range(1, 6), False)}
_OF_A_PAIR = ("pcie_level", "p2p_read", "p2p_nvlink")
# The memory is read only because every GPU has it, so that a sick one with no NVLink shows.
_METRICS = ("nvlinks_up", "nvlinks_to_switch", "memory_used")


@dataclass(frozen=True)
class Link:
    """How two devices are joined. What is unknown is None. `str` gives nvidia-smi's cell, or "?".

    Attributes:
        nvlinks: How many NVLinks the two can use to reach each other, directly or through switches.
        pcie: What lies between them on PCIe, from the nearest: "PIX", "PXB", "PHB", "NODE" or
            "SYS". It is "X" within one GPU.
        p2p: Whether one may read the other's memory.
        error: Why something is unknown, if a GPU is lost or hung or a call failed.
    """

    nvlinks: int | None
    pcie: PcieLevel | None
    p2p: bool | None
    error: GpuProbeError | None = field(default=None, compare=False)

    def __str__(self) -> str:
        if self.nvlinks:
            return f"NV{self.nvlinks}"
        return self.pcie if self.pcie and self.nvlinks == 0 else "?"


class Ports(NamedTuple):
    """A GPU's NVLinks that are up, and those of them that end at a switch. None is unknown."""

    up: int | None
    to_switch: int | None
    error: GpuProbeError | None


class Interconnect:
    """What some devices have said of their links. Those in `errors` are lost or hung."""

    def __init__(self, devices: Sequence[Device], facts: Sequence[str] = ()) -> None:
        """`facts` are to be had from `placement` afterwards."""
        self._gpus = wholes_of(devices)
        self.placement = Placement(self._gpus, ("pci_bus_id", *facts))
        self.errors: dict[Device, GpuProbeError] = {}
        self.ports: dict[Device, Ports] = {}
        self._links: dict[tuple[object, object], Link] = {}  # By the GPUs' keys, for speed.

    def reading(self, deadline: Deadline, skips_hung: bool = False) -> Steps[Interconnect]:
        """Each GPU answers for itself first: a question about a hung peer would hang its asker."""
        readout = plan_for(_METRICS)[1].post(self._gpus, skips_hung=skips_hung)
        half = Deadline(deadline.left() / 2)
        yield readout, half.left()
        for gpu, answers in zip(self._gpus, readout.answers(), strict=True):
            self._note(gpu, answers.values, answers.statuses)
        yield self.placement.facts.readout, 0 if self.errors else half.left()  # It was first.

        new: dict[tuple[Device, Device], list[FactQuery]] = {}
        for (one, ours), (other, theirs) in combinations(self.ports.items(), 2):
            if link := one._facts.get((other._key, ours, theirs)):
                self._links[one._key, other._key] = self._links[other._key, one._key] = link
            else:
                names = _OF_A_PAIR[: 3 if ours.up and theirs.up else 2]
                new[one, other] = [FactQuery(name, one, other) for name in names]
        self._ends = Facts(
            [self._about_ends(gpu) for gpu, ports in self.ports.items() if ports.up], remember=True
        )
        facts = Facts(query for queries in new.values() for query in queries)
        yield self._ends.readout, deadline.left()
        yield facts.readout, deadline.left()
        for (one, other), queries in new.items():
            link = self._link(one, other, [facts[query] for query in queries])
            self._links[one._key, other._key] = self._links[other._key, one._key] = link
            if not link.error and all(map(self.placement.bus_id, (one, other))):
                one._facts[other._key, self.ports[one], self.ports[other]] = link
        return self

    def between(self, one: Device, other: Device) -> Link:
        if link := self._links.get((one._key, other._key)):
            return link
        wholes = one.parent or one, other.parent or other
        if error := self.errors.get(wholes[0]) or self.errors.get(wholes[1]):
            return Link(None, None, None, error)
        if wholes[0] == wholes[1]:
            return Link(0, _ITSELF, one == other)
        return Link(0, self.between(*wholes).pcie, False)  # CUDA gives a MIG slice no peers.

    def ends(self, gpu: Device) -> tuple[str, ...]:
        """The bus id at the other end of each link that is up, or none if they cannot be read."""
        ports = self.ports.get(gpu)
        return self._ends[self._about_ends(gpu)].value if ports and ports.up else ()

    def is_linked(self, one: Device, other: Device) -> bool:
        return bool(self.between(one, other).nvlinks)

    def may_be_linked(self, one: Device, other: Device) -> bool:
        """Whether they are, or could turn out to be once the driver answers."""
        link = self.between(one, other)
        ports = (self.ports.get(gpu.parent or gpu) for gpu in (one, other))
        is_open = link.nvlinks is None and not any(each and each.up == 0 for each in ports)
        return bool(link.nvlinks or (is_open and link.error))

    def _note(self, gpu: Device, values: Sequence[float], statuses: Sequence[int]) -> None:
        worst = max(statuses, key=lambda status: fault_of(status, gpu))
        if fault_of(worst, gpu) >= UNANSWERED:
            self.errors[gpu] = _core.make_error(worst, "read the links", gpu)
        elif statuses[0]:
            error = _error(statuses[0], gpu)
            self.ports[gpu] = Ports(None if error else 0, None, error)
        else:
            up = int(values[0])
            self.ports[gpu] = Ports(up, None if statuses[1] else min(up, int(values[1])), None)

    def _about_ends(self, gpu: Device) -> FactQuery:
        return FactQuery("nvlink_ends", gpu, given=self.ports[gpu].up)

    def _link(self, one: Device, other: Device, outcomes: list[Outcome]) -> Link:
        level, p2p, *over_nvlink = (each.value[0] if each.value else -1 for each in outcomes)
        ours, theirs = self.ports[one], self.ports[other]
        errors = [ours.error, theirs.error, *(_error(each.status, one) for each in outcomes)]
        nvlinks = None
        if 0 in (ours.up, theirs.up):
            nvlinks = 0
        elif over_nvlink and over_nvlink[0] in _IS_ALLOWED:
            nvlinks = self._count(one, other) if _IS_ALLOWED[over_nvlink[0]] else 0
            if nvlinks is None:
                errors += [_error(self._ends[self._about_ends(g)].status, g) for g in (one, other)]
        error = next(filter(None, errors), None)
        return Link(nvlinks, PCIE_LEVELS.get(level), _IS_ALLOWED.get(p2p), error)

    def _count(self, one: Device, other: Device) -> int | None:
        """Of a pair that the driver lets use NVLink. A link is counted if both ends have it up."""
        bus_id, ends = self.placement.bus_id, self.ends
        direct = min(ends(one).count(bus_id(other)), ends(other).count(bus_id(one)))
        return direct or min(self._to_switch(one), self._to_switch(other)) or None

    def _to_switch(self, gpu: Device) -> int:
        """Before drivers counted them, a GPU that had a link to a switch had no other kind."""
        counted = self.ports[gpu].to_switch
        return len(self.ends(gpu)) if counted is None else counted


def _error(status: int, gpu: Device) -> GpuProbeError | None:
    is_failure = status and fault_of(status, gpu) > ABSENT
    return _core.make_error(status, "read the links", gpu) if is_failure else None
