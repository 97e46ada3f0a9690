"""Keeps what a running timeline learns from torch: its collectives, and whether CUDA lags."""

from __future__ import annotations

import sys

from .. import _core
from .._memory.torch_counters import has_torch_started_cuda
from .._secrets import without_url_secrets
from .reading import Json, event_line

# Asking torch gives up the GIL, so only so many of the spans' ends do.
_FIRST_ENDS, _FURTHER_ENDS, _REFILL_EVERY = 400, 100, 30
_MOST_NAMES = 100


def enqueued_collectives() -> dict[str, int]:
    """By the name of each process group. It is empty where torch does not tell."""
    try:
        groups = sys.modules["torch.distributed.distributed_c10d"]._world.pg_names
        return {name: group._get_sequence_number_for_group() for group, name in [*groups.items()]}
    except Exception:  # These names are private, and some backends do not count.
        return {}


class TorchWatch:
    def __init__(self, timeline: _core.Timeline, origin: float, is_synchronized: bool) -> None:
        self._timeline, self._origin, self._is_synchronized = timeline, origin, is_synchronized
        self.harmless: dict[str, float] = {}  # By span: how many collectives mean no wait in it.
        self._at_start: dict[str, int] = {}
        self._seen: dict[str, list[int]] = {}  # By span: how many, and how many had a collective.
        self._allowance, self._refilled_at = _FIRST_ENDS, origin
        self._kept: Json = {"is_ahead": False, "enqueued": {}, "spans": {}}

    def at_span_end(self, name: str, is_start: bool) -> bool:
        """Gives whether it wants the next too."""
        if self._allowance < 1 or not (counts := enqueued_collectives()):
            self._at_start.clear()
            return False
        self._allowance -= 1
        if is_start:
            self._at_start[name] = sum(counts.values())
        elif name in self._at_start and (name in self._seen or len(self._seen) < _MOST_NAMES):
            seen = self._seen.setdefault(name, [0, 0])
            seen[0] += 1
            seen[1] += sum(counts.values()) - self._at_start.pop(name) > self.harmless.get(name, 0)
        return True

    def note_error(self, error: BaseException | None, span: str | None) -> None:
        """No error is of use to it."""

    def tick(self) -> bool:
        """Gives whether it wants the spans' ends again."""
        now, enqueued = _core.now(), enqueued_collectives()
        if now > self._refilled_at + _REFILL_EVERY:
            self._refilled_at, self._allowance = now, max(self._allowance, _FURTHER_ENDS)
        # Where torch has counted none at all, the job's collectives go some other way.
        seen = [*self._seen.items()] if any(enqueued.values()) else []
        kept = {
            "is_ahead": not self._is_synchronized and has_torch_started_cuda(),
            "enqueued": enqueued or self._kept["enqueued"],
            # A first one, as at the start of an epoch, says nothing of the rest.
            "spans": self._kept["spans"]
            | {without_url_secrets(k): had > max(1, n / 10) for k, (n, had) in seen if n > 1},
        }
        if kept != self._kept:
            self._kept = kept
            line = event_line("M", "gpuprobe_torch", now - self._origin, kept)
            self._timeline.keep("torch", f"{line},\n")
        return self._allowance > 0 and bool(enqueued)
