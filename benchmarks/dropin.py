"""gpuprobe.pynvml beside pynvml: the hot getters, then every function."""

from __future__ import annotations

import statistics
import timeit
from collections.abc import Iterator
from typing import Any

import pynvml

import gpuprobe.pynvml as dropin

from .drivers import INSTANT, Driver
from .harness import OURS, PYNVML, Bench, Result
from .nvml_cases import ONLINE, Unanimous, first_arguments

_WITH_TARGETS = [
    "GetMemoryInfo(handle).free",
    "GetUtilizationRates(handle).gpu",
    "GetPowerUsage(handle)",
    "GetTemperature(handle, 0)",
    "GetUUID(handle)",
    "GetName(handle)",
]
_OTHERS = [
    "GetTotalEnergyConsumption(handle)",
    "GetClockInfo(handle, 1)",
    "GetCount()",
    "GetHandleByIndex(0)",
    "GetComputeRunningProcesses(handle)",
]
# pynvml raises nothing in these: the first returns an address, and the rest hide the failure.
_NO_ERROR_PATH = [
    "nvmlErrorString",
    "nvmlDeviceSetPowerManagementLimit_v2",
    "nvmlDeviceGetClockOffsets",
    "nvmlDeviceSetClockOffsets",
]
_NO_SLOWER = 1 / 1.1


def run(bench: Bench, driver: Driver) -> Iterator[Result]:
    uuid, is_instant = driver.names["gpu"].uuid, driver.label == INSTANT
    names = {**driver.names, "dropin": dropin, "our_handle": dropin.nvmlDeviceGetHandleByUUID(uuid)}
    speedups = []
    for call in [*_WITH_TARGETS, *(_OTHERS if is_instant else ())]:
        ours = f"dropin.nvmlDevice{call}".replace("handle", "our_handle")
        result = bench.time(
            f"nvmlDevice{call}", {OURS: ours, PYNVML: f"pynvml.nvmlDevice{call}"}, names
        )
        if is_instant and call in _WITH_TARGETS:
            speedups.append(result.expect(PYNVML, 4).speedup(PYNVML))
        yield result
    if is_instant:  # Never on a real driver: this calls setters, if only on a library of its own.
        mean = statistics.geometric_mean(speedups)
        yield Result("the first six, geometric mean", {}).at_least("5x pynvml", mean, 5)
        yield _least_gain(bench, "succeeding", status=0)
        yield _least_gain(bench, "failing", status=3)


def run_without_driver(bench: Bench) -> Iterator[Result]:
    modules = {OURS: "gpuprobe.pynvml", PYNVML: "pynvml"}
    yield bench.time_imports("import gpuprobe.pynvml", modules).expect(PYNVML, _NO_SLOWER)


def _least_gain(bench: Bench, title: str, status: int) -> Result:
    with Unanimous(status).behind(dropin, pynvml):
        results = [
            _compare(bench, name) for name in ONLINE if not (status and name in _NO_ERROR_PATH)
        ]
    worst = min(results, key=lambda result: result.speedup(PYNVML))
    worst.work = f"the least gain of {len(results)} functions, {title}: {worst.work}"
    return worst.expect(PYNVML, _NO_SLOWER)


def _compare(bench: Bench, name: str) -> Result:
    """The round with the median ratio. With medians taken apart, the worst of 433 is only noise."""
    ours, theirs = _timer(dropin, name), _timer(pynvml, name)
    rounds = [
        Result(name, {OURS: ours.timeit(50) / 50, PYNVML: theirs.timeit(50) / 50})
        for _ in range(3 * bench.rounds)
    ]
    return sorted(rounds, key=lambda result: result.speedup(PYNVML))[len(rounds) // 2]


def _timer(module: Any, name: str) -> timeit.Timer:
    names = {"function": getattr(module, name), "arguments": first_arguments(module, name)}
    return timeit.Timer("try: function(*arguments)\nexcept Exception: pass", globals=names)
