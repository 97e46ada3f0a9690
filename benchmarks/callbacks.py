"""What each trainer's callback adds to a step of a tiny model on the CPU."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import logging
import tempfile
import time
import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import gpuprobe
from gpuprobe import sim

from .harness import OURS, Bench, Result, percentile


def run_without_driver(bench: Bench) -> Iterator[Result]:
    steps = max(5, round(bench.seconds(400)))
    for library, train in ("transformers", _transformers), ("lightning", _lightning):
        if not importlib.util.find_spec(library):
            continue
        periods: dict[bool, list[float]] = {False: [], True: []}
        for has_callback in (False, True) * (bench.rounds // 3 + 1):
            times: list[float] = []
            with sim.Simulation("single"), tempfile.TemporaryDirectory() as folder, _quiet():
                train(folder, steps, times, has_callback)
            periods[has_callback].append(percentile([b - a for a, b in pairwise(times)], 25))
        added = min(periods[True]) - min(periods[False])
        result = Result(f"What the callback adds to a step of {library}", {OURS: added})
        result.notes = f"The step takes {min(periods[False]) * 1e3:.2f} ms without it"
        yield result.at_most("0.1 ms", added * 1e3, 0.1)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def _transformers(folder: str, steps: int, times: list[float], has_callback: bool) -> None:
    import torch
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x: Any) -> Any:
            times.append(time.perf_counter())
            return {"loss": super().forward(x).sum()}

    options: Any = {"save_strategy": "no", "use_cpu": True, "disable_tqdm": True, "report_to": []}
    arguments = TrainingArguments(folder, max_steps=steps, **options)
    callbacks: list[Any] = [gpuprobe.callbacks.TransformersCallback(folder)] * has_callback
    data: Any = [{"x": torch.ones(2)}] * 8 * steps
    Trainer(Model(2, 1), arguments, train_dataset=data, callbacks=callbacks).train()


def _lightning(folder: str, steps: int, times: list[float], has_callback: bool) -> None:
    import lightning
    import torch

    class Module(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch: Any) -> Any:
            times.append(time.perf_counter())
            return self.layer(batch).sum()

        def configure_optimizers(self) -> Any:
            return torch.optim.SGD(self.parameters())

    options: Any = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    callbacks: Any = [gpuprobe.callbacks.LightningCallback(folder)] * has_callback
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, callbacks=callbacks, **options)
    trainer.fit(Module(), torch.utils.data.DataLoader([torch.ones(2)] * steps))  # type: ignore[arg-type]
