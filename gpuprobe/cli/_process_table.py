"""The table of processes, for `gpuprobe` and `watch`. Each takes one line of the terminal."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len
from rich.text import Text

from .._quantities import format_size, plain
from ._text import MISSING, number

_HEADINGS = ("CUDA", "NVML", "PID", "Memory", "Util", "User", "Age", "Host mem")
_ALWAYS = 4  # The other columns stand only where some process has a value.
_LONGEST_USER = 16


def process_lines(devices: Sequence[dict[str, Any]], width: int) -> Iterator[Text]:
    """`devices` are as in `gpuprobe --json`. With no process there is no line."""
    in_slices = {(row["parent"], each["pid"]) for row in devices for each in row["processes"] or ()}
    listed = [
        (row, process)
        for row in devices
        for process in row["processes"] or ()
        if (row["uuid"], process["pid"]) not in in_slices  # A MIG parent lists its slices' too.
    ]
    if not listed:
        return
    columns = [
        column
        for i, column in enumerate(zip(_HEADINGS, *(_cells(*each) for each in listed), strict=True))
        if i < _ALWAYS or {*column[1:]} != {MISSING}
    ]
    widths = [max(map(cell_len, column)) for column in columns]
    gap = " " if width < 100 and len(columns) > 5 else "  "
    commands = ["Process", *(_command(process, width) for _, process in listed)]
    lines: list[Text] = []
    for *cells, command in zip(*columns, commands, strict=True):
        padded = (" " * (w - cell_len(cell)) + cell for cell, w in zip(cells, widths, strict=True))
        lines.append(line := Text(gap.join([*padded, command]), style="" if lines else "bold"))
        line.truncate(width, overflow="ellipsis")
    yield Text()
    yield Text("\n").join(lines)


def _cells(device: dict[str, Any], process: dict[str, Any]) -> tuple[str, ...]:
    return (
        number(device["cuda_ordinal"]),
        number(device["nvml_index"]),
        str(process["pid"]),
        _size(process["used_memory"]),
        number(process["gpu_util"], "%"),
        plain((process["user"] or MISSING)[:_LONGEST_USER]),
        _age(process["started"]),
        _size(process["host_memory"]),
    )


def _command(process: dict[str, Any], width: int) -> str:
    """Without the program's folder, which would leave no room for what tells two jobs apart."""
    program, space, arguments = (process["command"] or process["name"] or MISSING).partition(" ")
    program = os.path.basename(program) if os.path.isabs(program) else program
    return plain((program + space + arguments)[: 2 * width])


def _size(size: int | None) -> str:
    return MISSING if size is None else format_size(size)


def _age(started: float | None) -> str:
    if started is None:
        return MISSING
    minutes, seconds = divmod(max(0, int(time.time() - started)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days or hours:
        return f"{days}d{hours:02}h" if days else f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"
