"""Which ranks the others wait for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median

from .._quantities import format_seconds
from . import input_bound
from .comparable import Coverage, coverage_of
from .findings import StragglerCause, TimelineFinding
from .pace import Pace, Process
from .printing import ranks_label, span_label
from .stragglers import CHECKPOINT, Straggler, by_name, is_slower, slower_among, straggler_of
from .waiting import has_waited, is_named_as_a_wait

_LARGE_WAIT, _LARGE_GC = 0.1, 0.1  # Of the time.
_LEAST_GC = 2  # Seconds.
_ACTIONS: dict[StragglerCause, str] = {
    "gpu": "Run `gpuprobe health` on that host, and check its cooling and its power limit.",
    "gc": "Call gc.freeze() after the set-up, or gc.disable() and collect on all ranks at once.",
    "unknown": "Check that its share of the work is even, and look at its CPUs and its storage.",
}


class Comparison:
    """Of the ranks of one world. It has a `coverage` only where it finds nothing."""

    def __init__(self, processes: Sequence[Process]) -> None:
        self._processes, self._paces = processes, by_name(processes)
        self._is_ahead = any(each.is_ahead_of_cuda for each in processes)
        self.coverage = Coverage([], [])
        slower = [each for paces in self._paces.values() for each in slower_among(paces)]
        blamed = [(pace, straggler) for pace, straggler in slower if straggler]
        self.stragglers = sorted((each for _, each in blamed), key=lambda each: -each.ratio)
        self._doubtful = [pace for pace, straggler in slower if not straggler]
        self.findings = [*self._phases(blamed)] or [*self._awaited()] or [*self._collecting()]
        if self.findings or self.coverage.notes:
            return
        for pace in self._doubtful[:1]:
            self.coverage.notes.append(
                f"Rank {pace.process.rank} takes longer over '{span_label(pace.name)}', and the "
                "record cannot tell whether it is slow or waits. Put a span named 'all_reduce' "
                "round each collective."
            )
        if not self._doubtful:
            self.coverage = coverage_of(self._paces)

    def _phases(self, blamed: list[tuple[Pace, Straggler]]) -> Iterator[TimelineFinding]:
        """Of a rank's slow spans, the innermost that has most of the loss."""
        by_rank: dict[int, list[tuple[float, Straggler]]] = {}
        for pace, each in blamed:
            lost = (each.seconds - each.peer_seconds) * pace.count
            by_rank.setdefault(each.rank, []).append((lost, each))
        alike: dict[tuple[str, StragglerCause], list[Straggler]] = {}
        for own in sorted(by_rank.values(), key=lambda own: -max(lost for lost, _ in own)):
            large = [each for lost, each in own if lost >= 0.6 * max(lost for lost, _ in own)]
            phase = max(large, key=lambda each: each.ratio)
            alike.setdefault((phase.span, phase.cause), []).append(phase)
        return map(self._finding, alike.values())

    def _finding(self, alike: list[Straggler]) -> TimelineFinding:
        worst, ranks = alike[0], tuple(sorted(each.rank for each in alike))
        times = f"{format_seconds(worst.seconds)} against {format_seconds(worst.peer_seconds)}"
        message = (
            f"Rank {worst.rank} on {span_label(worst.host)} is slow in '{span_label(worst.span)}': "
            f"{times} on its peers, or {worst.ratio:.1f} times as long. {worst.evidence}"
        )
        own = next(each for each in self._paces[worst.span] if each.process.rank == worst.rank)
        if own.deviation > own.mean:
            message += " It is slow only now and then."
        if alike[1:]:
            message += f" Likewise {ranks_label({*ranks} - {worst.rank})}."
            if own.process.collectives.get(worst.span):
                message += " That span has a collective, so some of these may only wait in it."
        if self._is_ahead and worst.cause != "gc":
            message += (
                " These are the host's times. CUDA runs behind it, so the work may belong to an "
                "earlier phase; synchronize=True in the timeline would tell."
            )
        is_loader = input_bound.is_data(worst.span) and worst.cause == "unknown"
        action = input_bound.ACTION if is_loader else _ACTIONS[worst.cause]
        return TimelineFinding("straggler", worst.cause, ranks, message, action)

    def _awaited(self) -> Iterator[TimelineFinding]:
        """Ranks that come late to a collective, though no span of theirs stands out."""
        waits = []
        for paces in self._paces.values():
            is_large = paces[-1].is_repeated and paces[-1].share - paces[0].share >= _LARGE_WAIT
            if is_large and paces[0].name != CHECKPOINT and is_slower(paces[-1], paces[0]):
                waited = has_waited(paces[-1], paces[:1])
                waits += [paces] * bool(waited)
                self._doubtful += [paces[-1]] * (waited is None)
        if not waits:
            return
        most = max(each[-1].share - each[0].share for each in waits)
        large = [each for each in waits if each[-1].share - each[0].share > 0.8 * most]
        paces = min(large, key=lambda each: each[0].share)  # The innermost.
        latest, earliest = paces[0], paces[-1]
        late = [each for each in paces if each.mean < (latest.mean + earliest.mean) / 2]
        where = f"in '{span_label(latest.name)}'"
        wait = earliest.share - latest.share
        more = [
            (own, theirs)
            for name, own in latest.process.paces.items()
            if (theirs := earliest.process.paces.get(name)) is None or theirs.mean > 0
            if own.share - (theirs.share if theirs else 0) > wait / 2
        ]
        own, theirs = min(more, key=lambda pair: pair[0].share, default=(None, None))
        if own and is_named_as_a_wait(own.name):
            return  # They wait for each other, as the stages of a pipeline do.
        if len(late) > len(paces) / 2 or (own and own.name == CHECKPOINT):
            early = ranks_label(each.process.rank for each in paces[len(late) :]).capitalize()
            work = f"'{span_label(own.name)}'" if own else "work outside the spans"
            self.coverage.notes.append(
                f"{early} spent {wait:.0%} of the time {where}, waiting for the others' {work}."
            )
            return
        cause: StragglerCause = "unknown"
        why = f"in '{span_label(own.name)}'" if own else "outside its spans"
        why = f"It spends that time {why}{', as the host sees it' * self._is_ahead}."
        gc, usual_gc = (_gc_share(each.process) for each in (latest, earliest))
        if gc - usual_gc > wait / 2:
            cause, why = "gc", f"{why} Python's garbage collector takes {gc:.0%} of its time."
        elif own and theirs and own.mean > theirs.mean:
            straggler = straggler_of(own, theirs, [theirs])
            cause, why = straggler.cause, f"{why} {straggler.evidence}"
        if late[1:]:
            why += f" Likewise {ranks_label(each.process.rank for each in late[1:])}."
        message = (
            f"Rank {latest.process.rank} on {span_label(latest.process.host)} keeps the others "
            f"waiting {where}, for {wait:.0%} of their time. {why}"
        )
        action = (
            _ACTIONS[cause] if own or cause == "gc" else "Look at its logging, hooks and saving."
        )
        ranks = tuple(sorted(each.process.rank for each in late))
        yield TimelineFinding("straggler", cause, ranks, message, action)

    def _collecting(self) -> Iterator[TimelineFinding]:
        """Each rank in turn is the slow one, so none stands out."""
        share = median(map(_gc_share, self._processes))
        seconds = share * median(each.seconds for each in self._processes)
        if share >= _LARGE_GC and seconds >= _LEAST_GC:
            ranks = tuple(sorted(each.rank for each in self._processes))
            message = f"Python's garbage collector holds up each rank for {share:.0%} of its time."
            yield TimelineFinding("straggler", "gc", ranks, message, _ACTIONS["gc"])


def _gc_share(process: Process) -> float:
    """Of the time in its repeated spans, or else in all."""
    inside = max((p.gc * p.count for p in process.paces.values() if p.is_repeated), default=0)
    whole = process.record.state.get("gc", 0) / max(process.record.seconds, process.seconds)
    return float(max(inside / process.seconds, whole))
