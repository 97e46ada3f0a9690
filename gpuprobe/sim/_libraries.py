"""The simulator's shared libraries, and the NVML functions that they know."""

from __future__ import annotations

import ctypes
import difflib
import functools
import re
from pathlib import Path

from .. import _core
from ..errors import GpuProbeError

NVML_NAME = "libnvidia-ml.so.1"
FOLDER = Path(_core.__file__).parent / "_simulated"


def parse_version(driver: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+(\.\d+)+", driver, re.ASCII):
        raise ValueError(f"A driver version looks like '580.95.05', not {driver!r}.")
    return tuple(map(int, driver.split(".")))


def nvml_library(driver: str | None = None) -> Path:
    """The library with the symbols of this driver version, by default the newest."""
    folders = {parse_version(f.name.removeprefix("nvml-")): f for f in FOLDER.glob("nvml-*")}
    if not folders:
        raise GpuProbeError("This gpuprobe has no simulator: it is built on Linux only.")
    reached = [first for first in folders if driver is None or first <= parse_version(driver)]
    return folders[max(reached, default=min(folders))] / NVML_NAME


@functools.cache
def load_newest() -> ctypes.CDLL:
    """Loads the simulator, which then answers to the name unless a real library already does."""
    _core.find_library()  # A real one goes first, or it could never be reached by name again.
    return ctypes.CDLL(str(nvml_library()))


@functools.cache
def function_names() -> list[str]:
    """nvml.h's functions, in the order of the state's tables."""
    name_at = load_newest().gpuprobeSimFunctionName
    name_at.restype = ctypes.c_char_p
    names: list[str] = []
    while name := name_at(len(names)):
        names.append(name.decode())
    return names


def function_indices(function: str | None) -> list[int]:
    """A name without a version stands for all its versions, and None for every function."""
    names = function_names()
    pattern = re.compile(".*" if function is None else re.escape(function) + r"(_v\d+|V)?")
    indices = [index for index, name in enumerate(names) if pattern.fullmatch(name)]
    if not indices:
        close = difflib.get_close_matches(str(function), names) or ["nvmlDeviceGetPowerUsage"]
        raise ValueError(f"NVML has no function {function!r}. Try {' or '.join(close)}.")
    return indices
