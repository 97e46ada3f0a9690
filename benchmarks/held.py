"""The share of the time for which the defaults hold the driver. Only the simulator can tell."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack

import gpuprobe
from gpuprobe import sim

from .drivers import H100, Driver
from .harness import OURS, Bench, Result

_WITH = """
import sys, time, gpuprobe
with gpuprobe.{}():
    print("started", file=sys.stderr, flush=True)
    time.sleep(600)
"""
# Each says something on standard error once it is running.
_PROGRAMS = {
    "Sampler()": ["-c", _WITH.format("Sampler")],
    "Timeline()": ["-c", _WITH.format("Timeline")],
    "gpuprobe record": ["-m", "gpuprobe", "record", "-o", "-"],
    "gpuprobe export": ["-m", "gpuprobe", "export", "--listen", "127.0.0.1:0"],
}


def run(bench: Bench, driver: Driver) -> Iterator[Result]:
    if driver.label != H100 or not driver.simulation:
        return
    uuids = [gpu.uuid for gpu in gpuprobe.devices()]
    everything = {"CUDA_VISIBLE_DEVICES": ",".join(uuids)}
    layouts = {f"one process on {len(uuids)} GPUs": [everything]}
    if bench.rounds > 1:
        each = [{"CUDA_VISIBLE_DEVICES": uuid} for uuid in uuids]
        layouts[f"{len(uuids)} processes with one GPU each"] = each
    cases = [(f"{name}, {who}", name, layouts[who]) for name in _PROGRAMS for who in layouts]
    if bench.rounds > 1:
        ranks = [everything | _as_torchrun(rank, len(uuids)) for rank in range(len(uuids))]
        who = f"{len(uuids)} ranks each with a default Timeline(), all GPUs visible"
        cases.append((who, "Timeline()", ranks))
    for who, name, variables in cases:
        share = _share_held(driver.simulation, _PROGRAMS[name], variables, bench.seconds(10))
        yield Result(f"the driver is held by {who}", {OURS: share}, "%").at_most("4%", share, 4)


def _as_torchrun(rank: int, ranks: int) -> dict[str, str]:
    numbers = {"LOCAL_RANK": rank, "RANK": rank, "LOCAL_WORLD_SIZE": ranks, "WORLD_SIZE": ranks}
    return {name: str(number) for name, number in numbers.items()}


def _share_held(
    machine: sim.Simulation, arguments: list[str], variables: list[dict[str, str]], seconds: float
) -> float:
    with ExitStack() as stack:
        children = []
        for own in variables:
            child = subprocess.Popen(
                [sys.executable, *arguments],
                env={**os.environ, **own},
                cwd=tempfile.gettempdir(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
            )
            children.append(stack.enter_context(child))
            stack.callback(child.kill)
        said = [child.stderr and child.stderr.readline() for child in children]
        held, began = machine.seconds_held, time.monotonic()
        time.sleep(seconds)
        share = 100 * (machine.seconds_held - held) / (time.monotonic() - began)
        if any(child.poll() is not None for child in children):
            raise RuntimeError(f"A program has ended, so its share would mean nothing: {said}")
    return share
