"""Which waiters a claim goes ahead of: those that may be waiting for its own program.

A claim that stood behind them could wait for ever. Passing any others would starve them.
"""

from __future__ import annotations

import os
from collections.abc import Collection

from .. import _core
from .ledger import Hold, Ledger, read_holds
from .pids import is_our_namespace
from .places import Place


def held_up_by_us(ledger: Ledger, machine: Collection[Place]) -> dict[str, int]:
    """By row: the arrival from which on those in its line may be waiting for us."""
    if not (ledger.enclosing or any(ledger.gatherers())):
        return {}
    rows = {row for place in machine for row in place.rows}
    holds = [(row, hold) for row in rows for hold in read_holds(ledger.board, [row])]
    since = {row: 0 for row, hold in holds if hold.token in ledger.enclosing}
    family = {*_core.lineage(os.getpid())}
    kin = [(row, hold) for row, hold in holds if _is_of(family, hold)]
    if not (since or kin):
        return {}
    # Only a claim for several devices keeps one idle while it waits for another.
    for arrival in sorted(ledger.gatherers()):
        wanted = [place for place in machine if ledger.is_awaited(place, arrival)]
        # A hold that has passed this waiter lets no more pass, or threads could take turns at it.
        blocked = since.keys() | {row for row, hold in kin if hold.passed_at < arrival}
        if any(blocked.intersection(place.rivals) for place in wanted):
            since = {row: arrival for place in wanted for row in place.rows} | since
    return since


def _is_of(family: Collection[int], hold: Hold) -> bool:
    return hold.pid in family and is_our_namespace(hold.pid_namespace)
