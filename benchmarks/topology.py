"""What it takes to choose among linked GPUs, and to ask for the topology."""

from __future__ import annotations

import statistics
import timeit
from collections.abc import Callable, Iterator

import gpuprobe
from gpuprobe import sim
from gpuprobe._claims.choosing import Chooser
from gpuprobe._claims.request import Request
from gpuprobe._waiting import steps

from .drivers import Driver
from .harness import OURS, Bench, Result
from .report import show


def run(bench: Bench, driver: Driver) -> Iterator[Result]:
    yield Result("topology(), after the first", {OURS: _median(gpuprobe.topology, bench)})


def run_without_driver(bench: Bench) -> Iterator[Result]:
    for wiring in ("nvswitch", "pairs", "pcie"):
        with sim.Simulation(sim.Node([sim.GpuSpec("A100")] * 16, wiring=wiring)):
            first, seconds = _choosing(bench)
        result = Result(f"Choosing 8 of 16 GPUs, wired as {wiring}", {OURS: seconds})
        result.notes = (
            "With the reading of the links, from a simulated driver with no latency. A process's "
            f"first choice, which asks about each pair: {show(first, 's')}"
        )
        yield result.at_most("under 5 ms", seconds, 0.005)


def _choosing(bench: Bench) -> tuple[float, float]:
    rooms = {gpu: gpu.free_memory() for gpu in gpuprobe.physical_devices()}
    assert len(rooms) == 16

    def choose() -> object:
        return steps.run(Chooser(Request(8)).choosing(rooms))

    return timeit.timeit(choose, number=1), _median(choose, bench)


def _median(call: Callable[[], object], bench: Bench) -> float:
    return statistics.median(timeit.repeat(call, number=1, repeat=5 * bench.rounds))
