"""What the launcher's variables say about this process."""

from __future__ import annotations

import os
import re
import socket
from dataclasses import dataclass

from ..errors import GpuProbeError

# The variables for the local rank, the local size, the rank and the world size. torchrun is first,
# since its workers inherit the variables of whatever started it.
_VARIABLES = [
    ("torchrun", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "RANK", "WORLD_SIZE"),
    ("DeepSpeed", "LOCAL_RANK", "LOCAL_SIZE", "RANK", "WORLD_SIZE"),
    ("Open MPI", *(f"OMPI_COMM_WORLD_{n}" for n in ("LOCAL_RANK", "LOCAL_SIZE", "RANK", "SIZE"))),
    ("MVAPICH", *(f"MV2_COMM_WORLD_{n}" for n in ("LOCAL_RANK", "LOCAL_SIZE", "RANK", "SIZE"))),
    ("MPICH", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE"),
]
SLURM = "Slurm"


@dataclass(frozen=True)
class Launch:
    launcher: str
    local_rank: int
    local_size: int | None  # None where the launcher does not say.
    rank: int
    world_size: int


def is_running_with_torchrun() -> bool:
    """Whether this process has the LOCAL_RANK, RANK and WORLD_SIZE that torchrun sets."""
    return all(os.environ.get(name) for name in ("LOCAL_RANK", "RANK", "WORLD_SIZE"))


def host_name() -> str:
    """Slurm's name for the node if there is one, since several nodes can share a host name."""
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def number(variable: str, default: int = 0) -> int:
    text = os.environ.get(variable, "").strip()
    if text and not re.fullmatch("[0-9]{1,10}", text):
        raise GpuProbeError(f"{variable} must be a whole number, 0 or more: correct {text!r}.")
    return int(text) if text else default


def read_launch() -> Launch:
    for launcher, local_rank, local_size, rank, world_size in _VARIABLES:
        if os.environ.get(local_rank) and os.environ.get(local_size):
            place, size = number(local_rank), number(local_size)
            if place >= size:
                raise GpuProbeError(
                    f"{local_rank} is {place}, and must be below {local_size}, {size}."
                )
            return Launch(launcher, place, size, number(rank, place), number(world_size, size))
    # An sbatch script has Slurm's task variables too, but it is one process and not a step.
    if os.environ.get("SLURM_STEP_ID") and os.environ.get("SLURM_LOCALID"):
        size = number("SLURM_STEP_NUM_TASKS", number("SLURM_NTASKS", 1))
        return Launch(
            SLURM, number("SLURM_LOCALID"), _tasks_on_node(), number("SLURM_PROCID"), size
        )
    alone = None if os.environ.get("LOCAL_RANK") else 1
    return Launch(
        "no launcher", number("LOCAL_RANK"), alone, number("RANK"), number("WORLD_SIZE", 1)
    )


def _tasks_on_node() -> int | None:
    if ranks := os.environ.get("SLURM_GTIDS"):
        return len(ranks.split(","))
    node = number("SLURM_NODEID")
    # Such as "4,1", or "2(x3)" for three nodes with two each.
    for tasks, nodes in re.findall(
        r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    ):
        if (node := node - int(nodes or 1)) < 0:
            return int(tasks)
    return None
