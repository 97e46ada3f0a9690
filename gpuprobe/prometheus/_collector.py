"""The series as a collector for prometheus_client."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from .. import _core
from .._devices.cuda_view import Finder
from .._devices.lookup import Devices, reusable
from .._optional import require
from ._monitor import Monitor, Scrape
from ._series import ALL, Series

if TYPE_CHECKING:
    from prometheus_client import Metric


class Collector:
    """Samples GPUs in the background, for a prometheus_client registry to serve.

    It starts at once, and runs until it is closed or nothing refers to it. New MIG slices show
    within 30 s.

    Args:
        devices: Devices as `gpuprobe.device` takes them; by default the visible ones.
        timeout: Seconds to wait at the start for a GPU that does not answer.

    Raises:
        GpuProbeError: If there is no driver, or no such device.
    """

    def __init__(self, devices: Devices = None, *, timeout: float = 10) -> None:
        self._core = require("prometheus_client.core", "Exporting to Prometheus")
        self._devices, self._is_closed = reusable(devices), False
        self._monitor = Monitor(self._devices)
        try:
            self._monitor.prepare(Finder(timeout))
            self._run(self._monitor)
        except BaseException:
            self.close()
            raise

    def describe(self) -> list[Metric]:
        """Every family that a scrape can have, for a registry to check the names."""
        return [*map(self._family, ALL)]

    def collect(self) -> list[Metric]:
        """The latest values. It never waits on the driver."""
        families = []
        for series, points in self._scrape().items():
            families.append(family := self._family(series))
            for labels, value in points:  # A copy, since wrappers add labels of their own in place.
                family.add_sample(series.name, dict(labels), float(value))
        return families

    def close(self) -> None:
        """Stop sampling. From then on it collects nothing."""
        self._is_closed = True
        self._monitor.stop()

    def __enter__(self) -> Collector:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        devices = "the visible devices" if self._devices is None else f"devices={self._devices!r}"
        state = "closed" if self._is_closed else "running"
        return f"<gpuprobe.prometheus.Collector, {state}: {devices}>"

    def _close_anyway(self, error: BaseException) -> None:
        self._is_closed = True
        self._monitor.stop(wait=False)

    if not TYPE_CHECKING:
        close = _core.undone_on_error(close, _close_anyway)
        __exit__ = _core.undone_on_error(__exit__, _close_anyway)

    def _scrape(self) -> Scrape:
        if self._is_closed:
            return {}
        if self._monitor.is_inherited:  # Not at the fork itself: most children are never scraped.
            self._monitor = monitor = Monitor(self._devices)
            self._run(monitor)
        return self._monitor.scrape()

    def _run(self, monitor: Monitor) -> None:
        weakref.finalize(self, monitor.stop, wait=False)
        monitor.start()

    def _family(self, series: Series) -> Metric:
        # prometheus_client's counters must end in _total, and dcgm-exporter's do not.
        name = series.name.removesuffix("_total")
        kind = "unknown" if series.kind == "counter" and name == series.name else series.kind
        family: Metric = self._core.Metric(name, series.about, kind)
        return family
