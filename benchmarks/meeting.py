"""How long workers take to meet in a directory."""

from __future__ import annotations

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.synchronize import Barrier

from gpuprobe.distributed import isolate_cuda_device

from .harness import OURS, Bench, Result


def run_without_driver(bench: Bench) -> Iterator[Result]:
    for size in (8, 64, 256) if bench.rounds > 1 else (8,):
        seconds = statistics.median(_meet(size) for _ in range(min(5, bench.rounds)))
        result = Result(f"{size} workers meet in a local directory", {OURS: seconds})
        yield result.at_most("under 5 s", seconds, 5) if size == 64 else result


def _meet(size: int) -> float:
    """From the moment that all are started, until the last has exited."""
    context = multiprocessing.get_context("fork")
    ready = context.Barrier(size + 1)
    with tempfile.TemporaryDirectory() as store:
        workers = [
            context.Process(target=_work, args=(ready, rank, size, store)) for rank in range(size)
        ]
        for worker in workers:
            worker.start()
        ready.wait()
        began = time.perf_counter()
        for worker in workers:
            worker.join()
        seconds = time.perf_counter() - began
    if any(worker.exitcode for worker in workers):
        raise SystemExit("A worker failed to meet the others.")
    return seconds


def _work(ready: Barrier, rank: int, size: int, store: str) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # It still checks in, and needs no driver.
    ready.wait()
    isolate_cuda_device("worker", rank, size, "benchmark", "trial", store=store)
