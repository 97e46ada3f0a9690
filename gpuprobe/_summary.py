"""The results of a closed window. They are worked out when read, so that closing costs little."""

from __future__ import annotations

from ._per_device import PerDevice
from ._quantities import format_size
from .errors import GpuProbeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import TypeVar

    from . import _core
    from ._device import Device
    from ._per_device import Selection

    T = TypeVar("T")

NAN = float("nan")

# The longest time for which one reading stands, in seconds. nvml.h gives utilisation's and power's.
_SENSOR_PERIODS = {"memory_used": 0.0, "gpu_util": 1.0, "power": 1.0, "energy": 0.1}
METRICS = tuple(_SENSOR_PERIODS)


def _highest(*values: float) -> float:
    return max((value for value in values if value == value), default=NAN)


class _Readings:
    """One device's share of a window."""

    def __init__(
        self,
        before: list[float],
        after: list[float],
        tallies: Mapping[str, tuple[float, ...]],
        seconds: float,
    ) -> None:
        self._tallies = tallies
        self.memory_change = after[0] - before[0]
        self.peak_memory = _highest(before[0], after[0], self._tally("memory_used")[1])

        # A counter that has not moved, or has been reset, says nothing about the window.
        counted, integrated = after[1] - before[1], self.mean("power") * seconds
        self.energy, self.energy_source = NAN, "none"
        if counted > 0 and (seconds >= _SENSOR_PERIODS["energy"] or integrated != integrated):
            self.energy, self.energy_source = counted, "counter"
        elif integrated == integrated:
            self.energy, self.energy_source = integrated, "power"

    def mean(self, metric: str) -> float:
        last, _, integral, seconds = self._tally(metric)
        return integral / seconds if seconds else last

    def peak(self, metric: str) -> float:
        # The mean counts the value from just before the window, and so must the peak.
        return _highest(self._tally(metric)[1], self.mean(metric))

    def _tally(self, metric: str) -> tuple[float, ...]:
        return self._tallies.get(metric, (NAN, NAN, 0, 0))


class Summary:
    """Each result by device is NaN where the driver gave nothing."""

    _closed: tuple[_core.Window, Selection, Mapping[str, float], float] | None = None

    @property
    def devices(self) -> tuple[Device, ...]:
        return self._parts()[1].devices

    @property
    def seconds(self) -> float:
        return self._parts()[3]

    @property
    def peak_memory(self) -> PerDevice[float]:
        """Bytes in use on the whole GPU. It is sampled, and so a lower bound."""
        return self._each(lambda gpu: gpu.peak_memory)

    @property
    def memory_change(self) -> PerDevice[float]:
        """Bytes in use at the end, less those at the start."""
        return self._each(lambda gpu: gpu.memory_change)

    @property
    def energy(self) -> PerDevice[float]:
        """Joules."""
        return self._each(lambda gpu: gpu.energy)

    @property
    def energy_source(self) -> PerDevice[str]:
        """`"counter"` for the driver's own, `"power"` for integrated power, or `"none"`."""
        return self._each(lambda gpu: gpu.energy_source)

    @property
    def mean_power(self) -> PerDevice[float]:
        return self._each(lambda gpu: gpu.mean("power"))

    @property
    def peak_power(self) -> PerDevice[float]:
        return self._each(lambda gpu: gpu.peak("power"))

    @property
    def mean_utilization(self) -> PerDevice[float]:
        return self._each(lambda gpu: gpu.mean("gpu_util"))

    @property
    def peak_utilization(self) -> PerDevice[float]:
        return self._each(lambda gpu: gpu.peak("gpu_util"))

    @property
    def too_short(self) -> tuple[str, ...]:
        """The metrics whose sensor or sampling is slower than the window was long."""
        _, _, intervals, seconds = self._parts()
        periods = {
            name: max(period, 0 if name == "energy" else intervals.get(name, 0))
            for name, period in _SENSOR_PERIODS.items()
        }
        return tuple(name for name, period in periods.items() if seconds < period)

    @property
    def stale(self) -> bool:
        """Whether the sampler had no fresh data at one of the ends, as when the driver hangs."""
        return self._parts()[0].results()[3]

    def __str__(self) -> str:
        if not self._closed:
            return "A measurement that has not ended"
        rows: list[tuple[str, ...]] = [
            ("", "Peak memory", "Change", "Energy", "Power mean/peak", "Util mean/peak")
        ]
        rows += [
            (label, *gpu)
            for label, gpu in zip(self._closed[1].labels, self._each(_cells), strict=True)
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [f"Measured for {self.seconds:.3f} s"]
        lines += ["  ".join(map(str.rjust, row, widths)) for row in rows]
        if "power" in self.energy_source:
            lines.append("* Integrated from power, and not from the driver's counter.")
        if self.too_short:
            lines.append(f"Too short to trust for: {', '.join(self.too_short)}.")
        if self.stale:
            lines.append("The driver was not answering, so the data is stale.")
        return "\n".join(lines)

    __repr__ = __str__

    def _parts(self) -> tuple[_core.Window, Selection, Mapping[str, float], float]:
        if not self._closed:
            raise GpuProbeError("A measurement has its results after its block. Read them there.")
        return self._closed

    def _each(self, read: Callable[[_Readings], T]) -> PerDevice[T]:
        window, selection, metrics, seconds = self._parts()
        before, after, tallies, _ = window.results()
        count = len(selection.devices)
        readings = (
            _Readings(
                before[i], after[i], dict(zip(metrics, tallies[i::count], strict=True)), seconds
            )
            for i in range(count)
        )
        return PerDevice(selection, map(read, readings))


def _cells(gpu: _Readings) -> tuple[str, ...]:
    texts = (
        format_size(gpu.peak_memory),
        "+" * (gpu.memory_change >= 0) + format_size(gpu.memory_change),
        f"{gpu.energy:.{1 if gpu.energy >= 1 else 4}f} J" + "*" * (gpu.energy_source == "power"),
        f"{gpu.mean('power'):.0f} / {gpu.peak('power'):.0f} W",
        f"{gpu.mean('gpu_util'):.0f} / {gpu.peak('gpu_util'):.0f}%",
    )
    return tuple("-" if "nan" in text else text for text in texts)
