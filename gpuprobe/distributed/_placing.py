"""A worker's place among those that have the same list of GPUs, by the launcher's variables."""

from __future__ import annotations

import logging

from .._launch import slurm
from .._launch.launchers import SLURM, TORCH
from .._launch.reading import ALONE, Launch, combine, every_launch, numbering_launcher
from .._launch.record import read_record
from ..errors import GpuProbeError

_SAY_HOW = (
    "Set LOCAL_RANK and LOCAL_WORLD_SIZE for each worker, or call isolate_cuda_device with its "
    "five arguments."
)


def place_by_launcher(
    visible: int, launch: Launch, allow_sharing: bool, is_parent_isolated: bool
) -> tuple[int, int]:
    """The place, and the number of those workers. `visible` is the length of the list."""
    if visible == 1 and is_parent_isolated and launch.local_rank:
        logging.getLogger("gpuprobe").warning(
            "The process that started this worker was isolated to one GPU, so all its workers are "
            "on that one. Isolate only in the workers, or without first_only."
        )
    if visible <= 1:
        return 0, 1
    if (owners := read_record().get("launches")) is not None:
        inside = [each for each in every_launch() if str(each) not in owners]
        # torch's variables alone may only repeat those of the owner's launcher.
        if not inside or ([each.launcher for each in inside] == [TORCH.name] != [launch.launcher]):
            return 0, 1
        return _place(visible, combine(inside), allow_sharing)
    if other := _may_have_same_list(visible, launch):
        logging.getLogger("gpuprobe").warning(
            "%s may have started other tasks on this node, and its variables do not say how they "
            "share these %d GPUs. Unless each task has a CUDA_VISIBLE_DEVICES of its own, they "
            "take the same ones. %s",
            other,
            visible,
            _SAY_HOW if launch.launcher == ALONE else "Give each its own.",
        )
    return _place(visible, launch, allow_sharing)


def _may_have_same_list(visible: int, launch: Launch) -> str | None:
    """The launcher of tasks that cannot be counted among this worker's fellows."""
    if not launch.beside:
        is_whole_job = launch.signature and launch.world_size == launch.local_size
        return numbering_launcher() if launch.launcher == ALONE or is_whole_job else None
    is_bound = launch.beside.launcher == SLURM.name and visible < slurm.gpus_on_node()
    return None if is_bound else launch.beside.launcher


def _place(visible: int, launch: Launch, allow_sharing: bool) -> tuple[int, int]:
    place, workers = launch.local_rank, launch.local_size
    if place is None or workers is None:
        missing = (
            "which of its node's workers this is"
            if place is None
            else "how many workers this node has"
        )
        raise GpuProbeError(
            f"The launcher's variables ({launch.launcher}) do not say {missing}, so {visible} GPUs "
            f"cannot be shared out. {_SAY_HOW}"
        )
    if launch.launcher == SLURM.name:
        return slurm.place_in_list(visible, place, workers, allow_sharing)
    if launch.outer:
        group, groups = _place(visible, launch.outer, allow_sharing)
        return group * workers + place, groups * workers
    return place, workers
