"""The probe's single calls, its snapshot and its import."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator

import gpuprobe

from .drivers import INSTANT, PUBLISHED, Driver
from .harness import OURS, PYNVML, Bench, Result, busy_thread

BINDINGS = "cuda.bindings"

_FREE = {
    PYNVML: "pynvml.nvmlDeviceGetMemoryInfo(handle).free",
    BINDINGS: "bindings.device_get_memory_info_v2(pointer).free",
}
_POWER = {
    PYNVML: "pynvml.nvmlDeviceGetPowerUsage(handle)",
    BINDINGS: "bindings.device_get_power_usage(pointer)",
}
_UUID = {PYNVML: "pynvml.nvmlDeviceGetUUID(handle)", BINDINGS: "bindings.device_get_uuid(pointer)"}

# Our statement, the peers' statements, and the targets with no latency.
_SINGLE_CALLS: list[tuple[str, dict[str, str], dict[str, float]]] = [
    ("gpu.free_memory()", _FREE, {PYNVML: 7, BINDINGS: 1}),
    ("gpu.power()", _POWER, {PYNVML: 7, BINDINGS: 1}),
    ("gpu.memory().free", _FREE, {PYNVML: 5}),
    ("gpuprobe.get_free_memory_bytes(0)", _FREE, {PYNVML: 6}),
    ("gpuprobe.get_device_uuid(0)", _UUID, {PYNVML: 6}),
]

_SWEEP = {
    OURS: "gpuprobe.snapshot(['memory_used', 'gpu_util', 'power', 'temperature'])",
    PYNVML: """[(
        pynvml.nvmlDeviceGetMemoryInfo(h).used, pynvml.nvmlDeviceGetUtilizationRates(h).gpu,
        pynvml.nvmlDeviceGetPowerUsage(h), pynvml.nvmlDeviceGetTemperature(h, 0),
    ) for h in handles]""",
    BINDINGS: """[(
        bindings.device_get_memory_info_v2(p).used, bindings.device_get_utilization_rates(p).gpu,
        bindings.device_get_power_usage(p), bindings.device_get_temperature_v(p, 0),
    ) for p in pointers]""",
}


def run(bench: Bench, driver: Driver) -> Iterator[Result]:
    def time(work: str, statements: dict[str, str]) -> Result:
        present = "bindings" in driver.names
        taking_part = {who: code for who, code in statements.items() if present or who != BINDINGS}
        return bench.time(work, taking_part, driver.names)

    for ours, peers, targets in _SINGLE_CALLS:
        result = time(ours.removeprefix("gpuprobe."), {OURS: ours, **peers})
        for peer, factor in targets.items() if driver.label == INSTANT else ():
            result.expect(peer, factor)
        yield result

    sweep = f"snapshot, 4 metrics of {gpuprobe.device_count()} GPUs"
    yield time(sweep, _SWEEP)
    if driver.label == INSTANT:
        return
    with busy_thread():
        result = time(f"{sweep}, beside a busy thread", _SWEEP)
    yield result.expect(PYNVML, 15) if driver.label == PUBLISHED else result

    yield _init_per_call(bench, driver)


def _init_per_call(bench: Bench, driver: Driver) -> Result:
    """In a process of its own: while anyone holds NVML, init and shutdown only move a counter."""
    work = "free memory, against pynvml with init and shutdown per call"
    ours = bench.time(work, {OURS: "gpuprobe.get_free_memory_bytes(0)"}, driver.names)
    code = f"""
import pynvml, statistics, timeit
def query():
    pynvml.nvmlInit()
    pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID({gpuprobe.device(0).uuid!r})).free
    pynvml.nvmlShutdown()
print(statistics.median(timeit.repeat(query, number=1, repeat={bench.rounds})))"""
    ours.figures[PYNVML] = float(subprocess.check_output([sys.executable, "-c", code]))
    return ours


def run_without_driver(bench: Bench) -> Iterator[Result]:
    yield bench.time_imports("import gpuprobe", {OURS: "gpuprobe", PYNVML: "pynvml"}).expect(
        PYNVML, 3
    )
