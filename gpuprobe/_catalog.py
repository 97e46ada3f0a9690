"""The catalog of metrics, as csrc/reading/catalog.cpp defines it, and choosing from it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NoReturn

from . import _core
from ._metric_names import MetricName
from ._quantities import is_number
from .errors import unknown_metric

# What is read where no metrics are named. Programs rely on these ten and on their order.
METRICS = _core.METRIC_NAMES[:10]

_SHORTEST, _LONGEST = 1e-4, 86_400


class Metric:
    """A row of the catalog. `kind` is "gauge", "counter" or "flags".

    `interval` is a sampler's default, and `period` the longest stretch of the past that one value
    stands for, both in seconds. Reading a metric that `is_slow` can mean a wait, so it is
    kept from holding up the others.
    """

    name: str
    unit: str
    kind: Literal["gauge", "counter", "flags"]
    interval: float
    period: float
    is_slow: bool
    about: str

    def __init__(self, name: str) -> None:
        vars(self).update(name=name, **vars(_core.describe_metric(name)))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("The catalog cannot be changed.")

    def __repr__(self) -> str:
        return f"Metric({', '.join(f'{key}={value!r}' for key, value in vars(self).items())})"


class _Catalog(Mapping[str, Metric]):
    """Rows are made when first asked for, which keeps the import quick."""

    def __init__(self) -> None:
        self._rows: dict[str, Metric | None] = dict.fromkeys(_core.METRIC_NAMES)

    def __getitem__(self, name: str) -> Metric:
        if name not in self._rows:
            raise KeyError(str(unknown_metric(name, _core.METRIC_NAMES)))
        row = self._rows[name] = self._rows[name] or Metric(name)
        return row

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<gpuprobe.CATALOG: {', '.join(self)}>"

    def _ipython_key_completions_(self) -> list[str]:
        return [*self]


CATALOG: Mapping[MetricName, Metric] = _Catalog()

_plans: dict[tuple[str, ...], tuple[tuple[str, ...], _core.Plan]] = {}


def plan_for(metrics: Iterable[str] | str) -> tuple[tuple[str, ...], _core.Plan]:
    """The meaning of a `metrics=` argument, which is one name or several, each kept once."""
    given = (metrics,) if isinstance(metrics, str) else tuple(metrics)
    known = _plans.get(given)
    if known is None:
        names = tuple(dict.fromkeys(given))
        if not names:
            raise ValueError(f"No metric was given. Choose from: {', '.join(CATALOG)}.")
        if len(_plans) >= 256:
            _plans.clear()
        known = _plans[given] = names, _core.Plan(names)
    return known


def choose_metrics(metrics: Iterable[str] | str) -> tuple[str, ...]:
    return plan_for(metrics)[0]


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
                f"those by metric: not {seconds!r:.80}."
            )
    return {name: float(given.get(name, CATALOG[name].interval)) for name in metrics}
