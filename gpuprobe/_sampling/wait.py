"""Waiting until a GPU has room."""

from __future__ import annotations

import time

from .. import _core
from .._catalog import choose_intervals
from .._core import check_seconds
from .._devices.cuda_view import Finder
from .._devices.device import Device
from .._devices.lookup import DeviceLike, find_device
from .._quantities import MemorySize, format_size
from .._waiting import ENDLESS, Deadline
from .._waiting.steps import Steps, finding, run_and_tidy
from ..errors import DriverTimeoutError, WaitTimeoutError
from .values import reading

_MEMORY = ("memory_free", "memory_used", "memory_total")
_MOST_HOLDERS = 10
_PAST_TIMEOUT = 0.2  # Seconds, for the last read and for naming the holders.


class SilentWaitError(WaitTimeoutError, DriverTimeoutError):
    """The time ran out, and the reason is that the driver does not answer."""


def wait_for_memory(
    device: DeviceLike,
    free: float | str,
    timeout: float | None = None,
    *,
    stable_for: float = 0,
    interval: float = 0.02,
) -> int:
    """Wait until a device has free memory. It reserves none: another process may take it first.

    Args:
        device: A device as `gpuprobe.device` takes it.
        free: Bytes, a size such as "40GiB", or a percentage of the total such as "90%".
        timeout: Seconds to wait; by default for ever.
        stable_for: Seconds for which the memory must stay free.
        interval: Seconds between readings.

    Returns:
        The bytes that are free.

    Raises:
        WaitTimeoutError: After `timeout`. It names the processes on the device.
        ValueError: If the device can never have that much free, or `free` is a bare number under
            1 MiB, other than 0.
    """
    steps = waiting_for_memory(device, free, timeout, stable_for, interval, may_block=True)
    return run_and_tidy(steps)


def waiting_for_memory(
    device: DeviceLike,
    free: float | str,
    timeout: float | None,
    stable_for: float,
    interval: float,
    *,
    may_block: bool,
) -> Steps[int]:
    size, stable_for = MemorySize(free), check_seconds("stable_for", stable_for)
    interval = choose_intervals(interval, _MEMORY)[_MEMORY[0]]
    timeout = ENDLESS if timeout is None else check_seconds("timeout", timeout)
    if stable_for and stable_for >= timeout:
        raise ValueError(
            f"The memory cannot stay free for {stable_for} s in {timeout} s. Raise the timeout."
        )
    deadline = Deadline(timeout)
    # Even a timeout of 0 gets one look.
    first_look = Finder(max(timeout, _core.PATIENCE), may_block=may_block)
    try:
        gpu = yield from finding(lambda: find_device(device, first_look))
    except DriverTimeoutError as error:
        raise SilentWaitError(str(error)) from None

    enough_since, looked_at, last_took = None, 0.0, 0.0
    while True:
        asked_at, silence = time.monotonic(), None
        try:
            seconds = (
                max(deadline.left(), _PAST_TIMEOUT) if looked_at else first_look.deadline.left()
            )
            # No time past the timeout goes to a GPU that is already known to hang.
            is_brief = deadline.left() < _core.PATIENCE
            available, used, total = yield from reading(gpu, _MEMORY, seconds, is_brief)
        except DriverTimeoutError as error:
            enough_since, silence = None, error
        else:
            wanted = size.of(total)
            _check_possible(gpu, wanted, min(total, available + used))
            now = time.monotonic()
            # What two reads in a row took is the driver's pace, and no gap.
            pace, last_took = min(now - asked_at, last_took), now - asked_at
            if available < wanted:
                enough_since = None
            elif enough_since is None or now - looked_at > interval + pace + _core.PATIENCE:
                enough_since = now  # Nobody saw what happened in a gap.
            if enough_since and now - enough_since >= stable_for:
                return int(available)
        looked_at = time.monotonic() if silence is None else asked_at
        if not deadline.left():
            break
        yield None, min(deadline.left(), interval)

    lasting = f" for {stable_for:g} s" if stable_for else ""
    missed = f"{size} did not come free{lasting} on {gpu} within {timeout:g} s."
    if silence:
        raise SilentWaitError(f"{missed} {silence}")
    holders = yield from _holders(gpu)
    raise WaitTimeoutError(f"{missed} {format_size(available)} is free{holders}")


def _check_possible(gpu: Device, wanted: int, most: float) -> None:
    if wanted > most:
        raise ValueError(
            f"{format_size(wanted)} can never be free on {gpu}, which has {format_size(most)} "
            f"({most:.0f} bytes) to give. Ask for less."
        )


def _holders(gpu: Device) -> Steps[str]:
    from .._devices.processes import ProcessLists, label, largest_first, listing_error

    lists = ProcessLists([gpu])
    yield lists.readout, _PAST_TIMEOUT
    listed = lists[gpu]
    if listed.status:
        return f". {listing_error(listed.status, gpu)}"
    if not listed.value:
        return ", and the driver lists no process: the holder may be in another container."
    processes = largest_first(listed.value)
    text = ". These hold memory:"
    for process in processes[:_MOST_HOLDERS]:
        used = process.used_memory
        text += f"\n  {label(process)}: {'size unknown' if used is None else format_size(used)}"
    others = len(processes) - _MOST_HOLDERS
    return text + (f"\n  and {others} more" if others > 0 else "")
