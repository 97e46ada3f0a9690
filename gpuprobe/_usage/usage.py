"""The figures that a measurement and a span's summary both have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, TypeVar, cast

from .._catalog import CATALOG
from .._devices.device import Device
from .._devices.selection import PerDevice, Selection
from .._metric_names import MetricName
from .._pickling import Versioned
from ..errors import GpuProbeError, unknown_metric
from .conditions import Conditions
from .figures import FIGURES
from .sums import Sums, Totals

T = TypeVar("T")
EnergySource = Literal["counter", "power", "none"]


class Usage(Versioned):
    """Each result by device is NaN where the driver gave nothing."""

    _selection: Selection
    _totals: Totals
    _UNMEASURED: str  # What to do for a metric that it lacks.

    @property
    def devices(self) -> tuple[Device, ...]:
        return self._selection.devices

    @property
    def seconds(self) -> float:
        return self._totals.seconds

    def mean(self, metric: MetricName) -> PerDevice[float]:
        """A gauge's mean over time, a counter's rise per second, or flags' share of time set.

        Args:
            metric: One that was measured; any other is a ValueError.
        """
        return self._of_metric(Sums.mean, metric)

    def peak(self, metric: MetricName) -> PerDevice[float]:
        """The highest value that was read, in the catalog's unit; for flags, every bit seen.

        Args:
            metric: One that was measured; any other is a ValueError.
        """
        return self._of_metric(Sums.peak, metric)

    def change(self, metric: MetricName) -> PerDevice[float]:
        """The value at the end less that at the start; for flags, the bits that came on.

        Args:
            metric: One that was measured; any other is a ValueError.
        """
        return self._of_metric(Sums.change, metric)

    @property
    def peak_memory(self) -> PerDevice[float]:
        """Bytes in use on the whole GPU. It is sampled, and so a lower bound."""
        return self._each(FIGURES["peak_memory"].of)

    @property
    def memory_change(self) -> PerDevice[float]:
        """Bytes in use at the end, less those at the start."""
        return self._each(FIGURES["memory_change"].of)

    @property
    def energy(self) -> PerDevice[float]:
        """Joules."""
        return self._each(FIGURES["energy"].of)

    @property
    def energy_source(self) -> PerDevice[EnergySource]:
        """`"counter"` if the driver's own bears it out, else integrated `"power"`, or `"none"`."""
        return self._each(lambda sums: cast("EnergySource", sums.energy.source))

    @property
    def mean_power(self) -> PerDevice[float]:
        """Watts: the energy over the time. `mean("power")` is that of the sensor which averages."""
        return self._each(FIGURES["mean_power"].of)

    @property
    def peak_power(self) -> PerDevice[float]:
        """The highest instant power that was of this block. It is sampled, and so a lower bound."""
        return self._each(FIGURES["peak_power"].of)

    @property
    def mean_utilization(self) -> PerDevice[float]:
        return self._each(FIGURES["mean_utilization"].of)

    @property
    def peak_utilization(self) -> PerDevice[float]:
        return self._each(FIGURES["peak_utilization"].of)

    @property
    def too_short(self) -> tuple[str, ...]:
        """The metrics whose sensor or sampling is slower than the block was long."""
        return self._totals.too_short

    @property
    def partial(self) -> PerDevice[tuple[str, ...]]:
        """The metrics that had no reading for a tenth of the time or more."""
        return self._each(lambda sums: tuple(sums.partial(self._totals.metrics)))

    @property
    def doubts(self) -> PerDevice[list[str]]:
        """Why its power or its energy may be wrong, though the driver gave them with no error."""
        return self._each(lambda sums: [*sums.energy.doubts])

    @property
    def throttled(self) -> PerDevice[float]:
        """The percent of the time in which power, heat or the brake held the clocks down."""
        return self._each(lambda sums: _conditions(sums).throttled)

    @property
    def warnings(self) -> PerDevice[list[str]]:
        """What spoilt it as a benchmark: throttling, other processes, a window's Xids, `doubts`."""
        return self._each(lambda sums: [*_conditions(sums).warnings, *sums.energy.doubts])

    def _each(self, read: Callable[[Sums], T]) -> PerDevice[T]:
        return PerDevice(self._selection, map(read, self._totals.devices))

    def _of_metric(self, read: Callable[[Sums, str], float], metric: str) -> PerDevice[float]:
        if metric not in CATALOG:
            raise unknown_metric(metric, tuple(CATALOG))
        for sums in self._totals.devices[:1]:
            if metric not in (measured := {**sums.tallies, "energy": None}):
                raise ValueError(
                    f"{metric} was not measured. {self._UNMEASURED.format(metric)} This has "
                    f"{', '.join(measured)}."
                )
        return self._each(lambda sums: read(sums, metric))


NOT_WATCHED = "This window did not watch for that. Pass health=True to measure()."


def _conditions(sums: Sums) -> Conditions:
    if not sums.conditions:
        raise GpuProbeError(NOT_WATCHED)
    return sums.conditions
