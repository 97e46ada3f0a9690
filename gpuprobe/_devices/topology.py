"""Which devices this machine has, and which of them CUDA would show."""

from __future__ import annotations

import _operator

from .. import _core, visible
from ..errors import NO_PERMISSION, SILENT, DeviceNotFoundError
from .deadline import Deadline
from .device import Device, known_uuid, make_device

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import SupportsIndex


class Inventory:
    """Every GPU and MIG slice, as one survey found them. A sick GPU keeps its place."""

    def __init__(self, listing: _core._Listing, epoch: int) -> None:
        if listing.status:
            raise _core.make_error(listing.status, "list the GPUs", None)
        self.listing, self.epoch = listing, epoch
        self.gpus: list[Device] = []
        self.by_place: dict[int | tuple[int, int], Device] = {}
        self.usable: list[visible.Gpu] = []
        self.names: dict[str, str] = {}

        for entry in listing.gpus:
            index, uuid = entry.index, entry.uuid
            gpu = self.by_place[index] = make_device(uuid, entry.name, index)
            self.gpus.append(gpu)
            parts = []
            for part in entry.slices:
                self.by_place[index, part.slot] = make_device(part.uuid, part.name, index, gpu)
                parts.append(
                    visible.Slice(part.slot, part.uuid, part.gpu_instance, part.compute_instance)
                )
            # NVML counts a GPU that this process may not open. CUDA does not.
            if uuid or entry.status != NO_PERMISSION:
                self.usable.append(visible.Gpu(index, uuid, parts if entry.mig_enabled else None))
            if entry.name:
                self.names[uuid] = entry.name

        major = listing.driver_version.partition(".")[0]
        self.driver_major = int(major) if major.isdecimal() else 0

    @property
    def driver_version(self) -> str:
        if status := self.listing.driver_version_status:
            raise _core.make_error(status, "read the driver's version", None)
        return self.listing.driver_version

    @property
    def silent(self) -> list[Device]:
        return [self.gpus[entry.index] for entry in self.listing.gpus if entry.status == SILENT]

    def settles(self, uuids: Sequence[str]) -> bool:
        """Whether no GPU that is still to answer could change what these whole UUIDs mean."""
        if self.listing.is_final:
            return True
        return bool(uuids) and {*uuids} <= {*map(known_uuid, self.by_place.values())}

    def in_cuda_order(
        self, value: str | None, order: str | None, deadline: Deadline | None = None
    ) -> list[visible.Gpu]:
        """CUDA puts the fastest first, which matters only to indices, and among mixed cards."""
        is_mixed = len(set(self.names.values())) > 1
        if not is_mixed or order == "PCI_BUS_ID" or value == "" or visible.names_uuids(value):
            return self.usable
        from .cuda_order import fastest_first  # It needs subprocess, which is slow to import.

        wanted = tuple(gpu.uuid for gpu in self.usable)
        uuids = fastest_first(wanted, _core.find_library().path, deadline or Deadline(None))
        if uuids is None:
            return self.usable
        return sorted(self.usable, key=lambda gpu: uuids.index(gpu.uuid))


class View:
    """The devices that CUDA shows for one value of CUDA_VISIBLE_DEVICES."""

    def __init__(self, variables: _core._Variables, deadline: Deadline | None = None) -> None:
        self.value = value = variables.visible
        uuids = uuids_in(value)
        self.machine = machine = inventory(deadline, uuids)
        self.is_settled = machine.settles(uuids)
        self.translation = visible.translate(
            value, machine.in_cuda_order(value, variables.order, deadline), machine.driver_major
        )
        self.devices = tuple(
            make_device(place, "", None) if isinstance(place, str) else machine.by_place[place]
            for place in self.translation.devices
        )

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


def inventory(deadline: Deadline | None = None, uuids: Sequence[str] = ()) -> Inventory:
    """With `uuids`, it waits for no other GPU once those are found."""
    # No lock, since a survey waits for the driver. Threads that race each take their own.
    global _inventory
    known = _inventory
    if known and known.epoch == _core.listing_epoch() and known.settles(uuids):
        return known
    deadline = deadline or Deadline(None)
    if deadline.inventory and (deadline.is_spent_on_listing or deadline.inventory.settles(uuids)):
        return deadline.inventory

    if not deadline.survey:
        deadline.epoch = _core.listing_epoch()
        deadline.survey = _core.Survey(uuids, deadline.for_listing())
    deadline.wait(deadline.survey.wait)
    listing, deadline.survey = deadline.survey.collect(), None
    if deadline.is_endless:
        _core.dismiss_idle_threads()  # Python warns of a fork beside a thread.
    known = _inventory = deadline.inventory = Inventory(listing, deadline.epoch)
    deadline.is_spent_on_listing = not (uuids and known.settles(uuids))
    return known


def uuids_in(value: str | None) -> list[str]:
    """The entries of CUDA_VISIBLE_DEVICES, if they are UUIDs."""
    return value.removesuffix(",").split(",") if value and visible.names_uuids(value) else []


def current_view(deadline: Deadline | None = None) -> View:
    """The core keeps a view for as long as it holds, and its helpers index that directly."""
    view = _core.kept_view() or (deadline.view if deadline else None)
    if view:
        return view
    variables = _core.cuda_variables()
    view = View(variables, deadline)
    if deadline:
        deadline.view = view
    if view.is_settled:
        _core.keep_view(
            view,
            visible=variables.visible,
            order=variables.order,
            epoch=view.machine.epoch,
            devices=view.devices,
            uuids=tuple(map(known_uuid, view.devices)),
            indices=tuple(map(_core.last_index, view.devices)),
        )
    return view


_core.set_twins(
    free_memory=lambda ordinal: current_view().at(ordinal).free_memory(),
    uuid=lambda ordinal: current_view().at(ordinal).uuid,
    nvml_index=lambda ordinal: current_view().at(ordinal).nvml_index,
)
