"""Keeps the sources on the right devices, from a thread of its own, and answers scrapes."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

from .._devices.cuda_view import Finder
from .._devices.device import Device
from .._devices.lookup import Devices
from .._health.xids import is_grave
from .._threads import start_thread
from .._waiting import Deadline
from ..errors import (
    AccessError,
    DeviceNotFoundError,
    DriverMismatchError,
    DriverNotLoadedError,
    GpuProbeError,
    HostError,
    LibraryNotFoundError,
)
from ._series import ALL, FINDING, HEALTH, PEAK, READINGS, UP, XID, XIDS, Series
from ._sources import Sources, Status
from ._targets import Labels, Target, TargetList, host_labels

# Seconds: between two rounds of upkeep, and for the driver to answer in one of them.
_TICK, _TIMEOUT = 1.0, 3.0
_RELIST = 30.0  # Seconds between listings while all is well. They find new MIG slices.
_HEALTH = {"ok": 0, "warning": 1, "failing": 2}
# These mean a wrong set-up, for the caller to mend. Any other error may be a GPU's, and may pass.
_MISTAKES = (
    AccessError,
    DeviceNotFoundError,
    DriverMismatchError,
    DriverNotLoadedError,
    HostError,
    LibraryNotFoundError,
)

# Points share their target's object for the labels, unless they have more.
Point = tuple[Labels, float]
Scrape = dict[Series, list[Point]]


class Monitor:
    def __init__(self, devices: Devices) -> None:
        self._target_list = TargetList(devices)
        self._last_xids: dict[Device, int] = {}
        self._xids: dict[Device, Counter[int]] = defaultdict(Counter)
        # Held for a scrape, and to replace `_shown`, but never while the driver is awaited.
        self._lock = threading.Lock()
        self._shown: tuple[list[Target], Sources] | None = None
        self._listed_at = -math.inf
        self._problem = ""
        self._pid = os.getpid()
        self._stopping = threading.Lock()  # Not an Event, which Ctrl-C can leave locked.
        self._stopping.acquire()
        self._thread = threading.Thread(target=self._run, name="gpuprobe-exporter", daemon=True)

    @property
    def is_inherited(self) -> bool:
        return self._pid != os.getpid()

    def prepare(self, finder: Finder) -> None:
        """Before `start`, for a caller that can wait, so that the first scrape is whole."""
        try:
            self._keep_up(finder)
        except _MISTAKES:
            raise
        except GpuProbeError as error:
            self._note_problem(error)

    def start(self) -> None:
        start_thread(self._thread)

    def stop(self, wait: bool = True) -> None:
        if not self.is_inherited:
            with suppress(RuntimeError):
                self._stopping.release()
            if not self._thread.is_alive():
                self._take_down()
            elif wait:
                self._thread.join(_TIMEOUT)

    def scrape(self) -> Scrape:
        scrape: Scrape = {series: [] for series in ALL}
        with self._lock:
            if self._shown:
                for series, point in self._points(*self._shown):
                    scrape[series].append(point)
            elif self._problem:  # With no list of the GPUs, the whole host is shown as down.
                scrape[UP].append((host_labels(), 0))
        return {series: points for series, points in scrape.items() if points}

    def _points(self, targets: list[Target], sources: Sources) -> Iterator[tuple[Series, Point]]:
        statuses, peaks = sources.statuses(), sources.peaks()
        health = sources.health(statuses)
        self._count_xids(sources)
        heard = sources.heard()
        for target in targets:
            labels, is_up = target.labels, _is_up(target, statuses)
            if statuses[target.device].is_known and statuses[target.gpu].is_known:
                yield UP, (labels, int(is_up))
            findings: set[tuple[str, str]]  # The exporter has a code of its own.
            findings = {(each.code, each.severity) for each in health[target.gpu].findings}
            xids = self._xids[target.gpu]
            if any(map(is_grave, xids)):  # Nothing tells us of the reset that it needs.
                findings.add(("grave_xid", "failing"))
                yield HEALTH, (labels, _HEALTH["failing"])
            elif ("nothing_checked", "note") not in findings:
                yield HEALTH, (labels, _HEALTH[health[target.gpu].status if is_up else "failing"])
            for code, severity in sorted(findings):
                yield FINDING, ({**labels, "code": code, "severity": severity}, 1)
            for xid, count in sorted(xids.items()):
                yield XIDS, ({**labels, "xid": str(xid)}, count)
            xid = self._last_xids.get(target.gpu, 0)
            if xid or (is_up and target.gpu in heard):  # An Xid is often why the GPU is down.
                yield XID, ({**labels, "err_code": str(xid)}, xid)
            if not is_up:
                continue
            own, whole = statuses[target.device], statuses[target.gpu]
            if not math.isnan(peaks[target.device]):
                yield PEAK, (labels, peaks[target.device])
            for name, (series, convert, is_by_slice) in READINGS.items():
                if (value := (own if is_by_slice else whole).fresh_value(name)) is not None:
                    yield series, (labels, convert(value))

    def _count_xids(self, sources: Sources) -> None:
        for event in sources.new_xids():
            self._last_xids[event.device] = event.xid
            self._xids[event.device][event.xid] += 1

    def _run(self) -> None:
        try:
            while not self._stopping.acquire(timeout=_TICK if self._shown or self._problem else 0):
                try:
                    self._keep_up(Finder(_TIMEOUT))
                except GpuProbeError as error:
                    self._note_problem(error)
        finally:
            self._take_down()

    def _keep_up(self, finder: Finder) -> None:
        if self._is_listing_due():
            self._target_list.update(finder)
            self._listed_at = time.monotonic()
            self._show(self._target_list.targets)
        with self._lock:
            if self._shown:  # Between scrapes too, lest one GPU's flood push out another's Xid.
                self._count_xids(self._shown[1])
        self._problem = ""

    def _is_listing_due(self) -> bool:
        if not self._shown or time.monotonic() - self._listed_at > _RELIST:
            return True
        targets, sources = self._shown
        statuses = sources.statuses()
        return not all(target.is_complete and _is_up(target, statuses) for target in targets)

    def _show(self, targets: list[Target]) -> None:
        if not targets:
            raise DeviceNotFoundError("There is no GPU to export. Run `gpuprobe doctor`.")
        old = self._shown[1] if self._shown else None
        if old and old.devices == {target.device for target in targets}:
            old.compare_links()
            with self._lock:
                self._shown = targets, old
        else:
            self._replace((targets, Sources(targets, Deadline(_TIMEOUT))))

    def _replace(self, shown: tuple[list[Target], Sources] | None) -> None:
        with self._lock:
            old, self._shown = self._shown, shown
            if old:
                self._count_xids(old[1])
        if old:
            old[1].close()

    def _note_problem(self, error: GpuProbeError) -> None:
        if str(error) != self._problem:
            logging.getLogger("gpuprobe").warning("%s The exporter keeps trying.", error)
        self._problem = str(error)

    def _take_down(self) -> None:
        self._problem = "It has stopped."
        self._replace(None)


def _is_up(target: Target, statuses: dict[Device, Status]) -> bool:
    return statuses[target.device].is_up and statuses[target.gpu].is_up
