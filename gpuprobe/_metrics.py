"""Metrics by name. csrc/nvml/metrics.cpp defines them."""

from __future__ import annotations

from ._core import METRICS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

METRIC_IDS = {name: position for position, name in enumerate(METRICS)}


def choose_metrics(metrics: Iterable[str] | str) -> tuple[str, ...]:
    """The meaning of a `metrics=` argument: one name or several, each kept once."""
    names = (metrics,) if isinstance(metrics, str) else tuple(dict.fromkeys(metrics))
    unknown = [name for name in names if name not in METRIC_IDS]
    if unknown or not names:
        found = f"Unknown metric {unknown[0]!r}" if unknown else "No metric was given"
        raise ValueError(f"{found}. Choose from: {', '.join(METRICS)}.")
    return names
