"""Whether a machine's GPUs are of one model. Cards that share a name can differ."""

from __future__ import annotations

from .. import _core
from ..errors import LOST, NO_PERMISSION, is_lacking

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .deadline import Deadline
    from .device import Device

_TRAITS = ("memory_total", "sm_clock_max")
_MOMENT = 0.05  # Seconds. A healthy GPU can take this long, behind the others.
_LACKING = "lacking"


class _Question:
    def __init__(self, gpu: Device, is_repeated: bool) -> None:
        self.asked_at, self.is_repeated = _core.awake_now(), is_repeated
        self.readout = _core.Plan(_TRAITS).post((gpu,))

    def wait(self, deadline: Deadline) -> bool:
        """It leaves the caller half of its time, in which to read the other GPUs."""
        allowed = min(max((deadline.end - self.asked_at) / 2, _MOMENT), _core.PATIENCE)

        def is_over(seconds: float) -> bool:
            patience = self.asked_at + allowed - _core.awake_now()
            return self.readout.wait(min(seconds, patience)) or patience <= seconds

        if not deadline.wait(is_over):
            raise deadline.missed("compare the GPUs' models")
        return self.readout.is_done()


class Comparison:
    """Only answers are kept. A GPU that is lost or silent is asked again by the next call."""

    def __init__(self, gpus: list[Device], in_mig_mode: set[Device]) -> None:
        self._unread = set(gpus)
        self._in_mig_mode = in_mig_mode
        self._questions: dict[Device, _Question] = {}
        self._traits: dict[tuple[Device, str], object] = {}

    def traits(self, deadline: Deadline) -> tuple[frozenset[object], ...]:
        """For each trait, the values that occur."""
        if waiting := [*self._unread]:
            for gpu in waiting:
                self._ask(gpu, deadline)
            for gpu in waiting:
                self._hear(gpu, deadline)
            deadline.tidy()
        deadline.uncompared = tuple(self._unread)  # First, since another thread may be reading too.
        known = [*self._traits.items()]
        return tuple(frozenset(v for (_, name), v in known if name == trait) for trait in _TRAITS)

    def _ask(self, gpu: Device, deadline: Deadline) -> None:
        """A loss is asked about a second time, since it may pass, and then once in each call."""
        last = self._questions.get(gpu)
        if last and not (last.readout.is_done() and _is_lost(last.readout)):
            return
        if not (last and last.is_repeated and last.asked_at >= deadline.began):
            self._questions[gpu] = _Question(gpu, is_repeated=last is not None)

    def _hear(self, gpu: Device, deadline: Deadline) -> None:
        while (question := self._questions[gpu]).wait(deadline):
            if not _is_lost(question.readout):
                return self._keep(gpu, question.readout.answers()[0])
            self._ask(gpu, deadline)
            if self._questions[gpu] is question:
                break
        return None

    def _keep(self, gpu: Device, answers: _core._Answers) -> None:
        for trait, value, status in zip(_TRAITS, answers.values, answers.statuses, strict=True):
            if gpu in self._in_mig_mode and (is_lacking(status) or status == NO_PERMISSION):
                continue
            # After a fault the GPU counts as a model of its own, so libcuda decides.
            self._traits[gpu, trait] = _LACKING if is_lacking(status) else gpu if status else value
        self._unread.discard(gpu)


def _is_lost(readout: _core.Readout) -> bool:
    return any(status in LOST for status in readout.answers()[0].statuses)
