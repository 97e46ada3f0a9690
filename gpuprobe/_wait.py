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
    from ._device import Device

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
    if stable_for > patience:
        raise ValueError(
            f"The memory cannot stay free for {stable_for} s in {timeout} s. Raise the timeout."
        )
    deadline, gpu = time.monotonic() + patience, _lookup.device(device)

    # The sampler asks the driver, so that one that hangs delays neither Ctrl-C nor the timeout.
    sampler = Sampler(
        ("memory_free", "memory_used", "memory_total"), interval, devices=gpu, capacity=1000
    )
    sampler.start(timeout=max(min(patience, 5), 1))
    try:
        enough_since, available = None, 0
        while True:
            history = sampler.history(new=True)
            for at, (now_free,), (used,), (total,) in zip(*history.values(), strict=True):
                if now_free != now_free:
                    raise sampler.stats().last_error[gpu] or GpuProbeError(f"{gpu} gave no memory.")
                _check_possible(gpu, wanted, min(total, now_free + used))
                available = int(now_free)
                enough_since = None if available < wanted else enough_since or at
            if enough_since and len(history["time"]) and at - enough_since >= stable_for:
                return available
            if (left := deadline - time.monotonic()) <= 0:
                break
            time.sleep(min(left, interval))

        lasting = f" for {stable_for:g} s" if stable_for else ""
        raise WaitTimeoutError(
            f"{format_size(wanted)} did not come free{lasting} on {gpu} within {timeout:g} s. "
            + (_SILENT if sampler.stats().stale else _explain(gpu, available))
        )
    finally:
        sampler.stop(timeout=0.1)


def _check_possible(gpu: Device, wanted: int, most: float) -> None:
    if wanted > most:
        raise ValueError(
            f"{format_size(wanted)} can never be free on {gpu}, which has {format_size(most)} "
            f"({most:.0f} bytes) to give. Ask for less."
        )


def _explain(gpu: Device, available: int) -> str:
    """On another thread, since the driver may hang in this call too."""
    import threading

    texts = [_SILENT]
    thread = threading.Thread(target=lambda: texts.append(_holders(gpu, available)), daemon=True)
    thread.start()
    thread.join(2)
    return texts[-1]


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
