"""One polling job done three ways. Each gives a list that gains cuda:0's memory at each pass."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from typing import Any

import pynvml

import gpuprobe

from .harness import OURS, PYNVML

Intervals = Mapping[str, float]
Poller = Callable[[Intervals], AbstractContextManager[list[float]]]


@contextmanager
def _with_gpuprobe(intervals: Intervals) -> Iterator[list[float]]:
    seen: list[float] = []
    with gpuprobe.Sampler(intervals, intervals) as sampler:
        yield seen
    seen += sampler.history()["memory_used"][:, 0].tolist()


def _memory(handle: Any) -> Any:
    return pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2).used


# The metrics that are left out share a call with one of these.
_GETTERS: dict[str, Callable[[Any], Any]] = {
    "memory_used": _memory,
    "gpu_util": pynvml.nvmlDeviceGetUtilizationRates,
    "power": pynvml.nvmlDeviceGetPowerUsage,
    "energy": pynvml.nvmlDeviceGetTotalEnergyConsumption,
    "temperature": lambda handle: pynvml.nvmlDeviceGetTemperature(handle, 0),
    "sm_clock": lambda handle: pynvml.nvmlDeviceGetClockInfo(handle, 1),
    "memory_clock": lambda handle: pynvml.nvmlDeviceGetClockInfo(handle, 2),
}


@contextmanager
def _with_pynvml(intervals: Intervals) -> Iterator[list[float]]:
    handles = [pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid) for gpu in gpuprobe.devices()]
    periods = {name: -1 for name in intervals if name in _GETTERS}
    tick, seen, done = min(intervals.values()), list[float](), threading.Event()

    def poll() -> None:
        """On the sampler's own grid, so that both make the same calls."""
        began = time.monotonic()
        while not done.is_set():
            ticks = int((time.monotonic() - began) / tick)
            for name, last in periods.items():
                if (period := int((ticks + 0.5) * tick / intervals[name])) > last:
                    periods[name] = period
                    values = [_GETTERS[name](handle) for handle in handles]
                    seen.extend(values[:1] if name == "memory_used" else ())
            done.wait(max(0, began + (ticks + 1) * tick - time.monotonic()))

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield seen
    finally:
        done.set()
        thread.join()


@contextmanager
def _with_nvitop(intervals: Intervals) -> Iterator[list[float]]:
    """Its collector always reads every metric and the processes, at one interval."""
    import nvitop

    collector = nvitop.ResourceMetricCollector(
        nvitop.Device.cuda.all(), interval=min(intervals.values())
    )
    seen: list[float] = []
    take, busy = collector.take_snapshots, threading.Lock()

    def take_and_note() -> Any:
        with busy:
            snapshots = take()
        seen.append(snapshots.devices[0].memory_used)
        return snapshots

    collector.take_snapshots = take_and_note
    with collector("benchmark"):
        yield seen
    with busy:  # Its thread must not run on into the next contender's turn.
        pass


POLLERS: dict[str, Poller] = {OURS: _with_gpuprobe, PYNVML: _with_pynvml}
if find_spec("nvitop"):
    POLLERS["nvitop"] = _with_nvitop
