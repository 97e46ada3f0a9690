"""Which process a timeline is of, and the name of its file."""

from __future__ import annotations

import itertools
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._launch.reading import ALONE, Launch, host_name, process_groups, read_launch
from .._replacing import DISK_FULL
from ..errors import GpuProbeError
from .files import SUFFIX
from .own_gpu import own_column

# Together these differ from one start of a job to the next, where a launcher sets them.
_JOB = (
    *("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT"),
    *("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "PMIX_NAMESPACE"),
)


def describe_process(devices: list[dict[str, Any]]) -> dict[str, Any]:
    launch, groups = _launch(), process_groups()
    return {
        "host": host_name(),
        "pid": os.getpid(),
        "program": os.path.basename(sys.argv[0]) if sys.argv else "",
        "rank": groups.get_rank() if groups else launch.rank,
        "world_size": groups.get_world_size() if groups else launch.world_size,
        "job": " ".join(os.environ.get(name, "") for name in _JOB).strip(),
        "own_device": own_column([row["cuda_ordinal"] for row in devices]),
    }


def _launch() -> Launch:
    with suppress(GpuProbeError):  # Variables that contradict each other are no reason to stop.
        return read_launch()
    return Launch(ALONE, 0, 1, None, None)


def new_file(folder: Path, header: dict[str, Any]) -> Path:
    """An empty file under a name that nobody else has. On a full disk, only the name."""
    when = time.strftime("%Y%m%d-%H%M%S", time.gmtime(header["started"]))
    rank = "" if header["rank"] is None else f"-rank{header['rank']}"
    stem = f"{when}{rank}-pid{header['pid']}"
    path = folder / f"{stem}{SUFFIX}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(2):
            with suppress(FileExistsError):
                path.touch(exist_ok=False)
                break
            path = folder / f"{stem}-{number}{SUFFIX}"
    except OSError as error:
        if error.errno not in DISK_FULL:
            cause = "it is a file" if folder.is_file() else error.strerror
            raise GpuProbeError(
                f"Cannot keep a timeline in {folder}: {cause}. Choose another folder."
            ) from None
    return path
