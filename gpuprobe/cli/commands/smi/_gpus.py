"""The GPUs that `-i` names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from ...._catalog import CATALOG
from ...._devices.cuda_view import Finder
from ...._devices.device import Device, known_uuid
from ...._machine.rows import MORE_FACTS, MachineReport, Row
from ....errors import DeviceNotFoundError, GpuProbeError

_INDEX = r"\+?[0-9]{1,9}"  # A serial number is longer.
_BUS_ID = r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})(?:\.0)?"


class Gpus:
    """Whole GPUs, in the order of their indices. CUDA's numbering plays no part."""

    def __init__(self, finder: Finder, ids: Sequence[str] | None) -> None:
        """Without `ids`, all. An id that names no GPU is an error only if none names any."""
        self.finder, self.machine = finder, finder.inventory()
        self.reading = finder.for_reading()
        self.chosen: Sequence[Device] = self.machine.gpus
        self.unmatched: list[GpuProbeError] = []
        if not self.chosen:
            raise DeviceNotFoundError("The driver lists no GPU. See `lspci` and `dmesg`.")
        if ids is not None:
            found = {word: self._find(word) for word in ids or [""]}
            self.unmatched = [self._why_none(word) for word in found if not found[word]]
            self.chosen = [gpu for gpu in self.chosen if any(gpu in x for x in found.values())]
            if not self.chosen:
                raise self.unmatched[0]

    def read(self, sources: Iterable[str]) -> MachineReport:
        metrics = [name for name in sources if name in CATALOG]
        facts = [name for name in sources if name in MORE_FACTS]
        return MachineReport(self.machine, self.chosen, metrics, self.reading, more_facts=facts)

    def slices_of(self, gpu: Device) -> list[tuple[int, Device]]:
        places = self.machine.by_place.items()
        return [*enumerate(device for _, device in places if device.parent == gpu)]

    @cached_property
    def _identities(self) -> list[Row]:
        machine = self.machine
        return MachineReport(machine, machine.gpus, (), self.reading, more_facts=["serial"]).rows

    def _find(self, word: str) -> Sequence[Device]:
        """The GPUs of one board share its serial number."""
        if re.fullmatch(_INDEX, word):
            return self.machine.gpus[int(word) : int(word) + 1]
        if not word:
            return []
        gpus, address = self.machine.gpus, _address(word)
        return [gpu for gpu in gpus if word.lower() == (known_uuid(gpu) or "").lower()] or [
            row.device
            for row in self._identities
            if word == row.values["serial"]
            or (address and address == _address(row.values["pci_bus_id"] or ""))
        ]

    def _why_none(self, word: str) -> GpuProbeError:
        if word and not re.fullmatch(_INDEX, word):
            for failure in filter(None, map(Row.failure, self._identities)):
                message = f"{word!r:.80} may be a GPU that fails. {failure}"
                return type(failure)(message, failure.code)
        return DeviceNotFoundError(f"No GPU has the id {word!r:.80}. `gpuprobe smi -L` lists them.")


def _address(text: str) -> list[int] | None:
    found = re.fullmatch(_BUS_ID, text.lower())
    return [int(part or "0", 16) for part in found.groups()] if found else None
