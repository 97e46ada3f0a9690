"""`gpuprobe doctor`: what gpuprobe found, and how it read it."""

from __future__ import annotations

import argparse
import json
import os
import platform
import textwrap
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from ... import __version__, _core, visible
from ..._claims.range_locks import folder as claims_folder
from ..._claims.reach import privacy_warning
from ..._devices.cuda_view import Finder
from ..._devices.lookup import device_folder, gpu_count
from ..._health.results import Finding
from ..._machine.overview import alarms_of, gather
from ..._quantities import plain
from ...errors import GpuProbeError
from .._options import Commands, add_driver_options, add_json_option, finder_of

_MOST_ENTRIES = 64
_COMPUTE_MODES = {
    1: "exclusive to one thread",
    2: "prohibited, so CUDA refuses it",
    3: "exclusive to one process, so CUDA refuses a second",
}
_MPS_VARIABLES = {"CUDA_MPS_PIPE_DIRECTORY", "NVML_MPS_DEVICE_ENUMERATION"}

Sections = dict[str, Callable[[], Iterator[str]]]


class Problem(str):
    """A line that makes the exit status 1."""


def add_parser(commands: Commands) -> None:
    about = "explain the library, the driver, health, /dev and CUDA_VISIBLE_DEVICES"
    parser = commands.add_parser("doctor", help=about, description=f"{about}.")
    add_json_option(parser, "print the sections and the problems as JSON")
    add_driver_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    finder = finder_of(options)
    report = cache(partial(gather, finder))
    sections: Sections = {
        "Library": _library,
        "Device nodes": _device_nodes,
        "Environment": _environment,
        "Claims": _claims,
        "Driver": lambda: _driver(report()),
        "GPUs": lambda: _gpus(report()),
        "Health": lambda: _health(report()),
        "What CUDA shows": lambda: _visible(finder, report()),
    }
    problems = _print_json(sections, report) if options.json else _print_text(sections)
    return 1 if problems else 0


def _print_text(sections: Sections) -> int:
    print(f"gpuprobe {__version__} on Python {platform.python_version()}, {platform.platform()}")
    wrapper = textwrap.TextWrapper(
        100, "  ", "    ", break_long_words=False, break_on_hyphens=False
    )
    problems = 0
    for title, section in sections.items():
        print(f"\n{title}", flush=True)
        for line in section():  # Without a driver, its error ends the command.
            is_problem = isinstance(line, Problem)
            problems += is_problem
            print(wrapper.fill("PROBLEM: " * is_problem + plain(line)), flush=True)
    print(f"\nProblems found: {problems}")
    return problems


def _print_json(sections: Sections, report: Callable[[], dict[str, Any]]) -> int:
    lines: dict[str, list[str]] = {}
    machine: dict[str, Any] = {"driver": None, "cuda": None, "devices": []}
    try:
        for title, section in sections.items():
            lines[title] = []
            lines[title] += section()
        machine = report()
        for row in machine["devices"]:
            for process in row["processes"] or ():
                del process["command"]  # This goes into bug reports, and arguments hold secrets.
    except GpuProbeError as error:
        lines[title].append(Problem(error))
    problems = [line for each in lines.values() for line in each if isinstance(line, Problem)]
    found = {"gpuprobe": __version__, "problems": problems, "sections": lines, **machine}
    print(json.dumps(found, indent=2))
    return len(problems)


def _library() -> Iterator[str]:
    library = _core.find_library()
    path, failures, missing = library.path, library.failures, library.missing
    yield f"loaded {os.path.realpath(path)}" if path else "none could be loaded"
    if path:
        yield from (f"tried first: {failure}" for failure in failures)
    if missing:
        yield f"lacks these, so older calls are used where there are any: {', '.join(missing)}"


def _device_nodes() -> Iterator[str]:
    folder = Path(device_folder())
    nodes = sorted(path for path in folder.glob("nvidia*") if not path.is_dir())
    names = ", ".join(node.name for node in nodes) or "none"
    yield f"gpu_count() is {gpu_count()}. {folder} has: {names}"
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


def _claims() -> Iterator[str]:
    yield privacy_warning() or f"they are kept in {claims_folder()}"


def _driver(report: dict[str, Any]) -> Iterator[str]:
    yield f"version {report['driver'] or 'unknown'}, for CUDA up to {report['cuda'] or 'unknown'}"


def _gpus(report: dict[str, Any]) -> Iterator[str]:
    rows = report["devices"]
    for row in rows:
        place = f"{'slice of ' if row['parent'] else ''}NVML {row['nvml_index']}"
        if row["uuid"]:
            yield f"{place}: {row['name']}, {row['uuid']}"
        if mode := _COMPUTE_MODES.get(row["compute_mode"]):
            line = f"{place}: its compute mode is {mode}. `nvidia-smi -c` sets it"
            yield Problem(line) if mode.startswith("prohibited") else line
        if row["problem"]:
            yield Problem(row["problem"])
    if not rows:
        yield Problem("the driver lists no GPU")


def _health(report: dict[str, Any]) -> Iterator[str]:
    for row in (row for row in report["devices"] if not row["parent"]):
        place, verdict = f"NVML {row['nvml_index']}", row["health"]
        yield f"{place}: {verdict['status']}"
        for finding in verdict["findings"]:
            line = f"{place}: {Finding(**finding)}"
            yield Problem(line) if finding in alarms_of(row) else line


def _visible(finder: Finder, report: dict[str, Any]) -> Iterator[str]:
    if _MPS_VARIABLES & os.environ.keys() or any(row["mps"] for row in report["devices"]):
        yield (
            "MPS is in use. It renumbers its clients' ordinals by the control daemon's own "
            "CUDA_VISIBLE_DEVICES, so they may differ from these: name GPUs by UUID"
        )
    view = finder.view()
    entries = view.translation.entries
    for position, entry in enumerate(entries[:_MOST_ENTRIES], start=1):
        yield f"entry {position}, {visible.shorten(entry.text)}: {entry.verdict}"
    if len(entries) > _MOST_ENTRIES:
        yield f"and {len(entries) - _MOST_ENTRIES} more entries"
    yield from (f"cuda:{ordinal} is {device}" for ordinal, device in enumerate(view.devices))
    if not view.devices:
        yield "no device"
    if problem := view.translation.problem:
        yield problem if view.value is None and view.devices else Problem(problem)
