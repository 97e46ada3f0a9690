"""A simulated NVIDIA driver, for tests on machines that have none. See docs/simulator.md."""

from ._costs import MEASURED_LATENCIES
from ._devices import SimulatedDevice
from ._gpu import SimulatedGpu
from ._machine import Machine
from ._simulation import Simulation, current
from .nodes import CARDS, NODES, Card, GpuSpec, Node, SliceSpec, Wiring

__all__ = [
    "CARDS",
    "MEASURED_LATENCIES",
    "NODES",
    "Card",
    "GpuSpec",
    "Machine",
    "Node",
    "SimulatedDevice",
    "SimulatedGpu",
    "Simulation",
    "SliceSpec",
    "Wiring",
    "current",
]
