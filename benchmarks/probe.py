"""Single calls of the probe and of the drop-in, a snapshot, and the import."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

import gpuprobe

from .drivers import INSTANT, Driver
from .harness import BINDINGS, OURS, PYNVML, Bench, Result

_FREE = {
    PYNVML: "pynvml.nvmlDeviceGetMemoryInfo(handle).free",
    BINDINGS: "bindings.device_get_memory_info_v2(pointer).free",
}
_POWER = {
    PYNVML: "pynvml.nvmlDeviceGetPowerUsage(handle)",
    BINDINGS: "bindings.device_get_power_usage(pointer)",
}
_UUID = {PYNVML: "pynvml.nvmlDeviceGetUUID(handle)", BINDINGS: "bindings.device_get_uuid(pointer)"}

# The drop-in's six most used calls. Power is at the floor for a Python function, and memory at that
# for one that must make a ctypes struct.
_GAINS = {"GetPowerUsage(handle)": 3.3, "GetMemoryInfo(handle).free": 3.5}
_DROPIN = [
    (call, {PYNVML: f"pynvml.nvmlDevice{call}"}, _GAINS.get(call, 4))
    for call in (
        "GetMemoryInfo(handle).free",
        "GetUtilizationRates(handle).gpu",
        "GetPowerUsage(handle)",
        "GetTemperature(handle, 0)",
        "GetUUID(handle)",
        "GetName(handle)",
    )
]

# Our statement, the peers' statements, and the targets with no latency.
_SINGLE_CALLS: list[tuple[str, dict[str, str], dict[str, float]]] = [
    ("gpu.free_memory()", _FREE, {PYNVML: 7, BINDINGS: 1}),
    ("gpu.power()", _POWER, {PYNVML: 6, BINDINGS: 1}),
    ("gpu.memory().free", _FREE, {PYNVML: 5}),
    ("gpuprobe.get_free_memory_bytes(0)", _FREE, {PYNVML: 6}),
    ("gpuprobe.get_device_uuid(0)", _UUID, {PYNVML: 6}),
    ("gpu.read('power')", _POWER, {BINDINGS: 1 / 1.2}),
    *(
        (f"dropin.nvmlDevice{call}".replace("handle", "our_handle"), peers, {PYNVML: factor})
        for call, peers, factor in _DROPIN
    ),
]

SWEEP = {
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
    def present(statements: dict[str, str]) -> dict[str, str]:
        return {
            who: code
            for who, code in statements.items()
            if who != BINDINGS or "bindings" in driver.names
        }

    # All in the same rounds, so that a peer's call has one figure however many of ours it meets.
    statements = [
        code for ours, peers, _ in _SINGLE_CALLS for code in (ours, *present(peers).values())
    ]
    seconds = bench.time("", {code: code for code in statements}, driver.names).figures
    gains: list[float] = []
    for ours, peers, targets in _SINGLE_CALLS:
        figures = {who: seconds[code] for who, code in {OURS: ours, **present(peers)}.items()}
        result = Result(ours.removeprefix("gpuprobe."), figures)
        result.notes = "Ours is a cached fact" * ("uuid" in ours)
        for peer, factor in targets.items() if driver.label == INSTANT else ():
            result.expect(peer, factor)
        gains += [result.speedup(PYNVML)] * ours.startswith("dropin")
        yield result
    if driver.label == INSTANT:
        mean = statistics.geometric_mean(gains)
        yield Result("the drop-in's six, geometric mean", {}).at_least("5x pynvml", mean, 5)
        floor = {OURS: "dropin.c_nvmlMemory_t().free"}
        yield bench.time("making the drop-in's struct for memory, alone", floor, driver.names)

    yield bench.time(
        f"snapshot, 4 metrics of {gpuprobe.device_count()} GPUs", present(SWEEP), driver.names
    )


def run_without_driver(bench: Bench) -> Iterator[Result]:
    yield bench.time_imports("import gpuprobe", {OURS: "gpuprobe", PYNVML: "pynvml"}).expect(
        PYNVML, 3
    )
