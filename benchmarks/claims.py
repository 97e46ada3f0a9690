"""How long a GPU lies idle between the end of one claim and the start of the next."""

from __future__ import annotations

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

from .drivers import Driver
from .harness import OURS, Bench, Result, percentile

# By how the GPU is claimed: what share of its free memory is asked for, and whether as a booking.
_KINDS = {"an idle GPU": (None, False), "a booking": (0.75, True)}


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
