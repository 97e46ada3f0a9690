"""How calls scale across threads, on a free-threaded Python."""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
import timeit
from collections.abc import Iterator

import gpuprobe.pynvml as dropin

from .drivers import Driver
from .harness import OURS, PYNVML, Bench, Result

_STATEMENTS = {
    OURS: "gpu.power()",
    "gpuprobe.pynvml": "dropin.nvmlDeviceGetPowerUsage(our_handle)",
    PYNVML: "pynvml.nvmlDeviceGetPowerUsage(handle)",
}


def is_free_threaded() -> bool:
    return not getattr(sys, "_is_gil_enabled", lambda: True)()


def run(bench: Bench, driver: Driver) -> Iterator[Result]:
    if not is_free_threaded():
        return
    gpus = driver.names["gpuprobe"].devices()
    for count in (count for count in (1, 2, 4, 8) if count <= min(len(gpus), os.cpu_count() or 1)):
        names = [
            {
                **driver.names,
                "dropin": dropin,
                "gpu": gpu,
                "handle": handle,
                "our_handle": dropin.nvmlDeviceGetHandleByUUID(gpu.uuid),
            }
            for gpu, handle in zip(gpus[:count], driver.names["handles"], strict=False)
        ]
        contenders = {
            who: functools.partial(
                _rate, [timeit.Timer(statement, globals=own) for own in names], bench.seconds(0.05)
            )
            for who, statement in _STATEMENTS.items()
        }
        yield Result(
            f"power, {count} threads on a GPU each", bench.in_turns(contenders), "million calls/s"
        )


def _rate(timers: list[timeit.Timer], seconds: float) -> float:
    calls, began = [], time.perf_counter()

    def work(timer: timeit.Timer) -> None:
        while time.perf_counter() < began + seconds:
            timer.timeit(500)
            calls.append(500)

    threads = [threading.Thread(target=work, args=[timer]) for timer in timers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return sum(calls) / (time.perf_counter() - began) / 1e6
