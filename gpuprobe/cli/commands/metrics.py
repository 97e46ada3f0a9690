"""`gpuprobe metrics`: the catalog, and what this machine supports of it."""

from __future__ import annotations

import argparse
import json
import sys

from ..._catalog import CATALOG, plan_for
from ..._core import make_error
from ..._devices.selection import select
from ..._faults import ABSENT, REFUSED, fault_of
from ..._quantities import plain
from ...errors import GpuProbeError
from .._options import Commands, add_devices_option, add_driver_options, add_json_option, finder_of
from .._tables import make_console, make_table


def add_parser(commands: Commands) -> None:
    about = "list the metrics, and which of them this machine has"
    parser = commands.add_parser("metrics", help=about, description=f"{about}.")
    add_devices_option(parser)
    add_json_option(parser, "print a list with an object for each metric")
    add_driver_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    answers, notes = _ask(options)
    for note in notes:
        print(f"gpuprobe: {note}", file=sys.stderr)
    if options.json:
        rows = [{**vars(CATALOG[name]), "supported": each} for name, each in answers.items()]
        print(json.dumps(rows, indent=2))
        return 0
    table = make_table("Metric", "Unit", "Kind", "Here", "About")
    for column in table.columns[:-1]:
        column.no_wrap = True
    for name, metric in CATALOG.items():
        table.add_row(name, metric.unit, metric.kind, _support(answers[name]), metric.about)
    make_console().print(table)
    return 0


def _ask(options: argparse.Namespace) -> tuple[dict[str, list[bool | None]], list[str]]:
    """By metric and device: whether it is supported, or None where a fault hides that."""
    finder = finder_of(options)
    try:
        devices = select(options.devices, finder).devices
    except GpuProbeError as error:
        if options.devices:
            raise
        # The catalog is worth reading on a laptop too.
        return {name: [] for name in CATALOG}, [f"support is not known. {error}"]
    names, plan = plan_for(CATALOG)
    readout = plan.post(devices)
    readout.wait(finder.for_reading().left())
    answers: dict[str, list[bool | None]] = {name: [] for name in names}
    notes: dict[object, str] = {}
    for gpu, read in zip(devices, readout.answers(), strict=True):
        for name, status in zip(names, read.statuses, strict=True):
            fault = fault_of(status, gpu)
            answers[name].append(None if fault > REFUSED else not fault)
            if fault > ABSENT:
                notes.setdefault((gpu, status), plain(str(make_error(status, f"read {name}", gpu))))
    return answers, list(notes.values())


def _support(answers: list[bool | None]) -> str:
    known = [answer for answer in answers if answer is not None]
    if not known:
        return "?"
    if len(known) == len(answers) and all(known):
        return "yes"
    return f"{sum(known)} of {len(answers)}" if any(known) else "no"
