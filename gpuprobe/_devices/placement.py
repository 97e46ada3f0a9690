"""Where a GPU is in its host, and in a fabric. A MIG slice is where its parent is."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from uuid import UUID

from .._core import make_error
from . import sysfs
from .facts import Device, FactQuery, Facts

NEAR = ("pci_bus_id", "cpus", "numa_nodes", "own_numa_node")
_TIMEOUT = 5  # Seconds, for the attributes of a Device.


@dataclass(frozen=True)
class Fabric:
    """An NVLink domain, which may span hosts. GPUs that share one have equal Fabrics.

    Attributes:
        cluster: The UUID of the cluster.
        clique: The number of the domain in it.
    """

    cluster: str
    clique: int


class Placement:
    """Making one posts the queries that are not yet answered. Wait for `facts.readout`."""

    def __init__(self, gpus: Iterable[Device], names: Iterable[str]) -> None:
        queries = [_about(gpu, name) for gpu in gpus for name in names]
        self.facts = Facts(queries, remember=True)

    def bus_id(self, gpu: Device) -> str | None:
        bus_id: str | None = self.facts.first(_about(gpu, "pci_bus_id"))
        return bus_id

    def cpus(self, gpu: Device) -> frozenset[int] | None:
        """Linux's list comes first, since the driver's has only those of the caller's cpuset."""
        bus_id = self.bus_id(gpu)
        listed = sysfs.cpus_near(bus_id) if bus_id else None
        return listed or self.cpus_in_cpuset(gpu) or self._cpus_of_nodes(gpu) or None

    def cpus_in_cpuset(self, gpu: Device) -> frozenset[int]:
        return frozenset(self.facts[_about(gpu, "cpus")].value)

    def _cpus_of_nodes(self, gpu: Device) -> frozenset[int]:
        by_node = sysfs.cpus_by_node()
        return frozenset(cpu for node in self.numa_nodes(gpu) for cpu in by_node.get(node, ()))

    def why_no_cpus(self, gpu: Device) -> str:
        if status := self.facts[_about(gpu, "cpus")].status:
            return str(make_error(status, "find the near CPUs", gpu))
        return f"Neither /sys nor the driver tells which CPUs are near {gpu}."

    def numa_nodes(self, gpu: Device) -> tuple[int, ...]:
        return self.facts[_about(gpu, "numa_nodes")].value

    def own_numa_node(self, gpu: Device) -> int | None:
        """On Grace a GPU's memory is a node of its own, which has no CPUs."""
        node: int | None = self.facts.first(_about(gpu, "own_numa_node"))
        return node

    def numa_node(self, gpu: Device, cpus_by_node: dict[int, frozenset[int]]) -> int | None:
        own, cpus = self.own_numa_node(gpu), self.cpus(gpu) or frozenset()
        for node in self.numa_nodes(gpu):
            if node != own and cpus_by_node.get(node) != frozenset():
                return node
        near = [node for node, its_cpus in cpus_by_node.items() if its_cpus & cpus]
        return near[0] if len(near) == 1 else None

    def host_nodes(self, gpu: Device, cpus_by_node: dict[int, frozenset[int]]) -> tuple[int, ...]:
        """All that are near it. Beside its own node, those without CPUs are for its MIG slices."""
        nodes, cpus = self.numa_nodes(gpu), self.cpus(gpu) or frozenset()
        if (own := self.own_numa_node(gpu)) is not None:
            nodes = tuple(x for x in nodes if x != own and cpus_by_node.get(x) != frozenset())
        return nodes or tuple(sorted(x for x, its in cpus_by_node.items() if its & cpus))

    def fabric(self, gpu: Device) -> Fabric | None:
        clique, *cluster = self.facts[_about(gpu, "fabric")].value or (0,)
        # A single host's NVSwitches complete a fabric too, and give every host the same zeros.
        return Fabric(str(UUID(bytes=bytes(cluster))), clique) if any(cluster) else None


def _about(gpu: Device, name: str) -> FactQuery:
    return FactQuery(name, gpu.parent or gpu)


def _read(gpu: Device, *names: str) -> Placement:
    placement = Placement([gpu], names)
    placement.facts.readout.wait(_TIMEOUT)
    return placement


def cpus_of(gpu: Device) -> frozenset[int] | None:
    return _read(gpu, *NEAR).cpus(gpu)


def numa_node_of(gpu: Device) -> int | None:
    return _read(gpu, *NEAR).numa_node(gpu, sysfs.cpus_by_node())


def fabric_of(gpu: Device) -> Fabric | None:
    return _read(gpu, "fabric").fabric(gpu)
