"""A stretch of a sampler's life, which the core sums up."""

from __future__ import annotations

import time

from .._catalog import plan_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .sampler import Sampler


class Window:
    """It keeps the sampler running. The metrics in `ends` are read afresh at its two ends."""

    def __init__(self, sampler: Sampler, columns: Sequence[int], ends: tuple[str, ...]) -> None:
        self._sampler = sampler
        sampler._hold(self)
        try:
            self._native = sampler._native.open_window(columns, plan_for(ends)[1])
        except BaseException:
            sampler._release(self, 0)
            raise
        self.results = self._native.results
        self._began = time.perf_counter()

    def close(self, until: float) -> float:
        """Gives its length. It waits for a last sample until that time, on perf_counter's clock."""
        seconds = time.perf_counter() - self._began
        try:
            self._native.stop()
        finally:
            self._sampler._release(self, until - time.perf_counter(), sample_first=True)
        self._native.close()
        return seconds
