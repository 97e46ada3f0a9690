"""Who is on the GPUs: what the driver says of each process, and what the host does."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _core
from .._devices.device import Device
from .._devices.facts import FactQuery, Facts
from .._devices.processes import ProcessLists, is_same_process_here, process_name
from .._threads import start_thread
from .._waiting import Deadline
from ..errors import HostError

if TYPE_CHECKING:
    from .rows import Row

Json = dict[str, Any]

_UNKNOWN = dict.fromkeys(("command", "started", "host_memory"))
_LEAST_WAIT = 1  # Seconds for the host, even where a silent GPU has used up the deadline.
_user_names: dict[int, str] = {}  # By id.


class GpuProcess(NamedTuple):
    """It has the program's name and never its arguments, which can hold secrets."""

    pid: int
    name: str | None
    user: str | None
    used_memory: int | None


def identify(processes: Sequence[_core._NamedProcess], deadline: Deadline) -> list[GpuProcess]:
    """A pid that may be of another namespace gets no name and no user."""
    names = {each.pid: process_name(each.pid, each.command) for each in processes}
    here = [pid for pid, name in names.items() if name or is_same_process_here(pid)]
    users = _users(here, min(deadline.left(), _LEAST_WAIT)) if here else {}
    return [GpuProcess(p.pid, names[p.pid], users.get(p.pid), p.used_memory) for p in processes]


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
        for_host = Deadline(max(deadline.left(), _LEAST_WAIT))
        identified = [identify(listed.value, for_host) for listed in lists]
        known = _ask_host(pids, max(for_host.left(), _LEAST_WAIT))
        for row, listed, who in zip(rows, lists, identified, strict=True):
            described = self._describe(row.device, listed.value, who, known)
            row.take("processes", listed.status, described, "list the processes")
            has_mps = any(p.is_mps_client or p.is_mps_server for p in listed.value)
            row.values["mps"] = None if listed.status else has_mps

    def _describe(
        self,
        gpu: Device,
        processes: list[_core._NamedProcess],
        identified: list[GpuProcess],
        known: dict[int, Json],
    ) -> list[Json]:
        answer = None if gpu.parent else self._shares[_share_of(gpu)]
        pairs = answer.value if answer else ()
        shares = dict(zip(pairs[::2], pairs[1::2], strict=True))
        # The driver leaves out a process that did nothing. Under MPS all the time is the server's.
        idle = 0 if answer and not answer.status else None
        return [
            {
                "pid": each.pid,
                "name": who.name,
                "used_memory": each.used_memory,
                "gpu_util": shares.get(each.pid, None if each.is_mps_client else idle),
                "user": who.user,
                **known.get(each.pid, _UNKNOWN),
            }
            for each, who in zip(processes, identified, strict=True)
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
                found = psutil.Process(pid).as_dict(["cmdline", "create_time", "memory_info"])
                known[pid] = {
                    "command": " ".join(found["cmdline"] or ()).strip() or None,
                    "started": found["create_time"],
                    "host_memory": found["memory_info"] and found["memory_info"].rss,
                }

    _on_thread(ask, seconds)
    return known.copy()


def _users(pids: Collection[int], seconds: float) -> dict[int, str]:
    """A directory service can hang, so each name is asked for once, on a thread."""
    if sys.platform != "linux":
        return _users_from_psutil(pids, seconds)
    import pwd

    def ask() -> None:
        for uid in new:
            with suppress(KeyError):
                _user_names[uid] = pwd.getpwuid(uid).pw_name

    ids = {pid: uid for pid in pids if (uid := _user_id(pid)) is not None}
    if new := {*ids.values()} - _user_names.keys():
        _user_names.update({uid: f"uid {uid}" for uid in new})  # Until its name is known.
        _on_thread(ask, seconds)
    return {pid: _user_names[uid] for pid, uid in ids.items()}


def _user_id(pid: int) -> int | None:
    """Unlike the command line, reading it cannot hang."""
    with suppress(OSError, IndexError, ValueError), open(f"/proc/{pid}/status", "rb", 0) as file:
        return int(file.read(1024).partition(b"\nUid:")[2].split(maxsplit=1)[0])
    return None


def _users_from_psutil(pids: Collection[int], seconds: float) -> dict[int, str]:
    import psutil

    users: dict[int, str] = {}

    def ask() -> None:
        for pid in pids:
            with suppress(psutil.Error, OSError, OverflowError):
                users[pid] = psutil.Process(pid).username()

    _on_thread(ask, seconds)
    return users.copy()


def _on_thread(work: Callable[[], None], seconds: float) -> None:
    thread = threading.Thread(target=work, daemon=True)
    with suppress(HostError):
        start_thread(thread)
        thread.join(min(seconds, 60))
