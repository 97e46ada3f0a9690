"""Workers finding each other in a store that may hold the remains of killed runs.

Each takes a numbered ticket. Whoever has a later ticket than mine came after me, and so is no
remnant. The first worker of a run is thus the first to see a full group from its own ticket on, and
it writes that group down for the others. The dead never act, and no clocks are compared.

Each of N workers polls two keys and reads one list of N, so requests grow with N and bytes with N
squared. NFS's attribute cache adds delay.
"""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from ..errors import GpuProbeError, WaitTimeoutError
from ._store import GroupStore

Member = dict[str, Any]


class Participant:
    """One worker, known by `number`. Making it announces the worker."""

    def __init__(self, store: GroupStore, number: int, **facts: object) -> None:
        self._store = store
        self.ticket = store.take_ticket()
        # `seen` tells the holders of tickets up to that one that we were alive when they came.
        self._member: Member = {
            "ticket": self.ticket,
            "number": number,
            "seen": self.ticket,
            **facts,
        }
        self._update()

    def wait(
        self, size: int, timeout: float, ranks: range | None = None, since: int | None = None
    ) -> list[Member]:
        """The group in the order of its numbers, which may be known beforehand as `ranks`.

        `since` is an earlier ticket that is known to be of this run.
        """
        try:
            self._update(size=size)
            # In Python 3.12 and 3.13, Ctrl-C could bypass the `try` if the loop stood here.
            group = self._poll(since or self.ticket, size, timeout, ranks)
        except BaseException:
            self._update(gone=True)
            raise
        members = sorted(group, key=lambda member: member["number"])
        self._store.leave(group[0]["ticket"], len(group), members[0]["ticket"] == self.ticket)
        _refuse_duplicates(members)
        _refuse_other_sizes(members, size)
        return members

    def _poll(self, first: int, size: int, timeout: float, ranks: range | None) -> list[Member]:
        deadline, pause = time.monotonic() + timeout, 0.005
        while (group := self._find_group(first, size)) is None:
            if (left := deadline - time.monotonic()) <= 0:
                raise self._timeout_error(first, size, timeout, ranks)
            time.sleep(min(pause, left))
            pause = min(1.3 * pause, 0.1)
        return group

    def _update(self, **changes: object) -> None:
        self._member |= changes
        self._store.write(str(self.ticket), json.dumps(self._member))

    def _read(self, key: object) -> Any:
        try:
            return json.loads(self._store.read(str(key)) or "null")
        except ValueError:
            return None

    def _members(self, tickets: range) -> list[Member]:
        return [member for member in map(self._read, tickets) if member]

    def _find_group(self, first: int, size: int) -> list[Member] | None:
        # The ticket first: it counts a worker's next meeting only if this one's group is written.
        last = self._store.last_ticket()
        group: list[Member] = self._read("group") or []
        if any(member["ticket"] == self.ticket for member in group):
            return group
        if group and group[-1]["ticket"] > self.ticket:
            raise GpuProbeError(
                f"A group of {len(group)} has formed without this worker. Start no more workers "
                "than world_size."
            )
        if last - first + 1 >= size:
            group = [m for m in self._members(range(first, last + 1)) if not m.get("gone")][:size]
            if len(group) == size and any(member["ticket"] == self.ticket for member in group):
                self._store.write("group", json.dumps(group))
                return group
        if last > self._member["seen"]:
            self._update(seen=last)
        return None

    def _timeout_error(
        self, first: int, size: int, timeout: float, ranks: range | None
    ) -> GpuProbeError:
        nearby = self._members(range(max(1, first - 2 * size), self._store.last_ticket() + 1))
        came = [m for m in nearby if m["ticket"] >= first or m["seen"] >= self.ticket]
        waiting = [member for member in came if not member.get("gone")]
        _refuse_duplicates(waiting)
        _refuse_other_sizes(came, size)
        numbers = {member["number"] for member in came}
        if ranks is None and len(numbers) >= size:
            found = "All were announced, but they were not waiting at the same time"
        elif ranks is None:
            found = f"Only {len(numbers)} of {size} came, with the indices {_list(numbers)}"
        elif missing := set(ranks) - numbers:
            found = f"Missing ranks: {_list(missing)}"
        else:
            found = (
                f"Missing ranks, which gave up: {_list(numbers - {m['number'] for m in waiting})}"
            )
        return WaitTimeoutError(
            f"The workers did not meet within {timeout:g} s. {found}. Check that all are running, "
            "with the same names and store, and each with a rank of its own."
        )


def _refuse_duplicates(members: list[Member]) -> None:
    counts = Counter(member["number"] for member in members)
    if repeated := [number for number, count in counts.items() if count > 1]:
        raise GpuProbeError(
            f"Duplicate ranks: {_list(repeated)}. Give each worker its own, and each run that is "
            "alive its own trial name."
        )


def _refuse_other_sizes(members: list[Member], size: int) -> None:
    if len(sizes := {size, *(member.get("size", size) for member in members)}) > 1:
        raise GpuProbeError(
            f"The workers disagree about world_size: {_list(sizes)}. Give all the same."
        )


def _list(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, sorted(numbers)))


def check_count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} is an integer, not {value!r:.80}.")
    if value < least:
        raise ValueError(f"{name} must be {least} or more, not {value}.")
    return int(value)
