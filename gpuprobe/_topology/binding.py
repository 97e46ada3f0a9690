"""Moving a process's threads to the CPUs that are near its GPU."""

from __future__ import annotations

import os
from contextlib import suppress

from .. import _core
from .._devices.cuda_view import Finder
from .._devices.lookup import Devices, choose_devices
from .._devices.placement import NEAR, Placement
from .._devices.sysfs import format_cpus
from ..errors import DeviceNotFoundError, GpuProbeError

Cpus = frozenset[int]

_TIMEOUT = 5  # Seconds.
# The last binding, and what the threads had before it. Without it we would take our own binding
# for the user's, and could never move them to another GPU.
_before: dict[Cpus, Cpus] = {}


class _CannotBind(Exception):
    pass


def bind_cpus(device: Devices = 0) -> frozenset[int]:
    """Bind this process to the CPUs that are near a GPU, of those that it may use.

    Every thread is moved, except one that has been pinned to fewer CPUs than the others. Threads
    and processes that start later inherit the binding.

    Args:
        device: A device as `gpuprobe.device` takes it, or a list, for the CPUs near any of them.

    Returns:
        The CPUs that it bound to. If it changed nothing this is empty, and the logger "gpuprobe"
        has a warning that says why.

    Raises:
        DeviceNotFoundError: If there is no such device.
    """
    try:
        return _bind(_near(device))
    except DeviceNotFoundError:
        raise
    except (_CannotBind, GpuProbeError, OSError) as error:
        import logging  # It is slow to import.

        logging.getLogger("gpuprobe").warning("Not binding to CPUs. %s", error)
        return frozenset()
    finally:
        _core.dismiss_idle_threads()  # Python warns of a fork beside a thread.


def _near(devices: Devices) -> Cpus:
    finder = Finder(_TIMEOUT)
    gpus = choose_devices(devices, finder)
    placement = Placement(gpus, NEAR)
    placement.facts.readout.wait(max(finder.deadline.left(), _core.PATIENCE))
    near: Cpus = frozenset()
    for gpu in gpus:
        if not (cpus := placement.cpus(gpu)):
            raise _CannotBind(placement.why_no_cpus(gpu))
        near |= cpus
    if not near:
        raise _CannotBind("There is no GPU to be near.")
    return near


def _bind(near: Cpus) -> Cpus:
    threads = _threads()
    allowed = frozenset().union(*threads.values())
    if not (wanted := near & allowed):
        raise _CannotBind(
            f"CPUs {format_cpus(near)} are near the GPU, and this process may use only "
            f"{format_cpus(allowed)}. Give the job CPUs of the GPU's socket."
        )
    if allowed not in threads.values():
        raise _CannotBind("Every thread is pinned already.")
    # A thread that was not yet moved may have started another meanwhile.
    moved: set[int] = set()
    for _ in range(8):
        if not (free := {tid for tid, cpus in threads.items() if cpus == allowed} - moved):
            break
        for tid in free:
            with suppress(ProcessLookupError):
                os.sched_setaffinity(tid, wanted)
        moved |= free
        threads = _threads()
    _before.clear()
    _before[wanted] = allowed
    return wanted


def _threads() -> dict[int, Cpus]:
    """The CPUs that each would have if we had not bound it."""
    found = {}
    for tid in map(int, os.listdir("/proc/self/task")):
        with suppress(ProcessLookupError):
            cpus = frozenset(os.sched_getaffinity(tid))
            found[tid] = _before.get(cpus, cpus)
    return found
