"""A sampler's history as lines to draw."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .._columns import COLUMNS
from .._devices.device import known_name
from .._devices.selection import Selection
from ..errors import GpuProbeError
from .figure import label_of, line_of
from .thinning import Lines, Samples, Trace


def history_lines(history: Mapping[str, Samples], selection: Selection | None) -> Lines:
    times = history["time"]
    if not len(times):
        raise GpuProbeError("There is no value to draw: this history has no samples.")
    tables = {COLUMNS.get(name, name): history[name] for name in history if name != "time"}
    if selection:
        pairs = zip(selection.names, selection.devices, strict=True)
        labels = [label_of(place, known_name(gpu) or "") for place, gpu in pairs]
    else:  # A history that release 0.1.0 pickled does not know its devices.
        labels = [f"column {i}" for i in range(next(iter(tables.values())).shape[1])]
    lines: Lines = {}
    for column, label in enumerate(labels):
        trace = Trace()
        trace.add(np.column_stack([times - times[0], *(t[:, column] for t in tables.values())]))
        at, *values = trace.in_order().T.tolist()
        lines[label] = {name: line_of(at, own) for name, own in zip(tables, values, strict=True)}
    return lines
