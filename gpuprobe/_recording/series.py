"""Gathers the numbers of a file's rows by device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._columns import TIME
from .._plotting.figure import label_of, line_of
from .._plotting.thinning import Lines, Samples, Trace
from .._quantities import plain
from ..errors import DeviceNotFoundError
from ..visible import shorten
from .table import Unreadable

Chosen = Sequence[int | str] | None  # The devices' numbers or starts of UUIDs; None for all.

_MOST_DEVICES = 1000


class Series(dict[str, dict[str, list[float]]]):
    """By device, then by column: the values, with NaN for an empty cell. A long one is thinned."""

    rows = 0  # Those that the file has of these devices.
    time_unit = "Seconds"


class Traces:
    """A device's `place` is what the legend calls it, such as cuda:0."""

    def __init__(self, path: Path, before_number: str) -> None:
        self._path, self._before_number = path, before_number
        self._traces: dict[str, Trace] = defaultdict(Trace)
        self._earliest: dict[str, tuple[float, int, str]] = {}  # Its time, line and name.
        self._uuids: dict[str, set[str]] = defaultdict(set)

    def add(self, place: str, uuid: str, name: str, samples: Samples, lines: Sequence[int]) -> None:
        self._uuids[place].add(uuid)
        self._traces[place].add(samples)
        row = int(samples[:, 0].argmin())
        first = samples[row, 0], lines[row], name
        self._earliest[place] = min(first, self._earliest.get(place, first))
        if len(self._traces) > _MOST_DEVICES:
            problem = f"it names over {_MOST_DEVICES} devices. Check the column that numbers them."
            raise Unreadable(self._path, problem)

    def series(self, columns: Sequence[str], devices: Chosen, from_zero: bool = False) -> Series:
        if not self._traces:
            raise Unreadable(self._path, "it has no samples.")
        chosen = choose_places(self._path, self._uuids, devices, self._before_number)
        origin = min(self._earliest.values())[0] if from_zero else 0
        series = Series()
        for place, (_, _, name) in sorted(self._earliest.items(), key=lambda item: item[1]):
            trace = self._traces.pop(place)
            if place in chosen:
                samples = trace.in_order()
                samples[:, 0] -= origin
                series[label_of(place, name)] = dict(zip(columns, samples.T.tolist(), strict=True))
                series.rows += trace.count
        return series


def lines_of(series: Series) -> Lines:
    return {
        label: {column: line_of(gpu[TIME], gpu[column]) for column in gpu if column != TIME}
        for label, gpu in series.items()
    }


def choose_places(
    path: Path, uuids: Mapping[str, set[str]], devices: Chosen, before_number: str
) -> set[str]:
    """`uuids` has those of each place."""

    def find(device: int | str) -> str:
        name = f"{before_number}{device}" if isinstance(device, int) else device
        if name in uuids:
            return name
        found = [
            place
            for place in uuids
            if name and any(uuid.lower().startswith(name.lower()) for uuid in uuids[place])
        ]
        if len(found) == 1:
            return found[0]
        problem = f"{len(found)} devices whose UUID starts with" if found else "no device"
        choices = (
            plain(" ".join([place, *sorted(uuids[place] - {"", place})]))
            for place in found or uuids
        )
        raise DeviceNotFoundError(
            "\n  ".join([f"{path} has {problem} {shorten(name)}. Choose from:", *choices])
        )

    return {*(uuids if devices is None else map(find, devices))}
