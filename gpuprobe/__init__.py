"""Fast, trustworthy NVIDIA GPU queries, through NVML and without the GIL.

An integer always means a CUDA ordinal, as in `torch.device("cuda", i)`. Units are bytes, watts,
joules, °C, MHz, percent and seconds. Fixed facts are attributes; readings are methods.
"""

from . import _find_core  # noqa: F401 (it must run first)

# isort: split
from . import _released  # noqa: F401 (old pickles need it)
from ._catalog import CATALOG, METRICS, Metric
from ._core import (
    Clocks,
    Memory,
    Process,
    Utilization,
    device_id_to_physical_device_id,
    get_device_uuid,
    get_free_memory_bytes,
)
from ._devices.device import Device
from ._devices.lookup import device, device_count, devices, gpu_count, physical_devices
from ._devices.selection import PerDevice
from ._devices.session import nvml_context, shutdown
from ._sampling.measure import Measurement, measure
from ._sampling.sampler import Cursor, History, Sampler, SamplerStats
from ._sampling.snapshot import Snapshot, snapshot
from ._sampling.wait import wait_for_memory
from .errors import (
    AccessError,
    DeviceNotFoundError,
    DriverMismatchError,
    DriverNotLoadedError,
    DriverTimeoutError,
    GpuLostError,
    GpuProbeError,
    LibraryNotFoundError,
    MissingPackageError,
    NotSupportedError,
    WaitTimeoutError,
)

__version__ = "0.1.0"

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
    "GpuLostError",
    "GpuProbeError",
    "History",
    "LibraryNotFoundError",
    "Measurement",
    "Memory",
    "Metric",
    "MissingPackageError",
    "NotSupportedError",
    "PerDevice",
    "Process",
    "Sampler",
    "SamplerStats",
    "Snapshot",
    "Utilization",
    "WaitTimeoutError",
    "device",
    "device_count",
    "device_id_to_physical_device_id",
    "devices",
    "get_device_uuid",
    "get_free_memory_bytes",
    "gpu_count",
    "measure",
    "nvml_context",
    "physical_devices",
    "shutdown",
    "snapshot",
    "wait_for_memory",
]
