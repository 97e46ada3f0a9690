"""What a claim asks for."""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence

from .._core import check_seconds
from .._devices.device import Device
from .._devices.lookup import Devices, reusable
from .._quantities import MemorySize
from .._waiting import ENDLESS

IN_USE = "This claim is in use. Call claim() again for another."


class Request:
    """The arguments of `claim`, checked."""

    def __init__(
        self,
        count: int,
        free: float | str | None = None,
        share: bool = False,
        devices: Devices = None,
        timeout: float | None = None,
        nvlink: bool = False,
    ) -> None:
        if isinstance(count, bool) or not hasattr(count, "__index__"):
            raise TypeError(f"count is a number of GPUs, such as 1: not {count!r:.80}.")
        self.count = operator.index(count)
        if self.count < 1:
            raise ValueError(f"A claim is for 1 GPU or more, not {count}.")
        self.free = None if free is None else MemorySize(free)
        if share and not self.free:
            raise ValueError('A shared claim books memory. Say how much is to be free: "20GiB".')
        self.is_shared = bool(share)
        self.nvlink = bool(nvlink) and self.count > 1
        self.devices = reusable(devices)
        self.timeout = ENDLESS if timeout is None else check_seconds("timeout", timeout)
        # A process whose descendants, like the claimant itself, do not make a GPU busy.
        self.family: int | None = None
        # How many seconds to wait while too few of the devices are sound.
        self.patience_with_faults = ENDLESS

    def needed_of(self, total: int) -> int:
        """The bytes that must be free on a device that has `total`."""
        return self.free.of(total) if self.free else 0

    def booked_of(self, total: int) -> int:
        """The bytes that it books there: 0 where it takes the whole device."""
        return self.needed_of(total) if self.is_shared else 0

    def is_ours(self, lineage: list[int]) -> bool:
        return lineage[0] == os.getpid() or self.family in lineage

    def describe(self, held: Sequence[Device]) -> str:
        """For the `repr` of a claim."""
        return f"of {self}, holding {', '.join(map(str, held)) or 'none'}"

    def __str__(self) -> str:
        gpus = f"{self.count} {'idle ' * (self.free is None)}GPU{'s' * (self.count > 1)}"
        gpus += " on NVLink" * self.nvlink
        if self.is_shared:
            return f"{self.free} on {'each of ' * (self.count > 1)}{gpus}"
        return f"{gpus} with {self.free} free" if self.free else gpus
