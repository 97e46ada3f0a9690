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
from .._devices.device import known_name
from ._child import run_command
from ._options import (
    Commands,
    add_sampling_options,
    deadline_of,
    for_reading,
    more_metrics,
    select_numbered,
)
from ._recording import METRICS, Recording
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
        sampler.start(for_reading(deadline).left())
        with measure(sampler=sampler, metrics=more) as measurement:
            sampler.stop()  # It runs on to the window's end, and then takes one last sample.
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
