"""What the driver says of the devices that a claim could take."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from .. import _core
from .._catalog import plan_for
from .._devices.device import Device
from ..errors import NO_PERMISSION, SILENT, is_lacking

if TYPE_CHECKING:
    from .._sampling.steps import Steps

_MEMORY = ("memory_free", "memory_used", "memory_total")
_PATIENCE_WHEN_SLOW = 3  # Seconds, once a driver has shown that it is slow and not hung.


class Condition:
    """One device. The other attributes count only where there is no `fault`."""

    fault: str | None = None
    capacity: int | None = None  # None where the device does not tell its memory.
    free = used = 0
    is_unified = False

    def __init__(self) -> None:
        # Process lists from before the memory was read, and perhaps after. Empty if there is none.
        self.lists: list[list[_core._NamedProcess]] = []


class Gauge:
    """It waits for a silent device only once, and then passes over it until it answers."""

    def __init__(self) -> None:
        self._unanswered: dict[Device, _core._Batch] = {}
        self._patience = _core.PATIENCE

    def reading(self, gpus: Collection[Device], lists: int) -> Steps[dict[Device, Condition]]:
        """`lists` is 0, 1, or 2 to list the processes on both sides of the memory's reading."""
        found = {gpu: Condition() for gpu in gpus}
        for gpu in found.keys() & self._unanswered.keys():
            if self._unanswered[gpu].is_done():
                del self._unanswered[gpu]
                self._patience = _PATIENCE_WHEN_SLOW
            else:
                found[gpu].fault = str(_core.make_error(SILENT, "read the state", gpu))
        if lists:
            yield from self._listing(_sound(found))
        yield from self._measuring(_sound(found))
        if lists > 1:
            in_use = {gpu: each for gpu, each in _sound(found).items() if any(each.lists)}
            yield from self._listing(in_use)
        return found

    def _listing(self, found: dict[Device, Condition]) -> Steps[None]:
        if not found:
            return
        inspection = _core.Inspection(tuple(found), (), facts=False, processes=True)
        yield inspection, self._patience
        for position, (gpu, condition) in enumerate(found.items()):
            listed = inspection.details(position).processes
            if not listed.status:
                condition.lists.append(listed.value)
            elif not _is_withheld(listed.status):
                condition.fault = str(_core.make_error(listed.status, "list the processes", gpu))
            if listed.status == SILENT:
                self._unanswered[gpu] = _core.Inspection((gpu,), (), facts=False, processes=True)

    def _measuring(self, found: dict[Device, Condition]) -> Steps[None]:
        if not found:
            return
        plan, width = plan_for(_MEMORY)[1], len(found)
        readout = plan.post(tuple(found))
        yield readout, self._patience
        table = memoryview(bytearray(8 * len(_MEMORY) * width)).cast("d")
        notes = readout.collect(table)
        for column, (gpu, condition) in enumerate(found.items()):
            status = max(notes.statuses[column::width], default=0) if notes else 0
            if not status:
                condition.free, condition.used, total = map(int, table[column::width])
                condition.capacity = min(total, condition.free + condition.used)
                condition.is_unified = bool(notes and column in notes.unified)
            elif not _is_withheld(status):
                condition.fault = str(_core.make_error(status, "read the memory", gpu))
            if status == SILENT:
                self._unanswered[gpu] = plan.post((gpu,))


def _sound(found: dict[Device, Condition]) -> dict[Device, Condition]:
    return {gpu: condition for gpu, condition in found.items() if not condition.fault}


def _is_withheld(status: int) -> bool:
    """As by a sound GPU in MIG mode, from a user other than root."""
    return is_lacking(status) or status == NO_PERMISSION
