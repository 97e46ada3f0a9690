"""`gpuprobe plot`: draws a recording, a log of nvidia-smi's or a timeline."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from ..._optional import require
from ..._plotting.figure import draw
from ..._quantities import plain
from ..._recording.reading import read_recording
from ..._recording.series import lines_of
from ..._replacing import replacing
from ...errors import GpuProbeError
from .._options import Commands, add_devices_option
from .._output import check_output
from .._streams import say


def add_parser(commands: Commands) -> None:
    about = "draw a recording, a log of nvidia-smi's or a timeline"
    parser = commands.add_parser("plot", help=about, description=f"{about}.")
    parser.add_argument("recording", type=Path, metavar="FILE", help="or a timeline's folder")
    formats = ".png, .svg or .pdf; default: FILE as .png"
    parser.add_argument("-o", "--output", type=Path, metavar="IMAGE", help=formats)
    parser.add_argument("-f", "--force", action="store_true", help="overwrite the image")
    add_devices_option(parser, default="all of them", whose=" as in the file")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    path, output = options.recording, _output(options)
    if path.is_dir() or path.suffix == ".json":
        from ..._recording.timeline_lines import read_timeline

        _check(options)
        lines, count = read_timeline(path, options.devices, say)
        time_unit, drawn = "Seconds", f"{count} readings"
    else:
        series = read_recording(path, lambda: _check(options), options.devices, say)
        lines, time_unit, drawn = lines_of(series), series.time_unit, f"{series.rows} rows"
    title = plain(path.absolute().name)
    image = draw(lines, title, time_unit, say).image(output.suffix[1:].lower())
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
