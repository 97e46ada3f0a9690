"""The wiring in a capture. Its keys are the fields of `sim.Wiring`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._devices.device import Device
from .._devices.placement import NEAR
from .._devices.selection import select_unnumbered
from .._topology.links import Interconnect
from .._topology.matrix import Topology
from .._waiting import Deadline
from .._waiting.steps import run
from ..sim._wiring import SWITCH


def capture_wiring(gpus: Sequence[Device], deadline: Deadline) -> list[dict[str, Any]]:
    """`gpus` are all of the machine's, in NVML's order."""
    interconnect = run(Interconnect(gpus, (*NEAR, "fabric")).reading(deadline, skips_hung=True))
    topology, placement = Topology(select_unnumbered(gpus), interconnect), interconnect.placement
    indices = {bus_id: at for at, gpu in enumerate(gpus) if (bus_id := placement.bus_id(gpu))}
    # A cluster's UUID would name the site, so clusters are numbered.
    clusters = [*dict.fromkeys(fabric.cluster for fabric in topology.fabrics if fabric)]

    def wiring(gpu: Device, node: int | None, nic: str | None) -> dict[str, Any]:
        links = {at: interconnect.between(gpu, peer) for at, peer in enumerate(gpus) if peer != gpu}
        ends, fabric = interconnect.ends(gpu), placement.fabric(gpu)
        is_switched = ends and interconnect.ports[gpu].to_switch != 0
        return {
            "cpus": sorted(placement.cpus(gpu) or ()),
            "numa_nodes": sorted(placement.numa_nodes(gpu), key=lambda each: each != node),
            "own_numa_node": placement.own_numa_node(gpu),
            "nvlinks": [indices.get(end, SWITCH if is_switched else None) for end in ends],
            "pcie": {at: link.pcie for at, link in links.items() if link.pcie},
            "no_p2p": [at for at, link in links.items() if link.p2p is False],
            "no_nvlink": [at for at, link in links.items() if ends and link.nvlinks == 0],
            "fabric": fabric
            and {"cluster": clusters.index(fabric.cluster), "clique": fabric.clique},
            "nic": nic,
        }

    return [*map(wiring, gpus, topology.numa_nodes, topology.nics)]
