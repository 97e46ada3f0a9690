"""A memory report of a GPU that eight processes share."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack

import gpuprobe

from .drivers import Driver
from .harness import OURS, Bench, Result


def run(bench: Bench, driver: Driver) -> Iterator[Result]:
    if not driver.simulation:
        yield bench.time("memory_report()", {OURS: "gpuprobe.memory_report(gpu)"}, driver.names)
        return
    card = driver.simulation.gpus[-1]  # An idle one.
    names = {**driver.names, "gpu": gpuprobe.physical_devices()[-1]}
    with ExitStack() as stack:
        stack.callback(card.clear_processes)
        card.add_process(os.getpid(), "8GiB")
        for _ in range(7):  # Real ones, whose users are looked up.
            child = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
            card.add_process(child.pid, "8GiB")
        work = "memory_report() with 8 processes"
        result = bench.time(work, {OURS: "gpuprobe.memory_report(gpu)"}, names)
    yield result.at_most("under 1 ms", result.figures[OURS], 1e-3)
