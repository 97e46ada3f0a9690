"""Which rows of the range locks stand for a device."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from .._devices.inventory import Inventory


class Place(NamedTuple):
    """A claim on the device is posted in `rows`, and excludes those in `conflicts`."""

    rows: tuple[str, ...]
    conflicts: tuple[str, ...]
    is_mig_parent: bool = False


def places_of(machine: Inventory) -> dict[str, Place]:
    """By UUID. A device without one of its own has no name that all processes agree on."""
    found = []
    for gpu in machine.listing.gpus:
        if not gpu.uuid:
            continue
        any_slice = f"{gpu.uuid}/slices"
        found.append((gpu.uuid, Place((gpu.uuid,), (gpu.uuid, any_slice), gpu.mig_enabled)))
        for part in gpu.slices:
            # The slices of one GPU instance have the same memory, and so are claimed as one.
            instance = f"{gpu.uuid}/{part.gpu_instance}"
            found.append((part.uuid, Place((instance, any_slice), (instance, gpu.uuid))))
    times = Counter(uuid for uuid, _ in found)
    return {uuid: place for uuid, place in found if uuid and times[uuid] == 1}
