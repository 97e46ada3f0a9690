"""Who is on the GPUs: what the driver says of each process, and what the host does."""

from __future__ import annotations

import threading
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from .. import _core
from .._devices.device import Device
from .._devices.facts import FactQuery, Facts
from .._devices.processes import ProcessLists, is_same_process_here, process_name
from .._threads import start_thread
from .._waiting import Deadline
from ..errors import HostError
from .rows import Row

Json = dict[str, Any]

_UNKNOWN = dict.fromkeys(("user", "command", "started", "host_memory"))
_LEAST_WAIT = 1  # Seconds for the host, even where a silent GPU has used up the deadline.


class Processes:
    """Making one posts the queries to the driver."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self._lists = ProcessLists(devices)
        self._shares = Facts(_share_of(gpu) for gpu in devices if not gpu.parent)

    def add_to(self, rows: Sequence[Row], deadline: Deadline) -> None:
        """Gives each device's row its `processes`, and `mps` for whether MPS is in use."""
        self._lists.wait(deadline.left())
        self._shares.readout.wait(deadline.left())
        lists = [self._lists[row.device] for row in rows]
        pids = {process.pid for listed in lists for process in listed.value}
        known = _ask_host(pids, max(deadline.left(), _LEAST_WAIT))
        for row, listed in zip(rows, lists, strict=True):
            described = self._describe(row.device, listed.value, known)
            row.take("processes", listed.status, described, "list the processes")
            has_mps = any(p.is_mps_client or p.is_mps_server for p in listed.value)
            row.values["mps"] = None if listed.status else has_mps

    def _describe(
        self, gpu: Device, processes: list[_core._NamedProcess], known: dict[int, Json]
    ) -> list[Json]:
        answer = None if gpu.parent else self._shares[_share_of(gpu)]
        pairs = answer.value if answer else ()
        shares = dict(zip(pairs[::2], pairs[1::2], strict=True))
        # The driver leaves out a process that did nothing. Under MPS all the time is the server's.
        idle = 0 if answer and not answer.status else None
        return [
            {
                "pid": each.pid,
                "name": process_name(each.pid, each.command),
                "used_memory": each.used_memory,
                "gpu_util": shares.get(each.pid, None if each.is_mps_client else idle),
                **known.get(each.pid, _UNKNOWN),
            }
            for each in processes
        ]


def _share_of(gpu: Device) -> FactQuery:
    return FactQuery("process_utilization", gpu)


def _ask_host(pids: Collection[int], seconds: float) -> dict[int, Json]:
    """On a thread, since reading the command line of a process that is stuck can hang too."""
    if not pids:
        return {}
    import psutil

    known: dict[int, Json] = {}

    def ask() -> None:
        for pid in filter(is_same_process_here, pids):
            with suppress(psutil.Error, OSError, OverflowError):
                found = psutil.Process(pid).as_dict(
                    ["username", "cmdline", "create_time", "memory_info"]
                )
                known[pid] = {
                    "user": found["username"],
                    "command": " ".join(found["cmdline"] or ()).strip() or None,
                    "started": found["create_time"],
                    "host_memory": found["memory_info"] and found["memory_info"].rss,
                }

    thread = threading.Thread(target=ask, daemon=True)
    with suppress(HostError):
        start_thread(thread)
        thread.join(min(seconds, 60))
    return known.copy()
