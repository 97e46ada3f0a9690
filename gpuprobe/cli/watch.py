"""`gpuprobe watch`: a live table with a short history."""

from __future__ import annotations

import argparse
import itertools
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
from rich.console import Group
from rich.live import Live

from .. import Sampler, _core
from .._device import known_name
from .._metrics import DEFAULT_INTERVALS
from ._options import Commands, add_sampling_options
from ._text import gibibytes, make_console, make_table, number, plain, short_name

_METRICS = ("memory_used", "memory_total", "gpu_util", "power", "temperature")
_LONGEST_BAR = 30


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "watch",
        help="show the GPUs live",
        description="Show the GPUs live, until Ctrl-C. Each bar is the peak of one refresh.",
    )
    parser.add_argument("-n", "--count", type=int, metavar="N", help="stop after N refreshes")
    add_sampling_options(parser, interval=0.5)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    if not 0.01 <= options.interval <= 60 or (options.count is not None and options.count < 1):
        raise ValueError("--interval is from 0.01 to 60 seconds, and --count is 1 or more.")
    console = make_console()
    intervals = {name: min(DEFAULT_INTERVALS[name], options.interval) for name in _METRICS}
    with Sampler(_METRICS, intervals, devices=options.devices) as sampler:
        view = _View(sampler, " .:-=+*#" if console.options.ascii_only else "▁▂▃▄▅▆▇█")
        frames = (view.refresh(console.width) for _ in _ticks(options.interval, options.count))
        try:
            if console.is_terminal:
                with Live(console=console, auto_refresh=False) as live:
                    for frame in frames:
                        live.update(frame, refresh=True)
            else:
                for frame in frames:
                    console.print(frame, "")
        except KeyboardInterrupt:
            pass  # The usual way to leave.
    return 0


def _ticks(interval: float, count: int | None) -> Iterator[None]:
    for tick in itertools.islice(itertools.count(), count):
        time.sleep(interval if tick else 0)
        yield


class _View:
    """It never asks the driver, so it goes on refreshing when that hangs."""

    def __init__(self, sampler: Sampler, levels: str) -> None:
        self._sampler, self._levels = sampler, levels
        self._title = plain(f"Driver {_core.driver_version()}")
        self._peaks: deque[dict[str, list[float]]] = deque(maxlen=_LONGEST_BAR)

    def refresh(self, width: int) -> Group:
        sampler = self._sampler
        history = sampler.history(new=True)
        self._peaks.append({m: list(np.fmax.reduce(history[m], initial=np.nan)) for m in _METRICS})

        names = [short_name(known_name(gpu)) for gpu in sampler.devices]
        is_wide = width >= 76 + max(map(len, names))
        length = min(_LONGEST_BAR, max(1, (width - 50 - is_wide * (2 + max(map(len, names)))) // 2))
        table = make_table(
            ">CUDA", *["Name"] * is_wide, ">Memory used", "", ">Util", "", ">Power", ">Temp"
        )
        for column, gpu in enumerate(sampler.devices):
            used, total, util, power, temperature = (sampler.latest(m, gpu) for m in _METRICS)
            past = [{m: peak[m][column] for m in peak} for peak in self._peaks][-length:]
            table.add_row(
                number(sampler._selection.ordinals[column]),
                *[names[column]] * is_wide,
                gibibytes(used, total),
                self._bar((p["memory_used"] / total if total else math.nan for p in past), length),
                number(util, "%"),
                self._bar((p["gpu_util"] / 100 for p in past), length),
                number(power, " W"),
                number(temperature, "°C"),
            )
        title = self._title if is_wide else f"{self._title}: {', '.join(dict.fromkeys(names))}"
        return Group(title, table, *self._notes())

    def _bar(self, fractions: Iterable[float], length: int) -> str:
        top = len(self._levels) - 1
        marks = (
            " " if math.isnan(f) else self._levels[min(top, round(f * top))] for f in fractions
        )
        return "".join(marks).rjust(length)

    def _notes(self) -> Iterator[str]:
        stats = self._sampler.stats()
        if stats.stale:
            yield "STALE: the driver is not answering."
        for gpu, error in zip(self._sampler.devices, stats.last_error, strict=True):
            if error and math.isnan(self._sampler.latest("memory_used", gpu)):
                yield plain(str(error))
