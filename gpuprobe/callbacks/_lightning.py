"""The callback for Lightning's Trainer."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from .._optional import require
from .._timeline.endings import FINISHED, ending_of, stopped_by
from .._timeline.stragglers import CHECKPOINT
from ._training import Run, Training


def _callback_classes() -> list[type]:
    """Lightning comes under two names, and each Trainer takes only its own kind of callback."""
    classes: list[type] = []
    for name in ("lightning.pytorch", "pytorch_lightning"):
        with suppress(Exception):  # One that is missing or broken may not be the one in use.
            classes.append(importlib.import_module(name).Callback)
    return [*dict.fromkeys(classes)] or [require("lightning.pytorch", "LightningCallback").Callback]


class LightningCallback(Training, *_callback_classes()):  # type: ignore[misc]
    """Records a timeline of the training and its phases, and logs its scalars.

    Args:
        folder: Where to keep a file that outlives the process, for `gpuprobe report`.
        **options: As for `Timeline`. Under a launcher, `devices` is by default the rank's own GPU.
    """

    def on_train_start(self, trainer: Any, module: Any) -> None:
        run = self._start(id(trainer), trainer.strategy.model)
        loop, add = trainer.fit_loop.epoch_loop, run.stand_ins.add
        add(loop, "_on_before_fetch", partial(_after, run.begin, "data"))
        add(loop, "_on_after_fetch", partial(_after, run.end, "data"))
        add(loop, "_broadcast_sigterm_tensor", partial(run.timed, "rank_sync"))
        add(trainer, "save_checkpoint", partial(run.timed, CHECKPOINT))
        # Compiled code that does its own backward pass would have its graph broken by a span.
        run.has_phases = module.automatic_optimization or not _is_compiled(module)
        if run.has_phases:
            add(trainer.strategy, "training_step", partial(_forward, run))
            add(trainer.strategy, "optimizer_step", partial(_optimize, run, trainer))

    def on_before_backward(self, trainer: Any, module: Any, loss: Any) -> None:
        if run := self._with_phases(trainer):
            run.begin_backward(loss)

    def on_after_backward(self, trainer: Any, module: Any) -> None:
        if run := self._with_phases(trainer):
            run.phase(None)

    def on_before_optimizer_step(self, trainer: Any, *arguments: Any) -> None:
        if run := self._with_phases(trainer):
            run.phase("optimizer")

    def on_train_batch_start(self, trainer: Any, *arguments: Any, **more: Any) -> None:
        self._spans(id(trainer)).begin("step")

    def on_train_batch_end(self, trainer: Any, module: Any, *arguments: Any, **more: Any) -> None:
        self._spans(id(trainer)).end("step")
        if not (trainer.loggers and trainer._logger_connector.should_update_logs):
            return
        if not (module.automatic_optimization and trainer.fit_loop._should_accumulate()):
            _log(trainer, self._runs.get(id(trainer)), _logging_step(trainer))

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        self._spans(id(trainer)).end("step")  # A batch that the module refuses has no end.

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        self._spans(id(trainer)).begin("validation")

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        self._spans(id(trainer)).end("validation")

    def on_train_end(self, trainer: Any, module: Any) -> None:
        if run := self._runs.get(id(trainer)):
            run.end_all()
            run.ending = _ending(trainer)
            _log(trainer, run, max(0, _logging_step(trainer) - 1))

    def teardown(self, trainer: Any, module: Any, stage: str) -> None:
        """The timeline runs until now, since the last checkpoint can fail after `on_train_end`."""
        if (run := self._runs.get(id(trainer))) and run.ending:
            self._stop(id(trainer), run.ending)

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self._untrained.end_all()
        self._stop(id(trainer), ending_of(exception, "it exited with status 0"), is_abrupt=True)

    def _with_phases(self, trainer: Any) -> Run | None:
        run = self._runs.get(id(trainer))
        return run if run and run.has_phases else None


def _is_compiled(module: Any) -> bool:
    marks = ("_torchdynamo_orig_callable", "_torchdynamo_inline")
    return bool(getattr(module, "_compiler_ctx", None)) or any(
        hasattr(module.training_step, mark) for mark in marks
    )


def _after(change: Callable[[str], None], name: str, method: Callable[[], None]) -> None:
    method()
    change(name)


def _forward(run: Run, method: Any, /, *arguments: Any, **more: Any) -> Any:
    run.phase("forward")
    result = method(*arguments, **more)
    run.phase(None)
    return result


def _optimize(
    run: Run, trainer: Any, method: Any, /, optimizer: Any, *rest: Any, **more: Any
) -> Any:
    result = method(optimizer, *rest, **more)
    # Where a module steps several optimizers itself, the next one's forward pass follows.
    run.phase("forward" if any(optimizer is each for each in trainer.optimizers[:-1]) else None)
    return result


def _ending(trainer: Any) -> str:
    if trainer.received_sigterm:
        return stopped_by("SIGTERM")
    has_converged = any(
        # The epoch can be 0, and Lightning gives a reason only from 2.6 on.
        each.stopped_epoch or getattr(getattr(each, "stopping_reason", None), "value", 0)
        for each in trainer.early_stopping_callbacks
    )
    if has_converged or not trainer.should_stop:
        return FINISHED
    step, steps = _logging_step(trainer), trainer.estimated_stepping_batches
    if not 0 < steps < math.inf:
        return f"it stopped at step {step}"
    return f"it stopped at step {step} of {steps}" if step < steps else FINISHED


def _logging_step(trainer: Any) -> int:
    """The step under which the loss is logged. `global_step` counts each optimizer's steps."""
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)


def _log(trainer: Any, run: Run | None, step: int) -> None:
    """Straight to the loggers, so that no checkpoint or early stop can go by our figures."""
    if run and trainer.loggers:
        scalars = run.scalars()
        for logger in trainer.loggers:
            logger.log_metrics(dict(scalars), step=step)
