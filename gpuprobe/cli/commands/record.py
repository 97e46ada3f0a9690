"""`gpuprobe record`: samples the GPUs to a file, while a command runs or until Ctrl-C."""

from __future__ import annotations

import argparse
import os
import threading
from collections.abc import Callable
from contextlib import closing, nullcontext

from ..._columns import METRICS
from ..._core import span
from ..._devices.device import known_name
from ..._quantities import plain
from ..._recording.writing import Recording
from ..._sampling.sampler import BudgetedSampler
from ..._threads import start_thread
from ..._timeline.endings import signal_name
from ..._timeline.own_gpu import own_ordinal
from ..._timeline.timeline import Timeline
from ..._usage.measure import measure
from .._child import check_program, run_command
from .._options import (
    Commands,
    add_sampling_options,
    exact_metrics,
    finder_of,
    more_metrics,
    select_numbered,
)
from .._output import STANDARD_OUTPUT, GrowingFile, Stdout, start_growing, stdout_to_stderr
from .._stopping import until_stopped
from .._streams import say


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "record",
        help="sample the GPUs to a file, while a command runs or until Ctrl-C",
        usage="gpuprobe record {-o FILE | --timeline FOLDER} [options] [-- COMMAND...]",
        description="Sample the GPUs to a CSV file or a timeline while a command runs, or without "
        "one until Ctrl-C. Then print a summary.",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help=f"{STANDARD_OUTPUT} is standard output; the command's own then goes to standard error",
    )
    parser.add_argument(
        "--timeline", metavar="FOLDER", help="keep a timeline there, for `gpuprobe report`"
    )
    parser.add_argument("-f", "--force", action="store_true", help="overwrite the file")
    add_sampling_options(parser, interval=0.1)
    parser.set_defaults(run=run, takes_command="optional")


def run(options: argparse.Namespace) -> int:
    if options.timeline is not None:
        return _record_timeline(options)
    if options.output is None:
        raise ValueError("Say where to record: -o FILE for a CSV file, or --timeline FOLDER.")
    return _record_csv(options)


def _record_timeline(options: argparse.Namespace) -> int:
    command = options.command
    if command:
        check_program(command[0])
    finder = finder_of(options)
    devices = own_ordinal(finder) if options.devices is None else options.devices
    timeline = Timeline(
        options.timeline,
        devices=select_numbered(devices, finder),
        metrics=[_source(name, command) for name in more_metrics(options, ())]
        + ["own_memory_with_children"] * bool(command),
        interval=options.interval if options.has_interval else None,
    )
    heard: list[int] = []
    with timeline:
        # Its arguments may hold a secret.
        with span(os.path.basename(command[0]) if command else "record"):
            if options.output is not None:
                status = _record_csv(options, heard.append)
            elif command:
                status = run_command(command, on_signal=heard.append)
            else:
                with until_stopped() as stop:
                    say(f"recording in {timeline.path}. Ctrl-C ends it.")
                    stop.wait()
                status = 0
        timeline.stop(_ending(status, heard) if command else "it was stopped")
    if not timeline._has_whole_file():
        ending = f" The command exited with {status}." if command else ""
        say(f"{timeline.path} could not be written.{ending}\n{timeline.summary()}")
        return status or 1
    say(f"recorded {timeline.path}\n{timeline.summary()}")
    return status


def _ending(status: int, heard: list[int]) -> str:
    ending = f"the command exited with status {status}"
    if name := signal_name(status - 128):  # A shell reports its command's signal in the same way.
        ending += f" (signal {status - 128}, {name})"
    if heard and heard[-1] != status - 128:
        ending += f" after {signal_name(heard[-1])}"
    return ending


def _record_csv(
    options: argparse.Namespace, on_signal: Callable[[int], None] = lambda number: None
) -> int:
    command, finder = options.command, finder_of(options)
    columns = {name: _source(name, command) for name in more_metrics(options, METRICS)}
    more = tuple(dict.fromkeys(columns.values()))
    selection = select_numbered(options.devices, finder)
    exact = [_source(name, command) for name in exact_metrics(options)]
    sampler = BudgetedSampler(METRICS + more, options.interval, devices=selection, exact=exact)
    if command:
        check_program(command[0])

    with nullcontext() if command else until_stopped() as stop:
        recording = Recording(sampler, columns)
        room = len(recording.header) * (1 + len(sampler.devices))  # A row is about as long.
        file = start_growing(options.output, recording.header, options.force, room)
        with closing(_Writer(recording, file, has_command=bool(command))) as writer:
            start_thread(writer)  # Now, since a failure must not leave the command behind.
            sampler.start(finder.for_reading().left())
            with measure(sampler=sampler, metrics=more, health=True) as measurement:
                sampler.stop()  # It runs on to the window's end, and then takes one last sample.
                if stop:
                    writer.begin()
                    say(f"recording in {file}. Ctrl-C ends it.")
                    stop.wait(or_until=lambda: not writer.is_alive())
                    status = 0
                else:
                    with stdout_to_stderr() if options.output == STANDARD_OUTPUT else nullcontext():
                        # Only a command that has started may cost an earlier recording.
                        status = run_command(command, lambda pid: writer.begin(), on_signal)

    if recording.lost:
        say(f"{recording.lost} samples came faster than they could be written. Raise --interval.")
    if seconds := recording.seconds_unsampled:
        cause = "the driver did not answer" if measurement.stale else "the recorder was suspended"
        say(f"{cause} for {seconds:.1f} s, which the peaks and means leave out.")
    if writer.error:
        if isinstance(writer.error, BrokenPipeError) and not command:
            return 141
        ending = f" The command exited with {status}." if command else ""
        say(f"{file} is incomplete.{ending}\n{measurement}")
        return status or 1
    names = ", ".join(dict.fromkeys(plain(known_name(gpu) or str(gpu)) for gpu in sampler.devices))
    say(f"recorded {names} in {file}\n{measurement}")
    return status


def _source(metric: str, command: list[str]) -> str:
    """The metric that fills a column. Our own memory is none: what counts is our descendants'."""
    if metric not in ("own_memory", "own_memory_with_children"):
        return metric
    if not command:
        raise ValueError(
            f"{metric} is the memory of the command's processes, and there is no command. "
            "Add `-- COMMAND`, or use memory_used, which every recording has."
        )
    return "own_memory_with_children"


class _Writer(threading.Thread):
    """Keeps the file up to date. If it is closed before `begin`, there is no recording."""

    def __init__(self, recording: Recording, file: GrowingFile | Stdout, has_command: bool) -> None:
        super().__init__(daemon=True)  # Ctrl-C must get past a pipe that nobody reads.
        self._recording, self._file, self._has_command = recording, file, has_command
        self._done, self._decided = threading.Event(), threading.Event()
        self._has_begun = False
        self.error: OSError | None = None

    def begin(self) -> None:
        self._has_begun = True
        self._decided.set()

    def run(self) -> None:
        self._decided.wait()
        if not self._has_begun:
            return
        try:
            with closing(self._file):
                self._file.append(self._recording.new_lines())
                while not self._done.wait(0.25):
                    self._file.append(self._recording.new_lines())
                self._file.append(self._recording.new_lines())
        except OSError as error:  # The command matters more than its record.
            self.error = error
            if self._has_command or not isinstance(error, BrokenPipeError):
                goes_on = self._has_command and not self._done.is_set()
                failure = self._file.failure(error)
                say(f"{failure}{' The command goes on unrecorded.' * goes_on}")

    def close(self) -> None:
        self._done.set()
        self._decided.set()
        if not self._has_begun:
            self._file.abandon()
        else:
            self.join()
