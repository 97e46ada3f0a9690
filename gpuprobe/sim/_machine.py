"""The controls of a simulated machine. A change is seen at once by every process on it."""

from __future__ import annotations

import math
import mmap
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import _state
from ._faults import Faulty
from ._libraries import function_indices, function_names
from .nodes import SliceSpec

_QUIRKS = (None, "unterminated_text", "growing_counts", "absurd_counts")


def _check_amount(name: str, value: float) -> None:
    if not 0 <= value < 1 << 62:
        raise ValueError(f"{name} must be 0 or more, and finite, not {value!r}.")


def _encode(text: str | bytes) -> bytes:
    raw = text.encode() if isinstance(text, str) else text
    if len(raw) >= _state.TEXT_SIZE:
        raise ValueError(f"{text!r} is too long: NVML has room for {_state.TEXT_SIZE - 1} bytes.")
    return raw


class _Number:
    """A field of the struct that its owner keeps as `holder`."""

    def __init__(self, holder: str) -> None:
        self._holder = holder

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, device: object, owner: type | None = None) -> int:
        return int(getattr(getattr(device, self._holder), self._name))

    def __set__(self, device: object, value: float) -> None:
        _check_amount(self._name, value)
        setattr(getattr(device, self._holder), self._name, round(value))


class SimulatedDevice:
    """A MIG slice, and what a GPU has in common with one. Memory is in bytes."""

    memory_total = _Number("_part")
    memory_used = _Number("_part")
    memory_reserved = _Number("_part")

    def __init__(self, node: _state.Node, index: int, slot: int = -1) -> None:
        self._node = node
        self._gpu = node.gpus[index]
        self._part = self._gpu.whole if slot < 0 else self._gpu.slices[slot]
        self._place = (index, slot)

    def __setattr__(self, name: str, value: Any) -> None:
        # A misspelt reading would otherwise be accepted, and change nothing.
        known = {key for kind in type(self).__mro__ for key in vars(kind) if key[0] != "_"}
        if name[0] != "_" and name not in known:
            raise AttributeError(f"There is no {name!r} here. Choose from: {sorted(known)}.")
        super().__setattr__(name, value)

    @property
    def uuid(self) -> str:
        return str(self._part.uuid.decode())

    @uuid.setter
    def uuid(self, text: str) -> None:
        self._part.uuid = _encode(text)

    @property
    def name(self) -> str:
        return str(self._part.name.decode(errors="replace"))

    @name.setter
    def name(self, text: str | bytes) -> None:
        self._part.name = _encode(text)

    def add_process(
        self,
        pid: int,
        used_memory: int | None = None,
        name: str | bytes = "python",
        *,
        graphics: bool = False,
        late: bool = False,
    ) -> None:
        """List a process, without changing `memory_used`.

        A `late` one appears only after the next call for a list, as if it had started between a
        client's two calls.
        """
        node = self._node
        position = node.process_count + node.processes_to_come
        if position >= _state.MOST_PROCESSES:
            raise ValueError(f"The simulator has room for {_state.MOST_PROCESSES} processes.")
        memory = -1 if used_memory is None else used_memory
        node.processes[position] = _state.Process(
            pid, *self._place, memory, graphics, _encode(name)
        )
        if late:
            node.processes_to_come += 1
        else:
            node.process_count, node.processes_to_come = position + 1, 0

    def clear_processes(self) -> None:
        node = self._node
        everyone = node.processes[: node.process_count]
        others = [process for process in everyone if (process.gpu, process.slot) != self._place]
        node.process_count, node.processes_to_come = len(others), 0
        node.processes[: len(others)] = others


class SimulatedGpu(SimulatedDevice, Faulty):
    """A GPU, in gpuprobe's units. Its faults also strike its MIG slices."""

    gpu_util = _Number("_gpu")
    memory_util = _Number("_gpu")
    temperature = _Number("_gpu")
    sm_clock = _Number("_gpu")
    memory_clock = _Number("_gpu")
    lost = _Number("_gpu")

    def __init__(self, node: _state.Node, index: int) -> None:
        super().__init__(node, index)
        self._faults = self._gpu.faults

    @property
    def power(self) -> float:
        """Watts. The energy counter integrates it."""
        return float(self._gpu.meters[self._gpu.meter].milliwatts / 1000)

    @power.setter
    def power(self, watts: float) -> None:
        _check_amount("power", watts)
        old, now = self._gpu.meters[self._gpu.meter], time.monotonic_ns()
        millijoules = old.millijoules + math.ceil(old.milliwatts * (now - old.since_ns) / 1e9)
        self._gpu.meters[1 - self._gpu.meter] = _state.Meter(round(watts * 1000), millijoules, now)
        self._gpu.meter = 1 - self._gpu.meter

    @property
    def slices(self) -> list[SimulatedDevice]:
        slots = [slot for slot, part in enumerate(self._gpu.slices) if part.uuid]
        return [SimulatedDevice(self._node, self._place[0], slot) for slot in slots]

    def partition(self, slices: Sequence[SliceSpec] | None) -> None:
        """Replace the MIG slices. None leaves MIG mode."""
        if len(slices or ()) > _state.MOST_SLICES:
            raise ValueError(f"A GPU has at most {_state.MOST_SLICES} MIG slices.")
        parts = [_state.Part() for _ in range(_state.MOST_SLICES)]
        for part, spec in zip(parts, slices or (), strict=False):
            instances = part.gpu_instance, part.compute_instance = (
                spec.gpu_instance,
                spec.compute_instance,
            )
            part.uuid = _encode(spec.uuid or made_up_uuid("MIG", self.uuid, *instances))
            part.name = _encode(f"{self.name} MIG {math.ceil(spec.memory / 2**30)}gb")
            part.memory_total = spec.memory
        self._gpu.slices[:] = parts
        self._gpu.mig_enabled = slices is not None


class Machine(Faulty):
    """The machine in a state file. Its own faults strike every GPU, and calls about none."""

    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            self._node = _state.Node.from_buffer(mmap.mmap(file.fileno(), 0))
        self._faults = self._node.faults

    @property
    def gpus(self) -> list[SimulatedGpu]:
        """In NVML's order."""
        return [SimulatedGpu(self._node, index) for index in range(self._node.gpu_count)]

    def set_latency(self, function: str | None, seconds: float) -> None:
        """Make each call take this long. Below a millisecond the driver spins, and else sleeps."""
        _check_amount("A latency", seconds)
        for index in function_indices(function):
            self._node.latency_ns[index] = round(seconds * 1e9)

    def misbehave(self, quirk: str | None) -> None:
        """Break one of nvml.h's promises, or with None keep them all again."""
        if quirk not in _QUIRKS:
            raise ValueError(f"There is no quirk {quirk!r}. Choose from: {_QUIRKS}.")
        self._node.quirk = _QUIRKS.index(quirk)

    def calls(self, function: str | None = None) -> int:
        """How often the function has been called, by all processes together."""
        return sum(self._node.calls[index] for index in function_indices(function))

    def call_counts(self) -> dict[str, int]:
        """The same for each function that has been called."""
        counts = zip(function_names(), self._node.calls, strict=False)
        return {name: count for name, count in counts if count}


def made_up_uuid(kind: str, *seeds: object) -> str:
    return f"{kind}-{uuid.uuid5(uuid.NAMESPACE_OID, repr(seeds))}"
