"""`gpuprobe record`: samples the GPUs to a CSV file while a command runs."""

from __future__ import annotations

import argparse
import os
import shutil
import threading
from contextlib import closing
from pathlib import Path

from .. import Sampler, measure
from .._devices.device import known_name
from ._child import CannotRun, run_command
from ._options import (
    Commands,
    add_sampling_options,
    deadline_of,
    for_reading,
    more_metrics,
    select_numbered,
)
from ._output import AlreadyThere, Unwritable
from ._recording import METRICS, Recording
from ._streams import say
from ._text import plain


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "record",
        help="sample the GPUs to a CSV file while a command runs",
        usage="gpuprobe record -o FILE [options] -- COMMAND...",
        description="Sample the GPUs to a CSV file while a command runs, then print a summary.",
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")
    parser.add_argument("-f", "--force", action="store_true", help="overwrite the file")
    add_sampling_options(parser, interval=0.1)
    parser.set_defaults(run=run, takes_command=True)


def run(options: argparse.Namespace) -> int:
    more, deadline = more_metrics(options, METRICS), deadline_of(options)
    selection = select_numbered(options.devices, deadline)
    sampler = Sampler(METRICS + more, options.interval, devices=selection)
    _check_program(options.command[0])
    try:
        recording = Recording(options.output, sampler, options.force)
    except FileExistsError:
        raise AlreadyThere(options.output) from None
    except OSError as error:
        raise Unwritable(options.output, error) from None

    with closing(_Writer(recording, options.output)) as writer:
        sampler.start(for_reading(deadline).left())
        with measure(sampler=sampler, metrics=more) as measurement:
            sampler.stop()  # It runs on to the window's end, and then takes one last sample.
            # Only a command that has started may cost an earlier recording.
            status = run_command(options.command, on_start=writer.start)

    if recording.lost:
        say(f"{recording.lost} samples came faster than they could be written. Raise --interval.")
    if writer.has_failed:
        say(f"{options.output} is incomplete. The command exited with {status}.\n{measurement}")
        return status or 1
    names = ", ".join(dict.fromkeys(plain(known_name(gpu) or "?") for gpu in sampler.devices))
    say(f"recorded {names} in {options.output}\n{measurement}")
    return status


def _check_program(program: str) -> None:
    """A typing mistake need not wait for the first sample."""
    if shutil.which(program):
        return
    if os.path.exists(program):
        raise CannotRun(program, "it is not executable", 126)
    raise CannotRun(program, "not found", 127)


class _Writer(threading.Thread):
    """Keeps the file up to date. If it is closed without a start, there is no recording."""

    def __init__(self, recording: Recording, path: Path) -> None:
        super().__init__()
        self._recording, self._path = recording, path
        self._done = threading.Event()
        self.has_failed = False

    def run(self) -> None:
        try:
            with closing(self._recording.file):
                self._recording.catch_up()
                while not self._done.wait(0.25):
                    self._recording.catch_up()
                self._recording.catch_up()
        except OSError as error:  # The command matters more than its record.
            self.has_failed = True
            going_on = "" if self._done.is_set() else " The command goes on unrecorded."
            say(f"{Unwritable(self._path, error)}{going_on}")

    def close(self) -> None:
        self._done.set()
        if self.ident is None:
            self._recording.file.abandon()
        else:
            self.join()
