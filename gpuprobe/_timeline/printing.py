"""The totals as a table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from .._quantities import format_seconds, plain
from .._usage.table import Line, table_lines, usage_lines
from .reading import Json

_WIDEST_NAME = 40


def span_label(name: str) -> str:
    return plain(name if len(name) <= _WIDEST_NAME else name[: _WIDEST_NAME - 3] + "...")


def span_table(spans: Mapping[str, Json]) -> Iterator[str]:
    if not spans:
        yield "No spans."
        return
    lines = []
    for label, span in zip(_aligned([*map(span_label, spans)]), spans.values(), strict=True):
        own = {
            "Count": f"{span['count']}" + f" + {span['open']} open" * bool(span["open"]),
            "Time": format_seconds(span["seconds"]),
            "Each": format_seconds(span["mean_seconds"]),
        }
        for column, gpu in enumerate(span["devices"] or [None]):
            before = ({} if column else own) | ({"GPU": plain(gpu["tag"])} if gpu else {})
            place = f"{label.rstrip()} on {before.get('GPU')}"
            lines.append(Line("" if column else label, gpu, span["too_short"], place, before, {}))
    yield from usage_lines(lines, marks_cells=True)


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
