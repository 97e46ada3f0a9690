"""`gpuprobe watch`: a live table with a short history."""

from __future__ import annotations

import argparse
import itertools
import math
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table

from ... import _core
from ..._catalog import CATALOG
from ..._devices.device import Device, known_name
from ..._devices.selection import select_unnumbered, wholes_of
from ..._faults import ABSENT, fault_of
from ..._health.peers import PeerLinks, read_peers
from ..._health.results import NOTE, Health
from ..._health.rules import HEALTH_METRICS
from ..._health.sampled import assess_sampled
from ..._machine.overview import shown_devices
from ..._quantities import format_value, plain
from ..._sampling.sampler import BudgetedSampler
from ...errors import SILENT, DeviceNotFoundError
from .._list_watcher import ListWatcher
from .._options import Commands, add_sampling_options, exact_metrics, finder_of, more_metrics
from .._process_table import process_lines
from .._tables import health_mark, make_console, make_table
from .._text import MISSING, gibibytes, number, short_name

_METRICS = ("memory_used", "memory_total", "gpu_util", "power", "temperature")
_LONGEST_BAR = 30


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "watch",
        help="show the GPUs live",
        description="Show the GPUs live, until Ctrl-C. Each bar is the peak of one refresh.",
    )
    parser.add_argument("-n", "--count", type=int, metavar="N", help="stop after N refreshes")
    add_sampling_options(parser, interval=0.5, devices="every GPU")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    if not 0.01 <= options.interval <= 60 or (options.count is not None and options.count < 1):
        raise ValueError("--interval is from 0.01 to 60 seconds, and --count is 1 or more.")
    console, ticks = make_console(), _ticks(options.interval, options.count)
    frames = _frames(options, console, ticks)
    with closing(frames):
        first = next(frames)  # Before the terminal is taken over, since it can be an error.
        try:
            if console.is_terminal:
                with Live(console=console, auto_refresh=False) as live:
                    for frame in itertools.chain([first], frames):
                        live.update(frame, refresh=True)
            else:
                for frame in itertools.chain([first], frames):
                    console.print(frame, "")
        except KeyboardInterrupt:
            pass  # The usual way to leave.
    return 0


def _frames(
    options: argparse.Namespace, console: Console, ticks: Iterator[None]
) -> Generator[Group, None, None]:
    metrics, finder = _METRICS + more_metrics(options, _METRICS), finder_of(options)
    intervals = {name: min(CATALOG[name].interval, options.interval) for name in metrics}
    levels = " .:-=+*#" if console.options.ascii_only else "▁▂▃▄▅▆▇█"
    shown = shown_devices(finder, options.devices)
    if not shown:
        raise DeviceNotFoundError("The driver lists no GPU. See `lspci` and `dmesg`.")
    driver = finder.inventory().listing.driver_version or "unknown"
    patience = finder.for_reading().left()
    while True:  # Once more whenever the GPUs change, as when one that was lost comes back.
        sampler = BudgetedSampler(
            [*metrics, *HEALTH_METRICS],
            dict.fromkeys(HEALTH_METRICS, min(options.interval, 1)) | intervals,
            devices=select_unnumbered([*shown, *wholes_of(shown)]),
            exact=exact_metrics(options),
            recorded=len(_METRICS),
        )
        peers = read_peers(wholes_of(shown), {})
        lists = ListWatcher(shown, options.devices, max(options.interval, 1))
        with closing(lists), sampler.start(patience):
            lists.start()
            view = _View(sampler, shown, peers, metrics, driver, levels)
            for _ in ticks:
                yield Group(view.refresh(console.width), *process_lines(lists.rows, console.width))
                if lists.devices != shown:
                    break
            else:
                return
        shown = lists.devices


def _ticks(interval: float, count: int | None) -> Iterator[None]:
    for tick in itertools.islice(itertools.count(), count):
        time.sleep(interval if tick else 0)
        yield


class _View:
    """It never asks the driver, so it goes on refreshing when that hangs."""

    def __init__(
        self,
        sampler: BudgetedSampler,
        shown: dict[Device, int | None],
        peers: dict[Device, PeerLinks],
        metrics: tuple[str, ...],
        driver: str,
        levels: str,
    ) -> None:
        self._sampler, self._shown, self._metrics, self._levels = sampler, shown, metrics, levels
        self._title, self._peers = plain(f"Driver {driver}"), peers
        self._peaks: deque[dict[str, list[float]]] = deque(maxlen=_LONGEST_BAR)

    def refresh(self, width: int) -> Group:
        sampler = self._sampler
        history = sampler.history(new=True)
        self._peaks.append({m: list(np.fmax.reduce(history[m], initial=np.nan)) for m in _METRICS})

        self._last = {gpu: sampler.last_readings(gpu) for gpu in sampler.devices}

        names = [short_name(known_name(gpu)) for gpu in self._shown]
        report = [
            assess_sampled(gpu, self._last[gpu.parent or gpu], self._peers.get(gpu))
            for gpu in self._shown
        ]
        marks = [health_mark(h.status, [each.code for each in h.findings]) for h in report]
        width -= 18 if any(marks) else 6  # For the columns NVML and State.
        is_wide = width >= 76 + max(map(len, names))
        length = min(_LONGEST_BAR, max(1, (width - 50 - is_wide * (2 + max(map(len, names)))) // 2))
        table = make_table(
            *(">CUDA", ">NVML", *["Name"] * is_wide, ">Memory used", "", ">Util", ""),
            *(">Power", ">Temp", *[">State"] * any(marks)),
        )
        for column, gpu in enumerate(self._shown):
            used, total, util, power, temperature = (self._latest(m, gpu) for m in _METRICS)
            past = [{m: peak[m][column] for m in peak} for peak in self._peaks][-length:]
            table.add_row(
                number(self._shown[gpu]),
                number(_core.last_index(gpu)),
                *[names[column]] * is_wide,
                gibibytes(used, total),
                self._bar((p["memory_used"] / total if total else math.nan for p in past), length),
                number(util, "%"),
                self._bar((p["gpu_util"] / 100 for p in past), length),
                number(power, " W"),
                number(temperature, "°C"),
                *[marks[column]] * any(marks),
            )
        title = self._title if is_wide else f"{self._title}: {', '.join(dict.fromkeys(names))}"
        return Group(title, table, *self._more_tables(width), *self._notes(report))

    def _latest(self, metric: str, gpu: Device) -> float:
        reading = self._last[gpu][metric]
        return math.nan if reading.is_hung else reading.value

    def _more_tables(self, width: int) -> Iterator[Table | str]:
        more, at_once = self._metrics[len(_METRICS) :], max(1, (width - 4) // 23)
        for start in range(0, len(more), at_once):
            names = more[start : start + at_once]
            table = make_table(">CUDA", *(f">{name}" for name in names))
            for gpu, ordinal in self._shown.items():
                cells = (
                    format_value(self._latest(name, gpu), CATALOG[name].unit) for name in names
                )
                table.add_row(number(ordinal), *(cell.replace("nan", MISSING) for cell in cells))
            yield from ("", table)

    def _bar(self, fractions: Iterable[float], length: int) -> str:
        top = len(self._levels) - 1
        marks = (
            " " if math.isnan(f) else self._levels[min(top, round(f * top))] for f in fractions
        )
        return "".join(marks).rjust(length)

    def _notes(self, report: list[Health]) -> Iterator[str]:
        if self._sampler.stats().stale:
            yield "STALE: the driver is not answering."
        for gpu in self._shown:
            memory = self._last[gpu]["memory_used"]
            status = SILENT if memory.is_hung else memory.status
            if fault_of(status, gpu) > ABSENT:
                yield plain(str(_core.make_error(status, "take a sample", gpu)))
        for health in report:
            # A GPU that gave no reading has been explained above.
            alarms = [each for each in health.findings if each.severity != NOTE and health.readings]
            yield from (plain(f"{health.device}: {each.message}") for each in alarms)
