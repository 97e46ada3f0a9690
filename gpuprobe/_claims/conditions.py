"""What the driver says of the devices that a claim could take."""

from __future__ import annotations

from collections.abc import Collection

from .. import _core
from .._catalog import plan_for
from .._devices.device import Device
from .._devices.processes import ProcessLists, listing_error
from .._faults import HOSTS, REFUSED, UNANSWERED, fault_of
from .._health.results import FAILING
from .._health.rules import FAILING_METRICS, bars_work, judge
from .._waiting.steps import Steps
from ..errors import SILENT

_MEMORY = ("memory_free", "memory_used", "memory_total")
_STATE = (*FAILING_METRICS, "compute_mode")


class Condition:
    """One device. The other attributes count only where there is no `fault`."""

    fault: str | None = None
    capacity: int | None = None  # None where the device does not tell its memory.
    free = used = total = 0
    is_unified = False
    compute_mode = 0

    def __init__(self) -> None:
        self.asked_at = _core.awake_now()
        # Process lists from before the memory was read, and perhaps after. Empty if there is none.
        self.lists: list[list[_core._NamedProcess]] = []


class ConditionReader:
    """It waits for a silent device only once, and then passes over it until it answers."""

    def __init__(self) -> None:
        self._unanswered: dict[Device, _core._Batch] = {}
        self._timeout = _core.PATIENCE

    def reading(self, gpus: Collection[Device], lists: int) -> Steps[dict[Device, Condition]]:
        """`lists` is 0, 1, or 2 to list the processes on both sides of the memory's reading."""
        found = {gpu: Condition() for gpu in gpus}
        for gpu in found.keys() & self._unanswered.keys():
            if self._unanswered[gpu].is_done():
                del self._unanswered[gpu]
                self._timeout = _core.SLOW_PATIENCE  # It was slow, and not hung.
            else:
                found[gpu].fault = str(_core.make_error(SILENT, "read the state", gpu))
        yield from self._checking(_sound(found))
        if lists:
            yield from self.listing(_sound(found))
        yield from self._measuring(_sound(found))
        if lists > 1:
            in_use = {gpu: each for gpu, each in _sound(found).items() if any(each.lists)}
            yield from self.listing(in_use)
        return found

    def listing(self, found: dict[Device, Condition]) -> Steps[None]:
        """Adds a process list to each condition, where the device gives one."""
        if not found:
            return
        lists = ProcessLists(found)
        yield lists.readout, self._timeout
        for gpu, condition in found.items():
            listed = lists[gpu]
            if not listed.status:
                condition.lists.append(listed.value)
            elif fault_of(listed.status, gpu) > REFUSED:
                condition.fault = str(listing_error(listed.status, gpu))
            if listed.status == SILENT:
                self._unanswered[gpu] = ProcessLists([gpu]).readout

    def _measuring(self, found: dict[Device, Condition]) -> Steps[None]:
        by_gpu = yield from self._asking(_MEMORY, {gpu: gpu for gpu in found})
        for gpu, answers in by_gpu.items():
            condition, statuses = found[gpu], answers.statuses
            if fault := next((each for each in statuses if fault_of(each, gpu) > REFUSED), 0):
                condition.fault = str(_core.make_error(fault, "read the memory", gpu))
            elif not any(statuses):
                condition.free, condition.used, condition.total = map(int, answers.values)
                condition.capacity = min(condition.total, condition.free + condition.used)
                condition.is_unified = answers.is_unified

    def _checking(self, found: dict[Device, Condition]) -> Steps[None]:
        """The compute mode, and only those rules that can fail a GPU."""
        by_gpu = yield from self._asking(_STATE, {g: g.parent or g for g in found})
        for gpu, answers in by_gpu.items():
            findings = judge(dict(zip(_STATE, answers.values, strict=True)))
            if not (gpu.parent or answers.statuses[-1]):  # MIG takes no record of the mode.
                found[gpu].compute_mode = int(answers.values[-1])
            fault = max({*answers.statuses}, key=lambda status: fault_of(status, gpu))
            if fault_of(fault, gpu) == HOSTS:
                raise _core.make_error(fault, "check the health", gpu)
            if fault_of(fault, gpu) >= UNANSWERED:
                found[gpu].fault = str(_core.make_error(fault, "check the health", gpu))
            elif bars := [each for each in findings if bars_work(each)]:
                state = FAILING if bars[0].severity == FAILING else "not ready"
                found[gpu].fault = f"it is {state}. {' '.join(each.message for each in bars)}"

    def _asking(
        self, metrics: tuple[str, ...], subjects: dict[Device, Device]
    ) -> Steps[dict[Device, _core._DeviceReadings]]:
        """For each device, what its subject answered."""
        if not subjects:
            return {}
        plan = plan_for(metrics)[1]
        readout = plan.post(tuple(subjects.values()), skips_hung=True)
        yield readout, self._timeout
        by_gpu = dict(zip(subjects, readout.answers(), strict=True))
        for gpu, answers in by_gpu.items():
            if SILENT in answers.statuses:
                self._unanswered[gpu] = plan.post((subjects[gpu],))
        return by_gpu


def affordable_interval(gpu: Device) -> float:
    """How often the budget lets a waiting claim read the device: 0 where that is cheap."""
    return plan_for(_MEMORY + _STATE)[1].affordable_interval(gpu)


def _sound(found: dict[Device, Condition]) -> dict[Device, Condition]:
    return {gpu: condition for gpu, condition in found.items() if not condition.fault}
