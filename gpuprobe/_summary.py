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


class _Tally:
    """As in csrc/nvml/window.hpp."""

    def __init__(
        self,
        first: float = NAN,
        last: float = NAN,
        peak: float = NAN,
        integral: float = 0,
        seconds: float = 0,
    ) -> None:
        self.peak_inside, self.seconds = peak, seconds
        self.mean = integral / seconds if seconds else last
        self.peak = _highest(first, peak)  # The mean counts the first value, and so must the peak.


class _Readings:
    """One device's share of a window."""

    def __init__(
        self,
        before: list[float],
        after: list[float],
        tallies: Mapping[str, tuple[float, ...]],
        seconds: float,
    ) -> None:
        memory, self.util, self.power = (
            _Tally(*tallies.get(name, ())) for name in ("memory_used", "gpu_util", "power")
        )
        self.memory_change = after[0] - before[0]
        self.peak_memory = _highest(before[0], after[0], memory.peak_inside)

        # A counter that has not moved, or has been reset, says nothing about the window. Nor does
        # power that was read for only a part of it.
        counted, has_power = after[1] - before[1], self.power.seconds > 0.9 * seconds
        self.energy, self.energy_source = NAN, "none"
        if counted > 0 and (seconds >= _SENSOR_PERIODS["energy"] or not has_power):
            self.energy, self.energy_source = counted, "counter"
        elif has_power:
            self.energy, self.energy_source = self.power.mean * seconds, "power"


class Closed:
    """What a window leaves. `was_cut_short` means that the sampler's last sample never came."""

    def __init__(
        self,
        window: _core.Window,
        selection: Selection,
        intervals: Mapping[str, float],
        seconds: float,
        was_cut_short: bool,
    ) -> None:
        self.results = window.results
        self.selection, self.intervals = selection, intervals
        self.seconds, self.was_cut_short = seconds, was_cut_short

    def __getstate__(self) -> dict[str, object]:
        from functools import partial

        return {**vars(self), "results": partial(tuple, self.results())}


class Summary:
    """Each result by device is NaN where the driver gave nothing."""

    _closed: Closed | None = None

    @property
    def devices(self) -> tuple[Device, ...]:
        return self._ended().selection.devices

    @property
    def seconds(self) -> float:
        return self._ended().seconds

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
        return self._each(lambda gpu: gpu.power.mean)

    @property
    def peak_power(self) -> PerDevice[float]:
        return self._each(lambda gpu: gpu.power.peak)

    @property
    def mean_utilization(self) -> PerDevice[float]:
        return self._each(lambda gpu: gpu.util.mean)

    @property
    def peak_utilization(self) -> PerDevice[float]:
        return self._each(lambda gpu: gpu.util.peak)

    @property
    def too_short(self) -> tuple[str, ...]:
        """The metrics whose sensor or sampling is slower than the window was long."""
        closed = self._ended()
        # Energy is read at the ends. Memory that is not sampled is read only there.
        intervals = {"memory_used": float("inf"), **closed.intervals, "energy": 0}
        periods = _SENSOR_PERIODS.items()
        return tuple(
            n for n, period in periods if closed.seconds < max(period, intervals.get(n, 0))
        )

    @property
    def stale(self) -> bool:
        """Whether the samples stopped coming for a while, as when the driver hangs."""
        return self._ended().was_cut_short or self._ended().results()[3]

    def __str__(self) -> str:
        if not self._closed:
            return "A measurement that has not ended"
        rows: list[tuple[str, ...]] = [
            ("", "Peak memory", "Change", "Energy", "Power mean/peak", "Util mean/peak")
        ]
        rows += [
            (label, *gpu)
            for label, gpu in zip(self._closed.selection.labels, self._each(_cells), strict=True)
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

    def _ended(self) -> Closed:
        if not self._closed:
            raise GpuProbeError("A measurement has its results after its block. Read them there.")
        return self._closed

    def _each(self, read: Callable[[_Readings], T]) -> PerDevice[T]:
        closed = self._ended()
        selection, metrics, seconds = closed.selection, closed.intervals, closed.seconds
        before, after, tallies, _ = closed.results()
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
        f"{gpu.power.mean:.0f} / {gpu.power.peak:.0f} W",
        f"{gpu.util.mean:.0f} / {gpu.util.peak:.0f}%",
    )
    return tuple("-" if "nan" in text else text for text in texts)
