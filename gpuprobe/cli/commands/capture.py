"""`gpuprobe capture`: records this machine for the simulator."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from ..._machine.capture import capture_machine
from ..._quantities import plain
from ..._replacing import replacing
from .._options import Commands, add_driver_options, finder_of
from .._output import STANDARD_OUTPUT, check_output
from .._streams import say


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "capture",
        help="record this machine for the simulator",
        description="Record this machine's GPUs, wiring, readings, symbols and latencies, for "
        "`gpuprobe sim FILE`. It only reads, and leaves out serial numbers, UUIDs, host and "
        "process names.",
    )
    about = f"{STANDARD_OUTPUT} is standard output"
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help=about)
    parser.add_argument("-f", "--force", action="store_true", help="overwrite the file")
    add_driver_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    path = None if options.output == STANDARD_OUTPUT else Path(options.output)
    if path:
        check_output(path, options.force)
    finder = finder_of(options)
    capture, problems = capture_machine(finder)
    if not finder.deadline.left():
        say("some latencies are missing. Raise --timeout.")
    for problem in problems:
        say(plain(str(problem)))
    if not path:
        print(json.dumps(capture, indent=1))
        return 0
    with replacing(path) as draft:
        draft.write_text(json.dumps(capture, indent=1) + "\n", encoding="utf-8")
    count = capture["gpu_count"]
    print(f"Captured {count} GPU{'s' * (count != 1)} in {path}")
    return 0
