"""Whether a device suits a request."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from .. import _core
from .._devices.processes import computes, label, largest_first
from .._quantities import format_size
from .bookings import room, room_once_ended
from .conditions import Condition
from .ledger import Hold
from .pids import is_our_namespace
from .request import Request

# An idle GPU shows less than this as used, even where that includes the driver's own.
_MOST_UNEXPLAINED = 1 << 30
_MOST_NAMED = 10
_PROHIBITED = 2  # Of the compute modes. Any other but 0 admits one process.


class Verdict(NamedTuple):
    """`obstacle` is None for a device that suits. `may_clear` if it can end with other claims."""

    obstacle: str | None = None
    may_clear: bool = False
    room: int = 0
    is_fault: bool = False


def judge(
    request: Request, condition: Condition, bookings: Sequence[Hold], knows_pids: bool
) -> Verdict:
    if condition.fault:
        return Verdict(condition.fault, is_fault=True)
    if condition.compute_mode == _PROHIBITED:
        return Verdict("its compute mode is prohibited. See `nvidia-smi -c`", is_fault=True)
    if condition.compute_mode and (refusal := _who_excludes(condition, bookings, knows_pids)):
        return refusal
    if request.free is None:
        return Verdict(_who_computes(request, condition, knows_pids), room=condition.free)
    left, needed = room(condition, bookings, knows_pids), request.needed_of(condition.total)
    if left >= needed:
        return Verdict(room=left)
    processes = condition.lists[-1] if condition.lists else []
    obstacle = f"{format_size(left)} is {'left to book' if bookings else 'free'}"
    if processes:
        obstacle += f"; in use by {_name_processes(processes)}"
    return Verdict(obstacle, room_once_ended(condition, bookings, knows_pids) >= needed)


def name_some(names: Sequence[object]) -> str:
    others = len(names) - _MOST_NAMED
    return ", ".join(map(str, names[:_MOST_NAMED])) + f" and {others} more" * (others > 0)


def _who_excludes(
    condition: Condition, bookings: Sequence[Hold], knows_pids: bool
) -> Verdict | None:
    """CUDA gives a GPU in an exclusive mode to one process, which may be an MPS server for all."""
    processes, us = condition.lists[-1] if condition.lists else [], os.getpid()
    if any(process.is_mps_server for process in processes):
        return None
    others = [each for each in processes if computes(each) and not (knows_pids and each.pid == us)]
    is_booked = any(hold.pid != us or not is_our_namespace(hold.pid_namespace) for hold in bookings)
    if not (others or is_booked):
        unlisted = _unlisted(condition, processes)
        return Verdict(f"its compute mode is exclusive, and {unlisted}") if unlisted else None
    who = f"in use by {_name_processes(others)}" if others else "booked by another process"
    return Verdict(f"its compute mode is exclusive, and it is {who}", may_clear=is_booked)


def _who_computes(request: Request, condition: Condition, knows_pids: bool) -> str | None:
    processes = condition.lists[0] if condition.lists else []
    strangers = [
        process
        for process in processes
        if computes(process) and not (knows_pids and request.is_ours(_core.lineage(process.pid)))
    ]
    if strangers:
        return f"in use by {_name_processes(strangers)}"
    return _unlisted(condition, processes)


def _unlisted(condition: Condition, processes: list[_core._NamedProcess]) -> str | None:
    """The driver leaves out other containers' processes, and some that died holding memory."""
    sizes = [process.used_memory for process in processes]
    if condition.is_unified or None in sizes:
        return None
    unexplained = condition.used - sum(filter(None, sizes))
    if unexplained > _MOST_UNEXPLAINED:
        return f"{format_size(unexplained)} is in use by processes that the driver does not list"
    return None


def _name_processes(processes: list[_core._NamedProcess]) -> str:
    names = []
    for process in largest_first(processes):
        used = process.used_memory
        names.append(label(process) + ("" if used is None else f" with {format_size(used)}"))
    return name_some(names)
