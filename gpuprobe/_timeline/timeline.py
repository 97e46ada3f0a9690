"""Recording spans beside the GPUs' readings."""

from __future__ import annotations

import atexit
import functools
import gc
import inspect
import logging
import os
import sys
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from .. import _core
from .._catalog import choose_metrics
from .._devices.cuda_view import Finder
from .._devices.lookup import Devices, reusable
from .._devices.selection import select, select_unnumbered
from .._metric_names import MetricNames
from .._quantities import is_number, parse_size
from .._secrets import without_secrets
from .._threads import start_thread
from .._usage import spans
from ..errors import DeviceNotFoundError, DriverNotLoadedError, GpuProbeError
from .endings import EXITED, FINISHED, ending_at_exit, ending_now, ending_of, ending_of_worker
from .gpus import Gpus, Interval, sampling_intervals
from .reading import VERSION, Record, event_line, read_array
from .summary import TimelineSummary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .memory_watch import MemoryWatch
    from .on_stall import OnStall
    from .torch_watch import TorchWatch

_LEAST_DETAIL, _MOST_DETAIL = 64 << 10, 1 << 30
_LAST_XID = 0.02  # Seconds.
_LONGEST_WRITE = 5  # Seconds to wait for the file's last lines.


class Timeline:
    """Records this process's spans, and its GPUs. Use `with`, or call `start` and `stop`.

    Args:
        folder: Where to keep a file that outlives the process, for `gpuprobe report`.
        devices: Devices as `gpuprobe.device` takes them. By default the visible ones, or under a
            launcher only the rank's own, where that is known.
        metrics: Further names from `gpuprobe.CATALOG`.
        interval: Seconds between samples: one number, or a dict by metric.
        synchronize: Wait for torch's CUDA work at both ends of every span.
        detail: How much of the newest trace to keep, in bytes or as text such as "64MiB". The file
            takes up to twice that. The totals never lose anything.
        stall_after: Seconds in which no span begins or ends, after which the job has stalled. By
            default it goes by the job's pace. `math.inf` is never.
        on_stall: A function, which gets the finding on another thread. "abort" ends the process
            with SIGABRT, even if the GIL is held.
    """

    _owner = 0  # A callback's timeline leaves out the spans that other callbacks own.

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        devices: Devices = None,
        metrics: MetricNames | None = None,
        interval: Interval = None,
        synchronize: bool = False,
        detail: int | str = "16MiB",
        stall_after: float | None = None,
        on_stall: OnStall = None,
    ) -> None:
        if stall_after is not None and not (is_number(stall_after) and stall_after > 0):
            kind = ValueError if is_number(stall_after) else TypeError
            raise kind(f"`stall_after` is seconds above 0, or None: not {stall_after!r:.80}.")
        if not (on_stall in (None, "abort") or callable(on_stall)):
            kind = ValueError if isinstance(on_stall, str) else TypeError
            raise kind(f'`on_stall` is a function, "abort" or None: not {on_stall!r:.80}.')
        if inspect.iscoroutinefunction(on_stall):
            raise TypeError("`on_stall` is called on a thread with no loop. Give a plain function.")
        self._stall_after, self._on_stall = stall_after, on_stall
        if not isinstance(folder, str | os.PathLike | None):
            raise TypeError(f"`folder` is a path, not {folder!r:.80}. Name the GPUs with devices=.")
        if folder == "":
            raise ValueError(
                'The folder\'s name is empty. Give "." for the working folder, or None.'
            )
        self._folder = None if folder is None else Path(folder).expanduser().absolute()
        names = [metrics] if isinstance(metrics, str) else [*(metrics or ())]
        self._metrics = choose_metrics(names) if names else ()
        sampling_intervals(self._metrics, interval)  # A mistake shows with no driver too.
        self._devices, self._interval, self._synchronize = reusable(devices), interval, synchronize
        self._detail = parse_size(detail)
        if not _LEAST_DETAIL <= self._detail <= _MOST_DETAIL:
            raise ValueError(f"`detail` is a size from 64KiB to 1GiB, not {detail!r:.80}.")
        self.path: Path | None = None
        self._native: _core.Timeline | None = None
        self._gpus: Gpus | None = None
        self._memory: MemoryWatch | None = None
        self._torch: TorchWatch | None = None
        self._note_gc = functools.partial(_core.note_gc)  # Its own, among other timelines'.
        self._is_over: threading.Lock | None = None  # Not an Event, which Ctrl-C can leave locked.
        self._has_reported = threading.Lock()  # Whoever takes it reports the file's failure.

    def start(self) -> Timeline:
        """Start, and return this timeline. With no GPU to read, it warns and only times the spans.

        Raises:
            GpuProbeError: If it has run before, or no file can be made in its folder.
        """
        if self._native:
            raise GpuProbeError("A Timeline runs once. Make a new one.")
        try:
            self._start()
            return self
        except BaseException as error:
            self._end(ending_of(error))
            with suppress(OSError):
                if self.path and not self.path.stat().st_size:
                    self.path.unlink()
            raise

    def stop(self, ending: str | None = None) -> None:
        """Stop, and finish the file. The results are kept.

        Args:
            ending: How the job ended, for the report. By default "it finished", or else the
                exception or the signal that is being handled.
        """
        if _running.get(self) == os.getpid():
            self._stop(
                ending_now(self._earlier_error) if ending is None else without_secrets(str(ending))
            )

    def summary(self) -> TimelineSummary:
        """The totals so far, by the spans' names. Printing it gives a table."""
        return TimelineSummary(self._record(), self._selection)

    def save_trace(
        self, path: str | os.PathLike[str], merge: str | os.PathLike[str] | None = None
    ) -> None:
        """Write a trace for ui.perfetto.dev.

        Args:
            path: The file to write. It is replaced only once the new one is whole.
            merge: A trace of torch.profiler's, made on this host, to put on the same clock.
        """
        from .trace import save_trace

        text = self._started().text(True)
        # Not the header's start: the wall clock may have been set since.
        save_trace(text, self._origin + time.time() - _core.now(), Path(path), merge)

    def plot(self) -> Figure:
        """A matplotlib figure of the GPUs' readings so far, as `gpuprobe plot` draws them.

        A notebook shows it. Elsewhere, call its `savefig`.

        Raises:
            GpuProbeError: If it has no reading, or matplotlib is not installed.
        """
        from .._plotting.figure import draw
        from .lines import lines_in

        return draw(lines_in(self._started().text(True)))

    def __repr__(self) -> str:
        if not self._native:
            return "<gpuprobe.Timeline, not started>"
        state = "running" if _running.get(self) == os.getpid() else "stopped"
        devices = ", ".join(self._selection.names) or "no GPU"
        return f"<gpuprobe.Timeline, {state}: {devices}{f', in {self.path}' * bool(self.path)}>"

    def __enter__(self) -> Timeline:
        return self if self in _running else self.start()

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: object) -> None:
        self._stop(FINISHED if error is None else ending_of(error), error)

    def _start(self) -> None:
        # Imported late, as are the traces: every other feature's first use loads this module too.
        from .memory_watch import INTERVAL, MemoryWatch
        from .on_stall import stack_dump
        from .process import describe_process, new_file
        from .torch_watch import TorchWatch

        self._earlier_error = sys.exc_info()[1]
        gpus = self._find_gpus()
        self._selection = gpus.selection if gpus else select_unnumbered(())
        layout = gpus.describe() if gpus else {"devices": [], "series": []}
        header = {"version": VERSION, **describe_process(layout["devices"]), **layout}
        header["metrics"] = self._metrics
        self._origin, header["started"] = _core.now(), time.time()
        if self._folder:
            self.path = new_file(self._folder, header)
        if self._synchronize and gpus:
            spans.synchronize_for(self, self._selection)
        self._native = _core.Timeline(
            sampler=gpus.sampler._native if gpus else None,
            xids=gpus.events._queue if gpus and gpus.events else None,
            labels=gpus.labels() if gpus else [],
            origin=self._origin,
            pid=os.getpid(),
            header=f"[\n{event_line('M', 'gpuprobe_timeline', 0, header)},\n",
            detail=self._detail,
            path=os.fsencode(self.path or ""),
            owner=self._owner,
            stall_after=float(self._stall_after or 0),
            has_peers=(header["world_size"] or 1) > 1,
            aborts=self._on_stall == "abort",
            dump=stack_dump(os.getpid()) if self._on_stall == "abort" else (0, -1),
        )
        self._torch = TorchWatch(self._native, self._origin, self._synchronize)
        self._memory = MemoryWatch(self._native, gpus, self._origin)
        self._is_over = is_over = threading.Lock()
        is_over.acquire()
        watching = threading.Thread(target=self._watch, args=[is_over, INTERVAL], daemon=True)
        start_thread(watching)
        self._native.start()
        spans.watchers.update((self._memory, self._torch))
        gc.callbacks.append(self._note_gc)
        self._look()
        _running[self] = os.getpid()
        _stop_all_with_worker(os.getpid())

    def _stop(self, ending: str, error: BaseException | None = None) -> None:
        """`ending` is free of secrets. A second look would hide where an exception was raised."""
        if _running.get(self) != os.getpid():
            return
        if self._memory:
            self._memory.note_error(error or sys.exc_info()[1], None)
        self._check_for_stall()
        self._look(is_wanted_now=True)
        if self._gpus:  # An Xid that has ended the job may still be on its way.
            self._gpus.stop_listening(_LAST_XID)
        self._end(ending)

    def _end(self, ending: str) -> None:
        """It undoes as much as has been started, and can be interrupted and done again."""
        if native := self._native:
            seconds = _core.now() - self._origin
            last = event_line("M", "gpuprobe_end", seconds, {"ending": ending[:1000]})
            native.stop(f"{last}\n]\n")
        spans.synchronize_for(self, None)
        spans.watchers.difference_update((self._memory, self._torch))
        with suppress(ValueError):
            gc.callbacks.remove(self._note_gc)
        if self._is_over:
            with suppress(RuntimeError):
                self._is_over.release()
        if self._gpus:
            self._gpus.close()
        self._earlier_error = None
        _running.pop(self, None)
        if native and not native.wait_until_written(_LONGEST_WRITE):
            self._report(f"it has not answered for {_LONGEST_WRITE} s")
        if native and ending == EXITED:
            native.add_exit_status()
        self._check_file()

    def _end_anyway(self, error: BaseException) -> None:
        if _running.get(self) == os.getpid():
            self._end(ending_of(error))

    if not TYPE_CHECKING:
        stop = _core.undone_on_error(stop, _end_anyway)
        _stop = _core.undone_on_error(_stop, _end_anyway)
        __exit__ = _core.undone_on_error(__exit__, _end_anyway)

    def _has_whole_file(self) -> bool:
        return self._started().is_file_whole()

    def _record(self) -> Record:
        native = self._started()
        self._look(is_wanted_now=True)
        return read_array(native.text(False))

    def _started(self) -> _core.Timeline:
        if not self._native:
            raise GpuProbeError("This Timeline has not started. Call start(), or use it in `with`.")
        if self._native.is_inherited():
            raise GpuProbeError(
                "This Timeline was made before a fork. Make a new one in the child."
            )
        return self._native

    def _find_gpus(self) -> Gpus | None:
        from .own_gpu import own_ordinal

        try:
            finder = Finder()
            devices = own_ordinal(finder) if self._devices is None else self._devices
            self._gpus = Gpus(select(devices, finder), self._metrics, self._interval)
            self._gpus.start()
        except GpuProbeError as error:
            if self._gpus:
                self._gpus.close()
            self._gpus = None
            is_mistake = isinstance(error, DeviceNotFoundError) and self._devices is not None
            if is_mistake and not isinstance(error, DriverNotLoadedError):
                raise
            warnings.warn(f"This timeline only times its spans. {error}", RuntimeWarning, 5)
        return self._gpus

    def _watch(self, is_over: threading.Lock, interval: float) -> None:
        while not is_over.acquire(timeout=interval):
            self._check_for_stall()
            self._look()
            self._check_file()

    def _look(self, *, is_wanted_now: bool = False) -> None:
        memory, torch = self._memory, self._torch
        if not (memory and torch and memory in spans.watchers):
            return
        if memory.tick(is_wanted_now=is_wanted_now) | torch.tick():
            _core.report_span_ends(True)

    def _check_for_stall(self) -> None:
        if (native := self._native) and (number := native.take_stall()):
            from .on_stall import answer_stall

            answer_stall(native, number, _core.now() - self._origin, self._on_stall)

    def _check_file(self) -> None:
        if self._native and (number := self._native.file_error()):
            self._report(os.strerror(number))

    def _report(self, cause: str) -> None:
        if self._has_reported.acquire(blocking=False):
            logging.getLogger("gpuprobe").warning(
                "gpuprobe cannot write %s: %s. The job and its timeline go on, and the file is "
                "tried again every 30 s.",
                self.path,
                cause,
            )


_running: dict[Timeline, int] = {}  # With the pid, since a forked child must leave them alone.


@atexit.register
def _stop_all() -> None:
    for timeline in [*_running]:
        timeline._stop(ending_at_exit(), getattr(sys, "last_value", None))


@functools.cache
def _stop_all_with_worker(pid: int) -> None:
    """A worker that multiprocessing has forked leaves by os._exit, without our atexit."""

    def stop_all() -> None:
        for timeline in [*_running]:
            timeline._stop(ending_of_worker(timeline._earlier_error))

    if "multiprocessing.util" in sys.modules:
        import multiprocessing.util

        if multiprocessing.parent_process() and multiprocessing.get_start_method(True) != "spawn":
            multiprocessing.util.Finalize(None, stop_all, exitpriority=-100)
