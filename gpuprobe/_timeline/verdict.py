"""All that can be said of whether a job is slow or stuck."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .._quantities import format_seconds
from .comparable import is_uneven
from .findings import TimelineFinding
from .input_bound import data_of, input_bound
from .pace import Process
from .printing import span_label
from .reading import Record
from .slow_ranks import Comparison
from .stalled_ranks import stalled
from .stragglers import Straggler

_MOST_NAMES = 5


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
    elif overdue := next(filter(None, map(_overdue_span, records)), None):
        verdict.unchecked.append(overdue)
    elif all(each.state.get("stall_after") for each in records):
        verdict.checked.append("stalls")
    if processes[1:]:
        comparison = Comparison(processes)
        verdict.findings += comparison.findings
        verdict.stragglers = comparison.stragglers
        if names := [*map(span_label, comparison.coverage.compared)]:
            more = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
            verdict.checked.append(f"slow ranks in {', '.join(names[:_MOST_NAMES])}{more}")
        verdict.unchecked += comparison.coverage.notes
    if data := data_of(processes):
        finding = input_bound(data)
        verdict.findings += [finding] if finding else []
        if not (verdict.findings or (data[1:] and any(map(is_uneven, data)))):
            verdict.checked.append("waiting for data")
    return verdict


def _overdue_span(record: Record) -> str | None:
    """Another thread's spans can keep a job that is stuck from counting as stalled."""
    usual = {each["name"]: each["longest"] for each in record.totals if each["count"] >= 3}
    for span in reversed(record.open_spans):
        seconds, limit = record.seconds - span["ts"] / 1e6, record.state.get("stall_after")
        if limit and span["name"] in usual and seconds > max(limit, 10 * usual[span["name"]]):
            return (
                f"'{span_label(span['name'])}' has been open for {format_seconds(seconds)} in "
                f"process {record.header['pid']}, while other spans go on. It may be stuck."
            )
    return None


def checked_lines(checked: Sequence[str], unchecked: Sequence[str]) -> Iterator[str]:
    yield from (f"? {each}" for each in unchecked)
    if checked:
        yield f"Checked, and not found: {'; '.join(checked)}."
