"""A stretch of a sampler's life, which the core sums up."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from .. import _core
from .._catalog import CATALOG, plan_for
from .._devices.selection import Selection
from .._sampling.sampler import RUNS_ONCE, BudgetedSampler, Sampler
from ..errors import GpuProbeError
from .energy import Metered
from .tally import Tally

_MOST_SHARED = 8
_MOST_OPEN = 2000  # Every sample goes to each of them.


class Trouble(NamedTuple):
    """A device's first fault, if `status` is not 0."""

    status: int
    since: float  # Seconds into the window.
    was_silent: bool


class DeviceResults(NamedTuple):
    metered: Metered
    tallies: dict[str, Tally]
    trouble: Trouble


class Window:
    """It keeps the sampler running. The metrics in `ends` are read afresh at its two ends.

    It has an energy unless `counts` is None. If that is true, both ends read the counter.
    """

    def __init__(self, sampler: Sampler, native: _core.Window) -> None:
        self.sampler, self._native = sampler, native
        self.results = partial(_results, native)  # It does not keep the sampler running.

    @classmethod
    def open(
        cls, sampler: Sampler, columns: Sequence[int], ends: tuple[str, ...], counts: bool | None
    ) -> Window:
        if not (native := _open(sampler, columns, plan_for(ends)[1], counts)):
            raise GpuProbeError(RUNS_ONCE)
        return cls(sampler, native)

    def close(self, until: float) -> float:
        """Gives its length. It waits for a last sample until that time, on perf_counter's clock."""
        return self._native.close(until - time.perf_counter())


def _results(native: _core.Window) -> list[DeviceResults]:
    new: Any = tuple.__new__  # A named tuple's own takes three times as long.
    return [
        DeviceResults(
            new(Metered, energy),
            {n: new(Tally, t) for n, t in tallies.items()},
            new(Trouble, trouble),
        )
        for energy, tallies, trouble in native.results()
    ]


def _open(
    sampler: Sampler, columns: Sequence[int], ends: _core.Plan, counts: bool | None
) -> _core.Window | None:
    """None if the sampler has stopped for good."""
    if sampler._native.windows() >= _MOST_OPEN:
        raise GpuProbeError(
            f"{_MOST_OPEN} windows are open on one sampler, which is the limit. Close some, or "
            "take the figures from a Sampler's history."
        )
    return _core.open_window(sampler._native, columns, ends, counts)


# The samplers that linger for the next window. One that drops out stops with its last window.
_shared: dict[object, Sampler] = {}


def open_shared(
    selection: Selection,
    intervals: Mapping[str, float],
    exact: set[str],
    ends: tuple[str, ...],
    counts: bool,
) -> Window:
    """A window on a sampler that others like it use too."""
    key = selection.devices, *intervals.items(), *sorted(exact)
    columns, plan = range(len(selection.devices)), plan_for(ends)[1]
    sampler = _shared.get(key)
    if sampler and (native := _open(sampler, columns, plan, counts)):
        return Window(sampler, native)

    # The counter is sampled to correct the meter, and the window's ends read what they need of it.
    sampler = BudgetedSampler(
        intervals, intervals, devices=selection, capacity=1, exact=exact, background=["energy"]
    )
    if any(CATALOG[name].is_slow for name in intervals):
        # The ends do not read these, so only a sampler's first and last samples have them afresh.
        return Window.open(sampler, columns, ends, counts)
    window = Window.open(sampler, columns, ends, counts)
    sampler._native.linger()
    _shared.pop(key, None)
    _shared[key] = sampler
    for old in [*_shared][:-_MOST_SHARED]:
        _shared.pop(old, None)
    return window
