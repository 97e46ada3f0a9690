"""`gpuprobe`: the GPUs, and the processes on them."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from ..._devices.cuda_view import Finder, View
from ..._health.results import FAILING, WARNING
from ..._machine.overview import alarms_of, gather
from ..._quantities import plain
from .._options import finder_of
from .._process_table import process_lines
from .._tables import health_mark, make_console, make_table
from .._text import MISSING, gibibytes, number, short_name


def run(options: argparse.Namespace) -> int:
    finder = finder_of(options)
    report = gather(finder, options.first_devices)
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        driver, cuda = (report[key] or "unknown" for key in ("driver", "cuda"))
        print(plain(f"Driver {driver}, CUDA {cuda}"), end="\n\n")
        print_devices(report["devices"], finder)
    return 0


def print_devices(rows: list[dict[str, Any]], finder: Finder) -> None:
    console = make_console()
    view = None if finder.inventory().doubt() else finder.view()
    for part in _render(rows, view, console.width):
        console.print(part)


def _render(rows: list[dict[str, Any]], view: View | None, width: int) -> Iterator[RenderableType]:
    if not rows:
        yield "The driver lists no GPU."
        return

    marks = [
        health_mark(row["health"]["status"], [each["code"] for each in row["health"]["findings"]])
        for row in rows
    ]
    headings = ">CUDA", ">NVML", "Name", ">Memory used", ">Util", ">Power", ">SM MHz", ">Temp"
    gpus = make_table(*headings, *[">State"] * any(marks))
    if width < 90:
        gpus.padding = (0, 1, 0, 0)
    for row, mark in zip(rows, marks, strict=True):
        place = number(row["cuda_ordinal"]), number(row["nvml_index"])
        name = short_name(row["name"])
        gpus.add_row(
            *place,
            f"  {name[name.find('MIG') :]}" if row["parent"] and "MIG" in name else name,
            gibibytes(row["memory_used"], row["memory_total"]) + "*" * row["unified_memory"],
            number(row["gpu_util"], "%"),
            _power(row["power"], row["power_limit"]),
            number(row["sm_clock"]),
            number(row["temperature"], "°C"),
            *[mark] * any(marks),
            style=_style(row),
        )
    yield gpus
    yield from process_lines(rows, width)
    if any(row["claims"] for row in rows):
        yield from ("", _claims(rows))

    notes = [row["problem"] for row in rows if row["problem"]]
    notes += [
        f"NVML GPU {row['nvml_index']}: {finding['message']} {finding['action']}"
        for row in rows
        for finding in alarms_of(row)
    ]
    if problem := rows[0]["errors"].get("claims"):
        notes.append(f"Claims are not shown. {problem}")
    if any(row["unified_memory"] for row in rows):
        notes.append("* The host's memory, which this GPU shares.")
    if not view:
        notes.append("Until that GPU can be listed, no CUDA ordinal is known.")
    if view and view.translation.problem:
        source = "" if view.value is None else "CUDA_VISIBLE_DEVICES: "
        notes.append(f"{source}{view.translation.problem}.")
    yield from (f"\n{plain(note)}" for note in notes)


def _claims(rows: list[dict[str, Any]]) -> RenderableType:
    table = make_table(">CUDA", ">NVML", ">PID", ">Claimed", "User", "Process")
    for row in rows:
        for claim in row["claims"] or ():
            name = "(in another PID namespace)" if claim["elsewhere"] else claim["name"]
            table.add_row(
                number(row["cuda_ordinal"]),
                number(row["nvml_index"]),
                str(claim["pid"]),
                gibibytes(claim["booked"]) if claim["booked"] else "whole",
                plain(claim["user"]),
                plain(name or MISSING),
            )
    return table


def _style(row: dict[str, Any]) -> str | None:
    if row["problem"] or row["health"]["status"] == FAILING:
        return "red"
    if row["health"]["status"] == WARNING:
        return "yellow"
    return "dim" if row["cuda_ordinal"] is None else None


def _power(watts: float | None, limit: float | None) -> str:
    return number(watts, " W") if limit is None else f"{number(watts)}/{limit:.0f} W"
