"""Many readings of many devices for one release of the GIL."""

from __future__ import annotations

from _collections_abc import Mapping  # Already loaded, unlike collections.abc.

from . import _core
from ._lookup import choose_devices
from ._metrics import METRIC_IDS, choose_metrics

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    import numpy as np
    from numpy.typing import NDArray

    from ._device import Device
    from ._lookup import Devices
    from .errors import GpuProbeError


class Snapshot(Mapping[str, "NDArray[np.float64]"]):
    """Maps each metric to an array with one value per device, NaN where there is none."""

    def __init__(self, metrics: tuple[str, ...], devices: tuple[Device, ...]) -> None:
        import numpy as np

        self.metrics = metrics
        self.devices = devices
        self._table = np.empty((len(metrics), len(devices)))
        ids = [METRIC_IDS[name] for name in metrics]
        self._failures, self._unified = _core.read_table(devices, ids, self._table)

    @property
    def errors(self) -> dict[tuple[str, int], GpuProbeError]:
        """The reason for each NaN, by (metric, position in `devices`)."""
        return {
            (self.metrics[row], column): _core.make_error(
                status, f"read {self.metrics[row]}", self.devices[column]
            )
            for row, column, status in self._failures
        }

    @property
    def unified_memory(self) -> tuple[bool, ...]:
        """By device, whether its memory figures are the host's."""
        return tuple(column in self._unified for column in range(len(self.devices)))

    def __getitem__(self, metric: str) -> NDArray[np.float64]:
        if metric not in self.metrics:
            raise KeyError(f"{metric!r} is not in this snapshot of {', '.join(self.metrics)}")
        row: NDArray[np.float64] = self._table[self.metrics.index(metric)]
        return row

    def __iter__(self) -> Iterator[str]:
        return iter(self.metrics)

    def __len__(self) -> int:
        return len(self.metrics)

    def __repr__(self) -> str:
        rows = ", ".join(f"{name}={values.tolist()}" for name, values in self.items())
        return f"Snapshot({rows})"


def snapshot(metrics: Iterable[str] | str | None = None, devices: Devices = None) -> Snapshot:
    """Read `metrics` (by default all) of `devices` (by default the visible ones).

    A device that fails gives NaN and an entry in `.errors`, and never fails the snapshot.
    """
    names = _core.METRICS if metrics is None else choose_metrics(metrics)
    return Snapshot(names, choose_devices(devices))
