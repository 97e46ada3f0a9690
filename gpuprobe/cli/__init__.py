"""The `gpuprobe` command."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence

from .. import __version__
from ..errors import DriverNotLoadedError, GpuProbeError, LibraryNotFoundError
from ._options import add_devices_option, add_driver_options, driver_for
from ._streams import CannotRun, GuardedStream, StdoutFailed, guarded_streams, say

_COMMANDS = (
    *("query", "metrics", "doctor", "health", "events", "topology", "watch", "record", "plot"),
    *("report", "export", "wait", "run", "smi", "capture", "sim"),
)


def _parser(names: Sequence[str] = _COMMANDS) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpuprobe", description="Show this machine's NVIDIA GPUs and who is using them."
    )
    parser.add_argument("--version", action="version", version=f"gpuprobe {__version__}")
    parser.add_argument("--json", action="store_true", help="print the table as JSON, for scripts")
    add_devices_option(parser, default="every GPU", dest="first_devices")
    add_driver_options(parser)
    parser.set_defaults(run=_show_table)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in names:
        importlib.import_module(f".commands.{name}", __name__).add_parser(commands)
    return parser


def _show_table(options: argparse.Namespace) -> int:
    from .commands import table

    return table.run(options)


def main(argv: Sequence[str] | None = None) -> int:
    with guarded_streams() as stdout:
        try:
            return _run(list(sys.argv[1:] if argv is None else argv), stdout)
        except StdoutFailed as error:
            if error.is_broken_pipe:
                return 141
            say(str(error))
            return 1
        except CannotRun as error:
            say(str(error))
            return error.status
        except ValueError as error:  # The library's word for a wrong argument.
            say(str(error))
            return 2
        except (GpuProbeError, OSError) as error:
            say(str(error))
            if isinstance(error, LibraryNotFoundError | DriverNotLoadedError):
                print("To try gpuprobe without a GPU, add --simulate.", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130


def _run(words: list[str], stdout: GuardedStream) -> int:
    try:
        options = _parse(words)
    except SystemExit:
        stdout.flush()  # Of --help or --version.
        raise
    if str(getattr(options, "output", "-")) != "-" and not sys.__stdout__:
        stdout.is_needed = False  # The result is a file, and the caller wants no word of it.
    with driver_for(options):
        status: int = options.run(options)
    stdout.flush()
    return status


def _parse(words: list[str]) -> argparse.Namespace:
    # What follows `--` belongs to another program. argparse would take some of it for ours.
    split = words.index("--") if "--" in words else len(words)
    # Importing them all takes several times as long as a query does.
    parser = _parser(words[:1] if not words or words[0] in _COMMANDS else _COMMANDS)
    options, unknown = parser.parse_known_args(words[:split])
    options.command = words[split + 1 :]
    if options.first_devices and options.run is not _show_table:
        if getattr(options, "devices", True):
            parser.error("-d goes once, and only with a command that has it")
        options.devices = options.first_devices
    takes_command = getattr(options, "takes_command", False)
    if unknown:
        hint = ". Put gpuprobe's options first, then `-- COMMAND`" * bool(takes_command)
        getattr(options, "parser", parser).error(
            f"unrecognized arguments: {' '.join(unknown)}{hint}"
        )
    if takes_command == "optional":  # A bare `--` is more likely an empty variable than a wish.
        takes_command = "--" in words
    if bool(options.command) != takes_command:
        problem = (
            "takes no command after --" if options.command else "needs `-- COMMAND` at its end"
        )
        parser.error(f"this {problem}")
    return options
