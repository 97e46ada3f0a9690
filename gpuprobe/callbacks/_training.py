"""What the callbacks share: a timeline for each run of a trainer, and its open spans."""

from __future__ import annotations

import itertools
import os
from collections.abc import Hashable
from typing import Any

from .. import _core
from .._timeline.timeline import Timeline

BROKE_OFF = "its training broke off"

_owners = itertools.cycle(range(1, 1 << 16))


class Spans:
    """Those of one trainer. Another trainer's timeline leaves them out."""

    def __init__(self) -> None:
        self.owner = next(_owners)
        self._open: dict[str, _core.span] = {}

    def begin(self, name: str) -> None:
        self.end(name)
        self._open[name] = _core.owned_span(name, self.owner).__enter__()

    def end(self, name: str) -> None:
        if span := self._open.pop(name, None):
            span.__exit__(None, None, None)

    def end_all(self) -> None:
        for name in reversed([*self._open]):
            self.end(name)


class Run(Spans):
    """One training, from its beginning to its end."""

    def __init__(self, timeline: Timeline) -> None:
        super().__init__()
        self.timeline, timeline._owner = timeline, self.owner
        self.ending: str | None = None  # Once the training is over, unless a last hook fails.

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

    def _start(self, trainer: Hashable) -> None:
        self._stop(trainer, BROKE_OFF)
        timeline = Timeline(self._folder, **self._options)
        self._runs[trainer] = run = Run(timeline)
        self.timeline = timeline.start()
        run.begin("train")

    def _stop(self, trainer: Hashable, ending: str, *, is_abrupt: bool = False) -> Run | None:
        """After an abrupt end, the file shows the spans that were open."""
        if run := self._runs.get(trainer):
            try:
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
