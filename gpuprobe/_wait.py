"""Waiting until a GPU has room."""

from __future__ import annotations

import time

from . import _lookup
from ._processes import process_name
from ._quantities import check_seconds, format_size, parse_size
from ._sampler import Sampler
from .errors import GpuProbeError, WaitTimeoutError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    from ._device import Device

    T = TypeVar("T")

_MOST_HOLDERS = 10
_SILENT = "The driver is not answering."


def wait_for_memory(
    device: _lookup.DeviceLike,
    free: float | str,
    timeout: float | None = None,
    *,
    stable_for: float = 0,
    interval: float = 0.02,
) -> int:
    """Wait until `free` bytes (or "40GiB") have been free for `stable_for` seconds.

    Returns the bytes that are free. After `timeout` seconds it raises a TimeoutError that names the
    processes on the device. It reserves nothing: another process may take the memory first.
    """
    wanted, stable_for = parse_size(free), check_seconds("stable_for", stable_for)
    patience = float("inf") if timeout is None else check_seconds("timeout", timeout)
    if stable_for and stable_for >= patience:
        raise ValueError(
            f"The memory cannot stay free for {stable_for} s in {timeout} s. Raise the timeout."
        )
    deadline = time.monotonic() + patience
    if str(device) == "cuda":  # torch's current device belongs to the calling thread.
        device = _lookup.started_torch_device() or 0
    # Starting a healthy driver can take seconds, so even a short timeout leaves time for that.
    gpu = _within(max(patience, 5), lambda: _lookup.device(device))
    if gpu is None:
        raise WaitTimeoutError(f"Cannot list the GPUs in time. {_SILENT}")

    sampler = Sampler(
        ("memory_free", "memory_used", "memory_total"), interval, devices=gpu, capacity=1000
    )
    sampler.start(timeout=max(min(patience, 5), 1))
    try:
        enough_since, available, before = None, 0, 0.0
        while True:
            history = sampler.history(new=True)
            for at, (now_free,), (used,), (total,) in zip(*history.values(), strict=True):
                if now_free != now_free:
                    raise sampler.stats().last_error[gpu] or GpuProbeError(f"{gpu} gave no memory.")
                _check_possible(gpu, wanted, min(total, now_free + used))
                available = int(now_free)
                if at - before > 2 * interval + 0.5:  # Nobody saw what happened in between.
                    enough_since = None
                enough_since, before = None if available < wanted else enough_since or at, at
            if enough_since and len(history["time"]) and at - enough_since >= stable_for:
                return available
            if (left := deadline - time.monotonic()) <= 0:
                break
            time.sleep(min(left, interval))

        lasting = f" for {stable_for:g} s" if stable_for else ""
        found = None if sampler.stats().stale else _within(2, lambda: _holders(gpu, available))
        raise WaitTimeoutError(
            f"{format_size(wanted)} did not come free{lasting} on {gpu} within {timeout:g} s. "
            f"{found or _SILENT}"
        )
    finally:
        sampler.stop(timeout=0.1)


def _check_possible(gpu: Device, wanted: int, most: float) -> None:
    if wanted > most:
        raise ValueError(
            f"{format_size(wanted)} can never be free on {gpu}, which has {format_size(most)} "
            f"({most:.0f} bytes) to give. Ask for less."
        )


def _within(seconds: float, ask_driver: Callable[[], T]) -> T | None:
    """On another thread, so that a driver which hangs delays neither Ctrl-C nor the timeout."""
    import threading
    from concurrent import futures

    answer: futures.Future[T] = futures.Future()

    def ask() -> None:
        try:
            answer.set_result(ask_driver())
        except Exception as error:
            answer.set_exception(error)

    thread = threading.Thread(target=ask, daemon=True)  # An executor's would hold up the exit.
    thread.start()
    thread.join(min(seconds, threading.TIMEOUT_MAX))
    return answer.result() if answer.done() else None


def _holders(gpu: Device, available: int) -> str:
    text = f"{format_size(available)} is free"
    try:
        processes = sorted(gpu.processes(), key=lambda process: -(process.used_memory or 0))
    except GpuProbeError as error:
        return f"{text}. {error}"
    if not processes:
        return f"{text}, and the driver lists no process: the holder may be in another container."
    text += ". These hold memory:"
    for pid, used in processes[:_MOST_HOLDERS]:
        name = process_name(pid)
        size = "size unknown" if used is None else format_size(used)
        text += f"\n  pid {pid}{f' ({name!r})' if name else ''}: {size}"
    others = len(processes) - _MOST_HOLDERS
    return text + (f"\n  and {others} more" if others > 0 else "")
