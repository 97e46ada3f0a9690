"""What went wrong in a job, and what to do about it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from .._quantities import plain
from .printing import ranks_label
from .reading import Record

# The gravest is first.
Code = Literal["out_of_memory", "host_memory", "stalled", "memory_leak", "straggler", "input_bound"]
MemoryCause = Literal["leak", "other_process", "cache", "outside_torch", "tensors", "unknown"]
StallCause = Literal["spinning", "idle", "working", "unknown"]
StragglerCause = Literal["gpu", "gc", "unknown"]


@dataclass(frozen=True)
class TimelineFinding:
    """`message` says what happened and `action` what to do. `ranks` is empty with no launcher."""

    code: Code
    cause: MemoryCause | StallCause | StragglerCause | None
    ranks: tuple[int, ...]
    message: str
    action: str

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON."""
        return {**asdict(self), "ranks": [*self.ranks]}

    def __str__(self) -> str:
        who = ranks_label(self.ranks).capitalize()
        start = f"{who}: " if who and not self.message.startswith("Rank") else ""
        return plain(f"{start}{self.message} {self.action}")


def gravest_first(findings: Iterable[TimelineFinding]) -> list[TimelineFinding]:
    return sorted(findings, key=lambda each: get_args(Code).index(each.code))


def ranks_of(records: Iterable[Record]) -> tuple[int, ...]:
    return tuple(sorted({each.header["rank"] for each in records} - {None}))
