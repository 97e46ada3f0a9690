"""gpuprobe.pynvml beside pynvml: the hot getters, then every function."""

from __future__ import annotations

import ctypes
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import pynvml

import gpuprobe.pynvml as dropin

from .drivers import INSTANT, Driver
from .harness import OURS, PYNVML, Bench, Result
from .nvml_cases import CASES, ONLINE, usual_arguments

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


class _Unanimous:
    """A library whose every function does nothing, and returns one status."""

    def __init__(self, status: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path, source = Path(folder, "answer.so"), f"int answer() {{ return {status}; }}"
            subprocess.run(
                ["cc", "-shared", "-O2", "-xc", "-", "-o", path], input=source.encode(), check=True
            )
            self._library = ctypes.CDLL(str(path))

    def __getattr__(self, symbol: str) -> Any:
        return self._library["answer"]


def _least_gain(bench: Bench, title: str, status: int) -> Result:
    library = _Unanimous(status)
    with ExitStack() as patches:
        for module in (dropin, pynvml):
            names = {"nvmlLib": library, "_nvmlGetFunctionPointer_cache": {}}
            patches.enter_context(mock.patch.dict(vars(module), names))
        patches.enter_context(mock.patch("gpuprobe.pynvml._driver._references", [None] * 100_000))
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
    arguments = CASES[name][0](module) if name in CASES else usual_arguments(module, name)
    names = {"function": getattr(module, name), "arguments": arguments}
    return timeit.Timer("try: function(*arguments)\nexcept Exception: pass", globals=names)
