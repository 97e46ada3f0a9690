"""The totals as a table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from .._catalog import CATALOG
from .._measuring.printing import table_lines
from .._quantities import format_seconds, format_value, plain
from .figures import FIGURES
from .reading import Json

_HEADINGS = {
    "peak_memory": "Peak memory",
    "energy": "Energy",
    "mean_power": "Mean power",
    "mean_utilization": "Mean util",
}
# By kind: what stands for a further metric.
SHOWN = {"gauge": "mean", "counter": "change", "flags": "peak"}
_WIDEST_NAME = 40


def span_label(name: str) -> str:
    return plain(name if len(name) <= _WIDEST_NAME else name[: _WIDEST_NAME - 3] + "...")


def span_table(spans: Mapping[str, Json]) -> Iterator[str]:
    if not spans:
        yield "No spans."
        return
    labels, rows = [], []
    for name, span in spans.items():
        own = {
            "Count": f"{span['count']}" + f" + {span['open']} open" * bool(span["open"]),
            "Time": format_seconds(span["seconds"]),
            "Each": format_seconds(span["mean_seconds"]),
        }
        for column, gpu in enumerate(span["devices"] or [None]):
            labels.append("" if column else span_label(name))
            rows.append((dict.fromkeys(own, "") if column else own) | _cells(span, gpu))
    columns = {heading: [row[heading] for row in rows] for heading in rows[0]}
    yield from table_lines(_aligned(labels), columns)
    marks = {cell[:1] for cells in columns.values() for cell in cells}
    if "~" in marks:
        yield "~ The spans are too short for this sensor or this interval."
    if "!" in marks:
        yield "! The record has no reading for part of the time."


def _cells(span: Json, gpu: Json | None) -> dict[str, str]:
    if not gpu:
        return {}

    def cell(metric: str, value: float | None) -> str:
        if value is None:
            return "-"
        mark = "!" if metric in gpu["partial"] else "~" if metric in span["too_short"] else ""
        return mark + format_value(value, CATALOG[metric].unit)

    cells = {"GPU": plain(gpu["tag"])}
    cells |= {_HEADINGS[figure]: cell(metric, gpu[figure]) for figure, metric in FIGURES.items()}
    for metric, values in gpu["metrics"].items():
        how = SHOWN[CATALOG[metric].kind]
        cells[f"{metric} {how}"] = cell(metric, values[how])
    return cells


def ranks_table(ranks: Mapping[int, Mapping[str, Json]]) -> Iterator[str]:
    """For each name, how long one span takes on the quickest, the middle and the slowest rank."""
    by_name: dict[str, list[tuple[float, int]]] = {}
    for rank, spans in ranks.items():
        for name, span in spans.items():
            by_name.setdefault(name, []).append((span["mean_seconds"], rank))
    if not by_name:
        return iter(["No spans."])
    rows = [sorted(times) for times in by_name.values()]
    columns = {
        "Ranks": [str(len(row)) for row in rows],
        "Quickest": [f"{format_seconds(row[0][0])} (rank {row[0][1]})" for row in rows],
        "Median": [format_seconds(row[(len(row) - 1) // 2][0]) for row in rows],
        "Slowest": [f"{format_seconds(row[-1][0])} (rank {row[-1][1]})" for row in rows],
    }
    return table_lines(_aligned([*map(span_label, by_name)]), columns)


def _aligned(labels: list[str]) -> list[str]:
    width = max(map(len, labels))
    return [label.ljust(width) for label in labels]
