"""Many readings of many devices at once."""

from __future__ import annotations

from _collections_abc import Mapping  # Already loaded, unlike collections.abc.

from .. import _core
from .._catalog import METRICS, plan_for
from .._devices.deadline import Deadline
from .._devices.lookup import choose_devices, reusable
from .._devices.selection import Selection, numbering_now
from .steps import finding, run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    import numpy as np
    from numpy.typing import NDArray

    from .._devices.device import Device
    from .._devices.lookup import DeviceLike, Devices
    from .._devices.selection import Numbering
    from ..errors import GpuProbeError
    from .steps import Steps


class Snapshot(Mapping[str, "NDArray[np.float64]"]):
    """Maps each metric to an array with one value per device, NaN where there is none."""

    _selection: Selection | None = None  # Made when a device is first asked for by name.

    def __init__(self, metrics: tuple[str, ...], devices: tuple[Device, ...]) -> None:
        self._prepare(metrics, devices, numbering_now())
        self._notes = _core.Plan(metrics).read(devices, self._table)

    def _prepare(
        self, metrics: tuple[str, ...], devices: tuple[Device, ...], numbering: Numbering
    ) -> Snapshot:
        import numpy as np

        self.metrics = metrics
        self.devices = devices
        self._numbering = numbering
        self._table = np.empty((len(metrics), len(devices)))
        return self

    def value(self, metric: str, device: DeviceLike = 0) -> float:
        """One value, or NaN. An integer is a CUDA ordinal, as it was when this was taken."""
        return float(self[metric][self._selected().column(device)])

    @property
    def errors(self) -> dict[tuple[str, int], GpuProbeError]:
        """The reason for each NaN, by (metric, position in `devices`)."""
        errors = {}
        for cell, status in enumerate(self._notes.statuses if self._notes else ()):
            if status:
                row, column = divmod(cell, len(self.devices))
                name, gpu = self.metrics[row], self.devices[column]
                errors[name, column] = _core.make_error(status, f"read {name}", gpu)
        return errors

    @property
    def unified_memory(self) -> tuple[bool, ...]:
        """By device, whether its memory figures are the host's."""
        unified = self._notes.unified if self._notes else ()
        return tuple(column in unified for column in range(len(self.devices)))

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

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_selection": self._selected(), "_numbering": None}

    def _selected(self) -> Selection:
        self._selection = self._selection or Selection(self.devices, self._numbering)
        return self._selection


def snapshot(
    metrics: Iterable[str] | str | None = None,
    devices: Devices = None,
    timeout: float | None = None,
) -> Snapshot:
    """Read `metrics` (by default gpuprobe.METRICS) of `devices` (by default the visible ones).

    A device that fails gives NaN and an entry in `.errors`, and never fails the snapshot. So does
    one that has not answered after `timeout` seconds.
    """
    if timeout is not None:
        return run(taking_snapshot(metrics, devices, Deadline(timeout)))
    names, plan = plan_for(METRICS if metrics is None else metrics)
    chosen = choose_devices(devices)
    snap = Snapshot.__new__(Snapshot)._prepare(names, chosen, _core.kept_view() or numbering_now())
    snap._notes = plan.read(chosen, snap._table)
    return snap


def taking_snapshot(
    metrics: Iterable[str] | str | None, devices: Devices, deadline: Deadline
) -> Steps[Snapshot]:
    names, plan = plan_for(METRICS if metrics is None else metrics)
    devices = reusable(devices)
    chosen = yield from finding(lambda: choose_devices(devices, deadline))
    readout = plan.post(chosen)
    # After posting, so that the first call's import of NumPy takes nothing from the driver's time.
    snap = Snapshot.__new__(Snapshot)._prepare(names, chosen, numbering_now(deadline))
    yield readout, deadline.left()
    snap._notes = readout.collect(snap._table)
    return snap
