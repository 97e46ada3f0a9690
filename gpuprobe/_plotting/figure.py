"""Draws lines of readings: a panel for each metric, and a colour for each device."""

from __future__ import annotations

import logging
import math
import textwrap
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

import numpy as np

from .._catalog import CATALOG
from .._columns import COLUMNS
from .._optional import require
from .._quantities import plain
from ..errors import GpuProbeError
from .thinning import Line, Lines, gaps

if TYPE_CHECKING:
    from .shown_figure import ShownFigure

# By column: the axis's label, and the size of its unit. These four come first.
_PANELS = {
    COLUMNS["memory_used"]: ("Memory used (GiB)", 2**30),
    COLUMNS["gpu_util"]: ("Utilisation (%)", 1),
    COLUMNS["power"]: ("Power (W)", 1),
    COLUMNS["temperature"]: ("Temperature (°C)", 1),
}
_USUAL = (*_PANELS,)
_SCALES = {"bytes": ("GiB", 2**30), "bytes/s": ("MiB/s", 2**20), "percent": ("%", 1)}
for _name, _metric in CATALOG.items():
    if COLUMNS[_name] not in _USUAL:
        _unit, _size = _SCALES.get(_metric.unit, (_metric.unit, 1))
        _PANELS[COLUMNS[_name]] = (f"{_name}\n({_unit})" if _unit else _name, _size)
_MANY_PANELS = 16  # Beyond this, as in a log of every field, what never changes gets none.
# Every recording has these, whether or not they were asked for.
_UNASKED = (COLUMNS["memory_total"], COLUMNS["energy"])

_log_warning = logging.getLogger("gpuprobe").warning


def label_of(place: str, name: str) -> str:
    """What the legend calls a device."""
    return plain(f"{place} {name.removeprefix('NVIDIA ')}".strip())


def line_of(times: list[float], values: list[float]) -> Line:
    """With a NaN that breaks the line wherever samples are missing."""
    at, places = np.array(times), gaps(times)
    return np.insert(at, places, at[places]).tolist(), np.insert(values, places, np.nan).tolist()


def draw(
    lines: Lines,
    title: str = "",
    time_unit: str = "Seconds",
    warn: Callable[[str], None] = _log_warning,
    left_out: Collection[str] = _UNASKED,
) -> ShownFigure:
    require("matplotlib", "Plotting")
    from .shown_figure import ShownFigure, names_as_text

    columns, legend_rows = _choose_panels(lines, warn, left_out), math.ceil(len(lines) / 2)
    with names_as_text():
        figure = ShownFigure(
            figsize=(9, 1 + 1.5 * len(columns) + 0.2 * legend_rows), layout="constrained"
        )
        panels = figure.subplots(len(columns), sharex=True, squeeze=False)[:, 0]
        for axes, column in zip(panels, columns, strict=True):
            label, unit = _panel(column)
            for gpu in lines.values():  # An empty line too, so that a device has one colour.
                times, values = gpu.get(column, ([], []))
                dots = None if len(times) < 20 else _lone_points(times, values)
                marker = "" if dots == [] else "."
                axes.plot(
                    times, np.divide(values, unit), linewidth=1.2, marker=marker, markevery=dots
                )
            lowest, highest = min(axes.dataLim.y0, 0), max(axes.dataLim.y1, 0) or 1
            axes.set(ylabel=label, ylim=(1.08 * lowest, 1.08 * highest))
            axes.grid(alpha=0.3)
        panels[0].set_title(title, loc="left")
        panels[-1].set_xlabel(time_unit)
        figure.legend(panels[0].lines, lines, loc="outside lower center", ncols=2, frameon=False)
    return figure


def _lone_points(times: list[float], values: list[float]) -> list[int]:
    """Those with a gap on both sides, which a line would not show."""
    edges = np.flatnonzero(np.diff(np.isnan(values), prepend=True, append=True)).tolist()
    runs = zip(edges[::2], edges[1::2], strict=True)
    return [start for start, end in runs if times[start] == times[end - 1]]


def _choose_panels(
    lines: Lines, warn: Callable[[str], None], left_out: Collection[str]
) -> list[str]:
    found = dict.fromkeys(column for gpu in lines.values() for column in gpu)
    levels = {
        column: [
            {value for value in gpu[column][1] if not math.isnan(value)}
            for gpu in lines.values()
            if column in gpu
        ]
        for column in (*_PANELS, *(each for each in found if each not in COLUMNS.values()))
        if column in found and column not in left_out
    }
    if not levels:
        raise GpuProbeError(f"There is no value to draw: it has only {', '.join(found) or 'text'}.")
    if not (filled := [column for column in levels if any(levels[column])]):
        raise GpuProbeError("There is no value to draw: every reading's cell is empty.")
    if empty := [column for column in levels if column not in filled]:
        warn(f"there is no panel for {', '.join(empty)}: every cell is empty.")
    if len(filled) <= _MANY_PANELS:
        return filled
    changing = [x for x in filled if x in _USUAL or max(map(len, levels[x])) > 1] or filled
    if len(changing) < len(filled):
        warn(f"there is no panel for the {len(filled) - len(changing)} readings that never change.")
    return changing


def _panel(column: str) -> tuple[str, int]:
    """nvidia-smi's names are too long for one line."""
    wrapped = textwrap.fill(plain(column).replace(".", ". "), 20).replace(". ", ".")
    return _PANELS.get(column, (wrapped, 1))
