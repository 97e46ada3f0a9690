"""A closed window's results. They are worked out when read, so that closing costs little."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import inf, nan
from typing import Any, NamedTuple

from .. import _core
from .._catalog import CATALOG
from .._devices.device import Device, known_name, known_uuid
from .._devices.selection import PerDevice, Selection
from .._display import Printed
from .._health.events import Event
from .._quantities import format_value
from .._sampling.frames import identities
from ..errors import GpuProbeError
from .energy import energy_of
from .figures import Row, row_of, scalars_of, tag_of
from .health_window import HealthResults
from .sums import METRICS, Sums, Totals, seconds_needed
from .table import Line, usage_lines
from .usage import NOT_WATCHED, Usage
from .window import DeviceResults, Trouble


class WindowResults(NamedTuple):
    totals: Totals
    troubles: list[Trouble]  # By device.
    health: HealthResults | None
    is_memory_sampled: bool


def results_of(
    fetch: Callable[[], list[DeviceResults]],
    seconds: float,
    intervals: Mapping[str, float],
    more: tuple[str, ...],
    health: HealthResults | None,
) -> WindowResults:
    def interval_of(name: str) -> float:
        if CATALOG[name].kind == "counter":  # Its two ends are all that it takes.
            return 0
        # What is read only at the ends can have done anything in between.
        return intervals.get(name, inf if name == "memory_used" else 0)

    names = dict.fromkeys(METRICS + more)
    too_short = tuple(n for n in names if seconds < seconds_needed(n, interval_of(n)))
    found = fetch()
    devices = [
        Sums(
            seconds,
            each.tallies,
            energy_of(each.metered, seconds, "energy" in too_short),
            health and health.conditions[column],
        )
        for column, each in enumerate(found)
    ]
    totals = Totals(seconds, too_short, more, devices)
    return WindowResults(
        totals, [each.trouble for each in found], health, "memory_used" in intervals
    )


class WindowUsage(Usage, Printed):
    """What a measurement has once its block has ended."""

    _UNMEASURED = "To have it, pass metrics=[{!r}] to measure()."
    # Its devices, and what gives or gave its results.
    _ended: tuple[Selection, WindowResults | Callable[[], WindowResults]] | None = None

    @property
    def stale(self) -> bool:
        """Whether some device stopped answering for a while, as when the driver hangs."""
        return any(each.was_silent for each in self._results.troubles)

    @property
    def errors(self) -> PerDevice[GpuProbeError | None]:
        """None, or why the device's results are partial. `.since` is seconds into the window."""
        pairs = zip(self._results.troubles, self.devices, strict=True)
        return PerDevice(self._selection, (_error(*pair, self.seconds) for pair in pairs))

    @property
    def events(self) -> list[Event]:
        """The Xids that came during the window, oldest first."""
        if not self._results.health:
            raise GpuProbeError(NOT_WATCHED)
        return list(self._results.health.events)

    def to_dict(self) -> dict[str, Any]:
        """Every result as strict JSON, with None where there is none."""
        devices = [
            {**identity, "name": known_name(gpu), "parent": gpu.parent and known_uuid(gpu.parent)}
            | row
            for gpu, identity, row in zip(
                self.devices, identities(self._selection), self._rows(), strict=True
            )
        ]
        return {
            "seconds": self.seconds,
            "too_short": list(self.too_short),
            "stale": self.stale,
            "events": self._results.health and [event.to_dict() for event in self.events],
            "devices": devices,
        }

    def scalars(self) -> dict[str, float]:
        """Flat floats for a logger, such as "gpu3/peak_memory", numbered as nvidia-smi does.

        A MIG slice's keys add the start of its UUID, as in "gpu1/MIG-2f12e781/peak_memory". Where
        they apply, "stale", "gpuN/partial" and "gpuN/energy_from_power" are 1, and "gpuN/doubts"
        and "gpuN/warnings" are counts.
        """
        scalars = {"seconds": self.seconds, **{f"too_short/{name}": 1.0 for name in self.too_short}}
        if self.stale:
            scalars["stale"] = 1.0
        (*_, more, devices), troubles, *_ = self._results
        for gpu, index, sums, trouble in zip(
            self.devices, self._selection.indices, devices, troubles, strict=True
        ):
            own = scalars_of(sums, more)
            if own and (trouble.status or sums.partial(more)):
                own["partial"] = 1.0
            if found := sums.conditions:
                warnings = len(found.warnings) + len(sums.energy.doubts)
                marks = {"throttled": found.throttled, "warnings": float(warnings or nan)}
                own |= {key: value for key, value in marks.items() if value == value}
            tag = tag_of({"nvml_index": index, "uuid": known_uuid(gpu), "parent": gpu.parent})
            scalars |= {f"{tag}/{key}": value for key, value in own.items()}
        return scalars

    def _lines(self) -> list[str]:
        if not self._ended:
            return ["A measurement that has not ended"]
        health, indices, lines = self._results.health, self._selection.indices, []
        for column, (label, row) in enumerate(
            zip(self._selection.names, self._rows(), strict=True)
        ):
            after = {}
            if health:
                after["Throttled"] = format_value(health.conditions[column].throttled, "percent")
            # Under a launcher every rank's GPU is cuda:0, and only this number tells them apart.
            if indices.count(None) < len(indices):
                after["NVML"] = "-" if indices[column] is None else str(indices[column])
            lines.append(Line(label, row, self.too_short, label, {}, after))
        text = [f"Measured for {self.seconds:.3f} s", *usage_lines(lines)]
        if not self._results.is_memory_sampled:
            text.append(
                "The peak is of the window's two ends: its sampler does not read memory_used."
            )
        if self.stale:
            text.append("The driver was not answering, so some of the data is stale.")
        if health and health.dropped:
            text.append(f"! {health.dropped} earlier Xids did not fit in the queue.")
        return text

    @property
    def _selection(self) -> Selection:  # type: ignore[override]
        return self._after_block()[0]

    @property
    def _results(self) -> WindowResults:
        selection, results = self._after_block()
        if callable(results):
            results = results()
            self._ended = selection, results
        return results

    @property
    def _totals(self) -> Totals:  # type: ignore[override]
        return self._results.totals

    def _after_block(self) -> tuple[Selection, WindowResults | Callable[[], WindowResults]]:
        if not self._ended:
            raise GpuProbeError("A measurement has its results after its block. Read them there.")
        return self._ended

    def _rows(self) -> list[Row]:
        totals = self._totals
        return [
            row_of(sums, totals.metrics) | {"error": error and str(error)}
            for sums, error in zip(totals.devices, self.errors, strict=True)
        ]


def _error(trouble: Trouble, gpu: Device, seconds: float) -> GpuProbeError | None:
    if not trouble.status:
        return None
    cause = _core.make_error(trouble.status, "take a sample", gpu)
    since = min(trouble.since, seconds)
    when = f" from {since:.1f} s into the window" if since == since else ""
    error = type(cause)(f"The results are partial{when}. {cause}", cause.code)
    error.since = since
    return error
