"""The samplers behind a scrape, which reads only what they have left in memory."""

from __future__ import annotations

import math
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .. import _core
from .._catalog import CATALOG
from .._devices.selection import Selection, numbering_now
from .._health.events import Events
from .._health.sampled import HealthWatch
from .._sampling.sampler import Sampler
from ..errors import LOST
from ._series import PEAK_SECONDS, READINGS

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from .._devices.deadline import Deadline
    from .._devices.device import Device
    from .._health.results import Health
    from ._targets import Target

# The metrics of a group are asked for together, and so are of one age. A cheap one holds the
# driver's lock for microseconds, and the others for milliseconds.
_SLOW = [name for name in READINGS if CATALOG[name].is_slow]
_CHEAP = [name for name in READINGS if name not in (*_SLOW, "energy")]
_GROUPS = (_CHEAP, ["energy"], _SLOW)

_INTERVAL, _COSTLY_INTERVAL, _PEAK_INTERVAL = 1.0, 5.0, 0.02  # Seconds.
_LATE = 2.0  # A value is stale once the next is this late.


class Status(NamedTuple):
    is_up: bool
    values: dict[str, float]  # By metric, and only those that are fresh.


def _selection_of(devices: Iterable[Device]) -> Selection:
    """Unlike `select`, it never waits to learn CUDA's ordinals, which no label needs."""
    return Selection(tuple(dict.fromkeys(devices)), numbering_now())


class Instruments:
    def __init__(self, targets: Sequence[Target], deadline: Deadline) -> None:
        self.devices = {target.device for target in targets}
        shown = _selection_of(target.device for target in targets)
        self._gpus = _selection_of(target.gpu for target in targets)
        self._readings = Sampler(
            READINGS,
            {name: _INTERVAL if name in _CHEAP else _COSTLY_INTERVAL for name in READINGS},
            devices=_selection_of(shown.devices + self._gpus.devices),
            capacity=1,
        )
        capacity = math.ceil(PEAK_SECONDS / _PEAK_INTERVAL)
        self._memory = Sampler("memory_used", _PEAK_INTERVAL, devices=shown, capacity=capacity)
        self._health = HealthWatch(self._gpus.devices, _INTERVAL)
        with ExitStack() as running:
            self._events = running.enter_context(Events(self._gpus, timeout=_core.PATIENCE))
            for each in (self._memory, self._health, self._readings):
                running.callback(each.stop)
                each.start(deadline.left())
            self._running = running.pop_all()

    def close(self) -> None:
        self._running.close()

    def statuses(self) -> dict[Device, Status]:
        return {gpu: self._status(column) for column, gpu in enumerate(self._readings.devices)}

    def peaks(self) -> dict[Device, float]:
        """NaN for a device that gave no value."""
        history = self._memory.history()
        first = np.searchsorted(history["time"], time.monotonic() - PEAK_SECONDS)
        peaks = np.fmax.reduce(history["memory_used"][first:], initial=np.nan)
        return dict(zip(self._memory.devices, peaks.tolist(), strict=True))

    def health(self) -> dict[Device, Health]:
        return dict(zip(self._gpus.devices, self._health.report(), strict=True))

    def new_xids(self) -> dict[Device, int]:
        """The last of each GPU that has had any since the call before."""
        return {event.device: event.xid for event in iter(lambda: self._events.get(0), None)}

    def heard(self) -> set[Device]:
        """The GPUs whose Xids would arrive."""
        errors = zip(self._gpus.devices, self._events.errors, strict=True)
        return {gpu for gpu, error in errors if not error}

    def _status(self, column: int) -> Status:
        native, rows = self._readings._native, self._readings._rows
        values, is_lost = {}, False
        for group in _GROUPS:
            first = group[0]
            if native.cell(rows[first] + column).age > self._readings.intervals[first] + _LATE:
                continue
            for name in group:
                if not math.isnan(value := native.value(rows[name] + column)):
                    values[name] = value
                elif group is _CHEAP:  # The others may be from before a loss, or before its end.
                    is_lost |= native.cell(rows[name] + column).status in LOST
        return Status(not is_lost and not values.keys().isdisjoint(_CHEAP), values)
