"""Whether every rank waits for its data."""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import isnan

from .._quantities import format_seconds
from .findings import TimelineFinding, ranks_of
from .pace import Pace, Process
from .printing import span_label

ACTION = "Give the DataLoader more workers, prepare the data beforehand, or use a local disk."

_DATA = re.compile(r"(?i)data([ _]?load(er|ing)?)?")
_LEAST_SHARE = 0.2
_LEAST_COUNT, _LEAST_EACH, _LEAST_IN_ALL = 4, 0.003, 0.2  # The last two are seconds.


def is_data(name: str) -> bool:
    return bool(_DATA.fullmatch(name))


def data_of(processes: Sequence[Process]) -> list[Pace]:
    """Each one's spans of loading. It is empty unless all have enough of them."""
    found = [next((p for n, p in each.paces.items() if is_data(n)), None) for each in processes]
    enough = [each for each in found if each and each.count >= _LEAST_COUNT]
    return enough if len(enough) == len(processes) else []


def input_bound(data: list[Pace]) -> TimelineFinding | None:
    least = min(data, key=_lost)
    share, process = _lost(least), least.process
    if share < _LEAST_SHARE or least.mean < max(_LEAST_EACH, _LEAST_IN_ALL / least.count):
        return None
    has_peers = (process.record.header["world_size"] or 1) > 1
    who = "Every rank" if data[1:] else "This rank" if has_peers else "The job"
    message = (
        f"{who} waits for its data: {share:.0%} of the time is "
        f"lost in '{span_label(least.name)}', which takes {format_seconds(least.mean)} each time."
    )
    if process.is_ahead_of_cuda:
        message += " That is an upper bound, since the GPU may still be at work meanwhile."
    ranks = ranks_of(each.process.record for each in data)
    return TimelineFinding("input_bound", None, ranks, message, ACTION)


def _lost(data: Pace) -> float:
    """Loading that overlaps with queued kernels costs nothing, so no more than the GPU idles."""
    if not data.process.is_ahead_of_cuda:
        return data.share
    paces = [each for each in data.process.paces.values() if not isnan(each.gpu("gpu_util"))]
    time = sum(each.share for each in paces)
    busy = sum(each.share * each.gpu("gpu_util") for each in paces) / time / 100 if time else 0
    return min(data.share, 1 - busy)
