"""Xids, the driver's reports of errors, as they come."""

from __future__ import annotations

import atexit
import time
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING
from weakref import ref

from .. import _core
from .._core import check_seconds
from .._devices.cuda_view import Finder
from .._devices.device import Device, known_uuid
from .._devices.lookup import Devices
from .._devices.selection import PerDevice, select, wholes_of
from .._waiting import Deadline
from ..errors import GpuProbeError
from .xids import ADVICE, Action, action_for

_ANY = 2**32 - 1  # In place of a MIG instance's id.
_MOST_KEPT = 1_000_000


@dataclass(init=False)  # Released pickles call it with no arguments, which SimpleNamespace allows.
class Event(SimpleNamespace):
    """An Xid. `time` is when it arrived, on the clock of time.time().

    `action` is "none", "restart_job", "reset_gpu", "reboot" or "investigate". `device` is a MIG
    slice only where the Xid is of that slice alone.
    """

    device: Device
    nvml_index: int | None
    xid: int
    action: Action
    time: float

    def to_dict(self) -> dict[str, object]:
        """Strict JSON. It does not ask the driver."""
        identity = {"nvml_index": self.nvml_index, "uuid": known_uuid(self.device)}
        return {"time": self.time, **identity, "xid": self.xid, "action": self.action}

    def __str__(self) -> str:
        return f"Xid {self.xid} on {self.device}. {ADVICE[self.action]}"


class Events:
    """Listens for Xids, from now until `close` or the end of a `with` block.

    A MIG slice hears its parent's Xids too. From driver 565 an Xid can come by two routes, and is
    then given once.

    Args:
        devices: Devices as `gpuprobe.device` takes them; by default the visible ones.
        capacity: How many untaken events it keeps. Older ones are counted in `dropped`.
        timeout: Seconds to wait for the GPUs. One that cannot be heard by then is named in
            `errors`, and tried again.
    """

    _STEP = 0.1  # The length of one wait in the driver, and so the longest that closing takes.

    def __init__(
        self, devices: Devices = None, *, capacity: int = 1024, timeout: float = 5
    ) -> None:
        if type(capacity) is not int or not 1 <= capacity <= _MOST_KEPT:
            raise ValueError(
                f"The capacity is from 1 to {_MOST_KEPT} events, not {capacity!r:.80}."
            )
        finder = Finder(timeout)
        self._selection = select(devices, finder)
        self.devices = self._selection.devices
        self._wholes = wholes_of(self.devices)
        self._instances = _instances_of(self.devices, finder)
        self._is_closed = False
        self._queue = _core.XidQueue(self._wholes, capacity, self._STEP)
        _listening.add(ref(self, _listening.discard))
        self._queue.wait_until_listening(finder.deadline.left())

    def get(self, timeout: float | None = None) -> Event | None:
        """Take the oldest event.

        Args:
            timeout: Seconds to wait for one; by default for ever.

        Returns:
            The event; or None after `timeout`, or once this is closed and has no more.
        """
        deadline = Deadline(timeout)
        self._check_process()
        while True:
            has_news = self._queue.wait_for_xid(deadline.left())
            if xid := self._queue.take():
                if device := self._subject(xid):
                    where = {"device": device, "nvml_index": _core.last_index(device)}
                    return Event(**where, xid=xid.code, action=action_for(xid.code), time=xid.time)
            elif not has_news or self._is_closed:
                return None

    def __iter__(self) -> Iterator[Event]:
        """Waits for each event, and ends when this is closed."""
        return iter(self.get, None)

    @property
    def dropped(self) -> int:
        """How many events were pushed out of the full queue."""
        return self._queue.dropped()

    @property
    def errors(self) -> PerDevice[GpuProbeError | None]:
        """None, or why the device's Xids cannot be heard now."""
        self._check_process()
        statuses = dict(zip(self._wholes, self._queue.statuses(), strict=True))
        found = ((gpu, statuses[gpu.parent or gpu]) for gpu in self.devices)
        return PerDevice(
            self._selection,
            (_core.make_error(s, "listen for the Xids", gpu) if s else None for gpu, s in found),
        )

    def close(self, timeout: float = 1) -> None:
        """Stop listening. The events that have come can still be taken.

        Args:
            timeout: Seconds to wait for those that the driver has queued.
        """
        timeout, self._is_closed = check_seconds("timeout", timeout), True
        self._queue.close()
        self._queue.wait_until_closed(timeout)

    def __enter__(self) -> Events:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._is_closed else "listening"
        return f"<gpuprobe.Events, {state}: {', '.join(self._selection.names)}>"

    def _close_anyway(self, error: BaseException) -> None:
        if not isinstance(error, TypeError | ValueError):
            self._is_closed = True
            self._queue.close()

    if not TYPE_CHECKING:
        close = _core.undone_on_error(close, _close_anyway)
        __exit__ = _core.undone_on_error(__exit__, _close_anyway)

    def _check_process(self) -> None:
        if self._queue.is_inherited():
            raise GpuProbeError("These Events were made before a fork. Make new ones in the child.")

    def _subject(self, xid: _core._Xid) -> Device | None:
        """None for an Xid of a MIG slice that was not asked about."""
        whole = self._wholes[xid.position]
        if xid.gpu_instance == _ANY:
            return whole
        for device, (gpu_instance, compute_instance) in self._instances.items():
            is_its_own = xid.compute_instance in (compute_instance, _ANY)
            if device.parent == whole and gpu_instance == xid.gpu_instance and is_its_own:
                return device
        return whole if whole in self.devices else None


def _instances_of(devices: tuple[Device, ...], finder: Finder) -> dict[Device, tuple[int, int]]:
    """The GPU instance and the compute instance of each MIG slice."""
    if not any(device.parent for device in devices):
        return {}
    machine = finder.inventory([known_uuid(device) or "" for device in devices])
    return {
        device: (part.gpu_instance, part.compute_instance)
        for gpu in machine.listing.gpus
        for part in gpu.slices
        if (device := machine.by_place[gpu.index, part.slot]) in devices
    }


_listening: set[ref[Events]] = set()


@atexit.register
def _close_all() -> None:
    """A thread should not be inside the driver while the process takes that apart."""
    everyone = [events for known in list(_listening) if (events := known())]
    end = time.monotonic() + 1
    for events in everyone:
        events.close(0)
    for events in everyone:
        events.close(max(0, end - time.monotonic()))
