"""How long a GPU lies idle between two claims, and what a burst of bookings costs a server."""

from __future__ import annotations

import asyncio
import itertools
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from unittest import mock

import gpuprobe
from gpuprobe import aio

from .drivers import Driver
from .harness import OURS, Bench, Result, percentile

# By how the GPU is claimed: what share of its free memory is asked for, and whether as a booking.
_KINDS = {"an idle GPU": (None, False), "a booking": (0.75, True)}
_BURST = 500


def run(bench: Bench, driver: Driver) -> Iterator[Result]:
    gpu = max(gpuprobe.devices(), key=gpuprobe.Device.free_memory)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, GPUPROBE_CLAIMS=folder),
    ):
        for kind, (part, share) in _KINDS.items():
            if not share and gpu.processes():
                continue  # Even the emptiest GPU is in use, so it would never be idle.
            free = part and part * gpu.free_memory()
            waits = _hand_over(gpu, free, share, 3 * bench.rounds)
            median, tail = statistics.median(waits), percentile(waits, 95)
            result = Result(f"From a release to another process's claim of {kind}", {OURS: median})
            result.notes = f"95th percentile: {tail * 1000:.1f} ms"
            yield result.at_most("under 50 ms", median, 0.05)
        yield from _bursts(bench)


def _bursts(bench: Bench) -> Iterator[Result]:
    few = max(10, round(bench.seconds(_BURST)))  # Fewer in a quick run.
    asyncio.run(_burst(2))  # For the imports.
    runs = [asyncio.run(_burst(few)) for _ in range(3)]
    seconds, stall = map(statistics.median, zip(*runs, strict=True))
    result = Result(f"{few:,} bookings at once on one loop, and their release", {OURS: seconds})
    result.notes = f"Longest stall of the loop: {stall * 1000:.0f} ms"
    yield result.at_most("under 2 s", seconds, 2).at_most("no stall over 0.1 s", stall, 0.1)

    longer, stall = asyncio.run(_burst(10 * few))
    result = Result(f"{10 * few:,} bookings at once on one loop, and their release", {OURS: longer})
    result.notes = f"Longest stall of the loop: {stall * 1000:.0f} ms"
    yield result.at_most(f"at most 13x the time of {few:,}", longer / seconds, 13)


async def _burst(count: int) -> tuple[float, float]:
    """The seconds to hold so many bookings together and end them, and the loop's longest stall."""
    all_in, arrivals = asyncio.Event(), itertools.count(1)

    async def serve() -> None:
        async with aio.claim(free="1MiB", share=True, timeout=600):
            if next(arrivals) == count:
                all_in.set()
            await all_in.wait()

    began = last = time.perf_counter()
    served, stall = asyncio.gather(*(serve() for _ in range(count))), 0.0
    while not served.done():
        await asyncio.sleep(0.001)
        before, last = last, time.perf_counter()
        stall = max(stall, last - before)
    await served
    return last - began, stall


def _hand_over(gpu: gpuprobe.Device, free: float | None, share: bool, times: int) -> list[float]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    waiter = context.Process(target=_wait, args=(theirs, gpu, free, share), daemon=True)
    waiter.start()
    theirs.close()
    ours.recv()
    waits = []
    for _ in range(times):
        with gpuprobe.claim(free=free, share=share, devices=gpu, timeout=30):
            ours.send(True)
            time.sleep(random.uniform(0.1, 0.15))  # To fall anywhere between the waiter's looks.
            released = time.monotonic()
        waits.append(ours.recv() - released)
    ours.send(False)
    waiter.join()
    return waits


def _wait(pipe: Connection, gpu: gpuprobe.Device, free: float | None, share: bool) -> None:
    claim = gpuprobe.claim(free=free, share=share, devices=gpu, timeout=30)
    pipe.send(gpu.free_memory())  # NVML has started.
    while pipe.recv():
        with claim:
            claimed = time.monotonic()
        pipe.send(claimed)
