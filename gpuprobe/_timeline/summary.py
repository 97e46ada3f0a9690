"""A running or stopped timeline's totals."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from .._devices.selection import Selection
from .._display import Printed
from .._optional import require
from .._pickling import Versioned
from .._secrets import without_url_secrets
from .._usage.figures import flat_figures, scalars_of
from .._usage.sums import Totals
from .._usage.usage import Usage
from .figures import SpanTotals, events_of, span_totals
from .findings import gravest_first
from .memory_findings import memory_findings
from .printing import span_table
from .reading import Json, Record
from .verdict import judge

_TIMES = ("count", "seconds", "mean_seconds")


class SpanSummary(Usage, Printed):
    """What the spans of one name add up to, with the figures that a measurement has.

    `count` of them have ended, and `open` have not. `seconds` is the sum of all their lengths. The
    GPUs' figures are of the time in which at least one was open, so none of it counts twice.
    `too_short` goes by their `mean_seconds`.
    """

    _UNMEASURED = "Name it in the Timeline's `metrics`."

    def __init__(self, name: str, span: SpanTotals, selection: Selection) -> None:
        self.name, self._span, self._selection = name, span, selection

    @property
    def count(self) -> int:
        return self._span.ended

    @property
    def open(self) -> int:
        return self._span.open

    @property
    def mean_seconds(self) -> float:
        return self._span.mean_seconds

    def to_dict(self) -> dict[str, Any]:
        """Every result as strict JSON, with None where there is none."""
        return self._span.to_dict()

    def scalars(self) -> dict[str, float]:
        """Flat floats for a logger, such as "gpu3/energy". None is too short or partial."""
        _, too_short, more, devices = self._totals
        scalars = {key: float(getattr(self, key)) for key in _TIMES}
        for gpu, sums in zip(self._span.identities, devices, strict=True):
            own = scalars_of(sums, more, left_out=(*too_short, *sums.partial(more)))
            scalars |= {f"{gpu['tag']}/{key}": value for key, value in own.items()}
        return scalars

    def _lines(self) -> Iterator[str]:
        return span_table({self.name: self.to_dict()})

    @property
    def _totals(self) -> Totals:  # type: ignore[override]
        return self._span.totals


class TimelineSummary(Mapping[str, SpanSummary], Versioned, Printed):
    """By the spans' names. `findings` has what went wrong, the gravest first.

    `events` has the Xids and the GPUs' failures, as dicts.
    """

    def __init__(self, record: Record, selection: Selection) -> None:
        self._spans = {each["name"]: span_totals(record.header, each) for each in record.totals}
        self._selection = selection
        self.seconds = record.seconds
        self.events = events_of(record)
        self.findings = gravest_first([*memory_findings(record), *judge([record], [True]).findings])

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
        return {
            "seconds": self.seconds,
            "spans": self._plain(),
            "events": copy.deepcopy(self.events),
            "findings": [each.to_dict() for each in self.findings],
        }

    def scalars(self) -> dict[str, float]:
        """Flat floats for a logger, such as "step/gpu3/energy". None is too short or partial."""
        return {f"{n}/{key}": v for n, span in self.items() for key, v in span.scalars().items()}

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each name and device, or with no GPU for each name."""
        rows: list[Json] = []
        for name, span in self.items():
            own = {"span": name, **{k: getattr(span, k) for k in (*_TIMES, "open", "too_short")}}
            *_, more, devices = span._totals
            rows += [
                own
                | {key: gpu[key] for key in ("cuda_ordinal", "nvml_index", "uuid")}
                | flat_figures(sums, more)
                | {"partial": tuple(sums.partial(more)), "doubts": sums.energy.doubts}
                for gpu, sums in zip(span._span.identities, devices, strict=True)
            ] or [own]
        columns = None if rows else ["span", *_TIMES, "open", "too_short"]
        return require("pandas", "to_pandas").DataFrame(rows, columns=columns)

    def _lines(self) -> list[str]:
        events = [*dict.fromkeys(f"! {event['text']}" for event in self.events)]
        return [*(f"! {each}" for each in self.findings), *span_table(self._plain()), *events[:10]]

    def _ipython_key_completions_(self) -> list[str]:
        return [*self]

    def _plain(self) -> dict[str, Json]:
        return {name: span.to_dict() for name, span in self._spans.items()}
