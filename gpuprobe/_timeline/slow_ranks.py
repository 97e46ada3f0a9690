"""Which ranks the others wait for, and how much of their time can be compared at all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median

from .._quantities import format_seconds
from .findings import StragglerCause, TimelineFinding
from .pace import Pace, Process
from .printing import ranks_label, span_label
from .stragglers import CHECKPOINT, Straggler, by_name, is_slower, slower_among, straggler_of
from .waiting import WAITING, has_waited, includes_collective

_LARGE_WAIT, _LARGE_GC = 0.1, 0.1  # Of the time.
_LEAST_COMPARED, _NEARLY_ALL = 0.02, 0.85
_LEAST_GC = 2  # Seconds.
_MOST_NAMES = 5
_ACTIONS: dict[StragglerCause, str] = {
    "gpu": "Run `gpuprobe health` on that host, and check its cooling and its power limit.",
    "gc": "Call gc.freeze() after the set-up, or gc.disable() and collect on all ranks at once.",
    "unknown": "Check that its share of the work is even, and look at its CPUs and its storage.",
}
_SYNCHRONIZE = "synchronize=True in the timeline"


class Comparison:
    """Of the ranks of one world. `checked` and `unchecked` are for people to read."""

    def __init__(self, processes: Sequence[Process]) -> None:
        self._processes, self._paces = processes, by_name(processes)
        self._is_ahead = any(each.is_ahead_of_cuda for each in processes)
        self.checked: list[str] = []
        self.unchecked: list[str] = []
        slower = [each for paces in self._paces.values() for each in slower_among(paces)]
        blamed = [(pace, straggler) for pace, straggler in slower if straggler]
        self.stragglers = sorted((each for _, each in blamed), key=lambda each: -each.ratio)
        self.findings = [*self._phases(blamed)] or [*self._awaited()]
        if not self.findings:
            self._say_what_was_compared([pace for pace, _ in slower])
            self.findings += self._collecting()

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
        if self._is_ahead and worst.cause != "gc":
            message += (
                " These are the host's times. CUDA runs behind it, so the work may belong to an "
                f"earlier phase; {_SYNCHRONIZE} would tell."
            )
        return TimelineFinding("straggler", worst.cause, ranks, message, _ACTIONS[worst.cause])

    def _awaited(self) -> Iterator[TimelineFinding]:
        """Ranks that come late to a collective, though no span of theirs stands out."""
        waits = [
            paces
            for paces in self._paces.values()
            if paces[-1].is_repeated and paces[-1].share - paces[0].share >= _LARGE_WAIT
            if is_slower(paces[-1], paces[0]) and has_waited(paces[-1], paces[:1])
        ]
        if not waits:
            return
        paces = max(waits, key=lambda each: each[-1].share - each[0].share)
        latest, earliest = paces[0], paces[-1]
        late = [each for each in paces if each.mean < (latest.mean + earliest.mean) / 2]
        where = f"in '{span_label(latest.name)}'"
        if len(late) > len(paces) / 2:
            early = ranks_label(each.process.rank for each in paces[len(late) :])
            self.unchecked.append(f"The others have more to do than {early}, who wait {where}.")
            return
        wait = earliest.share - latest.share
        more = [
            (own, theirs)
            for name, own in latest.process.paces.items()
            if (theirs := earliest.process.paces.get(name)) is None or theirs.mean > 0
            if own.share - (theirs.share if theirs else 0) > wait / 2
        ]
        own, theirs = min(more, key=lambda pair: pair[0].share, default=(None, None))
        if own and own.name == CHECKPOINT:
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
        message = (
            f"Rank {latest.process.rank} on {span_label(latest.process.host)} keeps the others "
            f"waiting {where}, for {wait:.0%} of their time. {why}"
        )
        action = (
            _ACTIONS[cause] if own or cause == "gc" else "Put spans round the rest of its step."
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

    def _say_what_was_compared(self, doubtful: list[Pace]) -> None:
        if doubtful:
            pace = doubtful[0]
            self.unchecked.append(
                f"Rank {pace.process.rank} takes longer over '{span_label(pace.name)}', and the "
                "record cannot tell whether it is slow or waits. Put a span named 'all_reduce' "
                "round each collective."
            )
        if self.unchecked:
            return
        repeated = {n: p for n, p in self._paces.items() if p[0].is_repeated and n != CHECKPOINT}
        has_a_wait = any(map(WAITING.search, repeated))
        compared = {}
        for name, paces in repeated.items():
            share, includes = paces[len(paces) // 2].share, includes_collective(paces)
            # With no other sign, a span that takes nearly all the time has the collective in it.
            if not (includes or (includes is None and share > _NEARLY_ALL and not has_a_wait)):
                compared[name] = share
        if sum(compared.values()) < _LEAST_COMPARED:
            why = "their spans include the collective, and so are equally long even if one is slow"
            self.unchecked.append(
                f"The ranks cannot be compared: {why if repeated else 'no span repeats on them'}. "
                "Add spans round work that has no collective, such as the forward pass."
            )
            return
        names = sorted(compared, key=compared.__getitem__, reverse=True)
        more = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
        self.checked.append(
            f"slow ranks in {', '.join(map(span_label, names[:_MOST_NAMES]))}{more}"
        )
        hiding = [
            name
            for name, paces in repeated.items()
            if name not in compared and not WAITING.search(name)
            if paces[0].share > max(0.5, 4 * sum(compared.values()))
        ]
        if hiding and not has_a_wait:
            self.unchecked.append(
                f"The ranks cannot be compared over '{span_label(hiding[-1])}', which is most of "
                "their time and includes a collective. Add spans round the work inside it."
            )
        if self._is_ahead:
            self.unchecked.append(
                "These are the host's times, and CUDA runs behind it, so a slow GPU may not show. "
                f"To compare the GPUs, set {_SYNCHRONIZE}."
            )


def _gc_share(process: Process) -> float:
    """Of the time in its repeated spans, or else in all."""
    inside = max((p.gc * p.count for p in process.paces.values() if p.is_repeated), default=0)
    whole = process.record.state.get("gc", 0) / max(process.record.seconds, process.seconds)
    return float(max(inside / process.seconds, whole))
