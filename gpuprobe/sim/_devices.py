"""The controls of a simulated GPU or MIG slice. Every process sees a change at once.

Setting a metric to None takes its sensor away. For memory, use `fail`.
"""

from __future__ import annotations

import difflib
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._quantities import format_size, is_number, parse_size
from . import _state
from ._faults import Failing
from ._sensors import SENSORS, SLOTS, is_whole

_NOT_SUPPORTED, _NO_PERMISSION = 3, 4
_ROUTES = {"xid": [0x8], "unavailable": [0x4000], "both": [0x8, 0x4000]}
_FABRIC = ("fabric_state", "fabric_status", "fabric_health", "fabric_summary")

# On a made-up GPU, setting one sensor moves these others with it.
_FOLLOWERS: dict[str, dict[str, Callable[[float], float]]] = {
    "power": {"power_average": float, "power_instant": float},
    "power_limit": {"power_limit_requested": float},
    "sm_clock": {"graphics_clock": float, "video_clock": float},
    "gpu_util": {"pstate": lambda percent: 0 if percent else 8},
}


def check_amount(name: str, value: Any) -> float:
    if not (is_number(value) or isinstance(value, bool)) or not 0 <= value < 1 << 62:
        raise ValueError(f"{name} must be a number, 0 or more, and finite, not {value!r:.80}.")
    amount: float = value
    return amount


def check_size(name: str, value: Any) -> int:
    return round(check_amount(name, parse_size(value) if isinstance(value, str) else value))


def encode(text: str | bytes, room: int = _state.TEXT_SIZE) -> bytes:
    if not isinstance(text, str | bytes):
        raise TypeError(f"A name or a UUID is text, not {text!r:.80}.")
    raw = text.encode() if isinstance(text, str) else text
    if len(raw) >= room:
        raise ValueError(f"{text!r:.80} is too long: NVML has room for {room - 1} bytes.")
    return raw


def made_up_uuid(kind: str, *seeds: object) -> str:
    return f"{kind}-{uuid.uuid5(uuid.NAMESPACE_OID, repr(seeds))}"


class _Size:
    """One of a device's memory figures, in bytes or as text such as "70GiB"."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, device: SimulatedDevice, owner: type | None = None) -> int:
        return int(getattr(device._part, self._name))

    def __set__(self, device: SimulatedDevice, value: float | str) -> None:
        part, size = device._part, check_size(self._name, value)
        setattr(part, self._name, size)
        part.memory_slack = 0
        if part.memory_status == _NOT_SUPPORTED and part.memory_total:
            part.memory_status = 0
        if self._name == "memory_reserved":
            part.lacks_reserved = False
        if self._name == "memory_used":
            part.memory_unexplained = size
            for process in device._processes():
                process.charged = 0


class Sensor:
    """A reading in gpuprobe's units, or None where the device lacks it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, device: SimulatedDevice | None, owner: type | None = None) -> Any:
        return self if device is None else device._sense(self._name)

    def __set__(self, device: SimulatedDevice, value: float | Failing | None) -> None:
        device._set(self._name, value)


class SimulatedDevice:
    """A MIG slice, and what a GPU has in common with one. Memory is in bytes."""

    memory_total = _Size()
    memory_used = _Size()
    memory_reserved = _Size()

    def __init__(self, node: _state.Node, index: int, slot: int = -1) -> None:
        self._node = node
        self._gpu = node.gpus[index]
        self._part = self._gpu.whole if slot < 0 else self._gpu.slices[slot]
        self._place = (index, slot)

    if TYPE_CHECKING:  # The sensors are added below, from their table.

        def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: Any) -> None:
        # A misspelt reading would otherwise be accepted, and change nothing.
        if name[0] != "_" and not any(name in vars(kind) for kind in type(self).__mro__):
            known = sorted(key for key in dir(type(self)) if key[0] != "_")
            close = "".join(
                f" Did you mean {n!r:.80}?" for n in difflib.get_close_matches(name, known, 1)
            )
            raise AttributeError(f"There is no {name!r:.80} here.{close} Choose from: {known}.")
        super().__setattr__(name, value)

    @property
    def uuid(self) -> str:
        return str(self._part.uuid.decode())

    @uuid.setter
    def uuid(self, text: str) -> None:
        if not text:  # That marks an empty slot.
            raise ValueError('For no UUID, call fail("nvmlDeviceGetUUID", "NOT_SUPPORTED").')
        self._part.uuid = encode(text)

    @property
    def name(self) -> str:
        return str(self._part.name.decode(errors="replace"))

    @name.setter
    def name(self, text: str | bytes) -> None:
        self._part.name = encode(text)

    @property
    def memory_free(self) -> int:
        """Setting it sets `memory_used`."""
        taken = self.memory_used + self.memory_reserved
        return max(0, self.memory_total - taken + int(self._part.memory_slack))

    @memory_free.setter
    def memory_free(self, size: float | str) -> None:
        room, wanted = self.memory_total - self.memory_reserved, check_size("memory_free", size)
        if wanted > room:
            raise ValueError(f"memory_free is at most {room} bytes here, not {size!r:.80}.")
        self.memory_used = room - wanted

    def add_process(
        self,
        pid: int,
        used_memory: int | str | None = None,
        name: str | bytes = "python",
        *,
        graphics: bool = False,
        late: bool = False,
        mps: bool = False,
        gpu_util: int | None = None,
    ) -> None:
        """List a process, and count its memory as used, up to what the device has.

        Memory that was set through `memory_used` is taken to include the processes that are added
        afterwards, as long as they fit in it.

        Args:
            pid: Its id.
            used_memory: Bytes, a size such as "2GiB", or None where the driver gives no size.
            name: Its command.
            graphics: List it as a graphics process.
            late: Let it appear only after the next call for a list, as if it had started between a
                client's two calls.
            mps: List it as a client of the MPS server, and in that list alone.
            gpu_util: Its percent of the GPU's time.
        """
        size = None if used_memory is None else check_size("used_memory", used_memory)
        part, charge = self._part, 0
        if size and size > part.memory_unexplained:
            charge = min(size, max(0, self.memory_total - self.memory_reserved - self.memory_used))
        lists = _state.MPS if mps else _state.GRAPHICS if graphics else _state.COMPUTE
        share = -1 if gpu_util is None else round(check_amount("gpu_util", gpu_util))
        self._list_process(pid, size, name, lists, charge, late, share)
        if size and size <= part.memory_unexplained:
            part.memory_unexplained -= size
        part.memory_used += charge

    def clear_processes(self) -> None:
        """Remove this device's processes, and give back the memory that they added."""
        node, freed = self._node, sum(process.charged for process in self._processes())
        everyone = map(_state.Process.from_buffer_copy, node.processes[: node.process_count])
        others = [process for process in everyone if (process.gpu, process.slot) != self._place]
        node.process_count, node.processes_to_come = len(others), 0
        node.processes[: len(others)] = others
        self._part.memory_used = max(0, self.memory_used - freed)

    def raise_xid(self, xid: int, route: str = "xid") -> None:
        """Report an Xid to all who are listening now. It changes none of the readings.

        Args:
            xid: Its number.
            route: The type of event: "xid", or from driver 565 "unavailable" or "both".
        """
        if route not in _ROUTES:
            raise ValueError(f"There is no route {route!r:.80}. Choose from: {', '.join(_ROUTES)}.")
        if isinstance(xid, bool) or not isinstance(xid, int) or not 0 < xid < 1 << 32:
            raise ValueError(f"An Xid is a whole number such as 79, not {xid!r:.80}.")
        node, (index, slot) = self._node, self._place
        ids = (-1, -1) if slot < 0 else (self._part.gpu_instance, self._part.compute_instance)
        for event_type in _ROUTES[route]:
            entry = node.xids[node.xid_count % _state.MOST_XIDS]
            entry.gpu, entry.code, entry.event_type = index, xid, event_type
            entry.gpu_instance, entry.compute_instance = ids
            node.xid_count += 1

    def __repr__(self) -> str:
        index, slot = self._place
        place = f"MIG slice {slot} of " * (slot >= 0) + f"NVML GPU {index}"
        memory = f"{format_size(self.memory_used)} of {format_size(self.memory_total)} used"
        return f"<gpuprobe.sim.{type(self).__name__}: {self.name}, {place}, {memory}>"

    def _list_process(
        self,
        pid: int,
        size: int | None,
        name: str | bytes,
        lists: int,
        charge: int,
        late: bool,
        share: int = -1,
    ) -> None:
        node = self._node
        position = node.process_count + node.processes_to_come
        if position >= _state.MOST_PROCESSES:
            raise ValueError(f"The simulator has room for {_state.MOST_PROCESSES} processes.")
        node.processes[position] = _state.Process(
            round(check_amount("A pid", pid)),
            *self._place,
            -1 if size is None else size,
            charge,
            share,
            lists,
            encode(name, _state.COMMAND_SIZE),
        )
        if late:
            node.processes_to_come += 1
        else:
            node.process_count, node.processes_to_come = position + 1, 0

    def _processes(self) -> list[_state.Process]:
        node = self._node
        everyone = node.processes[: node.process_count + node.processes_to_come]
        return [process for process in everyone if (process.gpu, process.slot) == self._place]

    def _sense(self, name: str) -> Any:
        sensor = self._part.sensors[SLOTS[name]]
        if sensor.state != _state.HAS_VALUE:
            return None
        return round(sensor.value) if is_whole(name) else sensor.value

    def _set(self, name: str, value: float | Failing | None) -> None:
        sensor = self._part.sensors[SLOTS[name]]
        if name == "fabric_summary" and not is_number(value):
            value = 0  # The call succeeds, and says by this that there is none.
        if value is None or isinstance(value, Failing):
            sensor.state = value.code if value else _state.ABSENT
            return
        amount = check_amount(name, value)
        if name in _FABRIC:  # One call gives them all.
            for other in (self._part.sensors[SLOTS[each]] for each in _FABRIC):
                other.state = other.state or _state.HAS_VALUE
        # As fine as the driver's finest unit for it, so that it reads back as it is.
        scale = max(wire.scale for wire in SENSORS[name])
        is_rounded = is_whole(name) or scale > 1
        sensor.value = round(amount * scale) / scale if is_rounded else amount
        sensor.state = _state.HAS_VALUE
        for follower, follow in _FOLLOWERS.get(name, {}).items() if self._gpu.is_made_up else ():
            if self._sense(follower) is not None:
                self._set(follower, follow(amount))
