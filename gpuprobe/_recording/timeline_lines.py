"""The readings of a timeline's newest run, as lines to draw."""

from __future__ import annotations

from pathlib import Path

from .._plotting.thinning import Lines
from .._timeline.files import timeline_files
from .._timeline.lines import RunLines
from .._timeline.reporting import Reader
from .._timeline.runs import split_into_runs
from ..errors import GpuProbeError
from .series import Chosen, choose_places
from .table import Warn, log_warning


def read_timeline(path: Path, devices: Chosen, warn: Warn = log_warning) -> tuple[Lines, int]:
    """The lines, and how many readings they are made of."""
    reader, run = Reader(), None
    if runs := split_into_runs(reader.members(timeline_files(path))):
        with reader.guarding(path):
            run = RunLines(runs[-1])
    if run is None:
        raise GpuProbeError(" ".join(map(str, reader.problems[:5])))
    for member in runs[-1]:
        with reader.guarding(member.path):
            run.add(member, member.read())
    for problem in reader.problems:
        warn(str(problem))
    if len(runs) > 1:
        warn(f"{path} has {len(runs)} runs, and this is the newest. For another, name its file.")
    lines, count = run.lines(choose_places(path, run.uuids, devices, "cuda:"))
    if not count:
        raise GpuProbeError(f"{path} has no reading of a GPU. `gpuprobe report` shows its spans.")
    return lines, count
