"""What Linux tells of NUMA nodes, network cards and cgroups. Elsewhere, all of it is unknown."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple


def _root_name() -> str:
    return os.environ.get("GPUPROBE_SYSFS") or "/sys"


def _root() -> Path:
    return Path(_root_name())


def cgroup_root() -> str:
    return f"{_root_name()}/fs/cgroup"


def _read(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None


def format_cpus(cpus: Iterable[int]) -> str:
    """As Linux writes a list of them: `0-3,8`."""
    runs = groupby(enumerate(sorted(cpus)), key=lambda each: each[1] - each[0])
    ranges = ([cpu for _, cpu in run] for _, run in runs)
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in ranges)


def _parse_cpus(text: str) -> frozenset[int]:
    ranges = [[*map(int, part.split("-"))] for part in text.split(",") if part]
    return frozenset(cpu for ends in ranges for cpu in range(ends[0], ends[-1] + 1))


def cpus_by_node() -> dict[int, frozenset[int]]:
    return {
        int(path.parent.name.removeprefix("node")): _parse_cpus(text)
        for path in _root().glob("devices/system/node/node[0-9]*/cpulist")
        if (text := _read(path)) is not None
    }


def cpus_near(bus_id: str) -> frozenset[int]:
    return _parse_cpus(_read(_pci_device(bus_id) / "local_cpulist") or "")


class NetworkCard(NamedTuple):
    name: str
    bridges: set[str]
    numa_node: str | None


def network_cards() -> list[NetworkCard]:
    """The RDMA cards, or on a host with none the others."""
    for kind in ("infiniband", "net"):
        if links := sorted(_root().glob(f"class/{kind}/*/device")):
            return [
                NetworkCard(link.parent.name, _bridges_above(link), _read(link / "numa_node"))
                for link in links
            ]
    return []


def name_in_sysfs(bus_id: str) -> str:
    domain, _, rest = bus_id.lower().partition(":")
    return f"{domain.lstrip('0'):0>4}:{rest}"


def _pci_device(bus_id: str) -> Path:
    return _root() / "bus/pci/devices" / name_in_sysfs(bus_id)


def nearest_card(bus_id: str, nodes: Sequence[int], cards: list[NetworkCard]) -> str | None:
    """The one that shares the most PCIe bridges with a GPU, or else one of its NUMA nodes."""
    bridges = _bridges_above(_pci_device(bus_id))

    def nearness(card: NetworkCard) -> tuple[int, bool]:
        return len(bridges & card.bridges), card.numa_node in [*map(str, nodes)]

    best = max(cards, key=nearness, default=None)
    return best.name if best and any(nearness(best)) else None


def _bridges_above(device: Path) -> set[str]:
    return {name for name in os.path.realpath(device).split("/")[:-1] if ":" in name}
