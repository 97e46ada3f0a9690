"""The `gpuprobe` command. Each subcommand is a module with `add_parser` and `run`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from .. import __version__
from ..errors import DriverNotLoadedError, GpuProbeError, LibraryNotFoundError
from . import capture, doctor, metrics, plot, query, record, sim, table, wait, watch
from ._options import add_driver_options, driver_for


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpuprobe", description="Show this machine's NVIDIA GPUs and who is using them."
    )
    parser.add_argument("--version", action="version", version=f"gpuprobe {__version__}")
    parser.add_argument("--json", action="store_true", help="print the table as JSON, for scripts")
    add_driver_options(parser)
    parser.set_defaults(run=table.run)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for command in (query, metrics, doctor, watch, record, plot, wait, capture, sim):
        command.add_parser(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # What follows `--` belongs to another program. argparse would take some of it for ours.
    split = words.index("--") if "--" in words else len(words)
    parser = _parser()
    options = parser.parse_args(words[:split])
    options.command = words[split + 1 :]
    if bool(options.command) != getattr(options, "takes_command", False):
        problem = (
            "takes no command after --" if options.command else "needs `-- COMMAND` at its end"
        )
        parser.error(f"this {problem}")

    try:
        with driver_for(options):
            status: int = options.run(options)
        if sys.stdout:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Else exit flushes again.
        return 141
    except ValueError as error:  # The library's word for a wrong argument.
        print(f"gpuprobe: {error}", file=sys.stderr)
        return 2
    except GpuProbeError as error:
        print(f"gpuprobe: {error}", file=sys.stderr)
        if isinstance(error, LibraryNotFoundError | DriverNotLoadedError):
            print("To try gpuprobe without a GPU, add --simulate.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
