"""Brings the pickles of earlier releases up to date. Their figures stay as they were stored.

They name modules that have since moved, and __init__.py sends those names here.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import singledispatch
from math import inf, nan
from types import SimpleNamespace
from typing import Any

from . import _core
from ._catalog import CATALOG
from ._devices.device import make_device
from ._devices.selection import PerDevice, Selection
from ._health.rules import MOST_OVERSHOOT
from ._pickling import State
from ._sampling.sampler import History, SamplerStats
from ._sampling.snapshot import Snapshot
from ._timeline.figures import SpanTotals
from ._timeline.summary import SpanSummary, TimelineSummary
from ._topology.matrix import Topology
from ._usage import conditions
from ._usage.energy import Energy, Metered, energy_of
from ._usage.health_window import HealthResults
from ._usage.measure import Measurement
from ._usage.measurement import WindowResults
from ._usage.sums import METRICS, Sums, Totals
from ._usage.tally import Tally
from ._usage.window import Trouble
from .errors import SILENT

__all__ = [
    "History",
    "Measurement",
    "PerDevice",
    "SamplerStats",
    "Selection",
    "Snapshot",
    "make_device",
]

Closed = Conditions = Watched = SimpleNamespace  # A measurement's parts.
_INSTANT = 2.0**-40  # Seconds that a mean can be multiplied by, and come back unchanged.


@singledispatch
def migrate(target: object, state: State) -> State:
    return state


@migrate.register
def _(target: History, state: State) -> State:
    return {"read_at": {}, "_selection": None, **state}


@migrate.register
def _(target: Topology, state: State) -> State:
    nearest = (() if node is None else (node,) for node in state["numa_nodes"])
    return {"near_numa_nodes": PerDevice(state["_selection"], nearest), **state}


@migrate.register
def _(target: Snapshot, state: State) -> State:
    """Version 1 listed its failures, and did not know its devices' ordinals."""
    if "_failures" in state:
        statuses = [0] * state["_table"].size
        for row, column, status in state.pop("_failures"):
            statuses[row * len(state["devices"]) + column] = status
        state["_notes"] = SimpleNamespace(statuses=statuses, unified=state.pop("_unified"))
        state["_numbering"] = _core.cuda_variables()
    return state


@migrate.register
def _(target: TimelineSummary, state: State) -> State:
    return {
        **state,
        "findings": [],
        "_spans": {name: _span(each) for name, each in state["_spans"].items()},
    }


@migrate.register
def _(target: SpanSummary, state: State) -> State:
    return {
        "name": state["name"],
        "_selection": state["_selection"],
        "_span": _span(state["_figures"]),
    }


def _span(old: State) -> SpanTotals:
    """Version 3 kept only the figures."""

    def sums(gpu: State) -> Sums:
        def tally(name: str, **values: float | None) -> Tally:
            mean, peak, change = (_or_nan(values.get(how)) for how in ("mean", "peak", "change"))
            seconds = _INSTANT if name in gpu["partial"] else 1
            return Tally(peak, mean * seconds, seconds, change, {})

        joules, watts = _or_nan(gpu["energy"]), _or_nan(gpu["mean_power"])
        tallies = {
            "memory_used": tally("memory_used", peak=gpu["peak_memory"]),
            "gpu_util": tally("gpu_util", mean=gpu["mean_utilization"]),
            **{name: tally(name, **values) for name, values in gpu["metrics"].items()},
        }
        source = "counter" if joules == joules else "none"
        energy = Energy(joules, watts, nan, source, "energy" in gpu["partial"])
        return Sums(1, tallies, energy, conditions.conditions_of({}, 1))

    more = tuple(old["devices"][0]["metrics"]) if old["devices"] else ()
    totals = Totals(old["seconds"], tuple(old["too_short"]), more, [*map(sums, old["devices"])])
    return SpanTotals(old["count"], old["open"], old["mean_seconds"], totals, old["devices"])


def _or_nan(value: float | None) -> float:
    return nan if value is None else value


@migrate.register
def _(target: Measurement, state: State) -> State:
    if not (old := state.get("_closed")):
        return {}
    if hasattr(old, "was_cut_short"):
        old.metrics, old._results = (), [*_results_of_version_1(old)]
    health = _health(old) if getattr(old, "watched", None) else None
    devices = []
    for column, gpu in enumerate(old._results):
        tallies = {name: _tally(name, each, old.seconds) for name, each in gpu.tallies.items()}
        sums = Sums(old.seconds, tallies, Energy(), health and health.conditions[column])
        devices.append(sums._replace(energy=_energy(gpu, sums)))

    def needs(name: str) -> float:
        interval = old.intervals.get(name, inf if name == "memory_used" else 0)
        return float(max(CATALOG[name].period, 0 if CATALOG[name].kind == "counter" else interval))

    too_short = tuple(n for n in dict.fromkeys(METRICS + old.metrics) if old.seconds < needs(n))
    troubles = [Trouble(gpu.status, gpu.since, gpu.was_silent) for gpu in old._results]
    totals = Totals(old.seconds, too_short, old.metrics, devices)
    results = WindowResults(totals, troubles, health, "memory_used" in old.intervals)
    return {"_ended": (old.selection, results)}


def _results_of_version_1(old: Any) -> Iterator[SimpleNamespace]:
    """It kept memory and energy at the two ends apart, and one `stale` for all devices."""

    def tally(start: float, end: float, inside: float, integral: float, seconds: float) -> Any:
        peak = max((value for value in (start, end, inside) if value == value), default=nan)
        return SimpleNamespace(start=start, end=end, peak=peak, integral=integral, seconds=seconds)

    before, after, tallies, was_stale = old.results()
    was_stale = was_stale or old.was_cut_short
    for i, ends in enumerate(zip(before, after, strict=True)):
        sampled = dict(zip(old.intervals, tallies[i :: len(before)], strict=True))
        by_name = {name: tally(*each) for name, each in sampled.items()}
        for name, start, end in zip(("memory_used", "energy"), *ends, strict=True):
            by_name[name] = tally(start, end, *sampled.get(name, (nan, nan, nan, 0, 0))[2:])
        status = SILENT if was_stale else 0
        yield SimpleNamespace(tallies=by_name, status=status, since=nan, was_silent=was_stale)


def _tally(name: str, old: Any, seconds: float) -> Tally:
    kind, change = CATALOG[name].kind, old.end - old.start
    if kind == "counter":
        change = change if change >= 0 else nan
        return Tally(old.peak, change, seconds, change, {})
    if kind == "flags" and change == change:
        change = float(int(old.end) & ~int(old.start))
    if old.seconds or old.end != old.end:
        return Tally(old.peak, old.integral, old.seconds, change, {})
    last = min(old.end, 1.0) if kind == "flags" else old.end
    return Tally(old.peak, last * _INSTANT, _INSTANT, change, {})


def _energy(gpu: Any, sums: Sums) -> Energy:
    """Their power is by the sensor that averages."""
    seconds, watts, peak = sums.covered, sums.mean("power"), sums.peak("power")
    power = gpu.tallies.get("power")
    has_power = power and power.seconds > 0.9 * seconds
    if not hasattr(gpu, "joules"):  # Before version 3, the energy came from the counter's ends.
        joules = sums.change("energy")
        gpu.is_counted = joules > 0 and (seconds >= 0.1 or not has_power)
        # The seconds outside the window at which the counter was read. Version 1 lacks them.
        before, after = getattr(gpu, "before", 0), getattr(gpu, "after", 0)
        outside = before * power.start + after * power.end if power else nan
        inside = (
            joules - outside
            if outside < joules
            else joules * (seconds / (seconds + before + after))
        )
        gpu.joules = inside if gpu.is_counted else nan
        gpu.is_disbelieved, gpu.power_limit = False, nan
    joules, source = gpu.joules, "counter" if gpu.is_counted else "power"
    if joules != joules:
        joules, source = (watts * seconds, "power") if has_power else (nan, "none")

    by_power = watts * seconds
    lag = 0.7 * max(peak, min(joules / seconds, MOST_OVERSHOOT * gpu.power_limit))
    differs = abs(joules - by_power) > lag + 0.1 * max(joules, by_power)
    is_disputed = gpu.is_disbelieved or (gpu.is_counted and has_power and differs)
    by_counter = nan if gpu.is_disbelieved else joules
    metered = Metered(
        watts, 1, watts, gpu.power_limit, 0, 0, bool(is_disputed), by_counter, by_power
    )
    return Energy(joules, watts, peak, source, False, energy_of(metered, 1, True).doubts)


def _health(old: Any) -> HealthResults:
    events, found = old.watched.events, []
    for gpu, each in zip(old.selection.devices, old.watched.conditions, strict=True):
        own = [event for event in events if event.device in (gpu, gpu.parent)]
        warnings = conditions.warnings_of(each.throttled, each.causes, own, each.others, each.names)
        found.append(conditions.Conditions(each.throttled, tuple(warnings), each.unchecked))
    return HealthResults(found, events, old.watched.dropped)
