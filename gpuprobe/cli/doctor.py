"""`gpuprobe doctor`: what gpuprobe found, and how it read it."""

from __future__ import annotations

import argparse
import os
import platform
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

from .. import __version__, _core, gpu_count, visible
from ._options import Commands, add_simulate_option
from ._report import gather, versions
from ._text import plain

_MOST_ENTRIES = 64


class Problem(str):
    """A line that makes the exit status 1."""


def add_parser(commands: Commands) -> None:
    about = "explain the library, the driver, /dev and CUDA_VISIBLE_DEVICES"
    parser = commands.add_parser("doctor", help=about, description=f"{about}.")
    add_simulate_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    print(f"gpuprobe {__version__} on Python {platform.python_version()}, {platform.platform()}")
    sections: dict[str, Callable[[], Iterator[str]]] = {
        "Library": _library,
        "Device nodes": _device_nodes,
        "Environment": _environment,
        "Driver": _driver,
        "GPUs": _gpus,
        "What CUDA shows": _visible,
    }
    problems = 0
    for title, section in sections.items():
        print(f"\n{title}")
        for line in section():  # Without a driver, its error ends the command.
            is_problem = isinstance(line, Problem)
            problems += is_problem
            text = "PROBLEM: " * is_problem + plain(line)
            print(
                textwrap.fill(
                    text,
                    100,
                    initial_indent="  ",
                    subsequent_indent="    ",
                    break_long_words=False,
                    break_on_hyphens=False,
                ),
                flush=True,
            )
    print(f"\nProblems found: {problems}")
    return 1 if problems else 0


def _library() -> Iterator[str]:
    path, failures, missing = _core.find_library()
    yield f"loaded {os.path.realpath(path)}" if path else "none could be loaded"
    if path:
        yield from (f"tried first: {failure}" for failure in failures)
    if missing:
        yield f"lacks these, so older calls are used where there are any: {', '.join(missing)}"


def _device_nodes() -> Iterator[str]:
    nodes = sorted(path for path in Path("/dev").glob("nvidia*") if not path.is_dir())
    yield f"gpu_count() is {gpu_count()}. /dev has: {', '.join(n.name for n in nodes) or 'none'}"
    if closed := [node.name for node in nodes if not os.access(node, os.R_OK | os.W_OK)]:
        yield f"this user cannot open: {', '.join(closed)}"
    if Path("/dev/dxg").exists():
        yield "/dev/dxg is here: under WSL there are no nvidia nodes"


def _environment() -> Iterator[str]:
    notes = {
        "CUDA_VISIBLE_DEVICES": "",
        "CUDA_DEVICE_ORDER": "",
        "NVIDIA_VISIBLE_DEVICES": " (the container runtime has applied it; gpuprobe does not)",
        "GPUPROBE_NVML_LIBRARY": " (the only library tried)",
    }
    for name, note in notes.items():
        value = os.environ.get(name)
        yield f"{name} is unset" if value is None else f"{name}={visible.shorten(value)}{note}"


def _driver() -> Iterator[str]:
    yield "version {driver}, for CUDA up to {cuda}".format(**versions())


def _gpus() -> Iterator[str]:
    rows = gather()["devices"]
    for row in rows:
        place = f"{'slice of ' if row['parent'] else ''}NVML {row['nvml_index']}"
        if row["uuid"]:
            yield f"{place}: {row['name']}, {row['uuid']}"
        if row["problem"]:
            yield Problem(row["problem"])
    if not rows:
        yield Problem("the driver lists no GPU")


def _visible() -> Iterator[str]:
    view = _core.current_view()
    entries = view.translation.entries
    for position, entry in enumerate(entries[:_MOST_ENTRIES], start=1):
        yield f"entry {position}, {visible.shorten(entry.text)}: {entry.verdict}"
    if len(entries) > _MOST_ENTRIES:
        yield f"and {len(entries) - _MOST_ENTRIES} more entries"
    yield from (f"cuda:{ordinal} is {device}" for ordinal, device in enumerate(view.devices))
    if not view.devices:
        yield "no device"
    if problem := view.translation.problem:
        yield problem if view.value is None else Problem(problem)
