"""The table of figures, and a device's figures as plain data."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from math import isfinite
from statistics import fmean
from typing import Any, NamedTuple

from .._catalog import CATALOG
from .sums import Sums

Row = dict[str, Any]


class Figure(NamedTuple):
    metric: str  # It is too short, or partial, if that is.
    of: Callable[[Sums], float]
    combine: Callable[[list[float]], float] | None = None  # Several GPUs' into a job's.


FIGURES = {
    "peak_memory": Figure("memory_used", lambda sums: sums.peak("memory_used"), sum),
    "memory_change": Figure("memory_used", lambda sums: sums.change("memory_used"), sum),
    "energy": Figure("energy", lambda sums: sums.energy.joules, sum),
    "mean_power": Figure("power", lambda sums: sums.energy.mean_watts, sum),
    "peak_power": Figure("power", lambda sums: sums.energy.peak_watts),
    "mean_utilization": Figure("gpu_util", lambda sums: sums.mean("gpu_util"), fmean),
    "peak_utilization": Figure("gpu_util", lambda sums: sums.peak("gpu_util")),
}
# By a further metric's kind: the sums that are worth plotting, and their keys.
_KEYS = {
    "gauge": {"mean": "mean_{}", "peak": "peak_{}"},
    "counter": {"change": "{}_change"},
    "flags": {"peak": "peak_{}"},
}


def row_of(sums: Sums, more: tuple[str, ...]) -> Row:
    """Strict JSON. `more` are the further metrics."""
    energy, conditions = sums.energy, sums.conditions
    return {
        **{name: _number(figure.of(sums)) for name, figure in FIGURES.items()},
        "energy_source": None if energy.source == "none" else energy.source,
        "throttled": conditions and _number(conditions.throttled),
        "warnings": conditions and [*conditions.warnings, *energy.doubts],
        "unchecked": conditions and [*conditions.unchecked],
        "doubts": [*energy.doubts],
        "partial": sums.partial(more),
        "metrics": {
            name: {how: _number(getattr(sums, how)(name)) for how in ("mean", "peak", "change")}
            for name in more
        },
    }


def flat_figures(
    sums: Sums, more: tuple[str, ...], left_out: Collection[str] = ()
) -> dict[str, float]:
    """By key, but for those of the metrics that are left out."""
    flat = {name: of(sums) for name, (metric, of, _) in FIGURES.items() if metric not in left_out}
    for metric in more:
        for how, key in _KEYS[CATALOG[metric].kind].items() if metric not in left_out else ():
            flat.setdefault(key.format(metric), getattr(sums, how)(metric))
    return flat


def scalars_of(
    sums: Sums, more: tuple[str, ...], left_out: Collection[str] = ()
) -> dict[str, float]:
    """The figures that are known, and the marks on them."""
    scalars = {key: v for key, v in flat_figures(sums, more, left_out).items() if isfinite(v)}
    if sums.energy.doubts:
        scalars["doubts"] = float(len(sums.energy.doubts))
    if sums.energy.source == "power" and "energy" in scalars:
        scalars["energy_from_power"] = 1.0
    return scalars


def tag_of(row: Mapping[str, Any]) -> str:
    """The slices of a GPU share its index, so each also has the start of its UUID."""
    if row["nvml_index"] is None:
        return str(row["uuid"])
    return f"gpu{row['nvml_index']}" + (f"/{str(row['uuid'])[:12]}" if row["parent"] else "")


def _number(value: float) -> float | None:
    return float(value) if isfinite(value) else None
