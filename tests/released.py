"""What a program sees of each kind of result that can be pickled.

Run on 12028f6, this file wrote cases/released/, and on 9db1d55 and b6a21a9 the folders of those
names in it. Those files are never written again.
"""

import json
import pickle
import sys
import time
from pathlib import Path

import gpuprobe
from gpuprobe import sim

RESULTS = """seconds peak_memory memory_change energy energy_source mean_power peak_power
    mean_utilization peak_utilization too_short stale devices""".split()  # noqa: SIM905
OF_A_SPAN = """name count open seconds mean_seconds too_short partial peak_memory energy mean_power
    mean_utilization""".split()  # noqa: SIM905


def _released(scalars):
    return {key: value for key, value in scalars.items() if key.split("/")[-1] in OF_A_SPAN}


def observe(value):
    """As plain data, without asking a driver."""
    if isinstance(value, gpuprobe.Device):
        return [value.uuid, value.name, observe(value.parent)]
    if isinstance(value, gpuprobe.Measurement):
        table = str(value).splitlines()
        end = -1 if "NVML" in table[1] else None  # A column that came after the released ones.
        rows = [line.split()[:end][-12:] for line in table if line.lstrip().startswith("cuda:")]
        return {"rows": rows, **{name: observe(getattr(value, name)) for name in RESULTS}}
    if type(value).__name__ == "TimelineSummary":
        return observe([value.seconds, value.events, dict(value), _released(value.scalars())])
    if type(value).__name__ == "SpanSummary":
        further = [
            value.mean("temperature"),
            value.peak("temperature"),
            value.change("pcie_replays"),
        ]
        return observe([further, {name: getattr(value, name) for name in OF_A_SPAN}])
    if type(value).__name__ == "Topology":
        return observe(
            [value.devices, value.cpus, value.numa_nodes, value.nics, value.to_dict()["links"]]
        )
    if isinstance(value, gpuprobe.Snapshot):
        errors = [[*key, type(error).__name__, error.code] for key, error in value.errors.items()]
        return observe([dict(value), value.devices, value.unified_memory, errors])
    if isinstance(value, gpuprobe.History):
        return observe([dict(value), value.lost])
    if isinstance(value, gpuprobe.PerDevice):
        return observe([list(value), value[1], value[value.devices[0]], value.devices])
    if isinstance(value, gpuprobe.SamplerStats):
        names = ("samples", "missed_ticks", "overwritten", "age", "stale", "errors", "last_error")
        return {name: observe(getattr(value, name)) for name in names}
    if type(value).__name__ in ("Health", "HealthReport", "Event"):
        return observe([str(value), value.to_dict()])
    if isinstance(value, gpuprobe.Memory):
        return [value.total, value.free, value.used, value.reserved, value.unified]
    if isinstance(value, Exception):
        return [type(value).__name__, value.code, str(value)]
    if isinstance(value, dict):
        return {key: observe(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [observe(each) for each in value]
    if isinstance(value, frozenset):
        return sorted(value)
    if hasattr(value, "tolist"):
        return observe(value.tolist())
    return "NaN" if value != value else value


def _results():
    with sim.Simulation("unified"):
        yield "unified snapshot", gpuprobe.snapshot(["power", "memory_total"])
    with sim.Simulation("mig"):
        yield "slice", gpuprobe.device(1)
        yield "snapshot of slices", gpuprobe.snapshot()
    with sim.Simulation() as machine:
        gpu, card = gpuprobe.device(1), machine.gpus[1]
        yield "device", gpu
        yield "readings", [gpu.memory(), gpu.utilization(), gpu.clocks(), gpu.processes()]
        machine.gpus[2].lost = True
        yield "snapshot", gpuprobe.snapshot(devices=[2, 1, 1])
        with gpuprobe.measure([3, 1, 2], 0.01) as m:
            for card.memory_used, card.power in ((75 << 30, 650), (9 << 30, 80)):
                time.sleep(0.15)
        yield "measurement", m
        yield "per device", m.peak_memory
        with gpuprobe.Sampler("power", 0.01, devices=[2, 1], capacity=4) as sampler:
            with gpuprobe.measure(sampler=sampler) as shared:
                card.memory_used, card.power = 11 << 30, 300
                time.sleep(0.06)
            yield "measurement on a shared sampler", shared
        yield "history", sampler.history()
        yield "stats", sampler.stats()
        with gpuprobe.measure([0, 1]) as stale:
            machine.hang()
        machine.heal()
        yield "stale measurement", stale
        if hasattr(gpuprobe, "health"):
            yield from _results_since_9db1d55(machine)
    if hasattr(gpuprobe, "Timeline"):
        with sim.Simulation() as machine:
            yield from _results_since_b6a21a9(machine)


def _results_since_9db1d55(machine):
    machine.set_latency("nvmlDeviceGetTotalEnergyConsumption", 0.02)
    with gpuprobe.measure([4, 1], metrics=["sm_clock", "energy"], health=True) as m:
        machine.gpus[4].raise_xid(31)
        machine.gpus[4].clock_reasons = 0x20
        time.sleep(0.3)
    yield "measurement with health", m
    yield "event", m.events[0]
    yield "health", gpuprobe.health([4, 2, 1])


def _results_since_b6a21a9(machine):
    yield "topology", gpuprobe.topology([5, 1])
    machine.gpus[1].energy_gain, machine.gpus[0].power = 0.5, 2000
    with gpuprobe.measure([0, 1], health=True) as m:
        time.sleep(1.2)
    yield "measurement with doubts", m
    yield "doubts", [m, [*map(len, m.doubts)], [*map(len, m.warnings)]]
    with gpuprobe.Timeline(devices=[3, 1], metrics=["temperature", "pcie_replays"]) as timeline:
        with gpuprobe.span("long"):
            time.sleep(1.1)
            machine.gpus[3].pcie_replays += 2
            machine.gpus[1].raise_xid(79)
            machine.gpus[1].lost = True
            time.sleep(1.1)
        with gpuprobe.span("short"):
            time.sleep(0.02)
    yield "timeline", timeline.summary()
    yield "span", timeline.summary()["long"]


if __name__ == "__main__":
    folder, results = Path(sys.argv[1]), dict(_results())
    for protocol in (2, 5):
        (folder / f"results-{protocol}.pickle").write_bytes(pickle.dumps(results, protocol))
    loaded = pickle.loads(pickle.dumps(results))  # A device then no longer knows its index.
    seen = {
        "about": f"Generated by tests/released.py on {sys.argv[2]}.",
        "results": observe(loaded),
    }
    (folder / "results.json").write_text(json.dumps(seen) + "\n")
