"""`topology`, and its result."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from itertools import combinations
from typing import Any

from .._core import check_seconds
from .._devices import sysfs
from .._devices.cuda_view import Finder
from .._devices.device import Device, known_uuid
from .._devices.lookup import DeviceLike, Devices
from .._devices.placement import NEAR, Fabric
from .._devices.selection import PerDevice, Selection, select
from .._display import Printed, table
from .._pickling import Versioned
from .._waiting import Deadline
from .._waiting.steps import run
from ..errors import GpuProbeError
from .links import Interconnect, Link

_SHORTEST = 0.2  # Seconds. With less, a healthy GPU would be found not to answer.


def topology(devices: Devices = None, timeout: float | None = 5) -> Topology:
    """Find how GPUs are joined to each other, and what is near each.

    Args:
        devices: Devices as `gpuprobe.device` takes them; by default the visible ones.
        timeout: Seconds to wait for the driver. A GPU that is lost, or has not answered in half of
            them, leaves its own links unknown.

    Returns:
        The link of each pair. Printing it gives the matrix.

    Raises:
        GpuProbeError: If the devices cannot be found.
    """
    if timeout is not None:
        timeout = max(check_seconds("timeout", timeout), _SHORTEST)
    finder = Finder(timeout)
    return read_topology(select(devices, finder), finder.deadline)


def read_topology(selection: Selection, deadline: Deadline) -> Topology:
    interconnect = Interconnect(selection.devices, (*NEAR, "fabric"))
    return Topology(selection, run(interconnect.reading(Deadline(max(deadline.left(), _SHORTEST)))))


class Topology(Versioned, Printed):
    """What `gpuprobe.topology` returns. A MIG slice is where its parent is, and has no NVLink.

    Attributes:
        cpus: By device, the CPUs that are near it, or None.
        numa_nodes: By device, the nearest NUMA node that has CPUs, or None.
        near_numa_nodes: By device, all of the host's NUMA nodes that are near it.
        nics: By device, the name of the nearest network card, or None.
        fabrics: By device, its NVLink domain, or None.
        errors: By device, None, or why it is lost or hung.
    """

    def __init__(self, selection: Selection, interconnect: Interconnect) -> None:
        gpus, placement = selection.devices, interconnect.placement
        self._selection = selection
        self._links = [[interconnect.between(one, other) for other in gpus] for one in gpus]
        cpus_by_node, cards = sysfs.cpus_by_node(), sysfs.network_cards()
        nodes = [placement.host_nodes(gpu, cpus_by_node) for gpu in gpus]
        nics = (
            sysfs.nearest_card(bus_id, near, cards) if (bus_id := placement.bus_id(gpu)) else None
            for gpu, near in zip(gpus, nodes, strict=True)
        )
        self.cpus: PerDevice[frozenset[int] | None] = PerDevice(
            selection, map(placement.cpus, gpus)
        )
        self.numa_nodes: PerDevice[int | None] = PerDevice(
            selection, (placement.numa_node(gpu, cpus_by_node) for gpu in gpus)
        )
        self.near_numa_nodes: PerDevice[tuple[int, ...]] = PerDevice(selection, nodes)
        self.nics: PerDevice[str | None] = PerDevice(selection, nics)
        self.fabrics: PerDevice[Fabric | None] = PerDevice(selection, map(placement.fabric, gpus))
        self.errors: PerDevice[GpuProbeError | None] = PerDevice(
            selection, (interconnect.errors.get(gpu.parent or gpu) for gpu in gpus)
        )

    @property
    def devices(self) -> tuple[Device, ...]:
        """In the order of the matrix."""
        return self._selection.devices

    def link(self, one: DeviceLike, other: DeviceLike) -> Link:
        """How two of the devices are joined.

        Args:
            one: A CUDA ordinal, or anything else that `gpuprobe.device` takes.
            other: Likewise.

        Raises:
            DeviceNotFoundError: If one of them is not among `devices`.
        """
        return self._links[self._selection.column(one)][self._selection.column(other)]

    def all_nvlinked(self, devices: Iterable[DeviceLike] | None = None) -> bool:
        """Whether every pair is known to share NVLink. One device alone has no pair that does not.

        Args:
            devices: Some of `devices`; by default all.

        Raises:
            DeviceNotFoundError: If one of them is not among `devices`.
        """
        if isinstance(devices, str) or not isinstance(devices, Iterable | None):
            raise TypeError(f"Give a list of devices, such as [0, 1], not {devices!r:.80}.")
        every = range(len(self.devices))
        columns = every if devices is None else {*map(self._selection.column, devices)}
        return all(self._links[one][other].nvlinks for one, other in combinations(columns, 2))

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON. `links` is the matrix, in the order of `devices`."""
        selection = self._selection
        devices = [
            {
                "cuda_ordinal": ordinal,
                "nvml_index": index,
                "uuid": known_uuid(gpu),
                "cpus": cpus and sorted(cpus),
                "numa_node": node,
                "near_numa_nodes": [*nodes],
                "nic": nic,
                "fabric": fabric and asdict(fabric),
                "error": error and str(error),
            }
            for gpu, ordinal, index, cpus, node, nodes, nic, fabric, error in zip(
                *(self.devices, selection.ordinals, selection.indices),
                *(self.cpus, self.numa_nodes, self.near_numa_nodes),
                *(self.nics, self.fabrics, self.errors),
                strict=True,
            )
        ]
        links = [
            [{**vars(link), "error": link.error and str(link.error)} for link in row]
            for row in self._links
        ]
        return {"all_nvlinked": self.all_nvlinked(), "devices": devices, "links": links}

    def _lines(self) -> list[str]:
        labels = self._labels()
        rows = [["", *labels, "CPUs", "NUMA", "NIC"]]
        for label, links, cpus, nodes, nic in zip(
            labels, self._links, self.cpus, self.near_numa_nodes, self.nics, strict=True
        ):
            near = sysfs.format_cpus(cpus or ()), sysfs.format_cpus(nodes), nic
            rows.append([label, *map(str, links), *(each or "-" for each in near)])
        errors = (str(link.error) for row in self._links for link in row if link.error)
        return [*table(rows, "left"), *dict.fromkeys(errors)]

    def _labels(self) -> list[str]:
        selection = self._selection
        ordinals = selection.ordinals if selection.is_numbered else [None] * len(self.devices)
        return [
            f"nvml:{'?' if index is None else index}" if ordinal is None else f"cuda:{ordinal}"
            for ordinal, index in zip(ordinals, selection.indices, strict=True)
        ]
