"""gpuprobe.pynvml beside pynvml: the getters that probe.py leaves, then every function."""

from __future__ import annotations

import timeit
from collections.abc import Iterator
from typing import Any

import pynvml

import gpuprobe.pynvml as dropin

from .drivers import INSTANT, Driver
from .harness import OURS, PYNVML, Bench, Result
from .nvml_cases import ONLINE, Unanimous, first_arguments

_OTHERS = [
    "GetTotalEnergyConsumption(handle)",
    "GetClockInfo(handle, 1)",
    "GetCount()",
    "GetHandleByIndex(0)",
    "GetComputeRunningProcesses(handle)",
]
# pynvml hides the driver's failure in the first three, and has an undefined name in the last.
_DELIBERATE = [
    "nvmlDeviceSetPowerManagementLimit_v2",
    "nvmlDeviceGetClockOffsets",
    "nvmlDeviceSetClockOffsets",
    "nvmlVgpuInstanceGetAccountingPids",
]
_NO_SLOWER = 1 / 1.1


def run(bench: Bench, driver: Driver) -> Iterator[Result]:
    if (
        driver.label != INSTANT
    ):  # Never on a real driver: this calls setters, if only on a stand-in.
        return
    for call in _OTHERS:
        ours = f"dropin.nvmlDevice{call}".replace("handle", "our_handle")
        statements = {OURS: ours, PYNVML: f"pynvml.nvmlDevice{call}"}
        yield bench.time(f"nvmlDevice{call}", statements, driver.names)
    yield _least_gain(bench, "succeeding", status=0)
    yield _least_gain(bench, "failing", status=3)


def run_without_driver(bench: Bench) -> Iterator[Result]:
    modules = {OURS: "gpuprobe.pynvml", PYNVML: "pynvml"}
    yield bench.time_imports("import gpuprobe.pynvml", modules).expect(PYNVML, _NO_SLOWER)


def _least_gain(bench: Bench, title: str, status: int) -> Result:
    with Unanimous(status).behind(dropin, pynvml):
        # That one returns an address, which a library that fails everything would make up.
        names = [name for name in ONLINE if not (status and name == "nvmlErrorString")]
        outcomes = {name: {_outcome(module, name) for module in (dropin, pynvml)} for name in names}
        # Only like work is compared: where one raises and the other does not, it is left out.
        unlike = [name for name, seen in outcomes.items() if len(seen) > 1]
        if unexpected := set(unlike) - set(_DELIBERATE):
            raise AssertionError(f"The two modules end differently in {sorted(unexpected)}.")
        results = [_compare(bench, name) for name in names if name not in unlike]
    worst = min(results, key=lambda result: result.speedup(PYNVML))
    worst.work = f"the least gain of {len(results)} functions, {title}: {worst.work}"
    worst.notes = f"Left out, as they differ on purpose: {', '.join(unlike)}" if unlike else ""
    return worst.expect(PYNVML, _NO_SLOWER)


def _outcome(module: Any, name: str) -> str:
    try:
        getattr(module, name)(*first_arguments(module, name))
    except Exception as error:
        if module is dropin and not isinstance(error, dropin.NVMLError):
            raise
        return type(error).__name__
    return "returns"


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
    names["NVMLError"] = module.NVMLError
    return timeit.Timer("try: function(*arguments)\nexcept NVMLError: pass", globals=names)
