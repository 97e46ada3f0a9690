"""Claims on GPUs, which hold against every other claim on the host, with no daemon.

range_locks.py is the kernel's locks. ledger.py keeps holds and waiters in them, in the layouts of
lock_records.py and wait_queue.py. conditions.py asks the driver, search.py waits, choosing.py
decides, and block.py is the `with` block. async_block.py is that of asyncio, whose claims take
turns (turns.py) and whose bookings share a record (joint_ledger.py).
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._devices.lookup import Devices

if TYPE_CHECKING:
    from .block import Claim


def claim(
    count: int = 1,
    free: float | str | None = None,
    *,
    share: bool = False,
    nvlink: bool = False,
    devices: Devices = None,
    timeout: float | None = None,
) -> Claim:
    """Wait for GPUs, and hold them against other claims for the length of a `with` block.

    A child forked in C, with no exec, keeps the claim if its parent dies inside the block.

    Args:
        count: How many GPUs.
        free: What each must have free: bytes, a size such as "20GiB", or a percentage of its total
            such as "90%". Without it, no other process may be computing on them.
        share: Book only that much of each, and leave the rest to other bookings.
        nvlink: Wait for GPUs of which every pair shares NVLink. Without it they are preferred.
        devices: Those to choose from; by default the visible ones.
        timeout: Seconds to wait; by default for ever.

    Returns:
        A context manager that gives the list of devices.

    Raises:
        WaitTimeoutError: On entering, after `timeout`. It names the holders.
        ValueError: If the machine can never meet the claim, or `free` is a bare number under
            1 MiB, other than 0.
    """
    from .block import Claim  # A program that never claims imports this module too.
    from .request import Request

    return Claim(Request(count, free, share, devices, timeout, nvlink))
