"""Whether a machine's GPUs are of one model. Cards that share a name can differ."""

from __future__ import annotations

from functools import lru_cache

from .. import _core
from .._faults import LOST, fault_of, is_lacking
from ..errors import NO_PERMISSION, SILENT
from .device import Device
from .inventory import Inventory, Lister

_TRAITS = ("memory_total", "sm_clock_max")
_MOMENT = 0.05  # Seconds. A healthy GPU can take this long, behind the others.
_LACKING = "lacking"


class _TraitReadout:
    """It outlives its caller's timeout, so that a silent GPU is asked only once."""

    def __init__(self, gpus: list[Device], is_repeated: bool) -> None:
        self.asked_at, self.is_repeated = _core.awake_now(), is_repeated
        self._gpus, self._readout = gpus, _core.Plan(_TRAITS).post(tuple(gpus))

    def wait(self, lister: Lister) -> dict[Device, _core._DeviceReadings]:
        """It leaves the caller half of its time, in which to read the other GPUs."""
        allowed = min(max((lister.deadline.end - self.asked_at) / 2, _MOMENT), _core.PATIENCE)

        def is_over(seconds: float) -> bool:
            left = self.asked_at + allowed - _core.awake_now()
            return self._readout.wait(min(seconds, left)) or left <= seconds

        if not lister.wait(is_over):
            raise lister.timed_out("compare the GPUs' models")
        return self._answers()

    def has_failed(self, gpu: Device) -> bool:
        is_done, status = self._readout.is_done(), _absence(self._answers()[gpu])
        return fault_of(status) == LOST or (status == SILENT and is_done)

    def _answers(self) -> dict[Device, _core._DeviceReadings]:
        return dict(zip(self._gpus, self._readout.answers(), strict=True))


class Comparison:
    """Only answers are kept. A GPU that is lost or silent is left to the next call."""

    def __init__(self, machine: Inventory) -> None:
        gpus = {machine.gpus[e.index]: e for e in machine.listing.gpus if e.is_identified}
        self._in_mig_mode = {gpu for gpu, entry in gpus.items() if entry.mig_enabled}
        self._unread: dict[Device, _TraitReadout | None] = dict.fromkeys(gpus)
        self._traits: dict[tuple[Device, str], object] = {}

    def traits(self, lister: Lister) -> tuple[tuple[frozenset[object], ...], tuple[Device, ...]]:
        """For each trait, the values that occur; and the GPUs that have not told theirs."""
        if self._unread:
            for _ in range(2):  # A loss may pass.
                self._ask(lister)
                self._collect(lister)
            lister.dismiss_threads()
        unread = tuple(self._unread)  # First, since another thread may be reading too.
        known = [*self._traits.items()]
        values = (frozenset(v for (_, name), v in known if name == trait) for trait in _TRAITS)
        return tuple(values), unread

    def _ask(self, lister: Lister) -> None:
        def is_due(gpu: Device, last: _TraitReadout | None) -> bool:
            if last is None:
                return True
            is_this_calls = last.is_repeated and last.asked_at >= lister.deadline.began
            return not is_this_calls and last.has_failed(gpu)

        if due := {gpu: last for gpu, last in self._unread.copy().items() if is_due(gpu, last)}:
            self._unread |= dict.fromkeys(due, _TraitReadout([*due], is_repeated=any(due.values())))

    def _collect(self, lister: Lister) -> None:
        for readout in filter(None, {*self._unread.copy().values()}):
            for gpu, answers in readout.wait(lister).items():
                if not _absence(answers):
                    self._keep(gpu, answers)

    def _keep(self, gpu: Device, answers: _core._DeviceReadings) -> None:
        for trait, value, status in zip(_TRAITS, answers.values, answers.statuses, strict=True):
            if gpu in self._in_mig_mode and (is_lacking(status) or status == NO_PERMISSION):
                continue
            # After a fault the GPU counts as a model of its own, so libcuda decides.
            self._traits[gpu, trait] = _LACKING if is_lacking(status) else gpu if status else value
        self._unread.pop(gpu, None)


comparison_of = lru_cache(maxsize=1)(Comparison)


def _absence(answers: _core._DeviceReadings) -> int:
    """The status that shows the GPU to be lost or silent, or 0."""
    return next((s for s in answers.statuses if s == SILENT or fault_of(s) == LOST), 0)
