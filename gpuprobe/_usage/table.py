"""The one printer of figures: of a window, of a timeline's spans, or of a job."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from math import nan
from typing import NamedTuple

from .._catalog import CATALOG
from .._display import table
from .._quantities import format_size, format_value
from .figures import Row

_MOST_NOTES = 40
_FURTHER_AT_ONCE = 3


class Line(NamedTuple):
    """One device's figures, between columns of the caller's own."""

    label: str
    row: Row | None
    too_short: Collection[str]
    place: str  # What a note on it begins with.
    before: dict[str, str]
    after: dict[str, str]


def usage_lines(lines: Sequence[Line], *, marks_cells: bool = False) -> Iterator[str]:
    """`marks_cells` is for lines that are not all of one block."""

    def cells(line: Line, of: Callable[[Row], Iterator[tuple[str, str, str]]]) -> dict[str, str]:
        found = {}
        for heading, metric, text in of(line.row) if line.row else ():
            mark = _mark(line, metric) if marks_cells and "nan" not in text else ""
            found[heading] = mark + (text.removesuffix("*") if mark == "~" else text)
        return found

    labels = [line.label for line in lines]
    tables = [[line.before | cells(line, _usual_cells) | line.after for line in lines]]
    further = [cells(line, _further_cells) for line in lines]
    for start in range(0, len(further[0]), _FURTHER_AT_ONCE):
        headings = [*further[0]][start : start + _FURTHER_AT_ONCE]
        tables.append(
            [
                dict([*line.before.items()][-1:]) | {h: own.get(h, "") for h in headings}
                for line, own in zip(lines, further, strict=True)
            ]
        )
    for rows in tables:
        yield from table_lines(labels, {h: [row.get(h, "") for row in rows] for h in rows[0]})

    texts = [text for rows in tables for row in rows for text in row.values()]
    if any(text.endswith("J*") and "nan" not in text for text in texts):
        yield "* Integrated from power, and not from the driver's counter."
    if marks_cells and any(text.startswith("~") for text in texts):
        yield "~ The spans are too short for this sensor or this interval."
    elif short := dict.fromkeys(n for line in lines for n in line.too_short if not marks_cells):
        yield f"Too short to trust for: {', '.join(short)}."
    if marks_cells and any(line.row and line.row["partial"] for line in lines):
        yield "! The record has no reading for part of the time."
    notes = [f"! {line.place}: {note}" for line in lines for note in _notes(line, marks_cells)]
    yield from notes[:_MOST_NOTES]
    if len(notes) > _MOST_NOTES:
        yield f"! to_dict() has {len(notes) - _MOST_NOTES} more of these."


def table_lines(labels: Sequence[str], columns: dict[str, list[str]]) -> Iterator[str]:
    rows = zip(labels, *columns.values(), strict=True)
    shown = ([label, *("-" if "nan" in cell else cell for cell in cells)] for label, *cells in rows)
    return iter(table([["", *columns], *shown]))


def _mark(line: Line, metric: str) -> str:
    assert line.row
    if metric in line.row["partial"] or (line.row["doubts"] and metric in ("energy", "power")):
        return "!"
    return "~" * (metric in line.too_short)


def _notes(line: Line, are_cells_marked: bool) -> Iterator[str]:
    row = line.row or {}
    if row.get("error"):
        yield row["error"]
    elif row.get("partial") and not are_cells_marked:
        yield f"For part of the time there is no reading of {', '.join(row['partial'])}."
    yield from (not are_cells_marked and row.get("warnings")) or row.get("doubts", ())
    if row.get("unchecked") and not are_cells_marked:
        yield f"It could not be checked for {', '.join(row['unchecked'])}."


def _usual_cells(row: Row) -> Iterator[tuple[str, str, str]]:
    """Each one's heading, its metric and its text."""

    def value(key: str) -> float:
        return nan if row[key] is None else float(row[key])

    def pair(what: str, unit: str) -> str:
        peak = "" if row.get(f"peak_{what}") is None else f" / {row[f'peak_{what}']:.0f}"
        return f"{value(f'mean_{what}'):.0f}{peak}{unit}"

    change, joules = value("memory_change"), value("energy")
    star = "*" * (row.get("energy_source") == "power")
    yield "Peak memory", "memory_used", format_size(value("peak_memory"))
    yield "Change", "memory_used", "+" * (change >= 0) + format_size(change)
    yield "Energy", "energy", f"{joules:.{1 if joules >= 1 else 4}f} J{star}"
    yield "Power mean/peak", "power", pair("power", " W")
    yield "Util mean/peak", "gpu_util", pair("utilization", "%")


def _further_cells(row: Row) -> Iterator[tuple[str, str, str]]:
    for name, sums in row.get("metrics", {}).items():
        kind, unit = CATALOG[name].kind, CATALOG[name].unit
        text = {how: format_value(nan if v is None else v, unit) for how, v in sums.items()}
        if kind == "gauge":
            yield f"{name} mean/peak", name, f"{text['mean']} / {text['peak']}"
        elif kind == "counter":
            yield f"{name} rise", name, text["change"]
        else:
            yield f"{name} seen", name, text["peak"]
