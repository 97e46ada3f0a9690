"""Asks libcuda which devices it shows, in a child process so that CUDA never starts in ours.

The child runs this very file, which therefore imports nothing of gpuprobe.
"""

from __future__ import annotations

import ctypes
import functools
import os
import subprocess
import sys
import uuid
import warnings
from collections.abc import Mapping

_LIBCUDA = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
_SHOWS_NOTHING = (100, 101)  # CUDA_ERROR_NO_DEVICE and CUDA_ERROR_INVALID_DEVICE
_TIMEOUT = 60


def ask_libcuda(environ: Mapping[str, str], nvml_path: str | None) -> list[str]:
    """The UUIDs, less their `GPU-` or `MIG-`, of the devices that CUDA shows under `environ`.

    Raises OSError where it cannot be asked.
    """
    if not sys.executable or getattr(sys, "frozen", False):
        raise OSError("there is no Python interpreter to start")
    beside_nvml = os.path.join(os.path.dirname(nvml_path or ""), _LIBCUDA)
    library = beside_nvml if os.path.exists(beside_nvml) else _LIBCUDA
    command = [sys.executable, "-I", "-S", __file__, library]
    try:
        child = subprocess.run(
            command, env=environ, capture_output=True, text=True, timeout=_TIMEOUT, input=""
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"no answer in {_TIMEOUT} s") from None
    if child.returncode:
        raise OSError(child.stderr.strip().rpartition("\n")[2] or f"status {child.returncode}")
    return child.stdout.split()


@functools.cache
def fastest_first(uuids: tuple[str, ...], nvml_path: str | None) -> list[str] | None:
    """These UUIDs in CUDA's default order; or None, with a warning. Either answer is kept."""
    environ = dict(os.environ)
    environ.pop("CUDA_VISIBLE_DEVICES", None)
    try:
        listed = [f"GPU-{bare}" for bare in ask_libcuda(environ, nvml_path)]
        if set(uuids) <= set(listed):
            return listed
        reason = "it does not list every GPU"
    except OSError as error:
        reason = str(error)
    warnings.warn(
        f"This machine has GPUs of different models, and libcuda did not give their order "
        f"({reason}). gpuprobe assumes PCI order, which may not be CUDA's. Set "
        "CUDA_DEVICE_ORDER=PCI_BUS_ID, or put UUIDs in CUDA_VISIBLE_DEVICES.",
        RuntimeWarning,
        stacklevel=4,
    )
    return None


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
