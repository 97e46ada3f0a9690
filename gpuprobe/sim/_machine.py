"""The controls of a simulated machine. A change is seen at once by every process on it."""

from __future__ import annotations

import mmap
from collections import Counter
from pathlib import Path

from . import _history, _state
from ._costs import H100_FIELD_LATENCIES, H100_LATENCIES
from ._devices import check_amount
from ._faults import Faulty
from ._functions import FUNCTIONS
from ._gpu import SimulatedGpu
from ._libraries import function_indices

_QUIRKS = (
    None,
    "unterminated_text",
    "growing_counts",
    "absurd_counts",
    "wrapping_free_memory",
    "stray_events",
)
_CONFIDENTIAL_MODES = (None, "on", "devtools", "protected_pcie", "encrypted_nvlink")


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

    @property
    def driver_lock(self) -> bool:
        """Whether all calls of all processes queue on one lock, which one that hangs keeps."""
        return bool(self._node.lock.is_on)

    @driver_lock.setter
    def driver_lock(self, is_on: bool) -> None:
        self._node.lock.is_on = bool(is_on)

    @property
    def real_sensors(self) -> bool:
        """Whether power, energy and utilisation step and lag, as a real card's do."""
        return any(_history.is_real(gpu._gpu) for gpu in self.gpus)

    @real_sensors.setter
    def real_sensors(self, is_on: bool) -> None:
        for gpu in self.gpus:
            _history.make_real(gpu._gpu, bool(is_on))

    @property
    def confidential_mode(self) -> str | None:
        """None, "on", "devtools", "protected_pcie" or "encrypted_nvlink"."""
        return _CONFIDENTIAL_MODES[int(self._node.confidential_mode)]

    @confidential_mode.setter
    def confidential_mode(self, mode: str | None) -> None:
        if mode not in _CONFIDENTIAL_MODES:
            raise ValueError(f"There is no mode {mode!r:.80}. Choose from: {_CONFIDENTIAL_MODES}.")
        self._node.confidential_mode = _CONFIDENTIAL_MODES.index(mode)

    @property
    def seconds_held(self) -> float:
        """How long the driver has been busy with the calls of all processes: their latencies."""
        return float(self._node.held_ns / 1e9)

    def use_h100_costs(self) -> None:
        """Make calls and fields take as long as a real H100's, and queue on one lock."""
        self.driver_lock = True
        for function, seconds in H100_LATENCIES.items():
            self.set_latency(function, seconds)
        for field, seconds in H100_FIELD_LATENCIES.items():
            self.set_field_latency(field, seconds)

    def set_field_latency(self, field: int, seconds: float) -> None:
        """Make a call for fields take longer if it asks for a certain one.

        Args:
            field: Its id in nvml.h.
            seconds: How much longer.
        """
        if not (isinstance(field, int) and 0 <= field < _state.MOST_IDS):
            raise ValueError(f"A field is an id from nvml.h, such as 186, not {field!r:.80}.")
        self._node.field_latency_ns[field] = round(check_amount("A latency", seconds) * 1e9)

    def set_latency(self, function: str | None, seconds: float) -> None:
        """Make each call of a function take a while.

        Args:
            function: A name from nvml.h, or None for all. Without a `_v2` it means every version.
            seconds: Below a millisecond the driver spins, and else it sleeps.
        """
        check_amount("A latency", seconds)
        for index in function_indices(function):
            self._node.latency_ns[index] = round(seconds * 1e9)
        if function is None:
            self._node.field_latency_ns[:] = [0] * _state.MOST_IDS

    def misbehave(self, quirk: str | None) -> None:
        """Break one of nvml.h's promises.

        Args:
            quirk: "unterminated_text", "growing_counts", "absurd_counts", "wrapping_free_memory",
                "stray_events", or None to keep them all again.
        """
        if quirk not in _QUIRKS:
            raise ValueError(f"There is no quirk {quirk!r:.80}. Choose from: {_QUIRKS}.")
        self._node.quirk = _QUIRKS.index(quirk)

    def calls(self, function: str | None = None) -> int:
        """How often a function has been called, by all processes together.

        Args:
            function: A name from nvml.h, or None for all. Without a `_v2` it means every version.
        """
        return sum(self._node.calls[index] for index in function_indices(function))

    def call_counts(self) -> dict[str, int]:
        """The same for each function that has been called."""
        counts = zip(FUNCTIONS, self._node.calls, strict=False)
        return {name: count for name, count in counts if count}

    def __repr__(self) -> str:
        counts = Counter(gpu.name for gpu in self.gpus)
        gpus = ", ".join(f"{count} x {name}" for name, count in counts.items()) or "no GPU"
        return f"<gpuprobe.sim.{type(self).__name__}{', ended' * bool(self._node.ended)}: {gpus}>"
