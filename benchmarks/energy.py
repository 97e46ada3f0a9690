"""Windows' and spans' energy beside the truth, on sensors that step and lag.

Only the simulator knows the truth. Each of the eight GPUs steps at a moment of its own.
"""

from __future__ import annotations

import itertools
import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
from numpy.typing import NDArray

import gpuprobe
from gpuprobe import sim

from .drivers import H100, Driver
from .harness import Bench, Result

Cards = Sequence[sim.SimulatedGpu]
Block = tuple[float, float | None]  # Its seconds, and its watts unless they keep changing.
Joules = NDArray[np.float64]  # By block, then by GPU.


def run(bench: Bench, driver: Driver) -> Iterator[Result]:
    if driver.label != H100 or not (machine := driver.simulation):
        return
    cards, seconds = machine.gpus, bench.seconds
    # A name, the limit in percent, whether that is of the sum, the blocks, and a pause after each.
    cases: list[tuple[str, float, bool, list[Block], float]] = [
        ("10 s of changing loads", 5, False, [(seconds(10), None)], 0),
        ("phases of 2 s at 100 and 700 W", 10, False, [(seconds(2), w) for w in (100, 700) * 2], 0),
        (
            "blocks of 1.1 s at 700 and 300 W",
            10,
            False,
            [(seconds(1.1), w) for w in (700, 300) * 3],
            0,
        ),
        ("200 blocks of 50 ms, added up", 5, True, [(seconds(0.05), None)] * 200, 0),
        ("12 bursts of 0.15 s, added up", 15, True, [(seconds(0.15), 700)] * 12, seconds(0.37)),
    ]
    usual, machine.real_sensors = [card.power for card in cards], True
    for name, limit, is_summed, blocks, pause in cases:
        with _changing_power(cards) if blocks[0][1] is None else nullcontext():
            true, *found = _measure(cards, blocks, pause)
        if is_summed:
            true, *found = (each.sum(axis=0) for each in (true, *found))
        windows, spans = (100 * float(np.abs(each / true - 1).max()) for each in found)
        apart = 100 * float(np.abs(found[0] / found[1] - 1).max())
        result = Result(f"{name}: the worst error", {"windows": windows, "spans": spans}, unit="%")
        result.at_most(f"{limit:g}%", max(windows, spans), limit)
        yield result.at_most("5% of each other", apart, 5)
    machine.real_sensors = False
    for card, watts in zip(cards, usual, strict=True):
        card.power = watts
    gpuprobe.shutdown()


def _measure(cards: Cards, blocks: list[Block], pause: float) -> tuple[Joules, Joules, Joules]:
    """The truth, and each block both as a window and as a span."""

    def draw(watts: float | None) -> None:
        for card in cards if watts else ():
            card.power = watts

    true, windows = [], []
    with gpuprobe.Timeline() as timeline:
        for number, (seconds, watts) in enumerate(blocks):
            draw(watts)
            with gpuprobe.measure() as window, gpuprobe.span(str(number)):
                before = np.array([card.true_energy for card in cards])
                time.sleep(seconds)
                true.append([card.true_energy for card in cards] - before)
            windows.append([*window.energy])
            if pause:
                draw(100)
                time.sleep(pause)
    spans = [[*each.energy] for each in timeline.summary().values()]
    return np.array(true), np.array(windows), np.array(spans)


@contextmanager
def _changing_power(cards: Cards) -> Iterator[None]:
    """Half of the GPUs are in step with their sensors, and the others change every 0.1 to 1 s."""

    def change(card: sim.SimulatedGpu, is_in_step: bool) -> None:
        due = time.monotonic()
        for card.power in itertools.cycle((650, 150)):
            due += 0.05 if is_in_step else random.uniform(0.1, 1)
            if done.wait(due - time.monotonic()):
                return

    done = threading.Event()
    threads = [threading.Thread(target=change, args=[card, i % 2]) for i, card in enumerate(cards)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
