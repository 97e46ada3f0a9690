"""Many readings of many devices at once."""

from __future__ import annotations

from collections.abc import (
    Iterator,
    Mapping,  # Already loaded, unlike collections.abc.
)
from typing import TYPE_CHECKING, Any

from .. import _core
from .._catalog import CATALOG, METRICS, plan_for
from .._core import check_seconds
from .._devices.cuda_view import Finder
from .._devices.device import Device
from .._devices.lookup import DeviceLike, Devices, choose_devices, reusable
from .._devices.selection import Selection
from .._display import as_html, table
from .._metric_names import MetricName, MetricNames
from .._pickling import State, Versioned
from .._quantities import format_value
from .._waiting.steps import Steps, finding, run
from ..errors import GpuProbeError, NotSupportedError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from .._devices.selection import Numbering


_new = object.__new__
# A copy of the last `metrics` argument, with its names and its plan: a loop gives the same again.
_last: tuple[object, tuple[str, ...], _core.Plan] = None, *plan_for(METRICS)
_ndarray: type[NDArray[np.float64]] | None = None


def _import_ndarray() -> type[NDArray[np.float64]]:
    """When an array is first wanted. An import statement there would cost as much as the array."""
    global _ndarray
    from numpy import ndarray

    _ndarray = ndarray
    return ndarray


class Snapshot(Mapping[str, "NDArray[np.float64]"], Versioned):
    """Maps each metric to an array with one value per device, NaN where there is none."""

    metrics: tuple[str, ...]
    devices: tuple[Device, ...]
    _cells: bytearray  # A table of float64, shaped (metrics, devices).
    _notes: Any
    _numbering: Numbering
    _selection: Selection | None = None  # Made when a device is first asked for by name.

    def value(self, metric: MetricName, device: DeviceLike = 0) -> float:
        """One value in the catalog's unit, or NaN.

        Args:
            metric: One that the snapshot has; any other is a KeyError.
            device: One that it has. An integer is a CUDA ordinal, as it was when this was taken.
        """
        return memoryview(self._cells).cast("d")[
            self._row(metric) + self._selected().column(device)
        ]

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

    def __getitem__(self, metric: MetricName) -> NDArray[np.float64]:
        return (_ndarray or _import_ndarray())(
            len(self.devices), float, self._cells, 8 * self._row(metric)
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self.metrics)

    def __len__(self) -> int:
        return len(self.metrics)

    def __repr__(self) -> str:
        rows = ", ".join(f"{name}={values.tolist()}" for name, values in self.items())
        return f"Snapshot({rows})"

    def _repr_html_(self) -> str:
        rows = [["", *self._selected().names]]
        for name, values in self.items():
            unit = CATALOG[name].unit
            rows.append([name, *(format_value(v, unit) if v == v else "-" for v in values)])
        reasons = {  # One for each device, since a lost GPU fails every metric.
            column: f"! {error}"
            for (_, column), error in self.errors.items()
            if not isinstance(error, NotSupportedError)
        }
        return as_html([*table(rows), *reasons.values()])

    def _ipython_key_completions_(self) -> list[str]:
        return [*self]

    def _to_store(self) -> State:
        state = {**vars(self), "_selection": self._selected(), "_numbering": None}
        del state["_cells"]
        shape = len(self.metrics), len(self.devices)
        return {**state, "_table": _import_ndarray()(shape, float, self._cells)}

    def _restore(self, state: State) -> None:
        vars(self).update(state)
        self._cells = bytearray(vars(self).pop("_table").astype(float).tobytes())

    def _row(self, metric: str) -> int:
        """Its first cell."""
        if metric not in self.metrics:
            raise KeyError(f"{metric!r:.80} is not in this snapshot of {', '.join(self.metrics)}")
        return self.metrics.index(metric) * len(self.devices)

    def _selected(self) -> Selection:
        self._selection = self._selection or Selection(self.devices, self._numbering)
        return self._selection


def snapshot(
    metrics: MetricNames | None = None,
    devices: Devices = None,
    timeout: float | None = None,
    max_age: float | None = None,
) -> Snapshot:
    """Read several metrics of several devices at once.

    Args:
        metrics: Names from `gpuprobe.CATALOG`, which are read afresh. By default
            `gpuprobe.METRICS`, of which a costly value is given again for up to its sensor's
            period.
        devices: Devices as `gpuprobe.device` takes them; by default the visible ones.
        timeout: Seconds after which a device that has not answered counts as failed.
        max_age: Seconds for which any value may be given again.

    Returns:
        An array for each metric, in the catalog's units. A failed reading is NaN, and is in
        `.errors`.

    Raises:
        GpuProbeError: If the devices cannot be found.
    """
    if timeout is not None:
        return run(taking_snapshot(metrics, devices, Finder(timeout), max_age))
    # Written out, since each Python call is a hundredth of what a GPU's quick metrics take.
    snap = _new(Snapshot)
    given, snap.metrics, plan = _last
    if type(metrics) is not type(given) or metrics != given:
        snap.metrics, plan = _remember_plan(metrics)
    snap.devices = chosen = (devices,) if type(devices) is Device else choose_devices(devices)
    snap._numbering = _core.kept_view() or Finder().numbering()
    if max_age is None and metrics is not None:
        max_age = 0.0
    snap._cells, snap._notes = _core.read_table(plan, chosen, max_age)
    return snap


def _remember_plan(metrics: Any) -> tuple[tuple[str, ...], _core.Plan]:
    global _last
    names, plan = plan_for(METRICS if metrics is None else metrics)
    if metrics is None or type(metrics) in (list, tuple, str):
        _last = metrics and metrics[:], names, plan
    return names, plan


def taking_snapshot(
    metrics: MetricNames | None,
    devices: Devices,
    finder: Finder,
    max_age: float | None = None,
) -> Steps[Snapshot]:
    snap = _new(Snapshot)
    snap.metrics, plan = plan_for(METRICS if metrics is None else metrics)
    if max_age is not None or metrics is not None:
        max_age = check_seconds("max_age", 0 if max_age is None else max_age)
    devices = reusable(devices)
    snap.devices = yield from finding(lambda: choose_devices(devices, finder))
    readout = plan.post(snap.devices, max_age)
    snap._numbering = finder.numbering()
    yield readout, finder.deadline.left()
    snap._cells, snap._notes = readout.collect()
    return snap
