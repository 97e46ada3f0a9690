"""Which of a folder's timelines ran together, and which of those are each other's peers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from .files import Member
from .reading import Json, Record

_LATEST_JOINER = 60  # Seconds after its peers' end at which a rank is still one of them.
_CLOCKS_APART = 900  # The same, for a rank on another host.


@dataclass(eq=False)
class _Stay:
    """A timeline, with the times by which it is placed."""

    member: Member
    start: float
    end: float

    @property
    def process(self) -> Hashable:
        return self.member.header["host"], self.member.header["pid"], self.member.rank


def split_into_runs(members: Iterable[Member]) -> list[list[Member]]:
    """Oldest first. Each is in the order of its ranks."""
    stays = sorted(map(_stay_of, members), key=lambda each: each.start)
    _align_rounds(stays)
    return [
        sorted((stay.member for stay in run), key=lambda each: (each.rank is not None, each.rank))
        for run in _split(stays)
    ]


def _stay_of(member: Member) -> _Stay:
    # Where the wall clock was set, a timeline's neighbours may have either of its two readings.
    step = float(member.header["started"]) - member.started
    return _Stay(member, member.started + min(0.0, step), member.ended + max(0.0, step))


def _align_rounds(stays: list[_Stay]) -> None:
    """Gives each rank's nth timeline the times of the first rank's nth, however far it lags.

    Only among ranks with equally many: one with more may have made some alone, as to evaluate.
    """
    rounds: dict[Hashable, list[_Stay]] = defaultdict(list)
    for stay in stays:
        rounds[stay.process].append(stay)
    alike: dict[Hashable, list[_Stay]] = defaultdict(list)
    for own in rounds.values():
        if len(own) > 1 and own[0].member.rank is not None:
            kind = (own[0].member.header[key] for key in ("job", "world_size", "program"))
            alike[len(own), tuple(kind)].append(replace(own[0], end=max(each.end for each in own)))
    for launch in (launch for lives in alike.values() for launch in _split(lives)):
        if len({each.member.rank for each in launch}) == len(launch):
            for first, *peers in zip(*(rounds[each.process] for each in launch), strict=True):
                for peer in peers:
                    peer.start, peer.end = first.start, first.end


def _split(stays: list[_Stay]) -> list[list[_Stay]]:
    """The shortest gaps close first, so that a rank between two launches joins the nearer."""
    parts = _overlapping(sorted(stays, key=lambda each: each.start))
    gaps = {n: _gap(parts[n - 1], parts[n]) for n in range(1, len(parts))}
    runs = dict(enumerate(parts))  # By the place of the first part.
    for place in sorted(gaps, key=gaps.__getitem__):
        before = next(runs[n] for n in reversed(range(place)) if n in runs)
        if _is_rest_of_launch(runs[place], before):
            before += runs.pop(place)
    return [*runs.values()]


def _gap(earlier: list[_Stay], later: list[_Stay]) -> float:
    return later[0].start - max(each.end for each in earlier)


def _overlapping(stays: list[_Stay]) -> list[list[_Stay]]:
    """But ranks that each go on to another timeline, as in a search, begin another run."""
    last_start = {each.process: each.start for each in stays}
    runs: list[list[_Stay]] = []
    present: set[Hashable] = set()

    def holds(earlier: _Stay, stay: _Stay) -> bool:
        is_next_round = (
            stay.process in present
            and earlier.process != stay.process
            and last_start[earlier.process] >= earlier.end
        )
        return earlier.end > stay.start and not is_next_round

    for stay in stays:
        if not (runs and any(holds(each, stay) for each in reversed(runs[-1]))):
            runs.append([])
            present.clear()
        runs[-1].append(stay)
        present.add(stay.process)
    return runs


def _is_rest_of_launch(later: list[_Stay], run: list[_Stay]) -> bool:
    """Short timelines of one launch's ranks need not overlap."""
    new, old = ([s.member for s in part if s.member.rank is not None] for part in (later, run))
    hosts = [{each.header["host"] for each in part} for part in (new, old)]
    return (
        bool(new and old)
        and {each.rank for each in new}.isdisjoint(each.rank for each in old)
        and all(new[0].header[key] == old[0].header[key] for key in ("job", "world_size"))
        and _gap(run, later) < (_LATEST_JOINER if hosts[0] & hosts[1] else _CLOCKS_APART)
    )


@dataclass
class _Group:
    header: Json  # Of its first.
    names: frozenset[str]  # Of the spans.
    places: dict[int, int]  # By rank.


# What peers have in common, from the surest sign to the least. Nodes of one job can differ in their
# variables, and its ranks in their spans and programs.
_LIKENESSES: tuple[Callable[[_Group], Hashable], ...] = (
    lambda group: (group.header["job"], group.header["program"], group.names),
    lambda group: (group.header["job"], group.header["program"]),
    lambda group: group.header["program"],
    lambda group: None,
)


def split_into_groups(records: Sequence[Record]) -> list[list[int]]:
    """The places of the records that are ranks of one world. No group has a rank twice.

    A run can hold several: trainers beside rollout workers, or workers that inherited RANK.
    """
    groups = [
        _Group(each.header, frozenset(t["name"] for t in each.totals), {each.header["rank"]: place})
        for place, each in enumerate(records)
        if each.header["rank"] is not None
    ]
    for likeness in _LIKENESSES:
        alike: dict[Hashable, list[_Group]] = defaultdict(list)
        for group in sorted(groups, key=lambda each: each.header["started"]):
            kin = alike[group.header["world_size"], likeness(group)]
            fitting = (each for each in kin if each.places.keys().isdisjoint(group.places.keys()))
            if home := max(fitting, key=lambda each: len(each.names & group.names), default=None):
                home.places |= group.places
            else:
                kin.append(group)
        groups = [group for kin in alike.values() for group in kin]
    groups.sort(key=lambda each: each.header["started"])
    return [sorted(group.places.values()) for group in groups]
