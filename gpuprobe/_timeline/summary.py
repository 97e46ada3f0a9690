"""A running or stopped timeline's totals."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from math import nan
from typing import Any

from .._catalog import CATALOG
from .._devices.selection import PerDevice, Selection
from .._measuring.exporting import SCALAR_KEYS
from .._optional import require
from .._secrets import without_url_secrets
from .figures import FIGURES, events_of, span_figures
from .printing import span_table
from .reading import Json, Record

_TIMES = ("count", "seconds", "mean_seconds")


class SpanSummary:
    """What the spans of one name add up to. A result by device is NaN where the driver gave none.

    `count` of them have ended, and `open` have not. `seconds` is the sum of all their lengths. The
    GPUs' figures are of the time in which at least one was open, so none of it counts twice.
    `too_short` names the metrics that are slower than the spans' `mean_seconds`, and `partial`, by
    device, those that it failed to give for a tenth of the time.
    """

    def __init__(self, name: str, figures: Json, selection: Selection) -> None:
        self._figures, self._selection = figures, selection
        self.name = name
        self.count: int = figures["count"]
        self.open: int = figures["open"]
        self.seconds: float = figures["seconds"]
        self.mean_seconds: float = figures["mean_seconds"]
        self.too_short: tuple[str, ...] = tuple(figures["too_short"])
        self.partial = PerDevice(selection, (tuple(gpu["partial"]) for gpu in figures["devices"]))
        self.peak_memory, self.energy, self.mean_power, self.mean_utilization = (
            self._each([gpu[figure] for gpu in figures["devices"]]) for figure in FIGURES
        )

    def mean(self, metric: str) -> PerDevice[float]:
        """A gauge's mean over time, a counter's rise per second, or flags' share of time set.

        Args:
            metric: One of the timeline's `metrics`.
        """
        return self._further(metric, "mean")

    def peak(self, metric: str) -> PerDevice[float]:
        """The highest value of a gauge that was read; for flags, every bit seen.

        Args:
            metric: One of the timeline's `metrics`.
        """
        return self._further(metric, "peak")

    def change(self, metric: str) -> PerDevice[float]:
        """How much a counter rose.

        Args:
            metric: One of the timeline's `metrics`.
        """
        return self._further(metric, "change")

    def __repr__(self) -> str:
        return "\n".join(span_table({self.name: self._figures}))

    def _further(self, metric: str, how: str) -> PerDevice[float]:
        try:
            return self._each([gpu["metrics"][metric][how] for gpu in self._figures["devices"]])
        except KeyError:
            if metric in self._figures["devices"][0]["metrics"]:
                fix = "Only a counter has a change, and it has no peak."
            else:
                fix = "Name it in the Timeline's `metrics`."
            raise ValueError(f"There is no {how} of {metric!r:.80}. {fix}") from None

    def _each(self, values: list[float | None]) -> PerDevice[float]:
        return PerDevice(self._selection, (nan if v is None else float(v) for v in values))


class TimelineSummary(Mapping[str, SpanSummary]):
    """By the spans' names. `events` has the Xids and the GPUs' failures, as dicts."""

    def __init__(self, record: Record, selection: Selection) -> None:
        self._spans, self._selection = span_figures(record), selection
        self.seconds = record.seconds
        self.events = events_of(record)

    def __getitem__(self, name: str) -> SpanSummary:
        name = without_url_secrets(name) if isinstance(name, str) else name
        if name not in self._spans:
            raise KeyError(f"No span was named {name!r:.80}. There are: {[*self][:20]!r:.400}.")
        return SpanSummary(name, self._spans[name], self._selection)

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)

    def to_dict(self) -> dict[str, Any]:
        """Every result as strict JSON, with None where there is none."""
        return copy.deepcopy({"seconds": self.seconds, "spans": self._spans, "events": self.events})

    def scalars(self) -> dict[str, float]:
        """Flat floats for a logger, such as "step/gpu3/energy". None is too short or partial."""
        scalars: dict[str, float] = {}
        for name, span in self._spans.items():
            scalars |= {f"{name}/{key}": float(span[key]) for key in _TIMES}
            for gpu in span["devices"]:
                scalars |= {
                    f"{name}/{gpu['tag']}/{key}": float(value)
                    for key, metric, value in _flat(gpu)
                    if value is not None and metric not in (*span["too_short"], *gpu["partial"])
                }
        return scalars

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each name and device, or with no GPU for each name."""
        rows: list[Json] = []
        for name, span in self._spans.items():
            own = {"span": name, **{key: span[key] for key in (*_TIMES, "open")}}
            own["too_short"] = tuple(span["too_short"])
            rows += [
                own
                | {key: gpu[key] for key in ("cuda_ordinal", "nvml_index", "uuid")}
                | {key: nan if value is None else value for key, _, value in _flat(gpu)}
                | {"partial": tuple(gpu["partial"])}
                for gpu in span["devices"]
            ] or [own]
        columns = None if rows else ["span", *_TIMES, "open", "too_short"]
        return require("pandas", "to_pandas").DataFrame(rows, columns=columns)

    def __repr__(self) -> str:
        events = dict.fromkeys(f"! {event['text']}" for event in self.events)
        return "\n".join([*span_table(self._spans), *[*events][:10]])


def _flat(gpu: Json) -> Iterator[tuple[str, str, float | None]]:
    """Each figure's key, its metric and its value."""
    for figure, metric in FIGURES.items():
        yield figure, metric, gpu[figure]
    for metric, values in gpu["metrics"].items():
        for how, key in SCALAR_KEYS[CATALOG[metric].kind].items():
            yield key.format(metric), metric, values[how]
