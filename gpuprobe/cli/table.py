"""`gpuprobe`: the GPUs, and the processes on them."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from .. import _core
from ._report import gather
from ._text import MISSING, gibibytes, make_console, make_table, number, plain, short_name


def run(options: argparse.Namespace) -> int:
    report = gather()
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        console = make_console()
        for part in _render(report):
            console.print(part)
    return 0


def _render(report: dict[str, Any]) -> Iterator[RenderableType]:
    yield plain(f"Driver {report['driver']}, CUDA {report['cuda']}") + "\n"
    rows = report["devices"]
    if not rows:
        yield "The driver lists no GPU."
        return

    gpus = make_table(">CUDA", ">NVML", "Name", ">Memory used", ">Util", ">Power", ">Temp")
    processes = make_table(">CUDA", ">NVML", ">PID", ">Memory", "Process")
    for row in rows:
        place = number(row["cuda_ordinal"]), number(row["nvml_index"])
        name = short_name(row["name"])
        gpus.add_row(
            *place,
            f"  {name[name.find('MIG') :]}" if row["parent"] and "MIG" in name else name,
            gibibytes(row["memory_used"], row["memory_total"]) + "*" * row["unified_memory"],
            number(row["gpu_util"], "%"),
            number(row["power"], " W"),
            number(row["temperature"], "°C"),
            style="red" if row["problem"] else "dim" if row["cuda_ordinal"] is None else None,
        )
        for process in row["processes"] or ():
            memory = gibibytes(process["used_memory"])
            processes.add_row(
                *place, str(process["pid"]), memory, plain(process["name"] or MISSING)
            )
    yield gpus
    if processes.rows:
        yield from ("", processes)

    notes = [row["problem"] for row in rows if row["problem"]]
    if any(row["unified_memory"] for row in rows):
        notes.append("* The host's memory, which this GPU shares.")
    view = _core.current_view()
    if view.translation.problem:
        source = "" if view.value is None else "CUDA_VISIBLE_DEVICES: "
        notes.append(f"{source}{view.translation.problem}.")
    yield from (f"\n{plain(note)}" for note in notes)
