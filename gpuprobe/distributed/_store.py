"""Where workers meet: a shared directory, or a torch.distributed Store."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from ..errors import GpuProbeError

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Store

StoreLike: TypeAlias = "str | os.PathLike[str] | Store | None"


class GroupStore(Protocol):
    """One group's part of a store. Tickets count from 1, across all the runs that use it."""

    def take_ticket(self) -> int: ...
    def last_ticket(self) -> int: ...
    def read(self, key: str) -> bytes | None: ...
    def write(self, key: str, value: str) -> None: ...
    def leave(self, group: int, size: int, is_first: bool) -> None: ...


def open_group_store(store: StoreLike, *names: str) -> GroupStore:
    for name in names:
        if not isinstance(name, str) or not name:
            raise ValueError(
                f"The names of a worker type, an experiment and a trial are text, not {name!r:.80}."
            )
    # One word that no name can lead out of. The digest keeps names apart that read alike here.
    readable = re.sub(r"[^A-Za-z0-9]+", "-", " ".join(names))[:100]
    prefix = f"gpuprobe-{readable}-{hashlib.sha256(json.dumps(names).encode()).hexdigest()[:12]}"

    where: Any = os.environ.get("GPUPROBE_RENDEZVOUS", "") if store is None else store
    if where == "":
        raise GpuProbeError(
            "The workers have nowhere to meet. Pass store=, or set GPUPROBE_RENDEZVOUS to a "
            "directory that they all share."
        )
    if isinstance(where, str | os.PathLike):
        return _Directory(Path(where, prefix))
    if not all(hasattr(where, method) for method in ("add", "check", "get", "set")):
        raise TypeError(f"A store is a directory or a torch.distributed Store, not {store!r:.80}.")
    return _TorchStore(where, prefix)


class _Directory:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._last = max(
                (int(name) for name in os.listdir(folder) if name.isdecimal()), default=0
            )
        except OSError as error:
            raise self._unusable(error) from None

    def take_ticket(self) -> int:
        while True:
            ticket = self.last_ticket() + 1
            try:
                (self._folder / str(ticket)).touch(exist_ok=False)
            except FileExistsError:
                self._last = ticket
            except OSError as error:
                raise self._unusable(error) from None
            else:
                return ticket

    def last_ticket(self) -> int:
        while (self._folder / str(self._last + 1)).exists():
            self._last += 1
        return self._last

    def read(self, key: str) -> bytes | None:
        try:
            return (self._folder / key).read_bytes()
        except OSError:  # Not there yet; or, on NFS, replaced while being read.
            return None

    def write(self, key: str, value: str) -> None:
        draft = self._folder / f".{uuid.uuid4().hex}"
        try:
            draft.write_text(value)
            draft.replace(self._folder / key)
        except OSError as error:
            raise self._unusable(error) from None

    def leave(self, group: int, size: int, is_first: bool) -> None:
        pass

    def _unusable(self, error: OSError) -> GpuProbeError:
        return GpuProbeError(
            f"Cannot meet in {self._folder.parent}: {error.strerror}. Choose a directory that "
            "every worker can write."
        )


class _TorchStore:
    def __init__(self, store: Store, prefix: str) -> None:
        self._store, self._prefix = store, prefix

    def take_ticket(self) -> int:
        return self._store.add(f"{self._prefix}/tickets", 1)

    def last_ticket(self) -> int:
        return int(self.read("tickets") or 0)

    def read(self, key: str) -> bytes | None:
        key = f"{self._prefix}/{key}"
        return self._store.get(key) if self._store.check([key]) else None

    def write(self, key: str, value: str) -> None:
        self._store.set(f"{self._prefix}/{key}", value)

    def leave(self, group: int, size: int, is_first: bool) -> None:
        """Rank 0 usually hosts a TCPStore, so it stays until the others have their answer."""
        self._store.add(f"{self._prefix}/left-{group}", 1)
        deadline = time.monotonic() + 5
        while (
            is_first and int(self.read(f"left-{group}") or 0) < size and time.monotonic() < deadline
        ):
            time.sleep(0.01)
