"""A claim's choice among the devices that suit it, by how they are linked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from .. import _core
from .._devices.device import Device
from .._topology.links import PCIE_LEVELS, Interconnect
from .._waiting import Deadline
from .._waiting.steps import Steps
from .best_set import best_set, linked_sets, members
from .request import Request

_READ_EVERY = 3  # Seconds, while a claim waits for linked GPUs.
_DISTANCES: dict[str | None, int] = {"X": 0, **{name: n for n, name in PCIE_LEVELS.items()}}
_UNKNOWN_DISTANCE = 60


class Chooser:
    """Only a claim that needs NVLink follows the links. Others read them only to choose."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._interconnect: Interconnect | None = None
        self._followed: Sequence[Device] = ()
        self._due = Deadline(0)
        self._was_linked = False

    def following(self, gpus: Sequence[Device]) -> Steps[None]:
        """For a claim that needs NVLink, at each look, with all that could ever suit it."""
        if self._due.left() and gpus == self._followed:
            return
        interconnect = self._interconnect = yield from _reading_links(gpus)
        self._followed, self._due = gpus, Deadline(_READ_EVERY)
        # Links that go down under a waiting claim may come back, as may a GPU that is sick.
        self._was_linked = self._was_linked or bool(self.linkable(gpus))
        if not self._was_linked and not self._in_sets(gpus, interconnect.may_be_linked):
            sizes = map(int.bit_count, linked_sets(_peers(gpus, interconnect.is_linked), 2))
            some = f"at most {most}" if (most := max(sizes, default=0)) else "none"
            raise ValueError(
                f"A claim of {self._request} can never be met: {some} of the {len(gpus)} to choose "
                "from share NVLink. See `gpuprobe topology`."
            )

    def linkable(self, gpus: Sequence[Device]) -> list[Device]:
        """Those that are part of some set of these which is linked as the claim needs."""
        if not self._interconnect:
            return list(gpus)
        followed = [gpu for gpu in gpus if gpu in self._followed]
        return self._in_sets(followed, self._interconnect.is_linked)

    def choosing(self, rooms: Mapping[Device, int]) -> Steps[list[Device]]:
        """The best of them, in their order, or none unless they are enough."""
        count, nvlink = self._request.count, self._request.nvlink
        gpus = self.linkable([*rooms])
        if len(gpus) < count:
            return []
        if count == 1:
            return [max(gpus, key=rooms.__getitem__)]
        if count == len(gpus) and not nvlink:
            return gpus
        interconnect = yield from _reading_links(gpus)
        links = [[interconnect.between(one, other) for other in gpus] for one in gpus]
        peers = [sum(1 << at for at, link in enumerate(row) if link.nvlinks) for row in links]
        if nvlink and not any(linked_sets(peers, count)):
            self._due = Deadline(0)
            return []
        distances = [
            [_DISTANCES.get(link.pcie, _UNKNOWN_DISTANCE) for link in row] for row in links
        ]
        return [gpus[at] for at in best_set(count, peers, [rooms[gpu] for gpu in gpus], distances)]

    def _in_sets(
        self, gpus: Sequence[Device], is_linked: Callable[[Device, Device], bool]
    ) -> list[Device]:
        found = 0
        for each in linked_sets(_peers(gpus, is_linked), self._request.count):
            found |= each
        return [gpus[at] for at in members(found)]


def _reading_links(gpus: Sequence[Device]) -> Steps[Interconnect]:
    return Interconnect(gpus).reading(Deadline(2 * _core.PATIENCE), skips_hung=True)


def _peers(gpus: Sequence[Device], is_linked: Callable[[Device, Device], bool]) -> list[int]:
    return [
        sum(1 << at for at, other in enumerate(gpus) if other is not one and is_linked(one, other))
        for one in gpus
    ]
