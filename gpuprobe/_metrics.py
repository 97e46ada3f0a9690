"""Metrics by name, and how often to read them. csrc/nvml/metrics.cpp defines them."""

from __future__ import annotations

from ._core import METRICS
from ._quantities import is_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

METRIC_IDS = {name: position for position, name in enumerate(METRICS)}

# Seconds between a sampler's readings. Fast polling holds the driver's lock, and only memory
# changes fast enough to reward it.
DEFAULT_INTERVALS = {
    **dict.fromkeys(METRICS, 0.1),
    **dict.fromkeys(("memory_used", "memory_free"), 0.01),
    **dict.fromkeys(("memory_total", "temperature"), 1.0),
}
_SHORTEST, _LONGEST = 1e-4, 86_400


def choose_metrics(metrics: Iterable[str] | str) -> tuple[str, ...]:
    """The meaning of a `metrics=` argument: one name or several, each kept once."""
    names = (metrics,) if isinstance(metrics, str) else tuple(dict.fromkeys(metrics))
    unknown = [name for name in names if name not in METRIC_IDS]
    if unknown or not names:
        found = f"Unknown metric {unknown[0]!r}" if unknown else "No metric was given"
        raise ValueError(f"{found}. Choose from: {', '.join(METRICS)}.")
    return names


def choose_intervals(
    interval: float | Mapping[str, float] | None, metrics: tuple[str, ...]
) -> dict[str, float]:
    """The meaning of an `interval=` argument: one for all metrics, or for some by name."""
    given: Any = {} if interval is None else interval
    if not hasattr(given, "keys"):
        given = dict.fromkeys(metrics, given)
    for name, seconds in given.items():
        if name not in metrics:
            raise ValueError(
                f"{name!r} has an interval but is not sampled. Choose from: {', '.join(metrics)}."
            )
        if not (is_number(seconds) and _SHORTEST <= seconds <= _LONGEST):
            raise ValueError(
                f"An interval is a number of seconds from {_SHORTEST} to {_LONGEST}, or a dict of "
                f"those by metric: not {seconds!r}."
            )
    return {name: float(given.get(name, DEFAULT_INTERVALS[name])) for name in metrics}
