"""Which devices this machine has, and which of them CUDA would show."""

from __future__ import annotations

import _operator

from . import _core, visible
from ._device import Device, known_uuid, make_device
from .errors import NO_PERMISSION, DeviceNotFoundError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import SupportsIndex


class Inventory:
    """Every GPU and MIG slice, as read once in one generation of the session."""

    def __init__(self) -> None:
        self.generation = _core.generation()
        self.gpus: list[Device] = []
        self.by_place: dict[int | tuple[int, int], Device] = {}
        self.usable: list[visible.Gpu] = []
        self.names: dict[str, str] = {}

        for index, uuid, name, status, mig_enabled, slices in _core.list_gpus():
            gpu = self.by_place[index] = make_device(uuid, name, index)
            self.gpus.append(gpu)
            parts = []
            for slot, slice_uuid, slice_name, *instances in slices:
                self.by_place[index, slot] = make_device(slice_uuid, slice_name, index, gpu)
                parts.append(visible.Slice(slot, slice_uuid, *instances))
            # NVML counts a GPU that this process may not open. CUDA does not.
            if uuid or status != NO_PERMISSION:
                self.usable.append(visible.Gpu(index, uuid, parts if mig_enabled else None))
            if name:
                self.names[uuid] = name

        major = _core.driver_version().partition(".")[0]
        self.driver_major = int(major) if major.isdecimal() else 0

    def in_cuda_order(self, value: str | None, order: str | None) -> list[visible.Gpu]:
        """CUDA puts the fastest first, which matters only to indices, and among mixed cards."""
        is_mixed = len(set(self.names.values())) > 1
        if not is_mixed or order == "PCI_BUS_ID" or value == "" or visible.names_uuids(value):
            return self.usable
        from ._cuda_order import fastest_first  # It needs subprocess, which is slow to import.

        uuids = fastest_first(tuple(gpu.uuid for gpu in self.usable), _core.find_library()[0])
        if uuids is None:
            return self.usable
        return sorted(self.usable, key=lambda gpu: uuids.index(gpu.uuid))


class View:
    """The devices that CUDA shows for one value of CUDA_VISIBLE_DEVICES.

    The core keeps the current one and indexes its three tuples directly.
    """

    def __init__(self, value: str | None, order: str | None) -> None:
        machine = inventory()
        self.value = value
        self.translation = visible.translate(
            value, machine.in_cuda_order(value, order), machine.driver_major
        )
        self.devices = tuple(
            make_device(place, "", None) if isinstance(place, str) else machine.by_place[place]
            for place in self.translation.devices
        )
        self.uuids = tuple(map(known_uuid, self.devices))
        self.indices = tuple(map(_core.last_index, self.devices))

    def at(self, ordinal: SupportsIndex) -> Device:
        if isinstance(ordinal, bool) or not hasattr(ordinal, "__index__"):
            raise TypeError(f"A CUDA ordinal is an integer such as 0, not {ordinal!r}.")
        position = _operator.index(ordinal)
        if not 0 <= position < len(self.devices):
            raise DeviceNotFoundError(f"There is no CUDA device {position}. {self}")
        return self.devices[position]

    def __str__(self) -> str:
        setting = "unset" if self.value is None else visible.shorten(self.value)
        problem = f": {self.translation.problem}" if self.translation.problem else ""
        listing = "".join(f"\n  cuda:{i} is {device}" for i, device in enumerate(self.devices))
        shown = f"Use one of these:{listing}" if listing else "No device is visible."
        advice = "" if listing or self.value is None else " Correct the variable, or unset it."
        return f"CUDA_VISIBLE_DEVICES is {setting}{problem}. {shown}{advice}"


_inventory: Inventory | None = None


def inventory() -> Inventory:
    # No lock, since reading one calls the driver. Threads that race each read their own.
    global _inventory
    known = _inventory
    if known is None or known.generation != _core.generation():
        known = _inventory = Inventory()
    return known


_core.set_view_resolver(View)
