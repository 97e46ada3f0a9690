"""One process's stall, as its record has it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from math import nan

from .endings import FINISHED
from .findings import StallCause
from .reading import Json, Record

Frame = tuple[str, str, str]  # A file, a line and a function.

AT_REST = re.compile(r"[/\\](threading|_timeline.timeline)\.py")  # The file of an idle thread.
_FRAME = re.compile(r'^  File "(.*)", line (\S+) in (.*)$', re.M)
_LIBRARY = re.compile(r"[/\\](lib[/\\]python[\d.t]*|Lib|site-packages|dist-packages)[/\\]|^<frozen")

_IDLE, _SPINNING = 10, 90  # Percent of utilisation.
_SPINNING_POWER = 0.4  # Of the limit. A spinning H100 draws about 100 W of 700.
_LEAST_UNNOTICED = 30  # Seconds.


@dataclass(frozen=True)
class Stall:
    number: int
    seconds: float
    has_recovered: bool
    is_gil_held: bool
    open: list[str]
    cause: StallCause
    gpu: str  # A sentence on what it was doing, or empty.
    stacks: str  # As faulthandler writes them, with the main thread last.
    enqueued: dict[str, int]  # By process group: how many collectives.

    @property
    def frames(self) -> list[Frame]:
        """Innermost first. The main thread's, unless that waits for another of the job's."""
        *others, main = map(_FRAME.findall, self.stacks.strip().split("\n\n"))
        if main and AT_REST.search(main[0][0]):
            busy = (each for each in others if each and not AT_REST.search(each[0][0]))
            return next((each for each in busy if own_frame(each)), main)
        return main


def own_frame(frames: list[Frame]) -> Frame | None:
    """The innermost that is of the user's code."""
    return next((each for each in frames if not _LIBRARY.search(each[0])), None)


def stall_of(record: Record, *, is_running: bool = True) -> Stall | None:
    """Its latest. A job that died before its stall was noticed has one too."""
    line, enqueued = record.progress.get("stall"), enqueued_by(record)
    if not is_running and (line is None or line["until"] is not None):
        line = _unnoticed(record) or line
    if not line:
        return None
    stacks = record.progress.get("stacks", {})
    stacks = stacks if stacks.get("number") == line["number"] else {}
    # Unwinding from an error, as from NCCL's timeout, ends the spans too.
    has_failed = (record.ending or "").startswith(("it raised", "it was stopped"))
    has_recovered = line["until"] is not None and not (
        has_failed and record.seconds - line["until"] < min(1, line["after"])
    )
    return Stall(
        line["number"],
        (record.seconds if line["until"] is None else line["until"]) - line["since"],
        has_recovered,
        line["gil"],
        line["open"],
        *_gpu_during(record, line["means"]),
        stacks.get("text", ""),
        {
            str(k): int(n)
            for k, n in stacks.get("enqueued", {} if has_recovered else enqueued).items()
        },
    )


def enqueued_by(record: Record) -> dict[str, int]:
    return {k: int(n) for k, n in record.progress.get("torch", {}).get("enqueued", {}).items()}


def _unnoticed(record: Record) -> Json | None:
    state, counts = record.state, {each["name"]: each["count"] for each in record.totals}
    names = [each["name"] for each in record.open_spans]
    is_stalled = (
        record.ending != FINISHED
        and names
        and counts.get(names[-1], 0) >= 3
        and state.get("quiet", 0) >= max(_LEAST_UNNOTICED, 10 * state.get("longest_quiet", 0))
    )
    if not is_stalled:
        return None
    means = [cell[0] if len(cell) == 1 else None for cell in state["last"]]
    since = state["seconds"] - state["quiet"]
    return {"number": 0, "since": since, "until": None, "gil": False, "open": names, "means": means}


def _gpu_during(record: Record, means: list[float | None]) -> tuple[StallCause, str]:
    header = record.header
    names = [each["name"] for each in header["series"]]
    used = record.memory.get("split", {}).get("devices", {})
    columns = [n for n, row in enumerate(header["devices"]) if row["tag"] in used]
    columns = columns if header["own_device"] is None else [header["own_device"]]
    seen: dict[StallCause, str] = {}
    for column in columns or range(len(header["devices"])):
        own = dict(zip(names, means[column * len(names) :], strict=False))
        busy, watts = own.get("gpu_util"), own.get("power")
        rows = (each["sums"][column][0] for each in record.totals if each["sums"])
        limit = max((row[3] or 0 for row in rows), default=0) or nan
        cause: StallCause = "unknown"
        if busy is None:
            seen[cause] = ""
            continue
        if busy < _IDLE:
            cause = "idle"
        elif busy < _SPINNING or (watts or nan) >= _SPINNING_POWER * limit:
            cause = "working"
        elif (watts or nan) < _SPINNING_POWER * limit:
            cause = "spinning"
        what = {"spinning": "spinning, as in a wait", "unknown": "busy"}.get(cause, cause)
        power = "" if watts is None else f" at {watts:.0f} W"
        seen[cause] = f"{header['devices'][column]['tag']} was {what}: {busy:.0f}% used{power}."
    # Among GPUs that may be others', only what they all do says anything.
    return next(iter(seen.items())) if len(seen) == 1 or (columns and seen) else ("unknown", "")
