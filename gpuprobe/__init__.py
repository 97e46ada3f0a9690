"""Fast, trustworthy NVIDIA GPU queries, through NVML and without the GIL.

An integer always means a CUDA ordinal, as in `torch.device("cuda", i)`. Units are bytes, watts,
joules, °C, MHz, percent and seconds. Fixed facts are attributes; readings are methods.
"""

import sys

try:
    __import__("gpuprobe._core")
except ModuleNotFoundError as _error:
    if _error.name != "gpuprobe._core":
        raise
    from ._find_core import borrow_installed_core as _borrow_installed_core

    _borrow_installed_core()

from ._core import (
    Clocks,
    Memory,
    Process,
    Utilization,
    device_id_to_physical_device_id,
    get_device_uuid,
    get_free_memory_bytes,
    span,
)
from ._devices.device import Device
from ._devices.lookup import device, device_count, devices, gpu_count, physical_devices
from .errors import (
    AccessError,
    DeviceNotFoundError,
    DriverMismatchError,
    DriverNotLoadedError,
    DriverTimeoutError,
    GpuLostError,
    GpuProbeError,
    HostError,
    LibraryNotFoundError,
    MissingPackageError,
    NotSupportedError,
    WaitTimeoutError,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import aio as aio
    from . import callbacks as callbacks
    from . import visible as visible
    from ._lazy_names import *  # noqa: F403

__version__ = "0.3.0"

__all__ = [
    "CATALOG",
    "METRICS",
    "AccessError",
    "Clocks",
    "Cursor",
    "Device",
    "DeviceNotFoundError",
    "DriverMismatchError",
    "DriverNotLoadedError",
    "DriverTimeoutError",
    "Event",
    "Events",
    "Fabric",
    "Finding",
    "GpuLostError",
    "GpuProbeError",
    "Health",
    "HealthReport",
    "History",
    "HostError",
    "LibraryNotFoundError",
    "Link",
    "Measurement",
    "Memory",
    "MemoryReport",
    "Metric",
    "MissingPackageError",
    "NotSupportedError",
    "PerDevice",
    "Process",
    "Sampler",
    "SamplerStats",
    "Snapshot",
    "SpanSummary",
    "Timeline",
    "TimelineSummary",
    "Topology",
    "Utilization",
    "WaitTimeoutError",
    "bind_cpus",
    "claim",
    "device",
    "device_count",
    "device_id_to_physical_device_id",
    "devices",
    "get_device_uuid",
    "get_free_memory_bytes",
    "gpu_count",
    "health",
    "measure",
    "memory_report",
    "nvml_context",
    "physical_devices",
    "shutdown",
    "snapshot",
    "span",
    "topology",
    "wait_for_memory",
]

if not TYPE_CHECKING:  # A type checker would take this to allow any name.

    def __getattr__(name: str) -> object:
        """Imports the rest of the package when it is first used, which keeps the import quick."""
        if name == "visible":  # The first listing needs it, and nothing else of the rest.
            __import__("gpuprobe.visible")
            return sys.modules["gpuprobe.visible"]
        if name not in __all__ and name not in ("aio", "callbacks"):
            raise AttributeError(f"module 'gpuprobe' has no attribute {name!r:.80}")
        from . import _lazy_names

        globals().update({each: getattr(_lazy_names, each) for each in _lazy_names.__all__})
        # While a module has this function, each `gpuprobe.x` costs 30 ns more. Without a GIL,
        # another thread could miss both the name and the function.
        if "t" not in getattr(sys, "abiflags", ""):
            globals().pop("__getattr__", None)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load_ipython_extension(shell: "Any") -> None:
    """After `%load_ext gpuprobe`, Tab completes the metrics' names in arguments."""
    from ._ipython import match_metrics

    shell.Completer.custom_matchers.append(match_metrics)


def _in_old_pickle(name: str) -> object:
    if name.startswith("_"):  # Tools probe every module for such names.
        raise AttributeError(name)
    from . import _pickle_migration

    return getattr(_pickle_migration, name)


# Pickles of earlier releases name these modules. _pickle_migration.py has what they held.
for _old in (
    *("_device", "_measure", "_per_device", "_sampler", "_snapshot", "_summary"),
    *("_sampling.measure", "_sampling.summary", "_health.window"),
    *("_measuring", "_measuring.measure", "_measuring.summary", "_measuring.health_window"),
):
    _stand_in = sys.modules[f"gpuprobe.{_old}"] = type(sys)(f"gpuprobe.{_old}")
    vars(_stand_in)["__getattr__"] = _in_old_pickle
