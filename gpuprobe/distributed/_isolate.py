"""Narrowing CUDA_VISIBLE_DEVICES to one worker's GPUs."""

from __future__ import annotations

import hashlib
import json
import logging
import os

from .. import _core
from .._core import check_seconds
from .._devices.lookup import started_torch_device
from .._launch.reading import ALONE, host_name, read_launch, worker_identity
from .._launch.record import has_record, read_record, write_record
from .._launch.variables import hide_local_rank
from .._topology import binding
from ..errors import DeviceNotFoundError, GpuProbeError
from ._meeting import Participant, check_count
from ._placing import place_by_launcher
from ._shares import Pool, read_pool, share_of
from ._store import StoreLike, open_group_store
from ._vendor import check_list_counts

_VISIBLE = "CUDA_VISIBLE_DEVICES"
ISOLATED = "GPU_DEVICES_ISOLATED"


def isolate_cuda_device(
    worker_type: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    experiment_name: str | None = None,
    trial_name: str | None = None,
    *,
    timeout: float = 300,
    store: StoreLike = None,
    allow_sharing: bool | None = None,
    first_only: bool = False,
    virtual_local_rank: bool = False,
    bind_cpus: bool = False,
) -> list[str]:
    """Narrow CUDA_VISIBLE_DEVICES to this worker's share of its node.

    With none of the first five arguments it goes by the launcher. With all five, the workers of
    that type meet. With no launcher, or in an sbatch script, the process is the only worker, and
    LOCAL_RANK is left alone. If another tool has set GPU_DEVICES_ISOLATED=1, it warns and keeps
    the list.

    Args:
        worker_type: A name for the workers that share out the GPUs.
        rank: This worker's, among them.
        world_size: How many they are, on all nodes.
        experiment_name: With `trial_name`, it keeps one job's meeting apart from another's.
        trial_name: See `experiment_name`.
        timeout: Seconds to wait for the others and for the driver.
        store: Where the workers meet; by default the directory GPUPROBE_RENDEZVOUS.
        allow_sharing: Deal out GPUs that do not divide evenly, one to each worker in turn.
        first_only: Keep only the first GPU of the share.
        virtual_local_rank: Set LOCAL_RANK to 0, since torch takes it for a CUDA ordinal.
        bind_cpus: Then bind to the CPUs near the share, as `gpuprobe.bind_cpus` does.

    Returns:
        The entries of the new list.

    Raises:
        GpuProbeError: If CUDA has started, or the GPUs cannot be shared out.
    """
    timeout = check_seconds("timeout", timeout)
    given = [worker_type, rank, world_size, experiment_name, trial_name]
    meets = any(argument is not None for argument in given)
    if meets and (None in given):
        raise TypeError(
            "Give all of worker_type, rank, world_size, experiment_name and trial_name, or none."
        )
    launch, identity = read_launch(), worker_identity()
    worker = str(given) if meets else identity
    # Trainers take any LOCAL_RANK to mean that a launcher has started them.
    virtual_local_rank = virtual_local_rank and (meets or launch.launcher != ALONE)

    # A child that is the same worker keeps the share, and a new worker splits it.
    earlier = _earlier_isolation()
    current = os.environ.get(_VISIBLE)
    if worker in (earlier.get("worker"), earlier.get("launch")):
        if virtual_local_rank and earlier.get("is_own", True):
            hide_local_rank()
        if bind_cpus and current:
            _bind_cpus(earlier.get("is_own", True), launch.local_rank)
        return current.split(",") if current else []
    is_settled = earlier.get("pid") == os.getpid()

    sharing = os.environ.get("REAL_MODE") == "LOCAL" if allow_sharing is None else allow_sharing
    pool = read_pool(timeout)
    does_list_count = check_list_counts(bool(pool.entries), has_driver=bool(pool.gpus))
    if pool.entries and not is_settled and _has_cuda_started():
        raise GpuProbeError(
            "CUDA has started in this process, and will not read CUDA_VISIBLE_DEVICES again. Call "
            "isolate_cuda_device before any use of CUDA, torch.cuda.is_available() included."
        )
    if meets:
        names = (str(worker_type), str(experiment_name), str(trial_name))
        position, workers = _place_by_meeting(pool, names, rank, world_size, store, timeout)
    elif is_settled:
        position, workers = 0, 1
    else:
        position, workers = place_by_launcher(len(pool.entries), launch, sharing, bool(earlier))
    if not pool.entries:
        return []

    share = pool.entries
    if not is_settled:
        share = share_of(pool.entries, position, workers, sharing)[: 1 if first_only else None]
        os.environ[_VISIBLE] = ",".join(share)
        pool.warn_of_hidden(share)
    # Where the worker keeps a list that others have too, only its local rank tells them apart.
    is_own = does_list_count and (not is_settled or len(share) == 1)
    os.environ[ISOLATED] = "1"
    # A list that was settled before stays with the launchers that it was settled under.
    kept = {"launches": earlier.get("launches")} if is_settled else {}
    write_record(worker=worker, launch=identity, pid=os.getpid(), is_own=is_own, **kept)
    if virtual_local_rank and is_own:
        hide_local_rank()
    logging.getLogger("gpuprobe").info("Isolated to %s=%s", _VISIBLE, ",".join(share))
    if bind_cpus:
        _bind_cpus(is_own, launch.local_rank)
    return share


def _bind_cpus(is_own: object, local_rank: int | None) -> None:
    """In a list that other workers have too, this one's GPU is at its local rank."""
    try:
        binding.bind_cpus(None if is_own else local_rank or 0)
    except DeviceNotFoundError as error:  # As with another vendor's GPUs.
        logging.getLogger("gpuprobe").warning("Not binding to CPUs. %s", error)


def _earlier_isolation() -> dict[str, object]:
    """Empty unless an earlier isolation still holds."""
    if os.environ.get(ISOLATED) != "1":
        return {}
    if not has_record():
        logging.getLogger("gpuprobe").warning("Another tool has set %s=1: not isolating.", ISOLATED)
        return {"pid": os.getpid()}
    record = read_record()
    return record if "worker" in record else {}  # `gpuprobe run` gives a list to no one worker.


def _has_cuda_started() -> bool:
    return started_torch_device() is not None or _core.started_cuda_uuids() is not None


def _place_by_meeting(
    pool: Pool,
    names: tuple[str, ...],
    rank: int | None,
    world_size: int | None,
    store: StoreLike,
    timeout: float,
) -> tuple[int, int]:
    rank, size = check_count("rank", rank, 0), check_count("world_size", world_size, 1)
    if rank >= size:
        raise ValueError(f"rank must be below world_size, which is {size}: not {rank}.")
    where = hashlib.sha256(json.dumps([host_name(), pool.identities]).encode()).hexdigest()[:16]
    group_store = open_group_store(store, "isolate", *names)
    participant = Participant(group_store, rank, where=where, size=size)
    members = participant.wait(size, timeout, ranks=range(size))
    neighbours = [member["number"] for member in members if member["where"] == where]
    return neighbours.index(rank), len(neighbours)
