"""`gpuprobe record`: samples the GPUs to a CSV file while a command runs."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import threading
from contextlib import suppress
from pathlib import Path

from .. import GpuProbeError, Sampler, measure
from .._device import known_name
from ._child import run_command
from ._options import Commands, add_sampling_options
from ._recording import COLUMNS, Recording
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
    sampler = Sampler(COLUMNS, options.interval, devices=options.devices)
    program = options.command[0]
    if not shutil.which(program):  # Before a typing mistake can cost an earlier recording.
        is_there = os.path.exists(program)
        _say(f"cannot run {program}: {'it is not executable' if is_there else 'not found'}")
        return 126 if is_there else 127
    try:
        recording = Recording(options.output, sampler, options.force)
    except FileExistsError:
        raise GpuProbeError(
            f"{options.output} exists. Choose another name, or add --force."
        ) from None
    except OSError as error:
        raise GpuProbeError(f"Cannot write {options.output}: {error.strerror}.") from None

    done = threading.Event()
    writer = threading.Thread(target=_keep_writing, args=(recording, options.output, done))
    writer.start()
    try:
        with measure(sampler=sampler) as measurement:
            status = run_command(options.command)
    finally:
        done.set()
        writer.join()

    names = ", ".join(dict.fromkeys(plain(known_name(gpu) or "?") for gpu in sampler.devices))
    _say(f"recorded {names} in {options.output}\n{measurement}")
    return status


def _keep_writing(recording: Recording, path: Path, done: threading.Event) -> None:
    try:
        while not done.wait(0.25):
            recording.catch_up()
        recording.catch_up()
    except OSError as error:  # The command matters more than its record.
        _say(f"cannot write {path}: {error.strerror}. The command goes on unrecorded.")
    with suppress(OSError):
        recording.close()
    if recording.lost:
        _say(f"{recording.lost} samples came faster than they could be written. Raise --interval.")


def _say(text: str) -> None:
    """Standard output is the command's, and so is the exit status, even if this cannot be said."""
    if sys.stderr:
        with suppress(OSError):
            os.write(sys.stderr.fileno(), f"gpuprobe: {text}\n".encode(errors="replace"))
