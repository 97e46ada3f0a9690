"""The sampler and its windows, beside a pynvml thread and nvitop's collector."""

from __future__ import annotations

import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

import gpuprobe
from gpuprobe import sim
from gpuprobe._metrics import DEFAULT_INTERVALS

from .drivers import INSTANT, PUBLISHED, Driver
from .harness import OURS, PYNVML, Bench, Result, busy_thread
from .pollers import POLLERS, Poller

_KILOHERTZ = {"memory_used": 0.001}

# In another process, which no GIL of ours can delay. Each spike has a height of its own.
_SPIKES = """
import sys, time, gpuprobe.sim
gpu = gpuprobe.sim.current().gpus[0]
usual = gpu.memory_used
for spike in range(int(sys.argv[1])):
    time.sleep(0.0317)
    gpu.memory_used = usual + 1 + spike
    time.sleep(0.0049)
    gpu.memory_used = usual
"""


def run(bench: Bench, driver: Driver) -> Iterator[Result]:
    yield _window(bench, driver)
    if driver.label == INSTANT:
        return
    has_targets = driver.label == PUBLISHED

    work = f"ticks taken: memory of {gpuprobe.device_count()} GPUs at 1 kHz, beside a busy thread"
    result = Result(work, {who: _ticks_taken(bench, poll) for who, poll in POLLERS.items()}, "%")
    yield result.at_least("95%", result.figures[OURS], 95) if has_targets else result

    if driver.simulation:
        caught = {who: _spikes_caught(bench, poll) for who, poll in POLLERS.items()}
        result = Result("5 ms memory spikes caught, beside a busy thread", caught, "%")
        yield result.at_least("90%", caught[OURS], 90)

    with gpuprobe.Sampler("memory_used") as sampler:
        ours, theirs = (
            "sampler.latest('memory_used', 0)",
            "pynvml.nvmlDeviceGetMemoryInfo(handle).used",
        )
        result = bench.time(
            "latest()", {OURS: ours, PYNVML: theirs}, {**driver.names, "sampler": sampler}
        )
    yield result.expect(PYNVML, 100) if has_targets else result

    slowdowns = {
        who: _slowdown(bench, poll, rounds=bench.rounds * (9 if who == OURS else 1))
        for who, poll in POLLERS.items()
    }
    result = Result("slowdown of a busy thread, every metric at the default rates", slowdowns, "%")
    yield result.at_most("under 1%", slowdowns[OURS], 1) if has_targets else result

    if driver.simulation:
        yield from _scaling(bench)


def _window(bench: Bench, driver: Driver) -> Result:
    with gpuprobe.Sampler() as sampler:
        work = f"opening and closing a window on {len(sampler.devices)} GPUs, driver calls included"
        names = {**driver.names, "sampler": sampler}
        result = bench.time(work, {OURS: "with gpuprobe.measure(sampler=sampler): pass"}, names)
    return (
        result.at_most("under 20 µs", result.figures[OURS] * 1e6, 20)
        if driver.label == INSTANT
        else result
    )


def _ticks_taken(bench: Bench, poll: Poller) -> float:
    with busy_thread():
        began = time.monotonic()
        with poll(_KILOHERTZ) as seen:
            time.sleep(bench.seconds(5))
        ticks = (time.monotonic() - began) / _KILOHERTZ["memory_used"]
    return 100 * len(seen) / ticks


def _spikes_caught(bench: Bench, poll: Poller) -> float:
    usual, spikes = gpuprobe.device(0).memory().used, 5 * bench.rounds
    with busy_thread(), poll(_KILOHERTZ) as seen:
        subprocess.run([sys.executable, "-c", _SPIKES, str(spikes)], check=True)
    return 100 * len(set(seen) - {usual}) / spikes


def _slowdown(bench: Bench, poll: Poller, rounds: int) -> float:
    """The median of pairs of short turns, since the host's own speed moves by far more than 1%."""

    def laps() -> int:
        end = time.monotonic() + bench.seconds(0.1)
        count = 0
        while time.monotonic() < end:
            sum(range(200))
            count += 1
        return count

    def ratio() -> float:
        alone = laps()
        with poll(DEFAULT_INTERVALS):
            return laps() / alone

    return 100 * (1 - statistics.median(ratio() for _ in range(rounds)))


def _scaling(bench: Bench) -> Iterator[Result]:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        few, many = (pool.apply(_at_scale, (gpus, bench.seconds(0.5))) for gpus in (8, 64))
    growth = many["growth"] / 1024
    result = Result("memory gained in ten times the ring's samples, 64 GPUs", {OURS: growth}, "KiB")
    yield result.at_most("under 64 KiB", growth, 64)
    result = Result("CPU time for a sample of 64 GPUs' memory", {OURS: many["sample"]})
    yield result.at_most("at most 8x that of 8 GPUs", many["sample"] / few["sample"], 8)
    result = Result("history() of ten times the samples, 8 GPUs", {OURS: few["long history"]})
    yield result.at_most("at most 10x", few["long history"] / few["short history"], 10)


def _at_scale(gpus: int, seconds: float) -> dict[str, float]:
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    node = sim.Node([sim.GpuSpec(sim.CARDS["H100"])] * gpus)
    capacity, figures = round(seconds * 1000), {}

    def resident() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    def wait_for(samples: int) -> None:
        while sampler.stats().samples < samples:
            time.sleep(0.05)

    with sim.Simulation(node, latencies=sim.PUBLISHED_LATENCIES, count_calls=False):
        with gpuprobe.Sampler("memory_used", 0.001, capacity=capacity) as sampler:
            wait_for(capacity + 1)
            before, began, samples = resident(), time.process_time(), sampler.stats().samples
            wait_for(11 * capacity)
            figures["growth"] = float(resident() - before)
            figures["sample"] = (time.process_time() - began) / (sampler.stats().samples - samples)
        for name, length in (("short history", capacity), ("long history", 10 * capacity)):
            with gpuprobe.Sampler(
                "memory_used", 0.0001, devices=range(8), capacity=length
            ) as sampler:
                wait_for(length)
            figures[name] = min(timeit.repeat(sampler.history, number=20, repeat=20)) / 20
    return figures
