"""Timing contenders in turns, so that a change in the machine's mood strikes them all alike."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

OURS = "gpuprobe"
PYNVML = "pynvml"
BINDINGS = "cuda.bindings"
ZEUS = "zeus"
CACHED_PYNVML = "pynvml behind a cache"


@dataclass
class Target:
    text: str
    measured: float
    met: bool


@dataclass
class Result:
    """One piece of work. `figures` holds each contender's median, in `unit`."""

    work: str
    figures: dict[str, float]
    unit: str = "s"
    driver: str = ""
    targets: list[Target] = field(default_factory=list)
    notes: str = ""
    is_charted: bool = False

    def speedup(self, peer: str) -> float:
        return self.figures[peer] / self.figures[OURS]

    def expect(self, peer: str, factor: float) -> Result:
        """Sets the target of being `factor` times as fast as `peer`, if that took part."""
        if peer in self.figures:
            self.at_least(f"{factor:.3g}x {peer}", self.speedup(peer), factor)
        return self

    def judged_if(self, is_judged: bool) -> Result:
        """Targets are set for one driver, and mean nothing on another."""
        self.targets *= is_judged
        return self

    def at_least(self, text: str, measured: float, limit: float) -> Result:
        self.targets.append(Target(text, measured, bool(measured >= limit)))
        return self

    def at_most(self, text: str, measured: float, limit: float) -> Result:
        self.targets.append(Target(text, measured, bool(measured <= limit)))
        return self


@dataclass(frozen=True)
class Bench:
    """`turn` is about how many seconds each contender gets in each round."""

    rounds: int = 21
    turn: float = 0.02

    def seconds(self, full: float) -> float:
        """How long to run something that a full benchmark runs for `full` seconds."""
        return full * self.turn / Bench.turn

    def in_turns(self, contenders: Mapping[str, Callable[[], float]]) -> dict[str, float]:
        samples: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(self.rounds):
            for name, take in contenders.items():
                samples[name].append(take())
        return {name: statistics.median(taken) for name, taken in samples.items()}

    def time(self, work: str, statements: Mapping[str, str], names: dict[str, Any]) -> Result:
        """Seconds per statement, the loop's own few nanoseconds included."""
        timers = {who: self._timer(statement, names) for who, statement in statements.items()}
        return Result(work, self.in_turns(timers))

    def each_call(self, call: Callable[[], object]) -> list[float]:
        """The seconds of each call in one turn, for work whose tail matters."""
        times: list[float] = []
        end = time.perf_counter() + self.turn
        while (began := time.perf_counter()) < end or not times:
            call()
            times.append(time.perf_counter() - began)
        return times

    def time_imports(self, work: str, modules: Mapping[str, str]) -> Result:
        timers = {who: import_timer(module) for who, module in modules.items()}
        return Result(work, self.in_turns(timers))

    def _timer(self, statement: str, names: dict[str, Any]) -> Callable[[], float]:
        timer = timeit.Timer(statement, globals=names)
        timer.timeit(1)
        count = 3
        while timer.timeit(count) < self.turn / 2:
            count *= 2
        return lambda: timer.timeit(count) / count


def import_timer(module: str) -> Callable[[], float]:
    code = f"from time import perf_counter as t; s = t(); import {module}; print(t() - s)"

    def take() -> float:
        # Away from the checkout, so that the installed package is the one timed.
        return float(
            subprocess.check_output([sys.executable, "-c", code], cwd=tempfile.gettempdir())
        )

    take()  # Writes the bytecode.
    return take


def percentile(times: list[float], rank: int) -> float:
    return sorted(times)[min(len(times) - 1, len(times) * rank // 100)]


class Spinner:
    """Pure Python work that never gives up the GIL by itself."""

    def __init__(self) -> None:
        self.laps = 0
        self.running = True

    def spin(self) -> None:
        while self.running:
            for _ in range(1000):
                pass
            self.laps += 1


@contextmanager
def busy_thread() -> Iterator[Spinner]:
    spinner = Spinner()
    thread = threading.Thread(target=spinner.spin)
    thread.start()
    try:
        yield spinner
    finally:
        spinner.running = False
        thread.join()
