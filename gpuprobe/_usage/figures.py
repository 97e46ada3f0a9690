"""The table of figures, and a device's figures as plain data."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from math import isfinite
from statistics import fmean
from typing import Any, NamedTuple

from .._catalog import CATALOG
from .sums import METRICS, Sums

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
        "partial": [*filter(sums.is_partial, dict.fromkeys(METRICS + more))],
        "metrics": {
            name: {how: _number(getattr(sums, how)(name)) for how in ("mean", "peak", "change")}
            for name in more
        },
    }


def flat_figures(row: Row) -> Iterator[tuple[str, str, float | None]]:
    """Each one's key, its metric and its value. A key comes once."""
    for name, figure in FIGURES.items():
        yield name, figure.metric, row[name]
    for metric, values in row["metrics"].items():
        for how, key in _KEYS[CATALOG[metric].kind].items():
            if key.format(metric) not in FIGURES:
                yield key.format(metric), metric, values[how]


def scalars_of(row: Row, left_out: Collection[str] = ()) -> dict[str, float]:
    """The figures but for those of the metrics that are left out, and the marks on them."""
    scalars = {k: v for k, name, v in flat_figures(row) if v is not None and name not in left_out}
    if scalars:
        marks = {
            "doubts": len(row["doubts"]),
            "energy_from_power": "energy" in scalars and row["energy_source"] == "power",
            "partial": bool(row.get("error") or {*row["partial"]} - {*left_out}),
        }
        scalars |= {key: float(mark) for key, mark in marks.items() if mark}
    return scalars


def tag_of(row: Mapping[str, Any]) -> str:
    """The slices of a GPU share its index, so each also has the start of its UUID."""
    if row["nvml_index"] is None:
        return str(row["uuid"])
    return f"gpu{row['nvml_index']}" + (f"/{str(row['uuid'])[:12]}" if row["parent"] else "")


def _number(value: float) -> float | None:
    return float(value) if isfinite(value) else None
