"""What torch's CUDA allocator holds, read without importing torch or starting CUDA."""

from __future__ import annotations

import sys
from typing import NamedTuple


class TorchCounters(NamedTuple):
    """In bytes."""

    allocated: int
    reserved: int
    peak: int  # Of `allocated`, since the program last reset torch's peaks.


def has_torch_started_cuda() -> bool:
    """False on ROCm, whose GPUs torch also calls "cuda", and in a child forked after the start."""
    # Another thread may be halfway through importing torch.
    is_initialized = getattr(sys.modules.get("torch.cuda"), "is_initialized", None)
    if not (is_initialized and is_initialized()):
        return False
    return not getattr(sys.modules.get("torch.version"), "hip", None)


def torch_counters(ordinal: int) -> TorchCounters | None:
    """None unless torch has started CUDA and keeps statistics of that device. It never raises."""
    try:
        if not has_torch_started_cuda():
            return None
        # memory_allocated() and its like flatten and sort all of this, at 0.1 ms each.
        stats = sys.modules["torch.cuda"].memory_stats_as_nested_dict(ordinal)
        allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
        return TorchCounters(
            int(allocated["current"]), int(reserved["current"]), int(allocated["peak"])
        )
    except Exception:  # A custom allocator keeps none, and torch's errors have no common class.
        return None
