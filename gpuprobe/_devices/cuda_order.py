"""Asks libcuda which devices it shows, in a child process so that CUDA never starts in ours.

The child runs this very file, which therefore imports nothing of gpuprobe.
"""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .inventory import Lister

_LIBCUDA = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
_SHOWS_NOTHING = (100, 101)  # CUDA_ERROR_NO_DEVICE and CUDA_ERROR_INVALID_DEVICE
_TIMEOUT = 60


class LibcudaChild:
    """It outlives a caller's timeout, so that the next caller need not start again."""

    def __init__(self, environ: Mapping[str, str], nvml_path: str | None) -> None:
        if not sys.executable or getattr(sys, "frozen", False):
            raise OSError("there is no Python interpreter to start")
        beside_nvml = os.path.join(os.path.dirname(nvml_path or ""), _LIBCUDA)
        library = beside_nvml if os.path.exists(beside_nvml) else _LIBCUDA
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, library],
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._expires = time.monotonic() + _TIMEOUT
        self._lock = threading.Lock()
        self._output: tuple[str, str] | None = None

    def wait(self, seconds: float) -> bool:
        until = time.monotonic() + seconds
        while self._process.poll() is None and (now := time.monotonic()) < self._expires:
            if now >= until:
                return False
            time.sleep(0.002)
        return True

    def answer(self) -> list[str]:
        """The UUIDs, less their `GPU-` or `MIG-`, of the devices that CUDA shows, or OSError."""
        if self._process.poll() is None:
            self._process.kill()
            raise OSError(f"no answer in {_TIMEOUT} s")
        with self._lock:
            listed, complaint = self._output = self._output or self._process.communicate()
        if status := self._process.returncode:
            raise OSError(complaint.strip().rpartition("\n")[2] or f"status {status}")
        return listed.split()


_children: dict[object, LibcudaChild] = {}
_orders: dict[object, list[str] | None] = {}
_locks: dict[int, threading.Lock] = {}


def _shared_child(key: object, nvml_path: str | None) -> LibcudaChild:
    """One for all threads. A forked child cannot wait for its parent's, nor trust its lock."""
    pid = os.getpid()
    with _locks.setdefault(pid, threading.Lock()):
        if (key, pid) not in _children:
            environ = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
            _children[key, pid] = LibcudaChild(environ, nvml_path)
        return _children[key, pid]


def fastest_first(
    uuids: tuple[str, ...], nvml_path: str | None, lister: Lister, models: object
) -> list[str] | None:
    """These UUIDs in CUDA's default order; or None, with a warning. Either answer is kept."""
    key = uuids, nvml_path, models
    if key in _orders:
        return _orders[key]
    try:
        if not all(uuids):
            raise OSError("a GPU does not answer")
        child = _shared_child(key, nvml_path)
        if lister.wait(child.wait):
            listed = [f"GPU-{bare}" for bare in child.answer()]
            if not set(uuids) <= set(listed):
                raise OSError("it does not list every GPU")
            return _orders.setdefault(key, listed)
    except OSError as error:
        _orders[key] = None
        warnings.warn(
            f"This machine has GPUs of different models, and libcuda did not give their order "
            f"({error}). gpuprobe assumes PCI order, which may not be CUDA's. Set "
            "CUDA_DEVICE_ORDER=PCI_BUS_ID, or put UUIDs in CUDA_VISIBLE_DEVICES.",
            RuntimeWarning,
            stacklevel=4,
        )
        return None
    raise lister.timed_out("ask libcuda for the order of GPUs of different models")


def _print_devices(library: str) -> None:
    def check(status: int) -> None:
        if status:
            sys.exit(f"CUDA error {status}")

    cuda = ctypes.CDLL(library)
    if (status := cuda.cuInit(0)) in _SHOWS_NOTHING:
        return
    check(status)
    # Only the newer call gives a MIG slice's own UUID.
    get_uuid = getattr(cuda, "cuDeviceGetUuid_v2", None) or cuda.cuDeviceGetUuid
    count, device, raw = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    check(cuda.cuDeviceGetCount(ctypes.byref(count)))
    for ordinal in range(count.value):
        check(cuda.cuDeviceGet(ctypes.byref(device), ordinal))
        check(get_uuid(raw, device))
        print(uuid.UUID(bytes=raw.raw))


if __name__ == "__main__":
    _print_devices(sys.argv[1])
