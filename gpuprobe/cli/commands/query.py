"""`gpuprobe query`: any facts and metrics as CSV, for scripts."""

from __future__ import annotations

import argparse
import csv
import json
import sys
from typing import Any

from ..._catalog import CATALOG
from ..._devices.device import known_uuid
from ..._devices.lookup import choose_devices
from ..._machine.rows import FACTS, MORE_FACTS, MachineReport
from ..._quantities import csv_number, csv_text, plain
from ...errors import DeviceNotFoundError, DriverTimeoutError, unknown_metric
from .._options import Commands, add_devices_option, add_driver_options, add_json_option, finder_of

_FACTS = ("cuda_ordinal", *FACTS, *MORE_FACTS, "unified_memory", "driver", "cuda")
_FIELDS = (*CATALOG, *_FACTS)
# The size of each, and its decimals. nvidia-smi's MiB are whole, and shell arithmetic needs that.
_UNITS = {"bytes": (1, None), "MiB": (2**20, None), "GiB": (2**30, 3)}


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "query",
        help="print facts and metrics as CSV",
        description="Print a row of CSV for each device. A cell with no value is empty.",
        epilog=f"The fields are the names in `gpuprobe metrics`, and: {', '.join(_FACTS)}.",
    )
    parser.add_argument("fields", metavar="FIELDS", help="with commas, such as uuid,memory_used")
    add_devices_option(parser)
    parser.add_argument("--no-header", action="store_true", help="print only the rows")
    add_json_option(parser, "print a list with an object for each device")
    parser.add_argument("--units", choices=_UNITS, default="bytes", help="for sizes of memory")
    add_driver_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    fields = [name.strip() for name in options.fields.split(",")]
    for name in fields:
        if name not in _FIELDS:
            raise unknown_metric(name, _FIELDS, "field")
    finder = finder_of(options)
    devices = choose_devices(options.devices, finder)
    if not devices:
        raise DeviceNotFoundError(f"There is no device to read. {finder.view()}")
    visible = finder.view().devices if "cuda_ordinal" in fields else ()
    metrics = [name for name in fields if name in CATALOG]
    metrics += ["memory_total"] * ("unified_memory" in fields)
    machine = finder.inventory([known_uuid(gpu) or "" for gpu in devices])
    facts = [name for name in fields if name in MORE_FACTS]
    report = MachineReport(machine, devices, metrics, finder.for_reading(), more_facts=facts)

    rows = []
    for row in report.rows:
        ordinal = visible.index(row.device) if row.device in visible else None
        values = {**row.values, **report.versions, "cuda_ordinal": ordinal}
        rows.append({name: _in_units(name, values[name], options.units) for name in fields})
        if problem := row.problem(fields):
            print(f"gpuprobe: {plain(str(problem))}", file=sys.stderr)
    status = int(all(isinstance(row.problem(fields), DriverTimeoutError) for row in report.rows))
    if options.json:
        print(json.dumps(rows, indent=2))
        return status
    writer = csv.writer(sys.stdout, lineterminator="\n")
    if not options.no_header:
        writer.writerow(fields)
    for values in rows:
        cells = [_cell(values[name]) for name in fields]
        # The csv module would put quotes round a lone empty cell, and `[ -z ]` would not see it.
        writer.writerow(cells if cells != [""] else [])
    return status


def _in_units(name: str, value: Any, units: str) -> Any:
    if value is None or name not in CATALOG or CATALOG[name].unit != "bytes":
        return value
    size, decimals = _UNITS[units]
    return round(value / size, decimals)


def _cell(value: Any) -> str:
    if isinstance(value, tuple):
        return ".".join(map(str, value))
    return csv_number(value) if isinstance(value, int | float) else csv_text(value)
