"""Ranks for a global process group, from worker indices that may have gaps."""

from __future__ import annotations

from .._core import check_seconds
from ._meeting import Participant, check_count
from ._store import StoreLike, open_group_store

# By experiment and trial, then by index: those announced by this process and not yet waited for.
_announced: dict[tuple[str, str], dict[int, Participant]] = {}


def reveal_pg_identity(
    expr_name: str, trial_name: str, worker_index: int, *, store: StoreLike = None
) -> None:
    """Announce this worker to the trial's global group. It does not wait.

    Args:
        expr_name: The experiment's name.
        trial_name: The trial's name.
        worker_index: This worker's number, 0 or more. The numbers may have gaps.
        store: Where the workers meet; by default the directory GPUPROBE_RENDEZVOUS.
    """
    index = check_count("worker_index", worker_index, 0)
    group_store = open_group_store(store, "group", expr_name, trial_name)
    ours = _announced.setdefault((expr_name, trial_name), {})
    if index not in ours:
        ours[index] = Participant(group_store, index)


def wait_for_group(
    expr_name: str,
    trial_name: str,
    worker_index: int,
    world_size: int,
    *,
    timeout: float = 300,
    store: StoreLike = None,
) -> tuple[int, int]:
    """Wait until the group is whole. Every process that announces a worker must call it.

    Args:
        expr_name: The experiment's name.
        trial_name: The trial's name.
        worker_index: This worker's number, 0 or more. The numbers may have gaps.
        world_size: How many workers to wait for.
        timeout: Seconds to wait.
        store: Where the workers meet; by default the directory GPUPROBE_RENDEZVOUS.

    Returns:
        This worker's place among the sorted indices, and the world size.

    Raises:
        TimeoutError: After `timeout`.
    """
    size, timeout = check_count("world_size", world_size, 1), check_seconds("timeout", timeout)
    if worker_index not in _announced.get((expr_name, trial_name), ()):
        reveal_pg_identity(expr_name, trial_name, worker_index, store=store)
    ours = _announced[expr_name, trial_name]
    earliest = min(participant.ticket for participant in ours.values())
    members = ours.pop(worker_index).wait(size, timeout, since=earliest)
    return [member["number"] for member in members].index(worker_index), len(members)
