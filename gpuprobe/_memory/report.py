"""Where one GPU's memory is now."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import _core
from .._catalog import plan_for
from .._claims.pids import driver_gives_our_pids
from .._devices.cuda_view import Finder, ordinal_in_cuda
from .._devices.device import Device, known_name, known_uuid
from .._devices.lookup import DeviceLike, find_device
from .._devices.processes import ProcessLists, largest_first, listing_error
from .._display import Printed, table_row
from .._machine.processes import GpuProcess, identify
from .._pickling import State, Versioned
from .._quantities import format_size, plain
from .._usage.figures import tag_of
from ..errors import HOST_IDS, SIZE_HIDDEN, GpuProbeError
from .host import host_memory
from .parts import own_parts
from .torch_counters import TorchCounters, has_torch_started_cuda, torch_counters

_METRICS = ("memory_total", "memory_free", "memory_reserved", "own_memory")
_OF_GPU = ("total", "free", "driver", "own", "tensors", "cache", "outside_torch", "unaccounted")
_OF_HOST = ("host_used", "host_limit")
_MOST_PRINTED = 8  # Processes.


@dataclass(repr=False, kw_only=True)
class MemoryReport(Versioned, Printed):
    """In bytes, with None for what cannot be known. `notes` has the reasons.

    `total` is the sum of `free`, `driver`, `own`, `others` and `unaccounted`, and `own` is that of
    `tensors`, `cache` and `outside_torch`. If the processes add up to more than is used, the excess
    comes off the largest of `others`. Before driver 510, and with unified memory, `driver` is None
    and is part of `unaccounted`.
    """

    device: Device
    total: int
    free: int
    driver: int | None
    own: int | None
    tensors: int | None
    cache: int | None
    outside_torch: int | None
    others: tuple[GpuProcess, ...] | None
    unaccounted: int | None
    host_used: int | None
    host_limit: int | None
    notes: tuple[str, ...]
    _nvml_index: int | None  # A pickle keeps it, since it is of the machine that made the report.

    def scalars(self) -> dict[str, float]:
        """Flat floats for a logger, such as "gpu3/memory_own", numbered as nvidia-smi does."""
        tag = tag_of(self._identity())
        figures = {f"{tag}/memory_{name}": getattr(self, name) for name in _OF_GPU}
        figures[f"{tag}/memory_others"] = None if self.others is None else _sum(self.others)
        figures |= {name: getattr(self, name) for name in _OF_HOST}
        return {name: float(size) for name, size in figures.items() if size is not None}

    def to_dict(self) -> dict[str, Any]:
        """Everything as strict JSON."""
        return {
            **self._identity(),
            **{name: getattr(self, name) for name in (*_OF_GPU, *_OF_HOST)},
            "others": None if self.others is None else [each._asdict() for each in self.others],
            "notes": list(self.notes),
        }

    def _lines(self) -> Iterator[str]:
        rows = [("this process", self.own)]
        if self.tensors is not None:
            rows += [("  tensors", self.tensors), ("  torch's cache", self.cache)]
            rows += [("  outside torch", self.outside_torch)]
        if self.others is None:
            rows += [("other processes", None)]
        else:
            rows += [(_label(each), each.used_memory) for each in self.others[:_MOST_PRINTED]]
            if rest := self.others[_MOST_PRINTED:]:
                rows += [(f"{len(rest)} more", _sum(rest))]
        rows += [("unaccounted", self.unaccounted), ("driver", self.driver), ("free", self.free)]

        identity = self._identity()
        title = ", ".join(filter(None, (tag_of(identity), identity["name"])))
        yield plain(f"{title}: {format_size(self.total)}")
        width = max(len(label) for label, _ in rows)
        for label, size in rows:
            amount = "unknown" if size is None else format_size(size)
            share = "" if size is None else f"{size / self.total:.0%}"
            text = f"  {label:{width}}  {amount:>10}  {share:>4}".rstrip()
            yield table_row(plain(text), (label, amount, share))
        if self.host_used is not None and self.host_limit is not None:
            yield f"host: {format_size(self.host_used)} of {format_size(self.host_limit)}"
        yield from map(plain, self.notes)

    def _identity(self) -> dict[str, Any]:
        gpu = self.device
        return {
            "nvml_index": self._nvml_index,
            "uuid": known_uuid(gpu),
            "name": known_name(gpu),
            "parent": gpu.parent and known_uuid(gpu.parent),
        }

    def _to_store(self) -> State:
        # As dicts, so that no pickle depends on where GpuProcess is defined.
        return {**vars(self), "others": self.to_dict()["others"]}

    def _restore(self, state: State) -> None:
        vars(self).update(state)
        if state["others"] is not None:
            self.others = tuple(GpuProcess(**each) for each in state["others"])


def memory_report(device: DeviceLike = 0, timeout: float | None = 5) -> MemoryReport:
    """Tell where one GPU's memory is now. It never imports torch or starts CUDA.

    Args:
        device: A device as `gpuprobe.device` takes it.
        timeout: Seconds to wait for the driver, or None for ever.

    Returns:
        The parts, in bytes. If the processes cannot be listed in time, their parts are None.

    Raises:
        GpuProbeError: If the device's memory cannot be read; DriverTimeoutError after `timeout`.
    """
    finder = Finder(timeout)
    gpu = find_device(device, finder)
    readout, lists = plan_for(_METRICS)[1].post((gpu,)), ProcessLists([gpu])
    try:
        host = host_memory()  # While the workers ask the driver.
        readout.wait(finder.deadline.left())
        lists.wait(finder.deadline.left())
    finally:
        readout.withdraw()
        lists.readout.withdraw()
    [answers] = readout.answers()
    total_status, free_status, driver_status, own_status = answers.statuses
    if status := total_status or free_status:
        raise _core.make_error(status, "read the memory", gpu)

    notes = []
    total, free = map(int, answers.values[:2])
    driver = None
    if answers.is_unified:
        notes.append(
            "This GPU shares the host's memory, so unaccounted includes the host's programs and "
            "the driver."
        )
    elif driver_status:
        notes.append("This driver does not tell what it reserves, so that is in unaccounted.")
    else:
        driver = min(int(answers.values[2]), total - free)

    counters = _counters_of(gpu, finder, notes)
    holders = _holders(gpu, lists[gpu], own_status, finder, notes)
    own, others, unaccounted = _share_out(total - free - (driver or 0), holders, notes)
    if counters and own is not None and counters.reserved > own:
        notes.append(
            f"torch counts {format_size(counters.reserved - own)} more than the driver charges, as "
            "when an engine sleeps. That is taken off the cache, and then off the tensors."
        )
    if host is None:
        notes.append("The host's memory is unknown: neither /proc nor a cgroup tells it.")
    tensors, cache, outside_torch = own_parts(own, counters)
    return MemoryReport(
        device=gpu,
        total=total,
        free=free,
        driver=driver,
        own=own,
        tensors=tensors,
        cache=cache,
        outside_torch=outside_torch,
        others=others,
        unaccounted=unaccounted,
        host_used=host.used if host else None,
        host_limit=host.limit if host else None,
        notes=tuple(notes),
        _nvml_index=_core.last_index(gpu),
    )


def _counters_of(gpu: Device, finder: Finder, notes: list[str]) -> TorchCounters | None:
    reason = "torch has not started CUDA in this process"
    if has_torch_started_cuda():
        reason = "this is not known to be one of torch's devices"
        with suppress(GpuProbeError):  # Numbering the GPUs can fail for another one's sake.
            if (ordinal := ordinal_in_cuda(gpu, finder)) is not None:
                if counters := torch_counters(ordinal):
                    return counters
                reason = "torch's allocator gives no statistics"
    notes.append(f"Tensors and cache are unknown: {reason}.")
    return None


class _Holders(NamedTuple):
    own: int | None
    others: list[GpuProcess] | None  # The largest first.
    has_every_size: bool  # Of those that are listed.


def _holders(
    gpu: Device,
    listed: _core._Outcome[list[_core._NamedProcess]],
    own_status: int,
    finder: Finder,
    notes: list[str],
) -> _Holders:
    """`own_status` is the core's verdict on whether the list tells which memory is ours."""
    if listed.status:
        notes.append(str(listing_error(listed.status, gpu)))
        return _Holders(None, None, False)
    processes = largest_first(listed.value)
    if any(each.used_memory == 0 for each in processes) and not _has_true_zeros(gpu, finder):
        for each in processes:
            each.used_memory = each.used_memory or None

    if own_status == HOST_IDS:  # Here the same numbers are other processes, perhaps even this one.
        ours, others = [], [GpuProcess(p.pid, None, None, p.used_memory) for p in processes]
    else:
        ids = _own_ids()
        ours = [each for each in processes if each.pid in ids]
        others = identify([each for each in processes if each.pid not in ids], finder.deadline)
    own = None if own_status else _sum(ours)

    if own_status:
        notes.append(str(_core.make_error(own_status, "tell this process's memory", None)))
        if not ours and own_status != SIZE_HIDDEN:
            notes.append("This process's memory is in another one's, or in unaccounted.")
    if _sum(others) is None or (own is None and not own_status):
        notes.append(
            "The driver lists processes without a size, as on WSL and Windows, and in a container "
            "before driver 565. So what is unaccounted is unknown too."
        )
    return _Holders(own, others, _sum(others) is not None and (own is not None or not ours))


def _has_true_zeros(gpu: Device, finder: Finder) -> bool:
    with suppress(GpuProbeError):
        return driver_gives_our_pids(finder.inventory([known_uuid(gpu) or ""]).driver_major)
    return False


def _own_ids() -> set[int]:
    """An older driver lists the thread that started CUDA."""
    with suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):  # Or this /proc is another namespace's.
            return {*map(int, os.listdir("/proc/self/task"))}
    return {os.getpid()}


def _share_out(
    used: int, holders: _Holders, notes: list[str]
) -> tuple[int | None, tuple[GpuProcess, ...] | None, int | None]:
    """Our part of `used`, the others' and the rest. What is free is the figure to trust."""
    own, others, has_every_size = holders
    if others is None:
        return None, None, None
    rest = used - (own or 0) - sum(each.used_memory or 0 for each in others)
    if rest < 0:
        notes.append(
            f"The processes' sizes add up to {format_size(-rest)} more than is in use, as when one "
            "has just grown or two share memory. That is taken off the largest of the others first."
        )
        for position, each in enumerate(others):
            if each.used_memory:
                cut = min(each.used_memory, -rest)
                others[position], rest = (
                    each._replace(used_memory=each.used_memory - cut),
                    rest + cut,
                )
        own, rest = own and own + rest, 0
    return own, tuple(others), rest if has_every_size else None


def _sum(processes: Sequence[GpuProcess | _core._NamedProcess]) -> int | None:
    sizes = [each.used_memory for each in processes]
    return None if None in sizes else sum(filter(None, sizes))


def _label(process: GpuProcess) -> str:
    who = ", ".join(text[:24] for text in (process.name, process.user) if text)
    return f"pid {process.pid} ({who})" if who else f"pid {process.pid}"
