"""`gpuprobe plot`: draws a recording."""

from __future__ import annotations

import argparse
import math
from pathlib import Path

from .. import CATALOG
from .._optional import require
from ..errors import GpuProbeError
from ._options import Commands
from ._reading import Series, read_recording
from ._recording import COLUMNS, METRICS, TIME

# By metric: the axis's label, and the size of its unit. These four come first.
_PANELS = {
    "memory_used": ("Memory used (GiB)", 2**30),
    "gpu_util": ("Utilisation (%)", 1),
    "power": ("Power (W)", 1),
    "temperature": ("Temperature (°C)", 1),
}
_SCALES = {"bytes": ("GiB", 2**30), "bytes/s": ("MiB/s", 2**20), "percent": ("%", 1)}
for _name, _metric in CATALOG.items():
    if _name not in METRICS:
        _unit, _size = _SCALES.get(_metric.unit, (_metric.unit, 1))
        _PANELS[_name] = (f"{_name}\n({_unit})" if _unit else _name, _size)


def add_parser(commands: Commands) -> None:
    about = "draw a file from `gpuprobe record`"
    parser = commands.add_parser("plot", help=about, description=f"{about}.")
    parser.add_argument("recording", type=Path, metavar="FILE")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="IMAGE",
        help=".png, .svg or .pdf; default: FILE as .png",
    )
    parser.add_argument("-f", "--force", action="store_true", help="overwrite the image")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    series = read_recording(options.recording)
    output = options.output or options.recording.with_suffix(".png")
    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"{output} must end in .png, .svg or .pdf.")
    if output.exists() and (not options.force or output.samefile(options.recording)):
        raise GpuProbeError(f"{output} exists. Choose another name with -o, or add --force.")
    try:
        _draw(series, options.recording.name, output)
    except OSError as error:
        raise GpuProbeError(f"Cannot write {output}: {error.strerror}.") from None
    print(f"Drew {sum(len(gpu[TIME]) for gpu in series.values())} rows in {output}")
    return 0


def _draw(series: Series, title: str, output: Path) -> None:
    require("matplotlib", "Plotting")
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    filled = [
        name
        for name in _PANELS
        if any(not math.isnan(v) for gpu in series.values() for v in gpu[COLUMNS[name]])
    ]
    if not filled:
        raise GpuProbeError("There is no value to draw: every reading's cell is empty.")
    legend_rows = math.ceil(len(series) / 2)
    with rc_context({"text.parse_math": False}):  # Names are plain text.
        figure = Figure(
            figsize=(9, 1 + 1.5 * len(filled) + 0.2 * legend_rows), layout="constrained"
        )
        panels = figure.subplots(len(filled), sharex=True, squeeze=False)[:, 0]
        for axes, name in zip(panels, filled, strict=True):
            column, (label, unit) = COLUMNS[name], _PANELS[name]
            for gpu in series.values():
                marker = "." if len(gpu[TIME]) < 20 else ""
                axes.plot(
                    gpu[TIME], [value / unit for value in gpu[column]], linewidth=1.2, marker=marker
                )
            axes.set(ylabel=label, ylim=(0, 1.08 * max(axes.dataLim.y1, 1e-3)))
            axes.grid(alpha=0.3)
        panels[0].set_title(title, loc="left")
        panels[-1].set_xlabel("Seconds")
        figure.legend(panels[0].lines, series, loc="outside lower center", ncols=2, frameon=False)
        figure.savefig(output, dpi=110)
