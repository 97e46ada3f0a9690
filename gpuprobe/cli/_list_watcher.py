"""The lists of GPUs and of processes for `watch`, kept up to date by a thread."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import Any

from .. import _core
from .._devices.cuda_view import Finder
from .._devices.device import Device, known_uuid
from .._devices.lookup import Devices
from .._machine.overview import shown_devices
from .._machine.processes import Processes
from .._machine.rows import Row
from .._threads import start_thread
from .._waiting import Deadline
from ..errors import GpuProbeError

_LONGEST_LIST = 1  # Seconds.


class ListWatcher:
    """`rows` has the processes of the devices that it was given. `devices` is the newest list."""

    def __init__(self, shown: dict[Device, int | None], which: Devices, interval: float) -> None:
        self._shown, self._which, self._interval = shown, which, interval
        self._has_rows, self._is_closed = threading.Event(), threading.Event()
        self.devices = shown
        self.rows: list[dict[str, Any]] = []

    def start(self) -> None:
        start_thread(threading.Thread(target=self._keep_reading, daemon=True))
        self._has_rows.wait(2 * _LONGEST_LIST)

    def close(self) -> None:
        self._is_closed.set()

    def _keep_reading(self) -> None:
        self._read_processes()
        self._has_rows.set()
        while not self._is_closed.wait(self._interval):
            self._read_processes()
            with suppress(GpuProbeError):  # The table says what is wrong.
                self.devices = shown_devices(Finder(_LONGEST_LIST), self._which) or self.devices

    def _read_processes(self) -> None:
        rows = [*map(Row, self._shown)]
        Processes([*self._shown]).add_to(rows, Deadline(_LONGEST_LIST))
        self.rows = [
            {
                "cuda_ordinal": ordinal,
                "nvml_index": _core.last_index(gpu),
                "uuid": known_uuid(gpu),
                "parent": gpu.parent and known_uuid(gpu.parent),
                **row.values,
            }
            for (gpu, ordinal), row in zip(self._shown.items(), rows, strict=True)
        ]
