"""`gpuprobe plot`: draws a recording, a log of nvidia-smi's or a timeline."""

from __future__ import annotations

import argparse
import io
import math
import os
import textwrap
import warnings
from pathlib import Path

import numpy as np

from .._catalog import CATALOG
from .._optional import require
from .._replacing import replacing
from ..errors import GpuProbeError
from ._options import Commands, add_devices_option
from ._output import check_output
from ._reading import read_recording
from ._recording import COLUMNS, METRICS, TIME
from ._streams import say
from ._text import plain
from ._thinning import Line, gaps

Lines = dict[str, dict[str, Line]]  # By device, then by column.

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
    if _name not in METRICS:
        _unit, _size = _SCALES.get(_metric.unit, (_metric.unit, 1))
        _PANELS[COLUMNS[_name]] = (f"{_name}\n({_unit})" if _unit else _name, _size)
_MANY_PANELS = 16  # Beyond this, as in a log of every field, what never changes gets none.


def add_parser(commands: Commands) -> None:
    about = "draw a recording, a log of nvidia-smi's or a timeline"
    parser = commands.add_parser("plot", help=about, description=f"{about}.")
    parser.add_argument("recording", type=Path, metavar="FILE", help="or a timeline's folder")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="IMAGE",
        help=".png, .svg or .pdf; default: FILE as .png",
    )
    parser.add_argument("-f", "--force", action="store_true", help="overwrite the image")
    add_devices_option(parser, default="all of them", whose=" as in the file")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    path, output = options.recording, _output(options)
    if path.is_dir() or path.suffix == ".json":
        from ._timeline_lines import read_timeline

        _check(options)
        lines, count = read_timeline(path, options.devices)
        time_unit, drawn = "Seconds", f"{count} readings"
    else:
        series = read_recording(path, lambda: _check(options), options.devices)
        lines = {
            label: {column: _line(gpu, column) for column in gpu if column != TIME}
            for label, gpu in series.items()
        }
        time_unit, drawn = series.time_unit, f"{series.rows} rows"
    title = plain(path.absolute().name)
    image = _draw(lines, _choose_panels(lines), title, time_unit, output.suffix[1:].lower())
    with replacing(output) as draft:
        draft.write_bytes(image)
    print(f"Drew {drawn} in {plain(str(output))}")
    return 0


def _output(options: argparse.Namespace) -> Path:
    path: Path = options.recording
    if options.output:
        return Path(options.output)
    if path.is_dir():
        return Path(f"{os.path.abspath(path) if path.name in ('', '..') else path}.png")
    return path.with_suffix(".png")


def _check(options: argparse.Namespace) -> None:
    output = _output(options)
    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"{output} must end in .png, .svg or .pdf.")
    if os.path.exists(output) and output.samefile(options.recording):
        raise GpuProbeError(f"{output} is the recording itself. Choose another name with -o.")
    check_output(output, options.force)
    require("matplotlib", "Plotting")


def _lone_points(times: list[float], values: list[float]) -> list[int]:
    """Those with a gap on both sides, which a line would not show."""
    edges = np.flatnonzero(np.diff(np.isnan(values), prepend=True, append=True)).tolist()
    runs = zip(edges[::2], edges[1::2], strict=True)
    return [start for start, end in runs if times[start] == times[end - 1]]


def _choose_panels(lines: Lines) -> list[str]:
    found = dict.fromkeys(column for gpu in lines.values() for column in gpu)
    levels = {
        column: [
            {value for value in gpu[column][1] if not math.isnan(value)}
            for gpu in lines.values()
            if column in gpu
        ]
        for column in (*_PANELS, *(each for each in found if each not in COLUMNS.values()))
        if column in found
    }
    if not levels:
        raise GpuProbeError(f"There is no value to draw: it has only {', '.join(found) or 'text'}.")
    if not (filled := [column for column in levels if any(levels[column])]):
        raise GpuProbeError("There is no value to draw: every reading's cell is empty.")
    if empty := [column for column in levels if column not in filled]:
        say(f"there is no panel for {', '.join(empty)}: every cell is empty.")
    if len(filled) <= _MANY_PANELS:
        return filled
    changing = [x for x in filled if x in _USUAL or max(map(len, levels[x])) > 1] or filled
    if len(changing) < len(filled):
        say(f"there is no panel for the {len(filled) - len(changing)} readings that never change.")
    return changing


def _line(gpu: dict[str, list[float]], column: str) -> Line:
    """The times and values, with a NaN that breaks the line wherever samples are missing."""
    times, places = np.array(gpu[TIME]), gaps(gpu[TIME])
    values = np.insert(gpu[column], places, np.nan)
    return np.insert(times, places, times[places]).tolist(), values.tolist()


def _panel(column: str) -> tuple[str, int]:
    """nvidia-smi's names are too long for one line."""
    wrapped = textwrap.fill(plain(column).replace(".", ". "), 20).replace(". ", ".")
    return _PANELS.get(column, (wrapped, 1))


def _draw(lines: Lines, columns: list[str], title: str, time_unit: str, kind: str) -> bytes:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    legend_rows = math.ceil(len(lines) / 2)
    with rc_context({"text.parse_math": False}), warnings.catch_warnings():  # Names are plain text.
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|Matplotlib currently does not")
        figure = Figure(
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
        image = io.BytesIO()
        figure.savefig(image, format=kind, dpi=110)
    return image.getvalue()
