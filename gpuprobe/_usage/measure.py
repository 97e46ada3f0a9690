"""What a stretch of code cost the GPUs."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from .. import _core
from .._catalog import CATALOG, choose_intervals, choose_metrics
from .._decorating import around_each_call, refuse_generator
from .._devices.lookup import Devices, reusable, started_torch_device
from .._devices.selection import Selection, select
from .._metric_names import MetricName, MetricNames
from .._pickling import State
from .._sampling.sampler import Sampler, named
from ..errors import GpuProbeError
from .health_window import HealthWindow
from .measurement import WindowUsage, results_of
from .sums import METRICS
from .window import Window, open_shared

if TYPE_CHECKING:
    from .measured import Measured

P = ParamSpec("P")
R = TypeVar("R")

_LONGEST_CLOSE = 0.85  # Seconds after the block, whatever the driver does.


class Measurement(WindowUsage):
    """A context manager and a decorator. Get one from `measure`; its results come at the end."""

    # A pickle has only the results.
    _options: tuple[Devices, Any, Sampler | None, bool] = None, None, None, False
    _metrics: tuple[str, ...] = ()
    _health = False
    _open: tuple[Window, HealthWindow | None, Selection] | None = None

    def __init__(
        self,
        devices: Devices,
        interval: float | Mapping[str, float] | None,
        sampler: Sampler | None,
        synchronize: bool,
        metrics: tuple[str, ...] = (),
        health: bool = False,
    ) -> None:
        self._options = devices, interval, sampler, synchronize
        self._metrics, self._health = metrics, health

    def __enter__(self) -> Measurement:
        devices, _, given, synchronize = self._options
        if self._open:
            raise GpuProbeError("This measurement is already open. Call measure() for each block.")
        selection = given._selection if given and devices is None else select(devices)
        open_window = self._on_sampler(given, selection) if given else self._on_shared(selection)
        if synchronize:
            synchronize_torch(selection)
        # Around the other, so that its own reads are no part of what is measured.
        watch = HealthWindow(selection) if self._health else None
        try:
            self._open = open_window(), watch, selection
            return self
        except BaseException:
            self._open = None
            if watch:
                watch.close(0)
            raise

    def __exit__(self, failure: object, *details: object) -> None:
        assert self._open
        (window, watch, selection), self._open = self._open, None
        try:
            if self._options[3] and not failure:  # After an error, CUDA may only raise another.
                synchronize_torch(selection)
        finally:
            until = time.perf_counter() + _LONGEST_CLOSE
            try:
                seconds = window.close(until)
            finally:
                health = watch.close(until) if watch else None
            intervals = window.sampler._intervals_now()
            results = partial(results_of, window.results, seconds, intervals, self._metrics, health)
            self._ended = selection, results

    def _let_go(self, error: BaseException) -> None:
        """A window that nothing refers to ends by itself."""
        self._open = None

    if not TYPE_CHECKING:
        __exit__ = _core.undone_on_error(__exit__, _let_go)

    def _on_sampler(self, sampler: Sampler, selection: Selection) -> Callable[[], Window]:
        columns: Sequence[int] = range(len(sampler.devices))
        if selection is not sampler._selection:
            columns = [sampler._selection.column(gpu) for gpu in selection.devices]
        ends = self._ends(sampler.intervals)
        return lambda: Window.open(sampler, columns, ends, "energy" in self._metrics)

    def _on_shared(self, selection: Selection) -> Callable[[], Window]:
        interval: Any = self._options[1]
        exact = named(self._metrics, interval)
        interval = with_quick_intervals(self._metrics, interval)
        intervals = choose_intervals(interval, choose_metrics(METRICS + self._metrics))
        ends = self._ends(intervals)
        return lambda: open_shared(selection, intervals, exact, ends, "energy" in self._metrics)

    def _ends(self, sampled: Collection[str]) -> tuple[str, ...]:
        """What it reads afresh at both ends. The core sees to the energy counter."""
        names = [name for name in METRICS if name in sampled]
        names += [name for name in self._metrics if not CATALOG[name].is_slow]
        return ("memory_used", *[name for name in names if name != "energy"])

    def _to_store(self) -> State:
        return {"_ended": self._ended and (self._selection, self._results)}

    def __call__(self, function: Callable[P, R]) -> Measured[P, R, Measurement]:
        """Measure each call, keep the last as the function's `.measurement`, and log it.

        As with `functools.cache`, a type checker no longer takes the result for a plain function.
        In a method that overrides another, `with` avoids its complaint.

        Args:
            function: A function or a coroutine function. A generator is a TypeError.
        """
        refuse_generator(function, "measure()")

        @contextmanager
        def measuring() -> Iterator[None]:
            measurement = Measurement(*self._options, self._metrics, self._health)
            try:
                with measurement:
                    yield
            finally:
                wrapper.measurement, self._ended = measurement, measurement._ended
                logging.getLogger("gpuprobe").info(
                    "%s: %s", getattr(function, "__name__", function), measurement
                )

        wrapper: Any = around_each_call(function, measuring)
        return cast("Measured[P, R, Measurement]", wrapper)


def measure(
    devices: Devices = None,
    interval: float | Mapping[MetricName, float] | None = None,
    *,
    sampler: Sampler | None = None,
    synchronize: bool = False,
    metrics: MetricNames | None = None,
    health: bool = False,
) -> Measurement:
    """Measure memory, energy, power and utilisation over a `with` block or a function's calls.

    The block reads its metrics afresh at both ends, except for slow ones.

    Args:
        devices: Devices as `gpuprobe.device` takes them; by default the visible ones.
        interval: Seconds between samples: one number, or a dict by metric.
        sampler: One to use. Otherwise windows that follow each other share their sampling. It runs
            while a block is open on it, even if nobody started it, and has room for 2,000 blocks.
        synchronize: Wait for torch's CUDA work at both ends, if torch has started CUDA.
        metrics: Further names from `gpuprobe.CATALOG`, for `mean`, `peak` and `change`.
        health: Also watch for what spoils a benchmark: throttling, Xids and other processes.

    Returns:
        A context manager and decorator, which has its results after the block. A GPU that fails is
        named in `.errors`, and never fails the block.
    """
    more: tuple[str, ...] = ()
    if metrics is not None and (names := [metrics] if isinstance(metrics, str) else [*metrics]):
        more = choose_metrics(names)
    if callable(devices):
        raise TypeError("As a decorator, measure needs its brackets: @gpuprobe.measure()")
    if sampler is not None:
        if not isinstance(sampler, Sampler):
            raise TypeError(f"`sampler` is a gpuprobe.Sampler, not {sampler!r:.80}.")
        if interval is not None:
            raise ValueError("The sampler has its own interval. Leave out one of the two.")
        if more and (absent := [name for name in more if name not in sampler.metrics]):
            raise ValueError(f"The sampler does not read {absent[0]}. Add it to its metrics.")
    return Measurement(reusable(devices), interval, sampler, synchronize, more, bool(health))


def with_quick_intervals(metrics: tuple[str, ...], interval: Any) -> Any:
    """A mean or a peak needs more samples than a display does. `interval` is the caller's."""
    if not metrics or not (interval is None or hasattr(interval, "keys")):
        return interval
    quick = (CATALOG[name] for name in metrics if not CATALOG[name].is_slow)
    usual = {each.name: min(each.interval, 0.1) for each in quick if each.kind != "counter"}
    return {**usual, **(interval or {})}


def synchronize_torch(selection: Selection) -> None:
    if (current := started_torch_device()) is None:
        return
    cuda = sys.modules["torch.cuda"]
    for ordinal in selection.columns:
        # On a GPU that torch has not used, this would make a context and take memory.
        if ordinal == current or cuda.memory_reserved(ordinal):
            cuda.synchronize(ordinal)
