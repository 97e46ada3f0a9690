"""The public names that `import gpuprobe` leaves until one of them is first used."""

# Importing these two sets them on the package. `from . import aio` would ask it, and it asks here.
import gpuprobe.aio
import gpuprobe.callbacks  # noqa: F401

from ._catalog import CATALOG, METRICS, Metric
from ._claims import claim
from ._devices.placement import Fabric
from ._devices.selection import PerDevice
from ._devices.session import nvml_context, shutdown
from ._health.checking import health
from ._health.events import Event, Events
from ._health.results import Finding, Health, HealthReport
from ._memory.report import MemoryReport, memory_report
from ._sampling.sampler import Cursor, History, Sampler, SamplerStats
from ._sampling.snapshot import Snapshot, snapshot
from ._sampling.wait import wait_for_memory
from ._timeline.summary import SpanSummary, TimelineSummary
from ._timeline.timeline import Timeline
from ._topology.binding import bind_cpus
from ._topology.links import Link
from ._topology.matrix import Topology, topology
from ._usage.measure import Measurement, measure

__all__ = [
    "CATALOG",
    "METRICS",
    "Cursor",
    "Event",
    "Events",
    "Fabric",
    "Finding",
    "Health",
    "HealthReport",
    "History",
    "Link",
    "Measurement",
    "MemoryReport",
    "Metric",
    "PerDevice",
    "Sampler",
    "SamplerStats",
    "Snapshot",
    "SpanSummary",
    "Timeline",
    "TimelineSummary",
    "Topology",
    "bind_cpus",
    "claim",
    "health",
    "measure",
    "memory_report",
    "nvml_context",
    "shutdown",
    "snapshot",
    "topology",
    "wait_for_memory",
]
