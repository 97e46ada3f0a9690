"""The devices that a claim chooses among."""

from __future__ import annotations

from .._devices.cuda_view import Finder
from .._devices.device import Device, known_uuid
from .._devices.lookup import choose_devices
from .pids import driver_gives_our_pids
from .places import Place, places_of
from .request import Request


class Candidates:
    """`places` is in the caller's order. The `nameless` are too sick to tell their UUIDs.

    `everywhere` has the machine's other devices too. It may lack some while `is_partial`, since
    only with `lists_all` does the listing wait for them.
    """

    def __init__(self, request: Request, finder: Finder, *, lists_all: bool) -> None:
        gpus = dict.fromkeys(choose_devices(request.devices, finder))
        machine = finder.inventory([] if lists_all else [known_uuid(gpu) or "" for gpu in gpus])
        self.knows_pids = driver_gives_our_pids(machine.driver_major)
        self.places: dict[Device, Place] = {}
        self.nameless: list[Device] = []
        known = places_of(machine)
        self.everywhere, self.is_partial = {*known.values()}, not machine.listing.is_final
        unnamable: list[Device] = []
        entries = zip(machine.gpus, machine.listing.gpus, strict=True)
        unsliced = [gpu for gpu, e in entries if e.mig_enabled and not (e.slices or e.status)]
        for gpu in (gpu for gpu in gpus if gpu not in unsliced):
            if gpu.parent in gpus:
                raise ValueError(f"{gpu} is part of {gpu.parent}. Give only one of the two.")
            place = known.get(known_uuid(gpu) or "")
            if place is None:
                (unnamable if gpu in machine.sound else self.nameless).append(gpu)
            elif place not in self.places.values():
                self.places[gpu] = place
        if request.count > (total := len(self.places) + len(self.nameless)):
            are = "is" if total == 1 else "are"
            advice = finder.view() if request.devices is None else "Give more devices."
            if unnamable:
                advice = (
                    f"A claim names a GPU by its UUID, and {unnamable[0]} has none of its own. To "
                    "wait for room without reserving it, use gpuprobe.wait_for_memory."
                )
            elif empty := [gpu for gpu in gpus if gpu in unsliced]:
                advice = (
                    f"CUDA will not start on {empty[0]}, which is in MIG mode and has no slices. "
                    "Make some with `nvidia-smi mig`, or turn the mode off."
                )
            raise ValueError(
                f"A claim of {request} can never be met: there {are} {total} to choose from. "
                f"{advice}"
            )
