"""The simulator's shared libraries, and the NVML functions that they know."""

from __future__ import annotations

import atexit
import ctypes
import difflib
import functools
import os
import re
import shutil
import tempfile
from pathlib import Path

from .. import _core
from ..errors import GpuProbeError
from ._functions import FUNCTIONS

NVML_NAME = "libnvidia-ml.so.1"
FOLDER = Path(_core.__file__).parent / "_simulated"

# The first driver to export each of the modelled functions that driver 418 lacks. Clients tell the
# layouts of process records apart by the two from 535.43 and 535.98.
_FIRST_DRIVERS = {
    (450,): "nvmlDeviceGetRemappedRows|nvmlEventSetWait_v2",
    (460,): "nvmlDeviceGet(Compute|Graphics)RunningProcesses_v2",
    (470,): "nvmlDeviceGetMPSComputeRunningProcesses(_v2)?",
    (510,): r"nvmlDeviceGet(MemoryInfo_v2|\w+RunningProcesses_v3)",
    (520,): r"nvmlGpm\w+",
    (535,): r"nvmlDeviceGet\w+ClocksEventReasons",
    (535, 43): r"nvml\w+ConfCompute\w+",
    (535, 98): "nvmlDeviceGetRunningProcessDetailList",
    (550,): "nvmlDeviceGet(GpuFabricInfoV|SramEccErrorStatus)|nvmlSystemGetConfComputeSettings",
    (570,): "nvmlDeviceGetTemperatureV",
    (580,): "nvmlDeviceGetRepairStatus",
}
USUAL_DRIVER = "580.95.05"


def parse_version(driver: str) -> tuple[int, ...]:
    if not (isinstance(driver, str) and re.fullmatch(r"\d{1,9}(\.\d{1,9}){1,4}", driver, re.ASCII)):
        raise ValueError(f"A driver version looks like '580.95.05', not {driver!r:.80}.")
    return tuple(map(int, driver.split(".")))


def newer_than(driver: str) -> list[str]:
    """The functions that this driver's library lacks."""
    version = parse_version(driver)
    patterns = [pattern for first, pattern in _FIRST_DRIVERS.items() if version < first]
    return [name for name in FUNCTIONS if any(re.fullmatch(each, name) for each in patterns)]


@functools.cache
def nvml_library(missing: frozenset[str] = frozenset()) -> Path:
    """The library, or a copy in which the loader really cannot find the `missing` symbols."""
    whole = FOLDER / "nvml" / NVML_NAME
    if not whole.exists():
        raise GpuProbeError("This gpuprobe has no simulator: it is built on Linux only.")
    if not missing:
        return whole
    image = whole.read_bytes()
    for name in missing:  # Each is renamed where it stands, in the table of exported names.
        image = image.replace(b"\0%s\0" % name.encode(), b"\0_%s\0" % name[1:].encode())
    folder = Path(tempfile.mkdtemp(prefix="gpuprobe-nvml-", dir=_folder_for_programs()))
    atexit.register(remove_folder, folder, os.getpid())
    (folder / NVML_NAME).write_bytes(image)
    return folder / NVML_NAME


def _folder_for_programs() -> str:
    for folder in (tempfile.gettempdir(), "/var/tmp", "/dev/shm", os.path.expanduser("~")):
        if os.access(folder, os.W_OK) and not os.statvfs(folder).f_flag & os.ST_NOEXEC:
            return folder
    raise GpuProbeError("An older driver needs a folder that allows programs. Set TMPDIR to one.")


def remove_folder(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # Not when a forked child exits.
        shutil.rmtree(folder, ignore_errors=True)


@functools.cache
def load_newest() -> ctypes.CDLL:
    """Loads the simulator, which then answers to the name unless a real library already does."""
    _core.find_library()  # A real one goes first, or it could never be reached by name again.
    return ctypes.CDLL(str(nvml_library()))


_in_use: dict[Path, ctypes.CDLL] = {}
_state: Path | None = None


def put_process_on(state: Path | None, library: Path) -> Path | None:
    """Tells the libraries, whose callers' threads must not read the environment. Gives the last."""
    global _state
    before, _state = _state, state
    if library not in _in_use:
        _in_use[library] = ctypes.CDLL(str(library))
    for each in _in_use.values():
        each.gpuprobeSimulated(state and _lasting_copy(bytes(state)))
    return before


@functools.cache
def _lasting_copy(text: bytes) -> ctypes.c_void_p:
    """A thread may read it while Python exits."""
    strdup = ctypes.CDLL(None).strdup
    strdup.restype = ctypes.c_void_p
    return ctypes.c_void_p(strdup(text))


def function_indices(function: object) -> list[int]:
    """A name without a version stands for all its versions, and None for every function."""
    if function is None:
        return list(range(len(FUNCTIONS)))
    wanted = str(getattr(function, "__name__", function))  # pynvml's own function will do.
    pattern = re.compile(re.escape(wanted) + r"(_v\d+|V)?")
    indices = [index for index, name in enumerate(FUNCTIONS) if pattern.fullmatch(name)]
    if not indices:
        close = difflib.get_close_matches(wanted, FUNCTIONS) or ["nvmlDeviceGetPowerUsage"]
        raise ValueError(f"NVML has no function {wanted!r:.80}. Try {' or '.join(close)}.")
    return indices
