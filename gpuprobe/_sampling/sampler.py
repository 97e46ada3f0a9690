"""Polling on native threads, which a busy Python cannot slow down."""

from __future__ import annotations

import atexit
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from weakref import ref

from .. import _core
from .._catalog import CATALOG, METRICS, choose_intervals, choose_metrics
from .._core import check_seconds
from .._devices.device import Device
from .._devices.lookup import DeviceLike, Devices
from .._devices.selection import PerDevice, Selection, select
from .._metric_names import MetricName, MetricNames
from .._pickling import Versioned
from .._quantities import format_seconds
from ..errors import SILENT, DriverTimeoutError, GpuProbeError
from .frames import as_frame

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.figure import Figure
    from numpy.typing import NDArray


_LARGEST_RING = 4 << 30
_LONGEST_READ = 1  # Seconds, for `latest` to read what the budget has left too old.
RUNS_ONCE = "A Sampler runs once: not after stop(), nor in a forked child. Make a new one."


class History(dict[Literal["time"] | MetricName, "NDArray[np.float64]"], Versioned):
    """`"time"`, on the clock of time.monotonic(), and each metric shaped (samples, devices).

    `lost` counts the samples that were overwritten since the last read, and so were never read.
    A metric repeats its value until it is read again, so for each counter `read_at` has when each
    of its values was read, on the same clock and in the same shape.
    """

    lost: int
    read_at: Mapping[str, NDArray[np.float64]]
    _selection: Selection | None

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each sample and device.

        Its columns are `time`, `cuda_ordinal`, `nvml_index`, `uuid` and one for each metric.
        """
        return as_frame(self, self._selection)

    def plot(self) -> Figure:
        """A matplotlib figure with a panel for each metric, as `gpuprobe plot` draws them.

        A notebook shows it. Elsewhere, call its `savefig`.

        Raises:
            GpuProbeError: If it has no reading, or matplotlib is not installed.
        """
        from .._plotting.figure import draw
        from .._plotting.history import history_lines

        return draw(history_lines(self, self._selection), left_out=())

    def __repr__(self) -> str:
        times, metrics = self["time"], ", ".join(name for name in self if name != "time")
        extent = f"{len(times)} sample{'s' * (len(times) != 1)}"
        if len(times) > 1:
            extent += f" over {format_seconds(times[-1] - times[0])}"
        devices = f" on {', '.join(self._selection.names)}" if self._selection else ""
        lost = f"; {self.lost} lost" * bool(self.lost)
        return f"<gpuprobe.History: {extent} of {metrics}{devices}{lost}>"


class Cursor:
    """One reader's place in a sampler's history. Get one from `Sampler.cursor`."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._place = _core.Cursor()

    def read(self) -> History:
        """What has come since this cursor's last read. Other readers do not affect it."""
        return self._sampler._copy(self._place, True)

    def __repr__(self) -> str:
        return f"<gpuprobe.Cursor in {self._sampler!r}>"


class SamplerStats:
    """How a sampler is faring."""

    def __init__(self, sampler: Sampler) -> None:
        counters = sampler._native.counters()
        self.samples, self.missed_ticks = counters.samples, counters.missed_ticks
        self.age, self.stale = counters.age, counters.stale
        self.intervals = sampler._intervals_now()
        self.overwritten = max(0, self.samples - sampler.capacity)
        self.errors = PerDevice(sampler._selection, (each.failures for each in counters.devices))
        last = (
            _core.make_error(each.last_status, "take a sample", gpu) if each.last_status else None
            for each, gpu in zip(counters.devices, sampler.devices, strict=True)
        )
        self.last_error = PerDevice(sampler._selection, last)

    def __repr__(self) -> str:
        return f"SamplerStats({', '.join(f'{key}={value!r}' for key, value in vars(self).items())})"


class Sampler(_core.Latest):
    """Reads metrics in the background, into a ring. Use `with`, or call `start` and `stop`.

    A metric that is costly to read, such as energy, gets only a small share of the driver's time,
    unless you name both it and its interval. `stats().intervals` says how often each is read.

    A hung GPU's columns are NaN once an answer is a tick late (0.1 to 0.5 s), or 3 s late for a
    slow metric. While no GPU answers there are no rows.

    Args:
        metrics: Names from `gpuprobe.CATALOG`; by default `gpuprobe.METRICS`.
        interval: Seconds between samples: one number, or a dict by metric.
        devices: Devices as `gpuprobe.device` takes them; by default the visible ones.
        capacity: How many samples the ring keeps.
    """

    _recorded_count: int | None = None  # The history has only so many of the first metrics.

    def __init__(
        self,
        metrics: MetricNames | None = None,
        interval: float | Mapping[MetricName, float] | None = None,
        *,
        devices: Devices = None,
        capacity: int = 10_000,
    ) -> None:
        self.metrics = METRICS if metrics is None else choose_metrics(metrics)
        self.intervals = choose_intervals(interval, self.metrics)
        self._selection = selection = select(devices)
        self.devices = selection.devices
        self._recorded = self.metrics[: self._recorded_count]
        self._counters = [name for name in self._recorded if CATALOG[name].kind == "counter"]
        self._width = 1 + (len(self._recorded) + len(self._counters)) * len(self.devices)
        most = _LARGEST_RING // (8 * self._width)
        if isinstance(capacity, bool) or not (
            hasattr(capacity, "__index__") and 1 <= capacity <= most
        ):
            raise ValueError(
                f"The capacity is a whole number of samples from 1 to {most}, which would take "
                f"{_LARGEST_RING >> 30} GiB: not {capacity!r:.80}."
            )
        self.capacity = int(capacity)

        intervals = [*self.intervals.values()]
        paces = self._paces(named(self.metrics if metrics is not None else (), interval))
        self._native = _core.Sampler(
            self.devices, self.metrics, intervals, *paces, self.capacity, len(self._recorded)
        )
        self._rows = {name: row * len(self.devices) for row, name in enumerate(self.metrics)}
        self._place = _core.Cursor()
        _samplers.add(ref(self, _samplers.discard))
        columns = dict(selection.columns) if selection.is_numbered else {}
        super().__init__(self._native, dict(self._rows), columns)

    @property
    def running(self) -> bool:
        """False before `start`, after `stop`, and in a forked child."""
        return self._native.is_running()

    def start(self, timeout: float = 5) -> Sampler:
        """Start, and return this sampler once it has its first sample.

        Args:
            timeout: Seconds to wait for that. Afterwards the data is just stale.

        Raises:
            GpuProbeError: If it has run before, or was made before a fork.
        """
        timeout, was_owned = check_seconds("timeout", timeout), self._native.is_owned()
        try:
            if self._native.start(timeout):
                return self
        except BaseException:
            if self._native.is_owned() and not was_owned:
                self._native.stop()
            raise
        raise GpuProbeError(RUNS_ONCE)

    def stop(self, timeout: float = 1) -> None:
        """Stop, or, if windows are open on it, stop with the last of them. The data is kept.

        Args:
            timeout: Seconds after which a call that is stuck in the driver is left behind.
        """
        timeout = check_seconds("timeout", timeout)
        self._native.stop()
        self._native.wait_until_ended(timeout)

    def history(self, *, new: bool = False) -> History:
        """A copy of the ring, oldest first.

        Args:
            new: Only what has come since the last call.
        """
        return self._copy(self._place, bool(new))

    def cursor(self) -> Cursor:
        """A place of its own in the history, for each of several readers."""
        return Cursor(self)

    def stats(self) -> SamplerStats:
        """Counts of samples, missed ticks and errors, the intervals, and whether it is stale."""
        return SamplerStats(self)

    def __enter__(self) -> Sampler:
        return self if self._native.is_owned() else self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        state = "stopped" if self._native.has_started() else "not started"
        what = f"{', '.join(self.metrics)} on {', '.join(self._selection.names)}"
        return f"<gpuprobe.Sampler, {'running' if self.running else state}: {what}>"

    def _stop_anyway(self, error: BaseException) -> None:
        if not isinstance(error, TypeError | ValueError):
            self._native.stop()

    if not TYPE_CHECKING:
        stop = _core.undone_on_error(stop, _stop_anyway)
        __exit__ = _core.undone_on_error(__exit__, _stop_anyway)

    def _paces(self, exact: set[str]) -> tuple[set[str], set[str]]:
        """The metrics that the budget leaves alone, and those that no sample waits for."""
        return exact, set()

    def _intervals_now(self) -> dict[str, float]:
        return dict(zip(self.metrics, self._native.intervals(), strict=True))

    def _copy(self, place: _core.Cursor, only_new: bool) -> History:
        import numpy as np

        rows = place.advance(self._native, only_new)
        table = np.empty((rows.end - rows.first, self._width))
        spoilt = self._native.copy_rows(rows.first, len(table), table)
        width = len(self.devices)
        parts = (table[spoilt:, first : first + width] for first in range(1, self._width, width))
        history = History(time=table[spoilt:, 0])
        history.update(zip(self._recorded, parts, strict=False))
        history.read_at = dict(zip(self._counters, parts, strict=True))
        history._selection = self._selection
        history.lost = max(0, rows.first + spoilt - rows.unread)
        return history

    def _latest(self, metric: str, device: DeviceLike = 0, max_age: float | None = None) -> float:
        """For `latest`, when its arguments or its outcome are not the usual ones."""
        if metric not in self._rows:
            raise ValueError(
                f"{metric!r:.80} is not sampled. Choose from: {', '.join(self.metrics)}."
            )
        if not self._native.has_started():
            raise GpuProbeError("This Sampler has not started. Call start(), or use it in `with`.")
        if self._native.is_inherited():
            raise GpuProbeError(
                "This Sampler was made before a fork, and does not run in the child, so its values "
                "are frozen. Make a new one here."
            )
        column = self._selection.column(device)
        if max_age is None:
            return self._native.value(self._rows[metric] + column)

        at, gpu = self._rows[metric] + column, self.devices[column]
        cell = self._native.cell(at)
        is_silent = self._native.counters().devices[column].last_status == SILENT
        if cell.rationed_to and self.running and not is_silent:
            value = gpu.read(metric, _LONGEST_READ, max_age)
            self._native.adopt_recent(at)
            return value
        if cell.status:
            raise _core.make_error(cell.status, f"read {metric}", gpu)
        if cell.age <= max_age:
            return cell.value
        if not self.running:
            cause = "The sampler has stopped."
        elif is_silent:
            cause = "The driver is not answering."
        else:
            cause = f"It is due every {self.intervals[metric]:g} s, and the driver may be late."
        raise DriverTimeoutError(
            f"The last {metric} of {gpu} is {cell.age:.3f} s old, and max_age is {max_age:g}. "
            + cause
        )


class LastReading(NamedTuple):
    value: float
    status: int
    is_late: bool
    is_regular: bool  # It is read whenever it is due: it is neither costly nor slow.
    is_hung: bool  # The worker that reads it.


class BudgetedSampler(Sampler):
    """For intervals that gpuprobe has chosen. They yield to the budget, but for those of `exact`.

    No sample waits for a costly metric of `background`. With `recorded`, the history has only so
    many of the first metrics.
    """

    def __init__(
        self,
        metrics: Iterable[str],
        interval: float | Mapping[str, float] | None,
        *,
        devices: Devices,
        capacity: int = 10_000,
        exact: Iterable[str] = (),
        background: Iterable[str] = (),
        recorded: int | None = None,
    ) -> None:
        self._recorded_count = recorded
        self._chosen_paces = {*exact}, {*background}
        super().__init__(metrics, interval, devices=devices, capacity=capacity)
        self._columns = {gpu: column for column, gpu in enumerate(self.devices)}

    def last_readings(self, device: Device) -> dict[str, LastReading]:
        """By metric. It asks no driver."""
        fields = self._native.last_readings(self._columns[device])
        return dict(zip(self.metrics, map(LastReading._make, fields), strict=True))

    def _paces(self, exact: set[str]) -> tuple[set[str], set[str]]:
        return self._chosen_paces


def named(metrics: Iterable[str], interval: float | Mapping[str, float] | None) -> set[str]:
    """The metrics of which a caller who named `metrics` has also named the interval."""
    if hasattr(interval, "keys"):
        return {*interval.keys()}  # type: ignore[union-attr]
    return set() if interval is None else {*metrics}


_samplers: set[ref[Sampler]] = set()


@atexit.register
def _stop_all() -> None:
    """A thread should not be inside the driver while the process takes that apart."""
    natives = [sampler._native for known in list(_samplers) if (sampler := known())]
    for native in natives:
        native.abandon()
    end = time.monotonic() + 1
    for native in natives:
        native.wait_until_ended(end - time.monotonic())
