"""Shrinks a device's samples to what an image can show, in any order and bounded memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# A row for each sample, with the time in column 0 and NaN for no value.
Samples = NDArray[np.float64]
Line = tuple[list[float], list[float]]  # Times and values. A NaN breaks it.
Lines = dict[str, dict[str, Line]]  # By device, then by column.

_MOST_SLOTS = 2048  # At least half as many are used: more than the image has pixels across.
_MOST_SAMPLES = 5 * _MOST_SLOTS
# A gap is longer than this many usual steps, and than this many seconds.
_GAP_STEPS, _GAP_SECONDS = 5, 0.5


class Trace:
    """A device's samples: all of them if they are few, and otherwise their outline."""

    def __init__(self) -> None:
        self.count = 0
        self._parts: list[Samples] = []
        self._unthinned = 0

    def add(self, samples: Samples) -> None:
        self._parts.append(samples)
        self.count += len(samples)
        self._unthinned += len(samples)
        if self._unthinned > _MOST_SAMPLES:
            self._parts, self._unthinned = [self.in_order()], 0

    def in_order(self) -> Samples:
        samples = np.concatenate(self._parts)
        samples = samples[np.argsort(samples[:, 0], kind="stable")]
        return _outline(samples) if self.count > _MOST_SAMPLES else samples


def gaps(times: Sequence[float]) -> NDArray[np.intp]:
    """The place of each sample that follows a stretch with none, as after a suspension."""
    steps = np.diff(times)
    usual = np.sort(steps[steps > 0][:-1])  # A recorder's last sample is off the beat.
    if not len(usual):
        return np.empty(0, np.intp)
    widest_slot = 2 * (times[-1] - times[0]) / _MOST_SLOTS  # An outline steps over a whole slot.
    longest = max(_GAP_STEPS * usual[(len(usual) - 1) // 2], _GAP_SECONDS, widest_slot)
    return np.flatnonzero(steps > longest) + 1


def _outline(samples: Samples) -> Samples:
    """Five rows for each slot of time: its first, lowest and highest values, any gap, its last."""
    times = samples[:, 0]
    # A power of two, so that a wider slot is made of whole narrower ones.
    width = 2.0 ** math.frexp((times[-1] - times[0]) / _MOST_SLOTS)[1]
    starts = np.flatnonzero(np.diff(np.floor(times / width), prepend=-np.inf))
    ends = np.append(starts[1:], len(samples)) - 1
    lowest, highest = np.fmin.reduceat(samples, starts), np.fmax.reduceat(samples, starts)
    highest_or_gap = np.maximum.reduceat(samples, starts)  # Unlike fmax, it keeps a NaN.
    rows = (samples[starts], lowest, highest, highest_or_gap, samples[ends])
    return np.stack(rows, axis=1).reshape(-1, samples.shape[1])
