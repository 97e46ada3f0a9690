"""The totals as a table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby

from .._quantities import format_seconds, format_size, plain
from .._usage.table import Line, table_lines, usage_lines
from .reading import Json

_WIDEST_NAME = 40
_MOST_RUNS = 6
_MOST_ROWS = 3  # For one name.
_UNLIKE, _LEAST_UNLIKE = 1.2, 0.005  # A ratio and seconds, between two ranks' spans.


def span_label(name: str) -> str:
    return plain(name if len(name) <= _WIDEST_NAME else name[: _WIDEST_NAME - 3] + "...")


def ranks_label(ranks: Iterable[int]) -> str:
    """Such as "rank 3" or "ranks 0-2, 5". It is empty for none."""
    ranks = sorted(ranks)
    runs = [[r for _, r in run] for _, run in groupby(enumerate(ranks), lambda e: e[1] - e[0])]
    named = ", ".join(_range(run, str, "-") for run in runs[:_MOST_RUNS])
    more = sum(map(len, runs[_MOST_RUNS:]))
    return (
        f"rank{'s' * (len(ranks) > 1)} {named}{f' and {more} more' * bool(more)}" if ranks else ""
    )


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


def ranks_table(ranks: Mapping[int, Mapping[str, Json]], most: int | None = None) -> Iterator[str]:
    """For each name, ranks that are alike have one row. Within `most` rows, the longest stay."""
    by_name: dict[str, list[Json]] = {}
    for rank, spans in ranks.items():
        for name, span in spans.items():
            by_name.setdefault(name, []).append(span | {"rank": rank})
    if not by_name:
        yield "No spans."
        return
    longest = sorted(by_name, key=lambda name: -max(each["seconds"] for each in by_name[name]))
    kinds = {name: _alike(by_name[name]) for name in longest}
    heights = accumulate(map(len, kinds.values()))
    shown = {name for name, rows in zip(kinds, heights, strict=True) if rows <= (most or rows)}
    labels, rows = [], []
    for name in filter(shown.__contains__, by_name):
        for place, alike in enumerate(kinds[name]):
            labels.append("" if place else span_label(name))
            rows.append(_folded(alike))
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    known = {key: cells for key, cells in columns.items() if {*cells} != {"-"}}
    yield from table_lines(_aligned(labels), known)
    if len(shown) < len(by_name):
        yield f"{len(by_name) - len(shown)} shorter names are left out."


def _alike(spans: list[Json]) -> list[list[Json]]:
    """They are divided at the widest gaps between their lengths."""
    spans = sorted(spans, key=lambda each: each["mean_seconds"])
    means = [each["mean_seconds"] for each in spans]
    gaps = {
        place: means[place] - before
        for place, before in enumerate(means[:-1], 1)
        if means[place] > max(_UNLIKE * before, before + _LEAST_UNLIKE)
    }
    cuts = sorted(sorted(gaps, key=gaps.__getitem__)[1 - _MOST_ROWS :])
    return [spans[i:j] for i, j in zip([0, *cuts], [*cuts, None], strict=True)]


def _folded(spans: list[Json]) -> dict[str, str]:
    def of_gpus(key: str, metric: str, show: Callable[[float], str]) -> str:
        """It leaves out what a table of one process would mark."""
        values = [
            gpu[key]
            for each in spans
            for gpu in each["devices"]
            if gpu[key] is not None and metric not in (*each["too_short"], *gpu["partial"])
            if not (metric == "power" and gpu["doubts"])
        ]
        return _range(values, show) if values else "-"

    return {
        "Ranks": ranks_label(each["rank"] for each in spans).partition(" ")[2],
        "Count": _range([each["count"] for each in spans], str, "-"),
        "Each": _range([each["mean_seconds"] for each in spans], format_seconds),
        "Peak memory": of_gpus("peak_memory", "memory_used", format_size),
        "Power": of_gpus("mean_power", "power", "{:.0f} W".format),
        "Util": of_gpus("mean_utilization", "gpu_util", "{:.0f}%".format),
    }


def _range(values: Sequence[float], show: Callable[[float], str], to: str = " to ") -> str:
    return to.join(dict.fromkeys((show(min(values)), show(max(values)))))


def _aligned(labels: list[str]) -> list[str]:
    width = max(map(len, labels))
    return [label.ljust(width) for label in labels]
