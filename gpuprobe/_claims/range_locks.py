"""Memory shared by a host's processes, made of nothing but the kernel's locks on a folder.

Anybody who can open a folder can take shared locks on byte ranges of it, and can ask the kernel
which ranges others have locked. Where a range starts, and how long it is, are the data. So there
is no file to go stale, to be swapped for a link or to be kept from another user. A shared lock
never waits, so a stopped process holds nobody up, and the kernel wipes out a dead one's.

The locks are those of an open file description. Unlike POSIX's own, they keep two claims of one
process apart, and do not fall when other code closes the same folder.

All releases on a host must agree on the layout, here and in lock_records.py and wait_queue.py.
"""

from __future__ import annotations

import os
import struct
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import suppress

from ..errors import AccessError, GpuProbeError, NotSupportedError

try:
    import fcntl
except ImportError:
    HAS_LOCKS = False
else:
    HAS_LOCKS = hasattr(fcntl, "F_OFD_GETLK")

FOLDER_VARIABLE = "GPUPROBE_CLAIMS"
# It is root's, so no user can remove it or put something else in its place. PrivateTmp leaves it
# alone, and containers with --ipc=host share it.
_USUAL_FOLDER = "/dev/shm"

ROW = 1 << 38  # The offsets that belong to one name.
_ROWS = (1 << 25) - 1  # The end of one more would not fit in an offset.
_FLOCK = struct.Struct("hhqqi0q")  # type, whence, start, length, pid

_open_locks: set[RangeLocks] = set()
# Held while a descriptor is open but not in _open_locks, and to change another thread's locks.
no_fork = threading.RLock()


def folder() -> str:
    return os.path.abspath(os.environ.get(FOLDER_VARIABLE) or os.path.realpath(_USUAL_FOLDER))


class RangeLocks:
    """One claim's locks. It reads everybody's but its own."""

    def __init__(self, *, create: bool, path: str | None = None) -> None:
        if not HAS_LOCKS:
            raise NotSupportedError(
                f"Claims need Linux's file locks, which {sys.platform} lacks. To wait for room "
                "without reserving it, use gpuprobe.wait_for_memory."
            )
        self.path = path or folder()
        with no_fork:
            self.descriptor = _open_folder(self.path, create)
            _open_locks.add(self)
        with suppress(OSError):  # systemd-tmpfiles spares a folder that has this other lock.
            fcntl.flock(self.descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)

    @property
    def is_open(self) -> bool:
        return self in _open_locks

    def close(self) -> None:
        with no_fork:
            if self.is_open:
                # Closing alone would leave the locks to any child that has the descriptor too.
                with suppress(GpuProbeError):
                    self._control(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, 0, 0)
                self._abandon()

    def is_current(self) -> bool:
        """False once the folder has been removed or replaced, since newcomers then miss it."""
        try:
            return os.path.samestat(os.fstat(self.descriptor), os.lstat(self.path))
        except OSError:
            return False

    def lock(self, start: int, end: int) -> None:
        self._control(fcntl.F_OFD_SETLK, fcntl.F_RDLCK, start, end - start)

    def unlock(self, start: int, end: int) -> None:
        if start < end:  # To the kernel, a length of 0 means all the rest.
            self._control(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, start, end - start)

    def relock(self, start: int, end: int, within: tuple[int, int]) -> None:
        """Makes this our only lock `within` those bounds, with no moment at which there is none."""
        self.lock(start, end)
        self.unlock(within[0], start)
        self.unlock(end, within[1])

    def scan(self, start: int, end: int, cell: int) -> Iterator[tuple[int, int]]:
        """The start and length of one lock in each cell that has any, in no order.

        It misses no cell that is locked from the start of the scan to its end.
        """
        gaps = [(start, end)]
        while gaps:
            start, end = gaps.pop()
            if start >= end:
                continue
            answer = self._control(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, end - start)
            kind, _, found, length, _ = answer
            if kind == fcntl.F_UNLCK:
                continue
            edge = found - found % cell
            if not found < found + length <= edge + cell:  # It may hide any number of ours.
                raise GpuProbeError(
                    f"Cannot read the claims in {self.path}: another program has locked that "
                    f"folder. Find it with `lsof`, or have all set {FOLDER_VARIABLE} to another."
                )
            yield found, length
            gaps += [(edge + cell, end), (start, edge)]

    def _control(self, command: int, kind: int, start: int, length: int) -> tuple[int, ...]:
        question = _FLOCK.pack(kind, os.SEEK_SET, start, length, 0)
        try:
            return _FLOCK.unpack(fcntl.fcntl(self.descriptor, command, question))
        except OSError as error:
            raise GpuProbeError(
                f"Cannot lock {self.path} for claims: {error.strerror}. Set {FOLDER_VARIABLE} to "
                "a folder on a local file system."
            ) from None

    def _abandon(self) -> None:
        _open_locks.remove(self)
        descriptor, self.descriptor = self.descriptor, -1
        with suppress(OSError):
            os.close(descriptor)


def start_of(row: str) -> int:
    return zlib.crc32(row.encode(errors="replace")) % _ROWS * ROW


def _open_folder(path: str, create: bool) -> int:
    try:
        if create:
            _make_folder(path)
        return _open(path)
    except OSError as error:
        kind = AccessError if isinstance(error, PermissionError) else GpuProbeError
        cause = "it is a link, which is not followed" if os.path.islink(path) else error.strerror
        raise kind(
            f"Cannot keep claims in {path}: {cause}. Set {FOLDER_VARIABLE} to a folder that "
            "everybody who shares these GPUs can read."
        ) from None


def _open(path: str) -> int:
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)


def _make_folder(path: str) -> None:
    if os.path.lexists(path):
        return
    _make_folder(os.path.dirname(path))
    with suppress(FileExistsError):
        os.mkdir(path)
        descriptor = _open(path)
        with suppress(OSError):
            os.fchmod(descriptor, 0o755)  # Whatever the umask, others must read it.
        os.close(descriptor)


def _after_fork_in_child() -> None:
    """A claim ends with its process, so a child must not keep the descriptor."""
    for locks in [*_open_locks]:
        locks._abandon()
    no_fork.release()


if HAS_LOCKS:
    os.register_at_fork(
        before=no_fork.acquire,
        after_in_parent=no_fork.release,
        after_in_child=_after_fork_in_child,
    )
