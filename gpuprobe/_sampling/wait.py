"""Waiting until GPUs have room."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast, overload

from .. import _core
from .._catalog import choose_intervals, plan_for
from .._core import check_seconds
from .._devices.cuda_view import Finder
from .._devices.device import Device
from .._devices.lookup import DeviceLike, find_device
from .._devices.selection import PerDevice, Selection
from .._quantities import MemorySize, format_size
from .._waiting import ENDLESS, Deadline
from .._waiting.steps import Steps, finding, run_and_tidy
from ..errors import DriverTimeoutError, WaitTimeoutError

_MEMORY = ("memory_free", "memory_used", "memory_total")
_MOST_HOLDERS = 10
_PAST_TIMEOUT = 0.2  # Seconds, for the last read and for naming the holders.


class SilentWaitError(WaitTimeoutError, DriverTimeoutError):
    """The time ran out, and the reason is that the driver does not answer."""


class _Look(NamedTuple):
    """Each device is in `free` or in `silent`."""

    free: dict[Device, int]
    short: list[Device]
    silent: dict[Device, DriverTimeoutError]


@overload
def wait_for_memory(  # type: ignore[overload-overlap]  # A str is iterable too.
    device: DeviceLike,
    free: float | str,
    timeout: float | None = None,
    *,
    stable_for: float = 0,
    interval: float = 0.02,
) -> int: ...
@overload
def wait_for_memory(
    device: Iterable[DeviceLike],
    free: float | str,
    timeout: float | None = None,
    *,
    stable_for: float = 0,
    interval: float = 0.02,
) -> PerDevice[int]: ...
def wait_for_memory(
    device: DeviceLike | Iterable[DeviceLike],
    free: float | str,
    timeout: float | None = None,
    *,
    stable_for: float = 0,
    interval: float = 0.02,
) -> int | PerDevice[int]:
    """Wait until devices have free memory. It reserves none: another process may take it first.

    Args:
        device: A device as `gpuprobe.device` takes it, or a list of them, which must all have the
            memory at the same time.
        free: For each device: bytes, a size such as "40GiB", or a percentage of its total such as
            "90%".
        timeout: Seconds to wait; by default for ever. It may take 0.4 s more, for a last look and
            to name the holders.
        stable_for: Seconds for which the memory must stay free.
        interval: Seconds between readings.

    Returns:
        The bytes that are free. For a list, they are by device.

    Raises:
        WaitTimeoutError: After `timeout`. It names the devices that are short, and their processes.
        ValueError: If a device can never have that much free, or `free` is a bare number under
            1 MiB, other than 0.
    """
    steps = waiting_for_memory(device, free, timeout, stable_for, interval, may_block=True)
    return run_and_tidy(steps)


def waiting_for_memory(
    device: DeviceLike | Iterable[DeviceLike],
    free: float | str,
    timeout: float | None,
    stable_for: float,
    interval: float,
    *,
    may_block: bool,
) -> Steps[int | PerDevice[int]]:
    size, stable_for = MemorySize(free), check_seconds("stable_for", stable_for)
    interval = choose_intervals(interval, _MEMORY)[_MEMORY[0]]
    timeout = ENDLESS if timeout is None else check_seconds("timeout", timeout)
    if stable_for and stable_for >= timeout:
        raise ValueError(
            f"The memory cannot stay free for {stable_for} s in {timeout} s. Raise the timeout."
        )
    # An array or a tensor of no dimensions is one ordinal, though it has __iter__.
    is_scalar = isinstance(device, str) or getattr(device, "ndim", None) == 0
    is_list = isinstance(device, Iterable) and not is_scalar
    named = list(cast("Iterable[DeviceLike]", device if is_list else [device]))
    if not named:
        raise ValueError("No device was given. For all the visible ones, give gpuprobe.devices().")
    deadline = Deadline(timeout)
    # Even a timeout of 0 gets one look.
    first_look = Finder(max(timeout, _core.PATIENCE), may_block=may_block)
    try:
        found = yield from finding(lambda: [find_device(each, first_look) for each in named])
    except DriverTimeoutError as error:
        raise SilentWaitError(str(error)) from None
    gpus = tuple(dict.fromkeys(found))

    enough_since, looked_at, last_took = None, 0.0, 0.0
    last_short = list(gpus)
    while True:
        asked_at = time.monotonic()
        seconds = max(deadline.left(), _PAST_TIMEOUT) if looked_at else first_look.deadline.left()
        # No time past the timeout goes to a GPU that is already known to hang.
        look = yield from _looking(gpus, size, seconds, deadline.left() < _core.PATIENCE)
        now, last_short = time.monotonic(), look.short or last_short
        if look.silent:
            enough_since = None
        else:
            # What two reads in a row took is the driver's pace, and no gap.
            pace, last_took = min(now - asked_at, last_took), now - asked_at
            if look.short:
                enough_since = None
            elif enough_since is None or now - looked_at > interval + pace + _core.PATIENCE:
                enough_since = now  # Nobody saw what happened in a gap.
            if enough_since and now - enough_since >= stable_for:
                if not is_list:
                    return look.free[gpus[0]]
                return PerDevice(Selection(gpus, first_look.numbering()), look.free.values())
        looked_at = asked_at if look.silent else now
        if not deadline.left():
            break
        yield None, min(deadline.left(), interval)

    # If all have the room but have not had it for long enough, those that got it last are named.
    short = look.short if look.silent else last_short
    holders = yield from _holders(short)
    lasting = f" for {stable_for:g} s" if stable_for else ""
    reasons = {gpu: f"{format_size(look.free[gpu])} is free{holders[gpu]}" for gpu in short}
    reasons |= {gpu: str(error) for gpu, error in look.silent.items()}
    raise (SilentWaitError if look.silent else WaitTimeoutError)(
        "\n".join(
            f"{size} did not come free{lasting} on {gpu} within {timeout:g} s. {reason}"
            for gpu, reason in reasons.items()
        )
    )


def _looking(
    gpus: tuple[Device, ...], size: MemorySize, seconds: float, skips_hung: bool
) -> Steps[_Look]:
    readout = plan_for(_MEMORY)[1].post(gpus, skips_hung=skips_hung)
    yield readout, seconds
    look = _Look({}, [], {})
    for gpu, answers in zip(gpus, readout.answers(), strict=True):
        if status := next(filter(None, answers.statuses), 0):
            error = _core.make_error(status, f"read {_MEMORY[answers.statuses.index(status)]}", gpu)
            if not isinstance(error, DriverTimeoutError):
                raise error
            look.silent[gpu] = error
            continue
        free, used, total = answers.values
        _check_possible(gpu, size.of(total), min(total, free + used))
        look.free[gpu] = int(free)
        if free < size.of(total):
            look.short.append(gpu)
    return look


def _check_possible(gpu: Device, wanted: int, most: float) -> None:
    if wanted > most:
        raise ValueError(
            f"{format_size(wanted)} can never be free on {gpu}, which has {format_size(most)} "
            f"({most:.0f} bytes) to give. Ask for less."
        )


def _holders(gpus: Sequence[Device]) -> Steps[dict[Device, str]]:
    from .._devices.processes import ProcessLists

    if not gpus:
        return {}
    lists = ProcessLists(gpus)
    yield lists.readout, _PAST_TIMEOUT
    return {gpu: _describe_holders(gpu, lists[gpu]) for gpu in gpus}


def _describe_holders(gpu: Device, listed: _core._Outcome[list[_core._NamedProcess]]) -> str:
    from .._devices.processes import label, largest_first, listing_error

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
