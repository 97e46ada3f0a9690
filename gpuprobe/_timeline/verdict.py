"""All that can be said of whether a job is slow or stuck."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .findings import TimelineFinding
from .input_bound import data_of, input_bound
from .pace import Process
from .reading import Record
from .slow_ranks import Comparison
from .stalled_ranks import stalled
from .stragglers import Straggler


@dataclass
class Verdict:
    findings: list[TimelineFinding] = field(default_factory=list)
    stragglers: list[Straggler] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)  # What was looked for, and not found.
    unchecked: list[str] = field(default_factory=list)  # Sentences on what could not be seen.


def judge(records: Sequence[Record], running: Sequence[bool]) -> Verdict:
    """Of the ranks of one world, or of one process."""
    verdict, processes = Verdict(), [*map(Process, records)]
    if finding := stalled(records, running):
        verdict.findings.append(finding)
    elif all(each.state.get("stall_after") for each in records):
        verdict.checked.append("stalls")
    if processes[1:]:
        comparison = Comparison(processes)
        verdict.findings += comparison.findings
        verdict.stragglers = comparison.stragglers
        verdict.checked += comparison.checked
        verdict.unchecked += comparison.unchecked
    if data := data_of(processes):
        finding = input_bound(data)
        verdict.findings += [finding] if finding else []
        verdict.checked += [] if verdict.findings else ["waiting for data"]
    return verdict


def checked_lines(checked: Sequence[str], unchecked: Sequence[str]) -> Iterator[str]:
    if checked:
        yield f"Checked, and not found: {'; '.join(checked)}."
    yield from (f"? {each}" for each in unchecked)
