"""What the callbacks share: a timeline for each run of a trainer, and its open spans."""

from __future__ import annotations

import itertools
import math
import os
import sys
from collections.abc import Callable, Hashable
from typing import Any

from .. import _core
from .._launch.reading import process_groups
from .._timeline.timeline import Timeline
from ._stand_ins import StandIns

BROKE_OFF = "its training broke off"

_owners = itertools.cycle(range(1, 1 << 16))


class Spans:
    """Those of one trainer. Another trainer's timeline leaves them out."""

    def __init__(self) -> None:
        self.owner = next(_owners)
        self._made: dict[str, _core.span] = {}
        self._open: dict[str, _core.span] = {}
        self._phase: str | None = None

    def is_open(self, name: str) -> bool:
        return name in self._open

    def phase(self, name: str | None, error: BaseException | None = None) -> None:
        """A step is in at most one phase at a time."""
        if self._phase:
            self.end(self._phase, error)
        self._phase = name
        if name:
            self.begin(name)

    def begin(self, name: str) -> None:
        if name in self._open:
            self.end(name)
        elif name not in self._made:
            self._made[name] = _core.owned_span(name, self.owner)
        self._open[name] = self._made[name].__enter__()

    def end(self, name: str, error: BaseException | None = None) -> None:
        if span := self._open.pop(name, None):
            span.__exit__(error and type(error), error, None)

    def end_all(self) -> None:
        for name in reversed([*self._open]):
            self.end(name)


class Run(Spans):
    """One training, from its beginning to its end."""

    def __init__(self, timeline: Timeline) -> None:
        super().__init__()
        self.timeline, timeline._owner = timeline, self.owner
        self.ending: str | None = None  # Once the training is over, unless a last hook fails.
        self.stand_ins = StandIns()
        self.has_phases = True
        self._has_peers = False

    def start(self, model: Any) -> None:
        self.timeline.start()
        self.begin("train")
        self._has_peers = bool((groups := process_groups()) and groups.get_world_size() > 1)
        is_ddp = any(each.__name__ == "DistributedDataParallel" for each in type(model).__mro__)
        if is_ddp and (torch := self.timeline._torch):
            # DDP first sends its buffers, by type. It waits for its gradients only in
            # "gradient_sync", unless the end of "backward" waits for all of CUDA's streams.
            sends = getattr(model, "broadcast_buffers", True)
            buffers = getattr(model, "modules_buffers", ()) if sends else ()
            torch.harmless["forward"] = len({each.dtype for each in buffers})
            torch.harmless["backward"] = 0 if self.timeline._synchronize else math.inf

    def timed(self, name: str, method: Callable[..., Any], /, *arguments: Any, **more: Any) -> Any:
        if self.is_open(name):  # An evaluation calls itself for each of its data sets.
            return method(*arguments, **more)
        self.begin(name)
        try:
            result = method(*arguments, **more)
        except BaseException as error:
            self.end(name, error)
            raise
        self.end(name)
        return result

    def begin_backward(self, loss: Any) -> None:
        """The wait for the other ranks' gradients gets a span of its own, or it would hide one."""
        self.phase("backward")
        if self._has_peers and getattr(loss, "grad_fn", None) is not None:
            compiler = sys.modules.get("torch._dynamo.compiled_autograd")
            if not getattr(compiler, "compiled_autograd_enabled", False):
                loss.register_hook(self._queue_end_of_backward)

    def _queue_end_of_backward(self, gradient: object) -> None:
        """The engine runs its callbacks in order, and DDP queues its wait later."""
        engine = sys.modules["torch.autograd"].Variable._execution_engine
        engine.queue_callback(self._end_backward)

    def _end_backward(self) -> None:
        if self._phase == "backward":
            self.phase("gradient_sync")

    def scalars(self) -> dict[str, float]:
        scalars = self.timeline.summary().scalars()
        return {f"gpuprobe/{key}": value for key, value in scalars.items()}


class Training:
    """`timeline` is None until training begins, and is kept when it ends.

    Args:
        folder: Where to keep a file that outlives the process, for `gpuprobe report`.
        **options: As for `Timeline`.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, **options: Any) -> None:
        Timeline(folder, **options)  # A mistake shows now, and not once the model has loaded.
        self._folder, self._options = folder, options
        self.timeline: Timeline | None = None
        # By trainer, since one can run inside another with the same callback.
        self._runs: dict[Hashable, Run] = {}
        self._untrained = Spans()  # Of a trainer that only evaluates.

    def __getstate__(self) -> dict[str, object]:
        """Trainers pickle their callbacks for the workers that they spawn."""
        return {**vars(self), "timeline": None, "_runs": {}, "_untrained": Spans()}

    def __repr__(self) -> str:
        return f"<gpuprobe.callbacks.{type(self).__name__}: {self.timeline or 'no training yet'}>"

    def _start(self, trainer: Hashable, model: object) -> Run:
        self._stop(trainer, BROKE_OFF)
        timeline = Timeline(self._folder, **self._options)
        self._runs[trainer] = run = Run(timeline)
        run.start(model)
        self.timeline = timeline
        return run

    def _stop(self, trainer: Hashable, ending: str, *, is_abrupt: bool = False) -> Run | None:
        """After an abrupt end, the file shows the spans that were open."""
        if run := self._runs.get(trainer):
            try:
                run.stand_ins.remove()
                if not is_abrupt:
                    run.end_all()
            finally:
                run.timeline._stop(ending)
            run.end_all()
            del self._runs[trainer]
            self.timeline = [run, *self._runs.values()][-1].timeline
        return run

    def _spans(self, trainer: Hashable) -> Spans:
        return self._runs.get(trainer, self._untrained)
