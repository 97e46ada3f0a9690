"""`gpuprobe report`: what the timelines in a folder say, and how their processes ended."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Iterator
from pathlib import Path

from ..._timeline.files import SUFFIX, CutShort, Member, timeline_files
from ..._timeline.reading import Json
from ..._timeline.reporting import Reader, describe_run
from ..._timeline.runs import split_into_runs
from ..._timeline.trace import FIRST_PID, is_trace, trace_events, write_trace
from ...errors import GpuProbeError
from .._options import Commands, add_json_option
from .._output import check_output
from .._streams import say
from .._timeline_text import run_lines


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "report",
        help="show what the timelines in a folder recorded",
        description="Show the newest run in a folder of timelines: why it was slow, stuck or out "
        "of memory, and then how its processes ended, their last readings and their totals.",
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="or one timeline's file")
    parser.add_argument(
        "--last",
        type=float,
        metavar="SECONDS",
        help="also sum up the run's last seconds, and keep the events and the trace to those",
    )
    parser.add_argument("--all", action="store_true", help="show each rank, and fold none")
    parser.add_argument("--run", dest="number", type=int, metavar="N", help="the oldest run is 1")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write one trace for Perfetto")
    parser.add_argument(
        "-f", "--force", action="store_true", help="overwrite a file that is no trace"
    )
    add_json_option(parser, "print JSON, with every process in full")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    if options.last is not None and not 0 < options.last < math.inf:
        raise ValueError(f"--last is a number of seconds above 0, not {options.last}.")
    if options.trace:
        if options.trace.name.endswith(SUFFIX):
            raise ValueError(f"Names that end in {SUFFIX} are for timelines. Choose another.")
        check_output(options.trace, options.force or is_trace(options.trace), option="--trace")
    reader = Reader()
    runs = split_into_runs(reader.members(timeline_files(options.folder)))
    if not runs:
        raise GpuProbeError(" ".join(map(str, reader.problems[:5])))
    number = len(runs) if options.number is None else options.number
    if not 1 <= number <= len(runs):
        raise ValueError(f"--run is from 1 to {len(runs)} in {options.folder}, not {number}.")

    members = runs[number - 1]
    since = max(each.ended for each in members) - (options.last or math.inf)
    report = {"run": number, "runs": len(runs), **describe_run(reader, members, since)}
    report["problems"] = [*map(str, reader.problems)]
    for problem in report["problems"]:
        say(problem)
    if options.trace:  # First, since a reader such as `head` ends the command by leaving.
        started = min(each.started for each in members)
        rest = {"baseTimeNanoseconds": round(started * 1e9)}
        write_trace(options.trace, _events(reader, members, started, since), rest, "--trace")
        say(f"wrote {options.trace}. Open it at ui.perfetto.dev.")
    if getattr(options, "json", False):
        print(json.dumps(report, indent=2))
    else:
        print(*run_lines(report, options.last, is_folded=not options.all), sep="\n")
    return int(any(not isinstance(each, CutShort) for each in reader.problems))


def _events(reader: Reader, members: list[Member], started: float, since: float) -> Iterator[Json]:
    for pid, member in enumerate(members, FIRST_PID):
        with reader.guarding(member.path):
            text = member.read()
            yield from trace_events(text, pid, member.started - started, since - member.started)
