"""Which ranks of a stalled job the others are waiting for."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._quantities import format_seconds
from .findings import TimelineFinding, ranks_of
from .printing import ranks_label, span_label
from .reading import Record
from .stall import Stall, enqueued_by, own_frame, stall_of
from .waiting import is_named_as_a_wait

_IN_COLLECTIVE = re.compile(r"torch[/\\]distributed[/\\]|_engine_run_backward|(?i:barrier)")


class _Rank(NamedTuple):
    record: Record
    stall: Stall | None
    is_running: bool

    @property
    def open(self) -> list[str]:
        return self.stall.open if self.stall else [each["name"] for each in self.record.open_spans]

    @property
    def is_in_collective(self) -> bool:
        frames = self.stall.frames[:2] if self.stall else []
        in_stack = any(_IN_COLLECTIVE.search(f"{file} {function}") for file, _, function in frames)
        return in_stack or any(map(is_named_as_a_wait, self.open[-1:]))


def stalled(records: Sequence[Record], running: Sequence[bool]) -> TimelineFinding | None:
    """For the ranks of one world, or for one process."""
    ranks = [
        _Rank(record, stall_of(record, is_running=runs), runs)
        for record, runs in zip(records, running, strict=True)
    ]
    if not (stalls := [each.stall for each in ranks if each.stall]):
        return None
    # One that lasts, or else the latest.
    latest = max(stalls, key=lambda each: (not each.has_recovered, each.number, each.seconds))
    for place, (record, stall, runs) in enumerate(ranks):
        if (
            stall
            and stall.has_recovered
            and (not latest.has_recovered or stall.number < latest.number)
        ):
            ranks[place] = _Rank(record, None, runs)
    places = next((found for found in _suspects(ranks, latest) if 0 < len(found) < len(ranks)), [])
    awaited = [ranks[place] for place in places]
    others = [each for place, each in enumerate(ranks) if place not in {*places} and each.stall]
    blamed = awaited or others
    stall = blamed[0].stall
    numbers = ranks_of(each.record for each in blamed)
    seconds = format_seconds((stall or latest).seconds)
    who = ranks_label(numbers).capitalize() or "The job"
    if awaited and blamed[0].record.header["host"] and not numbers[1:]:
        who += f" on {span_label(blamed[0].record.header['host'])}"
    sentences = [
        f"{who} stalled for {seconds}{_places(blamed)}"
        if stall
        else f"{who} held up the others for {seconds}"
    ]
    sentences[0] += ", and has recovered." if latest.has_recovered else "."
    if latest.has_recovered and latest.number > 1:
        sentences.append(f"That was the last of {latest.number} stalls.")
    if not stall and not latest.has_recovered:
        sentences.append(_fate(blamed[0]))
    if stall:
        sentences += [stall.gpu, "A thread held the GIL." * stall.is_gil_held]
    action = (
        "See what it waits for: its log and its file have the stacks."
        if stall and stall.stacks
        else ""
    )
    if stall and stall.is_gil_held and not stall.stacks:
        action = 'For its stacks, run `py-spy dump`, or set on_stall="abort".'
    if awaited and others:
        waiters = ranks_label(ranks_of(each.record for each in others)).capitalize()
        sentences.append(f"{waiters} only waited{_places(others, with_frame=False)}.")
    elif size := records[0].header["world_size"] or 0:
        if len(ranks) < size:
            sentences.append("It may only be waiting for another rank.")
            action = "Run `gpuprobe report` on a folder with all the ranks' timelines."
        elif ranks[1:]:
            sentences.append("The record cannot tell which rank holds up the others.")
            action = "Compare their stacks, and check the network and `gpuprobe health`."
    cause = stall.cause if stall else "unknown"
    message = " ".join(filter(None, sentences))
    return TimelineFinding("stalled", cause, numbers, message, action or "Look at its own log.")


def _suspects(ranks: list[_Rank], latest: Stall) -> Iterator[list[int]]:
    """Their places, by one sign after another, the surest first."""
    places = range(len(ranks))
    counts = [
        each.stall.enqueued
        if each.stall
        else {}
        if latest.has_recovered
        else enqueued_by(each.record)
        for each in ranks
    ]
    least: dict[str, int] = {}
    most: dict[str, int] = {}
    for group, count in (item for own in counts for item in own.items()):
        least[group] = min(count, least.get(group, count))
        most[group] = max(count, most.get(group, count))
    # One that is ahead in any group is waiting there.
    behind = [
        place
        for place, own in enumerate(counts)
        if any(n < most[group] for group, n in own.items())
        and all(n == least[group] for group, n in own.items())
    ]
    # Sends count too, so ranks need not have equally many.
    yield [place for place in behind if not ranks[place].is_in_collective] or behind
    yield [n for n in places if (stall := ranks[n].stall) and stall.is_gil_held]
    waiting = [each.is_in_collective for each in ranks]
    if any(waiting):
        yield [n for n in places if not waiting[n] and (ranks[n].stall or latest.has_recovered)]
        yield [n for n in places if not waiting[n]]
    if not latest.has_recovered:
        yield [n for n in places if not ranks[n].stall and not ranks[n].is_running]
    if all(counts) or not all(each.stall for each in ranks):
        return
    spots = [_where(each) for each in ranks]
    [(usual, times)] = Counter(spots).most_common(1)
    if times > len(ranks) / 2:
        yield [n for n in places if spots[n] != usual]
    if not latest.has_recovered:
        ends = [sum(2 * t["count"] + t["open"] for t in each.record.totals) for each in ranks]
        # Ranks that are more than a step apart have not run the same spans.
        if max(ends) - min(ends) < 2 * len(ranks[0].record.totals):
            yield [n for n in places if ends[n] == min(ends)]


def _places(ranks: list[_Rank], *, with_frame: bool = True) -> str:
    by_place: dict[str, list[Record]] = {}
    for each in ranks:
        by_place.setdefault(_where(each, with_frame=with_frame), []).append(each.record)
    if len(by_place) == 1:
        return f" {next(iter(by_place))}"
    rarest = sorted(by_place.items(), key=lambda item: len(item[1]))
    named = (f"{ranks_label(ranks_of(records))} {place}" for place, records in rarest[:3])
    return f": {'; '.join(named)}{'; and others elsewhere' * bool(rarest[3:])}"


def _where(rank: _Rank, *, with_frame: bool = True) -> str:
    where = f"in '{span_label(rank.open[-1])}'" if rank.open else "outside any span"
    if frame := with_frame and rank.stall and own_frame(rank.stall.frames):
        file, line, function = frame
        where += f", at {function} ({os.path.basename(file)}, line {line})"
    return where


def _fate(rank: _Rank) -> str:
    if rank.record.ending is not None:
        return f"It has ended: {rank.record.ending}."
    if rank.is_running:
        return f"It is still making progress, {_where(rank)}."
    return f"Its record breaks off {_where(rank)}: it was killed or suspended."
