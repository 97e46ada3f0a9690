"""Which of this machine's devices CUDA would show, and in what order."""

from __future__ import annotations

from .. import _core, visible
from .._faults import LOST, fault_of
from .._waiting import Deadline
from ..errors import SILENT, DeviceNotFoundError
from .device import Device, known_uuid, make_device
from .inventory import Inventory, Lister, as_cuda_has_it

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import SupportsIndex


class View:
    """The devices that CUDA shows for one value of CUDA_VISIBLE_DEVICES."""

    def __init__(self, variables: _core._Variables, lister: Lister) -> None:
        self.variables, self.value = variables, variables.visible
        started = _core.started_cuda_uuids()
        uuids = uuids_in(self.value) if started is None else [*map(_format_uuid, started)]
        self.machine = machine = lister.inventory(uuids)
        # CUDA reads the variable once, so from then on its own list counts.
        value = None if started is None else _as_value(uuids, machine)
        self.follows_cuda = value is not None
        if value is None:
            value, uuids = self.value, uuids_in(self.value)
            self.machine = machine = lister.inventory(uuids) if started else machine

        is_named = machine.has(uuids)
        if value != "" and not is_named and (error := machine.doubt()):
            raise error
        order = None if self.follows_cuda else variables.order
        gpus, uncompared = in_cuda_order(machine, value, order, lister)
        self.is_settled = machine.settles(uuids) and not uncompared
        self.is_lasting = is_named or (self.is_settled and not machine.has_failures)
        self.translation = visible.translate(value, gpus, machine.driver_major, order=order)
        self.devices = tuple(
            make_device(place, "", None) if isinstance(place, str) else machine.by_place[place]
            for place in self.translation.devices
        )

    def at(self, ordinal: SupportsIndex) -> Device:
        if type(ordinal) is int and 0 <= ordinal < len(self.devices):  # The usual case.
            return self.devices[ordinal]
        if isinstance(ordinal, bool) or not hasattr(ordinal, "__index__"):
            raise TypeError(f"A CUDA ordinal is an integer such as 0, not {ordinal!r:.80}.")
        position = int(ordinal.__index__())
        if not 0 <= position < len(self.devices):
            raise DeviceNotFoundError(f"There is no CUDA device {position}. {self}")
        return self.devices[position]

    def __str__(self) -> str:
        setting = "unset" if self.value is None else visible.shorten(self.value)
        problem = f": {self.translation.problem}" if self.translation.problem else ""
        if self.follows_cuda:
            problem = (
                ", but CUDA has started in this process and keeps the devices that it had then"
            )
        listing = "".join(f"\n  cuda:{i} is {device}" for i, device in enumerate(self.devices))
        shown = f"Use one of these:{listing}" if listing else "No device is visible."
        advice = "" if listing or self.value is None else " Correct the variable, or unset it."
        return f"CUDA_VISIBLE_DEVICES is {setting}{problem}. {shown}{advice}"


def uuids_in(value: str | None) -> list[str]:
    """The entries of CUDA_VISIBLE_DEVICES, if they are UUIDs."""
    return value.removesuffix(",").split(",") if value and visible.names_uuids(value) else []


def _format_uuid(raw: bytes) -> str:
    return "GPU-" + "-".join(raw[a:b].hex() for a, b in ((0, 4), (4, 6), (6, 8), (8, 10), (10, 16)))


def _as_value(uuids: list[str], machine: Inventory) -> str | None:
    """CUDA's devices as a value of the variable, or None if NVML does not know them."""
    own = filter(None, map(known_uuid, machine.by_place.values()))
    known = {f"GPU-{uuid[4:]}": uuid for uuid in map(as_cuda_has_it, own)}
    unnamed = sum(not entry.is_identified for entry in machine.listing.gpus)
    if len({*uuids}) < len(uuids) or len({*uuids} - known.keys()) > unnamed:
        return None
    return ",".join(known.get(uuid, uuid) for uuid in uuids)


def in_cuda_order(
    machine: Inventory, value: str | None, order: str | None, lister: Lister
) -> tuple[list[visible.Gpu], tuple[Device, ...]]:
    """CUDA puts the fastest first, which matters only to indices, and among different models.

    It also gives the GPUs that did not tell their model, and were taken to be like the others.
    """
    gpus = machine.usable
    if value == "" or visible.names_uuids(value):
        return gpus, ()
    is_by_speed = len(gpus) > 1 and order in (None, "FASTEST_FIRST")
    models, uncompared = _models(machine, lister) if is_by_speed else ((), ())
    _warn_of_guessed_ordinals(machine, uncompared)
    if any(len(traits) > 1 for traits in models):
        from .cuda_order import fastest_first  # It needs subprocess, which is slow to import.

        wanted = tuple(gpu.uuid for gpu in gpus)
        if uuids := fastest_first(wanted, _core.find_library().path, lister, models):
            gpus = sorted(gpus, key=lambda gpu: uuids.index(gpu.uuid))
    return gpus, uncompared


def _models(
    machine: Inventory, lister: Lister
) -> tuple[tuple[frozenset[object], ...], tuple[Device, ...]]:
    """The names that occur, or if there is only one, what Comparison.traits gives."""
    entries = [entry for entry in machine.listing.gpus if entry.is_identified]
    names = frozenset(entry.name or entry.index for entry in entries)
    # One of NVIDIA's own products has one top clock, which takes a real driver 1.4 ms to tell.
    is_one_product = all(entry.product and entry.product == entries[0].product for entry in entries)
    if len(names) > 1 or len(entries) < 2 or is_one_product:
        return (names,), ()
    from .comparison import comparison_of

    return comparison_of(machine).traits(lister)


_warned_of: Inventory | None = None


def _warn_of_guessed_ordinals(machine: Inventory, uncompared: Collection[Device]) -> None:
    """A GPU that does not answer is taken to be like the others, which several make likely."""
    global _warned_of
    unread = {*map(_core.last_index, uncompared)}
    known, unknown = [], []
    for gpu in machine.listing.gpus:
        if gpu.is_identified and gpu.index not in unread:
            known.append(gpu)
        elif gpu.is_identified or gpu.status == SILENT or fault_of(gpu.status) == LOST:
            unknown.append(str(gpu.index))
    is_likely = len(known) > 1 and not any(gpu.mig_enabled for gpu in known)
    if unknown and (known or unread) and not (is_likely or machine is _warned_of):
        import logging

        _warned_of = machine
        logging.getLogger("gpuprobe").warning(
            "NVML GPU %s is lost or has not answered yet, and is numbered as a whole GPU like the "
            "others. If it has MIG slices or is another model, these are not CUDA's ordinals: "
            "allow it longer, or name GPUs by UUID.",
            ", ".join(unknown),
        )


class Finder(Lister):
    """Finds the devices for one call. They have the same ordinals throughout it."""

    _view: View | None = None

    def view(self) -> View:
        if view := _core.kept_view() or self._view:
            return view
        view = _core.last_view()
        if not view or view.machine is not self.inventory(uuids_in(view.value)):
            view = View(_core.cuda_variables(), self)
            if view.is_lasting or view.is_settled:
                _keep(view)
        self._view = view
        return view

    def for_reading(self) -> Deadline:
        """The time for one round of reads, once the GPUs are listed."""
        return self.deadline

    def numbering(self) -> View | _core._Variables:
        """The view if it is known, or else what it would be made from. The driver is not asked."""
        return _core.kept_view() or self._view or _core.last_view() or _core.cuda_variables()


def ordinal_in_cuda(gpu: Device, finder: Finder) -> int | None:
    """Once CUDA has started its own list counts, whatever a view that was made earlier says."""
    started = [_format_uuid(raw)[4:] for raw in _core.started_cuda_uuids() or ()]
    if started.count(uuid := as_cuda_has_it(known_uuid(gpu) or "")[4:]) == 1:
        return started.index(uuid)
    view = View(_core.cuda_variables(), finder) if started else finder.view()
    return view.devices.index(gpu) if gpu in view.devices else None


def _keep(view: View) -> None:
    """The core drops it when the variables or the listing change, and its helpers index it."""
    _core.keep_view(
        view,
        visible=view.variables.visible,
        order=view.variables.order,
        epoch=view.machine.epoch,
        is_lasting=view.is_lasting,
        devices=view.devices,
        uuids=tuple(map(known_uuid, view.devices)),
        indices=tuple(map(_core.last_index, view.devices)),
    )
