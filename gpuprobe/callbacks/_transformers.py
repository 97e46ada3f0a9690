"""The callback for transformers' Trainer."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from .._optional import require
from .._timeline.endings import FINISHED, ending_of, stopped_by
from ._training import BROKE_OFF, Spans, Training
from ._transformers_phases import Phases

_library: Any = require("transformers.trainer_callback", "TransformersCallback")


class _Place(NamedTuple):
    """It tells trainers apart, since a callback is not given its trainer."""

    thread: int
    depth: int  # How many trainings run on that thread, one inside the other.


# The trainings that have begun and not ended, each with its trainer's state.
_begun: dict[tuple[TransformersCallback, _Place], object] = {}


class TransformersCallback(Training, _library.TrainerCallback):  # type: ignore[misc]
    """Records a timeline of the training and its phases, and gives its scalars to the loggers.

    Args:
        folder: Where to keep a file that outlives the process, for `gpuprobe report`.
        **options: As for `Timeline`. Under a launcher, `devices` is by default the rank's own GPU.
    """

    def on_train_begin(self, args: Any = None, state: Any = None, *rest: Any, **more: Any) -> None:
        here = _here()
        _end_broken_trainings(here, state or object())
        _begun[self, here] = state
        trainer = _trainer()
        run = self._start(here, getattr(trainer, "model_wrapped", None))
        Phases(run).stand_in(trainer)
        if (handler := _handler()) and not isinstance(handler.on_log, _LogWithScalars):
            handler.on_log = _LogWithScalars(handler)
            handler.on_train_end = _EndAfterAll(handler)

    def on_step_begin(self, *arguments: Any, **more: Any) -> None:
        here = _here()
        _end_broken_trainings(here, _begun.get((self, here)))
        if (run := self._runs.get(here)) and not run.stand_ins:  # It went on after an error.
            Phases(run).stand_in(_trainer())
        self._spans(here).begin("step")

    def on_pre_optimizer_step(
        self, args: Any = None, state: Any = None, *rest: Any, **more: Any
    ) -> None:
        self._spans_of(state).phase("optimizer")

    def on_optimizer_step(
        self, args: Any = None, state: Any = None, *rest: Any, **more: Any
    ) -> None:
        self._spans_of(state).phase(None)

    def on_step_end(self, args: Any = None, state: Any = None, *rest: Any, **more: Any) -> None:
        self._spans_of(state).end("step")

    def on_train_end(self, args: Any = None, state: Any = None, *rest: Any, **more: Any) -> None:
        here, handler = _here(), _handler()
        if handler and isinstance(handler.on_train_end, _EndAfterAll):
            self._spans(here).end_all()
        else:
            self._end(here, FINISHED)

    def _spans_of(self, state: object) -> Spans:
        """Within a step the state tells which training it is, which saves a walk of the stack."""
        for (callback, place), its_state in [*_begun.items()]:
            if state and its_state is state and callback is self:
                return self._spans(place)
        return self._spans(_here())

    def _end(self, place: _Place, ending: str) -> None:
        self._stop(place, ending)
        _begun.pop((self, place), None)


class _EndAfterAll:
    """Stands in for a handler's `on_train_end`, since another callback's last save can fail."""

    def __init__(self, handler: Any) -> None:
        self._handler = handler

    def __call__(self, args: Any, state: Any, *rest: Any, **more: Any) -> Any:
        handler, ending = self._handler, _ending(args, state, self._handler.callbacks)
        try:
            return type(handler).on_train_end(handler, args, state, *rest, **more)
        except BaseException as error:
            ending = ending_of(error)
            raise
        finally:
            for name in ("on_log", "on_train_end"):
                vars(handler).pop(name, None)
            for callback in handler.callbacks:
                if isinstance(callback, TransformersCallback):
                    callback._end(_here(), ending)


class _LogWithScalars:
    """Stands in for a handler's `on_log`, so that every logger gets the scalars, in any order.

    They are taken out again, since the Trainer goes on to use that dict: a search goes by its sum.
    """

    def __init__(self, handler: Any) -> None:
        self._handler = handler

    def __call__(self, args: Any, state: Any, control: Any, logs: Any, **more: Any) -> Any:
        here = _here()
        scalars: dict[str, float] = {}
        for callback in self._handler.callbacks:
            if isinstance(callback, TransformersCallback) and here in callback._runs:
                scalars |= callback._runs[here].scalars()
        if state.log_history and "loss" in logs:  # An evaluation's entry goes into the model card.
            state.log_history[-1].update(scalars)
        logs.update(scalars)
        try:
            return type(self._handler).on_log(self._handler, args, state, control, logs, **more)
        finally:
            for key in scalars:
                logs.pop(key, None)


def _end_broken_trainings(here: _Place, state: object) -> None:
    """Transformers tells a callback of no error, so going on elsewhere is the first sign of one."""
    for (callback, place), its_state in [*_begun.items()]:
        is_replaced = place == here and its_state is not state
        if is_replaced or (place.thread == here.thread and place.depth > here.depth):
            callback._end(place, BROKE_OFF)


def _ending(args: Any, state: Any, callbacks: list[Any]) -> str:
    has_converged = any(
        isinstance(each, _library.EarlyStoppingCallback)
        and each.early_stopping_patience_counter >= each.early_stopping_patience
        for each in callbacks
    )
    if has_converged or state.global_step >= state.max_steps:
        return FINISHED
    # With that option, SIGTERM has it save and then end in good order.
    how = stopped_by("SIGTERM or a callback") if getattr(args, "enable_jit_checkpoint", 0) else ""
    return f"{how or 'it stopped'} at step {state.global_step} of {state.max_steps}"


def _here() -> _Place:
    # A subclass's loop that calls the Trainer's counts twice, but does so throughout.
    return _Place(threading.get_ident(), len([*_frames("_inner_training_loop")]))


def _trainer() -> Any:
    return next((frame.f_locals.get("self") for frame in _frames("_inner_training_loop")), None)


def _handler() -> Any:
    """The Trainer's list of callbacks, to which it gives a callback no way."""
    owners = (frame.f_locals.get("self") for frame in _frames("call_event"))
    return next((each for each in owners if isinstance(each, _library.CallbackHandler)), None)


def _frames(function: str) -> Iterator[FrameType]:
    frame = sys._getframe().f_back
    while frame:
        if frame.f_code.co_name == function:
            yield frame
        frame = frame.f_back
