"""Collects what `measure(health=True)` needs for its conditions."""

from __future__ import annotations

import time
from typing import NamedTuple

from .. import _core
from .._devices.device import Device
from .._devices.processes import ProcessLists, computes, label
from .._devices.selection import Selection, select_unnumbered, wholes_of
from .._health.events import Event, Events
from .._sampling.sampler import BudgetedSampler
from .conditions import CAUSES, WATCHED, Conditions, conditions_of
from .window import Window

_INTERVALS = {**WATCHED, "temperature": 0.25}
_ENDS = (
    *(name for name, _ in CAUSES.values()),
    "clock_reasons",
    "temperature",
    "memory_temperature",
)
_MOST_XIDS = 100_000  # A storm of harmless ones must not push out the one that began it.
_LONGEST_NAMING = 0.1  # Seconds, for the other processes.


class HealthResults(NamedTuple):
    conditions: list[Conditions]  # By device.
    events: list[Event]
    dropped: int


class _PromptEvents(Events):
    _STEP = 0.01


class HealthWindow:
    """It has a sampler of its own, since the clocks of a MIG slice are its parent's."""

    def __init__(self, selection: Selection) -> None:
        self._devices = selection.devices
        self._read = tuple(dict.fromkeys((*self._devices, *wholes_of(self._devices))))
        everything = select_unnumbered(self._read)
        self._events = _PromptEvents(selection, capacity=_MOST_XIDS, timeout=_core.PATIENCE)
        try:
            sampler = BudgetedSampler(_INTERVALS, _INTERVALS, devices=everything, capacity=1)
            self._window = Window.open(sampler, range(len(self._read)), _ENDS, counts=None)
        except BaseException:
            self._events.close(0)
            raise

    def close(self, until: float) -> HealthResults | None:
        """`until` is on perf_counter's clock."""

        def left() -> float:
            return max(0, until - time.perf_counter())

        if self._events._queue.is_inherited():  # A forked child is leaving its parent's block.
            return None
        errors = list(self._events.errors)
        self._events.close(0)
        seconds = self._window.close(until)
        tallies = {
            g: each.tallies for g, each in zip(self._read, self._window.results(), strict=True)
        }
        self._events.close(left())
        events = list(iter(lambda: self._events.get(0), None))

        found = []
        for gpu, error in zip(self._devices, errors, strict=True):
            listed = tallies[gpu]["other_processes"]
            own = [event for event in events if event.device in (gpu, gpu.parent)]
            found.append(
                conditions_of(
                    {**tallies[gpu.parent or gpu], "other_processes": listed},
                    seconds,
                    own or (None if error else []),
                    _other_processes(gpu, min(left(), _LONGEST_NAMING)) if listed.peak > 0 else (),
                )
            )
        return HealthResults(found, events, self._events.dropped)


def _other_processes(gpu: Device, seconds: float) -> list[str]:
    processes = ProcessLists([gpu]).wait(seconds)[gpu].value
    return [label(p) for p in processes if computes(p) and not _core.is_of_this_family(p.pid)]
