"""What a stretch of code cost a whole job."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .._display import Printed
from .._usage.figures import FIGURES, tag_of
from .._usage.measure import Measurement
from .._usage.table import Line, usage_lines
from ._gathering import Row, place_of, rows_by_gpu


@dataclass(frozen=True, repr=False)
class JobMeasurement(Printed):
    """A job's totals, and its `rows`.

    Each GPU has one row, as `to_dict` gives it, with `host`, `ranks` and its window's `seconds`,
    `too_short` and `stale`.
    """

    rows: list[Row]

    @property
    def totals(self) -> dict[str, float | None]:
        """A total is None if some GPU lacks its figure, so that a part never passes for it."""
        uuids = {(row["host"], row["uuid"]) for row in self.rows if row["uuid"]}
        # A MIG slice is already counted in its parent.
        rows = [row for row in self.rows if (row["host"], row["parent"]) not in uuids]
        totals = {"seconds": max(row["seconds"] for row in rows), "gpus": len(rows)}
        for name, figure in FIGURES.items():
            if figure.combine:
                values = [row[name] for row in rows]
                totals[name] = None if None in values else figure.combine(values)
        return totals

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON."""
        return {"totals": self.totals, "rows": self.rows}

    def _lines(self) -> list[str]:
        totals = self.totals
        lines = [
            Line(
                f"{row['host']} {tag_of(row)}",
                row,
                row.get("too_short", ()),
                place_of(row),
                {"Ranks": ",".join(map(str, row["ranks"]))},
                {},
            )
            for row in self.rows
        ]
        lines.append(Line("Job", totals, (), "", {}, {}))
        text = [f"Measured for {totals['seconds']:.3f} s", *usage_lines(lines)]
        text += [
            f"! {place_of(row)}: The driver was not answering, so some of the data is stale."
            for row in self.rows
            if row.get("stale")
        ]
        return text


def gather_measurements(m: Measurement, *, group: Any = None) -> JobMeasurement:
    """Give every rank the job's totals, and its rows by GPU.

    NVML reads the whole GPU, so one that several ranks measured counts once: by the longest window
    that had no error. The peaks that are summed need not have come at one moment.

    Args:
        m: This rank's closed measurement.
        group: A process group, every rank of which must call this; by default the whole job.
    """
    if not isinstance(m, Measurement):
        raise TypeError(f"It takes what gpuprobe.measure() gives, not {m!r:.80}.")
    whole = m.to_dict()
    shared = {name: whole[name] for name in ("seconds", "too_short", "stale")}
    own = [{**shared, **row} for row in whole["devices"]]
    return JobMeasurement([*map(_as_one, rows_by_gpu(own, group))])


def _as_one(rows: list[Row]) -> Row:
    """The figures of the best window, with the warnings of all."""
    best = max(rows, key=lambda row: (not row["error"], row["seconds"]))
    warnings = [warning for row in rows for warning in row["warnings"] or ()]
    return {**best, "warnings": [*dict.fromkeys(warnings)] or best["warnings"]}
