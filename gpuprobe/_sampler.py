"""Polling on a native thread, which a busy Python cannot slow down."""

from __future__ import annotations

import atexit
import time
from _weakrefset import WeakSet  # Lighter than weakref.

from . import _core
from ._metrics import METRIC_IDS, choose_intervals, choose_metrics
from ._per_device import PerDevice, Selection
from ._quantities import check_seconds
from .errors import GpuProbeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping

    import numpy as np
    from numpy.typing import NDArray

    from ._lookup import DeviceLike, Devices

_LARGEST_RING = 4 << 30


class History(dict[str, "NDArray[np.float64]"]):
    """`"time"`, on the clock of time.monotonic(), and each metric shaped (samples, devices).

    `lost` counts the samples that were overwritten since the last read, and so were never read.
    """

    lost: int


class SamplerStats:
    """How a sampler is faring."""

    def __init__(self, sampler: Sampler) -> None:
        self.samples, self.missed_ticks, self.age, self.stale, failures = sampler._native.counters()
        self.overwritten = max(0, self.samples - sampler.capacity)
        self.errors = PerDevice(sampler._selection, (count for count, _ in failures))
        last = (
            _core.make_error(status, "take a sample", gpu) if status else None
            for (_, status), gpu in zip(failures, sampler.devices, strict=True)
        )
        self.last_error = PerDevice(sampler._selection, last)

    def __repr__(self) -> str:
        return f"SamplerStats({', '.join(f'{key}={value!r}' for key, value in vars(self).items())})"


class Sampler(_core.Latest):
    """Reads `metrics` (by default all) of `devices` (by default the visible ones) into a ring.

    `interval` is in seconds: one number, or a dict by metric. The ring keeps the last `capacity`
    samples. Use it as a context manager, or call `start` and `stop`.
    """

    def __init__(
        self,
        metrics: Iterable[str] | str | None = None,
        interval: float | Mapping[str, float] | None = None,
        *,
        devices: Devices = None,
        capacity: int = 10_000,
    ) -> None:
        self.metrics = _core.METRICS if metrics is None else choose_metrics(metrics)
        self.intervals = choose_intervals(interval, self.metrics)
        self._selection = Selection(devices)
        self.devices = self._selection.devices
        self._width = 1 + len(self.metrics) * len(self.devices)
        most = _LARGEST_RING // (8 * self._width)
        if isinstance(capacity, bool) or not (
            hasattr(capacity, "__index__") and 1 <= capacity <= most
        ):
            raise ValueError(
                f"The capacity is a whole number of samples from 1 to {most}, which would take "
                f"{_LARGEST_RING >> 30} GiB: not {capacity!r}."
            )
        self.capacity = int(capacity)

        ids = [METRIC_IDS[name] for name in self.metrics]
        self._native = _core.Sampler(self.devices, ids, [*self.intervals.values()], self.capacity)
        self._rows = {name: row * len(self.devices) for row, name in enumerate(self.metrics)}
        self._has_started = False
        super().__init__(self._native, dict(self._rows), dict(self._selection.columns))

    @property
    def running(self) -> bool:
        """False before `start`, after `stop`, and in a forked child."""
        return self in _started and self._native.is_running()

    def start(self, timeout: float = 5) -> Sampler:
        """Start, and wait for the first sample. After `timeout` seconds the data is just stale."""
        timeout = check_seconds("timeout", timeout)
        if not self._native.start():
            raise GpuProbeError("A Sampler runs once, in the process that made it. Make a new one.")
        self._has_started = True
        _started.add(self)
        try:
            _wait(self._native.wait_until_running, timeout)
        except BaseException:
            self.stop(0)
            raise
        return self

    def stop(self, timeout: float = 1) -> None:
        """Stop, and keep the data. A thread stuck in the driver is left after `timeout` seconds."""
        self._stop(check_seconds("timeout", timeout), sample_first=False)

    def history(self, *, new: bool = False) -> History:
        """A copy of the ring, oldest first; with `new`, only what has come since the last read."""
        import numpy as np

        first, end, unread = self._native.claim_rows(bool(new))
        table = np.empty((end - first, self._width))
        spoilt = self._native.copy_rows(first, end - first, table)
        history = History(time=table[spoilt:, 0])
        for name, cell in self._rows.items():
            history[name] = table[spoilt:, 1 + cell : 1 + cell + len(self.devices)]
        history.lost = max(0, first + spoilt - unread)
        return history

    def stats(self) -> SamplerStats:
        """`samples`, `missed_ticks`, `overwritten`, `errors`, `last_error`, `age` and `stale`."""
        return SamplerStats(self)

    def __enter__(self) -> Sampler:
        return self if self.running else self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _stop(self, timeout: float, sample_first: bool) -> bool:
        _started.discard(self)
        self._native.request_stop(sample_first)
        return _wait(self._native.wait_until_ended, timeout)

    def _cell(self, metric: str, device: DeviceLike = 0) -> int:
        """For `latest`, when its arguments are not the usual ones."""
        if metric not in self._rows:
            raise ValueError(f"{metric!r} is not sampled. Choose from: {', '.join(self.metrics)}.")
        if not self._has_started:
            raise GpuProbeError("This Sampler has not started. Call start(), or use it in `with`.")
        return self._rows[metric] + self._selection.column(device)


def _wait(has_happened: Callable[[float], bool], timeout: float) -> bool:
    """In short steps, between which Python answers Ctrl-C."""
    deadline = time.monotonic() + timeout
    while (left := deadline - time.monotonic()) > 0:
        if has_happened(min(left, 0.02)):
            return True
    return False


_started: WeakSet[Sampler] = WeakSet()


@atexit.register
def _stop_all() -> None:
    """A thread should not be inside the driver while the process takes that apart."""
    natives = [sampler._native for sampler in list(_started)]
    for native in natives:
        native.request_stop(False)
    _wait(lambda seconds: all(native.wait_until_ended(seconds) for native in natives), 1)
