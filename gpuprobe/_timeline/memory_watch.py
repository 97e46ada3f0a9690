"""Keeps a running timeline's split of the memory, and what it was when torch ran out."""

from __future__ import annotations

import sys
import threading
from collections import defaultdict, deque
from math import isnan

from .. import _core
from .._memory.host import host_memory
from .._memory.parts import own_parts
from .._memory.torch_counters import TorchCounters, torch_counters
from .gpus import Gpus
from .memory_history import MemoryHistory, Point
from .out_of_memory import describe_failure, out_of_memory_in
from .reading import Json, event_line

INTERVAL = 0.1  # Seconds between two calls of `tick`.
PARTS = ("tensors", "cache", "outside_torch", "others")

# Torch's counters take tens of microseconds, so only so many of the spans' ends read them.
_MOST_ENDS, _ENDS_EACH_SECOND = 1024, 64
_HISTORY_EVERY, _REDRAWN = 1, 10  # Seconds.
_HOST_TICKS = 20  # The host's figure is the highest of so many: killing a child frees its memory.


class MemoryWatch:
    def __init__(self, timeline: _core.Timeline, gpus: Gpus | None, origin: float) -> None:
        self._timeline, self._gpus, self._origin = timeline, gpus, origin
        self._rows = gpus.describe()["devices"] if gpus else []
        self._in_torch = [row for row in self._rows if row["cuda_ordinal"] is not None]
        self._histories: dict[str, MemoryHistory] = defaultdict(MemoryHistory)
        self._ends: deque[tuple[str, float, str | None, bool, int]] = deque()
        self._allowance, self._refilled_at = _MOST_ENDS, 0.0
        self._hosts: deque[tuple[int, int]] = deque(maxlen=_HOST_TICKS)
        self._drawn: dict[str, tuple[float, float]] = {}  # By track: a time and a value.
        self._not_ours: dict[str, int] = {}
        self._earlier: dict[str, tuple[int, int]] = {}  # What torch had reserved, and our own.
        self._kept: dict[str, Json] = {}
        self._history_at = 0.0
        self._lock = threading.RLock()  # A signal handler may ask for a summary.

    def at_span_end(self, name: str, is_start: bool) -> bool:
        """Gives whether it wants the next too."""
        if self._allowance < 1:
            return False
        self._allowance -= 1
        for row in self._in_torch:
            if counters := torch_counters(row["cuda_ordinal"]):
                seen = name if self._allowance >= 1 else None
                self._ends.append((row["tag"], self._now(), seen, is_start, counters.allocated))
        return self._allowance >= 1

    def note_error(self, error: BaseException | None, span: str | None) -> None:
        # The innermost span is the first to see it.
        error = out_of_memory_in(error)
        if error and id(self) not in vars(error).get("_gpuprobe", ()):
            vars(error)["_gpuprobe"] = (*vars(error).get("_gpuprobe", ()), id(self))
            self._keep("oom", describe_failure(error, span) | {"time": self._now()})

    def tick(self, *, is_wanted_now: bool = False) -> bool:
        """Gives whether it wants the spans' ends again."""
        with self._lock:
            now = self._now()
            while self._ends:
                tag, time, name, is_start, tensors = self._ends.popleft()
                if name is None:
                    self._histories[tag].forget_open_spans()
                elif tensors or tag in self._histories:
                    self._histories[tag].add_span_end(time, name, is_start, tensors)
            ordinals = [row["cuda_ordinal"] for row in self._rows]
            counters = [None if each is None else torch_counters(each) for each in ordinals]
            if any(each and each.reserved for each in counters):
                pairs = zip(self._rows, counters, strict=True)
                self._in_torch = [row for row, each in pairs if each and each.reserved]
            splits = {
                row["tag"]: split
                for column, row in enumerate(self._rows)
                if (split := self._split(column, counters[column], now))
            }
            if host := host_memory():
                self._hosts.append((host.used >> 20 << 20, host.limit))
                self._draw("host memory", self._hosts[-1][0], now, least_change=host.limit / 1000)
            self._keep("split", {"host": max(self._hosts, default=None), "devices": splits})
            if self._histories and (is_wanted_now or now > self._history_at + _HISTORY_EVERY):
                self._history_at = now
                self._keep("history", {tag: h.to_dict() for tag, h in self._histories.items()})

            if now >= self._refilled_at + 1:  # All at once, so as to see the ends of whole steps.
                self._refilled_at = now
                self._allowance = min(_MOST_ENDS, self._allowance + _ENDS_EACH_SECOND)
            return self._allowance >= 1 and bool(self._in_torch) and "torch" in sys.modules

    def _split(self, column: int, counters: TorchCounters | None, now: float) -> Json | None:
        """None for a GPU that this process has no memory on."""
        assert self._gpus
        tag = self._rows[column]["tag"]
        used, free, own = (None if isnan(v) else int(v) for v in self._gpus.memory_of(column))
        if not (own or (counters and counters.reserved) or tag in self._histories):
            return None
        if counters and own:
            # The driver's figure is up to a tick old, and so may lack what torch has just reserved.
            reserved, earlier = self._earlier.get(tag, (counters.reserved, own))
            self._earlier[tag] = counters.reserved, own
            own = max(own, earlier + counters.reserved - reserved)
        tensors, cache, outside = own_parts(own, counters) if counters else (None, None, own)
        others = None
        if used is not None and own is not None:
            # Our own is read less often, so what we have just taken must not pass for theirs.
            before, self._not_ours[tag] = self._not_ours.get(tag, used), used - own
            others = max(0, min(before, used - own))
        spare = max(0, counters.reserved - counters.peak) if counters else 0
        room = None if free is None else free + spare
        # The driver's figure can be older than torch's, so the history takes torch's as it is.
        allocated = counters.allocated if counters else None
        self._histories[tag].add(Point(now, allocated, outside, room, others))
        split = dict(zip(PARTS, (tensors, cache, outside, others), strict=True))
        for part, size in split.items():
            if size is not None:
                self._draw(f"{tag} {part}", size, now)
        return split

    def _draw(self, track: str, value: float, now: float, least_change: float = 0) -> None:
        at, before = self._drawn.get(track, (-_REDRAWN, 0))
        if abs(value - before) > least_change or now >= at + _REDRAWN:
            self._drawn[track] = now, value
            self._timeline.draw(now, event_line("C", track, now, {"value": value}) + ",\n")

    def _keep(self, key: str, args: Json) -> None:
        if self._kept.get(key) != args:
            self._kept[key] = args
            self._timeline.keep(key, event_line("M", f"gpuprobe_{key}", self._now(), args) + ",\n")

    def _now(self) -> float:
        return _core.now() - self._origin
