"""A whole job's spans, and the ranks that hold it up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._display import Printed
from .._launch.reading import process_groups
from .._timeline.figures import span_figures
from .._timeline.findings import TimelineFinding, gravest_first
from .._timeline.printing import ranks_table
from .._timeline.stragglers import Straggler
from .._timeline.timeline import Timeline
from .._timeline.verdict import checked_lines, judge
from ._gathering import from_every_rank


@dataclass(frozen=True, repr=False)
class JobSpans(Printed):
    """`ranks` has each rank's spans, as in a summary's dict. The worst straggler is first.

    `findings` tells of stalls, slow ranks and waiting for data, and `unchecked` of what could not
    be seen.
    """

    ranks: dict[int, dict[str, Any]]
    stragglers: list[Straggler]
    findings: Sequence[TimelineFinding] = ()
    checked: Sequence[str] = ()
    unchecked: Sequence[str] = ()

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON."""
        return {
            "ranks": [{"rank": rank, "spans": spans} for rank, spans in self.ranks.items()],
            "stragglers": [each.to_dict() for each in self.stragglers],
            "findings": [each.to_dict() for each in self.findings],
            "checked": [*self.checked],
            "unchecked": [*self.unchecked],
        }

    def _lines(self) -> list[str]:
        found = (f"! {each}" for each in self.findings or self.stragglers)
        verdict = *found, *checked_lines(self.checked, self.unchecked)
        return [*verdict, *ranks_table(self.ranks)]


def gather_spans(timeline: Timeline, *, group: Any = None) -> JobSpans:
    """Give every rank the job's spans so far, and its stragglers.

    Args:
        timeline: This rank's, running or stopped.
        group: A process group, every rank of which must call this; by default the whole job.
    """
    if not isinstance(timeline, Timeline):
        raise TypeError(f"It takes a gpuprobe.Timeline, not {timeline!r:.80}.")
    own, groups = timeline._record(), process_groups()
    own.header["rank"] = groups.get_rank() if groups else own.header["rank"] or 0
    own.marks, own.open_spans, own.memory = [], [], {}
    records = from_every_rank(own, group)
    ranks = {record.header["rank"]: span_figures(record) for record in records}
    verdict = judge(records, [True] * len(records))
    findings = gravest_first(verdict.findings)
    return JobSpans(ranks, verdict.stragglers, findings, verdict.checked, verdict.unchecked)
