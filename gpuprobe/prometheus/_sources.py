"""The sampler and the Xid listener behind a scrape, which reads only what is in memory."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from .. import _core
from .._catalog import CATALOG
from .._devices.device import Device
from .._devices.selection import select_unnumbered
from .._faults import HOSTS, LOST, fault_of
from .._health.events import Event, Events
from .._health.peers import PeerLinks, read_peers
from .._health.results import Health
from .._health.rules import HEALTH_METRICS
from .._health.sampled import assess_sampled
from .._sampling.sampler import BudgetedSampler, LastReading
from .._waiting import Deadline
from ..errors import SILENT
from ._series import PEAK_SECONDS, READINGS
from ._targets import Target

# Seconds, which the budget stretches where it must. A profiling metric is the mean since its last
# reading, so the longer interval also covers more of the time between two scrapes.
_INTERVAL, _COSTLY_INTERVAL, _PEAK_INTERVAL = 1.0, 5.0, 0.02
_MOST_XIDS = 100_000  # Between two rounds of upkeep.


class Status(NamedTuple):
    is_up: bool
    readings: dict[str, LastReading]  # By metric.
    is_known: bool  # False while the host's own trouble keeps it from being read.

    def fresh_value(self, metric: str) -> float | None:
        reading = self.readings[metric]
        return None if _status_of(reading) else reading.value


def _status_of(reading: LastReading) -> int:
    return SILENT if reading.is_late else reading.status


class Sources:
    def __init__(self, targets: Sequence[Target], deadline: Deadline) -> None:
        self.devices = {target.device for target in targets}
        self._gpus = select_unnumbered(target.gpu for target in targets)
        self._peers: dict[Device, PeerLinks] = {}
        self.compare_links()
        metrics = [*dict.fromkeys(["memory_used", *READINGS, *HEALTH_METRICS])]
        intervals = {n: _COSTLY_INTERVAL if CATALOG[n].is_slow else _INTERVAL for n in metrics}
        self._sampler = BudgetedSampler(
            metrics,
            intervals | {"memory_used": _PEAK_INTERVAL},
            devices=select_unnumbered([*(each.device for each in targets), *self._gpus.devices]),
            capacity=math.ceil(PEAK_SECONDS / _PEAK_INTERVAL),
            recorded=1,
        )
        with ExitStack() as running:
            self._events = running.enter_context(
                Events(self._gpus, capacity=_MOST_XIDS, timeout=_core.PATIENCE)
            )
            running.callback(self._sampler.stop)
            self._sampler.start(deadline.left())
            self._running = running.pop_all()

    def close(self) -> None:
        self._running.close()

    def compare_links(self) -> None:
        """It waits for the driver, so it is not for a scrape. A silent peer keeps its links."""
        self._peers = self._peers | read_peers(self._gpus.devices, {})

    def statuses(self) -> dict[Device, Status]:
        return {gpu: self._status(gpu) for gpu in self._sampler.devices}

    def peaks(self) -> dict[Device, float]:
        """NaN for a device that gave no value."""
        history = self._sampler.history()
        first = np.searchsorted(history["time"], time.monotonic() - PEAK_SECONDS)
        peaks = np.fmax.reduce(history["memory_used"][first:], initial=np.nan)
        return dict(zip(self._sampler.devices, peaks.tolist(), strict=True))

    def health(self, statuses: dict[Device, Status]) -> dict[Device, Health]:
        return {
            gpu: assess_sampled(gpu, statuses[gpu].readings, self._peers.get(gpu))
            for gpu in self._gpus.devices
        }

    def new_xids(self) -> list[Event]:
        """Those since the call before."""
        return [*iter(lambda: self._events.get(0), None)]

    def heard(self) -> set[Device]:
        """The GPUs whose Xids would arrive."""
        errors = zip(self._gpus.devices, self._events.errors, strict=True)
        return {gpu for gpu, error in errors if not error}

    def _status(self, gpu: Device) -> Status:
        readings = self._sampler.last_readings(gpu)
        # One that is not regular may be from before a loss, or from before its end.
        statuses = {_status_of(readings[name]) for name in READINGS if readings[name].is_regular}
        faults = {fault_of(status, gpu) for status in statuses}
        return Status(0 in statuses and LOST not in faults, readings, HOSTS not in faults)
