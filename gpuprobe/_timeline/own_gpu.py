"""Which GPU is a rank's own. Where that is in doubt there is none, rather than a neighbour's."""

from __future__ import annotations

import sys
from contextlib import suppress

from .._devices.cuda_view import Finder
from .._devices.lookup import current_view, started_torch_device
from .._launch import slurm
from .._launch.launchers import SLURM
from .._launch.reading import ALONE, Launch, every_launch, process_groups, read_launch
from .._launch.record import read_record
from ..errors import GpuProbeError


def own_ordinal(finder: Finder | None = None) -> int | None:
    """The one GPU that this rank computes on. None if it is unknown, or there are no others."""
    with suppress(GpuProbeError):  # Wrong variables are no reason to stop, nor is the driver.
        if launch := _launch_among_others():
            return _own_ordinal(launch, len(current_view(finder).devices))
    return None


def own_column(ordinals: list[int | None]) -> int | None:
    """Where the process's own GPU is among those that a timeline reads."""
    try:
        launch = _launch_among_others()
    except GpuProbeError:
        return None
    if not launch:
        if len(ordinals) == 1:
            return 0
        own = started_torch_device()
    elif all(ordinal is None for ordinal in ordinals):
        return None  # Counting the visible ones could wait for a GPU that hangs.
    elif (own := own_ordinal()) is None and len(ordinals) == 1:
        own = _unless_default(ordinals[0], launch)  # The program has named it.
    return ordinals.index(own) if own is not None and own in ordinals else None


def _launch_among_others() -> Launch | None:
    launch = read_launch()
    if launch.launcher == ALONE:  # torch.multiprocessing.spawn, for one, sets no variables.
        groups = process_groups()
        if not groups or groups.get_world_size() == 1:
            return None
        return Launch(ALONE, None, None, groups.get_rank(), groups.get_world_size())
    is_one_of_several = max(launch.world_size or 1, launch.local_size or 1) > 1
    return launch if is_one_of_several or launch.local_rank or launch.rank else None


def _own_ordinal(launch: Launch, visible: int) -> int | None:
    if visible <= 1:
        return 0 if visible else None
    ranks = _ranks_with_this_list(launch, visible)
    current = started_torch_device()
    if current is None:
        return launch.local_rank if ranks == visible else None
    # With GPUs to spare, a rank may drive several.
    if current >= visible or ((ranks or 0) < visible and _holding_memory() != [current]):
        return None
    return _unless_default(current, launch)


def _unless_default(ordinal: int | None, launch: Launch) -> int | None:
    """Every rank is on cuda:0 until it chooses, so that tells nothing except of the first."""
    place = launch.rank if launch.local_rank is None else launch.local_rank
    return ordinal if ordinal or place == 0 else None


def _ranks_with_this_list(launch: Launch, visible: int) -> int | None:
    """How many ranks see the same GPUs as this one, if that is known."""
    owners = read_record().get("launches") or ()
    if any(each.launcher == launch.launcher and str(each) in owners for each in every_launch()):
        return 1  # Isolation, or `gpuprobe run`, has given it a list of its own.
    is_bound = launch.launcher == SLURM.name and visible < slurm.gpus_on_node()
    return None if is_bound else launch.local_size


def _holding_memory() -> list[int]:
    cuda = sys.modules["torch.cuda"]
    with suppress(RuntimeError):  # A custom allocator keeps no statistics.
        return [ordinal for ordinal in range(cuda.device_count()) if cuda.memory_reserved(ordinal)]
    return []
