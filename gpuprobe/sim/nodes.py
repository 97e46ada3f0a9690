"""Descriptions of machines to simulate. The figures are plausible, and were not measured."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

MIB = 1 << 20


@dataclass(frozen=True)
class Card:
    """A model of GPU. `memory` is None where it shares the host's; `speed` is only for ranking."""

    name: str
    memory: int | None
    compute_capability: tuple[int, int]
    power_limit: float
    speed: int
    has_fan: bool = False


CARDS = {
    "H100": Card("NVIDIA H100 80GB HBM3", 81559 * MIB, (9, 0), 700, speed=90),
    "A100": Card("NVIDIA A100-SXM4-80GB", 81920 * MIB, (8, 0), 400, speed=80),
    "V100": Card("Tesla V100-SXM2-32GB", 32768 * MIB, (7, 0), 300, speed=70),
    "T4": Card("Tesla T4", 15360 * MIB, (7, 5), 70, speed=50),
    "GTX 1080 Ti": Card("GeForce GTX 1080 Ti", 11264 * MIB, (6, 1), 250, speed=60, has_fan=True),
    "GTX 745": Card("GeForce GTX 745", 4096 * MIB, (5, 0), 55, speed=10, has_fan=True),
    "GB10": Card("NVIDIA GB10", None, (12, 1), 140, speed=65),
}


@dataclass(frozen=True)
class SliceSpec:
    """A MIG slice. Its UUID is made up unless given."""

    gpu_instance: int
    compute_instance: int = 0
    memory: int = 9984 * MIB
    uuid: str | None = None


@dataclass(frozen=True)
class GpuSpec:
    """A GPU. With `slices`, even none, it is in MIG mode. `load` (0 to 1) sets its readings."""

    card: Card
    load: float = 0
    slices: Sequence[SliceSpec] | None = None
    uuid: str | None = None
    minor: int | None = None


@dataclass(frozen=True)
class Node:
    """A machine. The driver's version decides which symbols its library has."""

    gpus: Sequence[GpuSpec]
    driver: str = "580.95.05"
    about: str = ""


def _gpus(card: str, *loads: float) -> list[GpuSpec]:
    return [GpuSpec(CARDS[card], load) for load in loads]


_SPLIT_A100 = GpuSpec(CARDS["A100"], slices=[SliceSpec(1), SliceSpec(2), SliceSpec(2, 1)])

DEFAULT_NODE = "h100"
NODES = {
    "h100": Node(_gpus("H100", 0.9, 0.8, 0.45, 0.1, 0, 0, 0, 0), about="8 H100s, 4 of them busy"),
    "single": Node(_gpus("H100", 0), about="one idle H100"),
    "mig": Node([*_gpus("A100", 0), _SPLIT_A100], about="a whole A100, and one in 3 MIG slices"),
    "mixed": Node([*_gpus("T4", 0.3), *_gpus("A100", 0)], about="a T4 and an A100"),
    "unified": Node(_gpus("GB10", 0), about="a GB10, which shares the host's memory"),
    "old-driver": Node(_gpus("V100", 0.5, 0), "470.82.01", "2 V100s on driver 470"),
    "driver-535": Node(
        _gpus("A100", 0.5, 0), "535.54.03", "2 A100s on a driver with 32-byte process records"
    ),
}
