"""The phases of a step for which transformers' Trainer has no event."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from .._timeline.stragglers import CHECKPOINT
from ._stand_ins import Around
from ._training import Run


class Phases:
    """A callback is told of no error, so one that passes through here ends the standing in."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def stand_in(self, trainer: Any) -> None:
        if trainer is None:
            return
        for owner, name, around in (
            (trainer, "get_batch_samples", self._load),
            (trainer, "compute_loss", self._forward),
            (trainer.accelerator, "backward", self._backward),
            (trainer, "evaluate", partial(self._run.timed, "evaluation")),
            (trainer, "_save_checkpoint", partial(self._run.timed, CHECKPOINT)),
        ):
            self._run.stand_ins.add(owner, name, partial(self._guarded, around))

    def _guarded(self, around: Around, /, *arguments: Any, **more: Any) -> Any:
        try:
            return around(*arguments, **more)
        except BaseException as error:
            self._run.phase(None, error)
            self._run.stand_ins.remove()
            raise

    def _load(self, method: Any, /, epoch_iterator: Any, *rest: Any, **more: Any) -> Any:
        """Only the loader is timed: the method also counts tokens, in a collective."""

        def batches() -> Iterator[Any]:
            while (batch := self._run.timed("data", next, epoch_iterator, self)) is not self:
                yield batch

        return method(batches(), *rest, **more)

    def _forward(self, method: Any, /, *arguments: Any, **more: Any) -> Any:
        if self._run.is_open("evaluation") or not self._run.is_open("step"):
            return method(*arguments, **more)
        self._run.phase("forward")
        result = method(*arguments, **more)
        self._run.phase(None)
        return result

    def _backward(self, method: Any, /, loss: Any, **more: Any) -> None:
        self._run.begin_backward(loss)
        method(loss, **more)
        self._run.phase(None)
