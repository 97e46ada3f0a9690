"""Which of a folder's timelines ran together, and which of those are each other's peers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from .files import Member
from .reading import Json, Record

_LATEST_JOINER = 60  # Seconds after its peers' end at which a rank is still one of them.


def split_into_runs(members: Iterable[Member]) -> list[list[Member]]:
    """Oldest first. Each is in the order of its ranks."""
    runs: list[list[Member]] = []
    for together in _overlapping(sorted(members, key=_earliest)):
        if runs and _is_rest_of_launch(together, runs[-1]):
            runs[-1] += together
        else:
            runs.append(together)
    return [sorted(run, key=lambda each: (each.rank is not None, each.rank)) for run in runs]


# Where the wall clock was set, a timeline's neighbours may have either of its two readings.
def _earliest(member: Member) -> float:
    return min(member.started, float(member.header["started"]))


def _latest(member: Member) -> float:
    return member.ended + max(0.0, float(member.header["started"]) - member.started)


def _process(member: Member) -> Hashable:
    return member.header["host"], member.header["pid"], member.rank


def _overlapping(members: list[Member]) -> list[list[Member]]:
    """But ranks that each go on to another timeline, as in a search, begin another run."""
    last_start = {_process(each): _earliest(each) for each in members}
    runs: list[list[Member]] = []
    present: set[Hashable] = set()

    def holds(earlier: Member, member: Member) -> bool:
        is_next_round = (
            _process(member) in present
            and _process(earlier) != _process(member)
            and last_start[_process(earlier)] >= _latest(earlier)
        )
        return _latest(earlier) > _earliest(member) and not is_next_round

    for member in members:
        if not (runs and any(holds(each, member) for each in reversed(runs[-1]))):
            runs.append([])
            present.clear()
        runs[-1].append(member)
        present.add(_process(member))
    return runs


def _is_rest_of_launch(later: list[Member], run: list[Member]) -> bool:
    """Short timelines of one launch's ranks need not overlap."""
    new, old = ([each for each in part if each.rank is not None] for part in (later, run))
    return (
        bool(new and old)
        and {each.rank for each in new}.isdisjoint(each.rank for each in old)
        and all(new[0].header[key] == old[0].header[key] for key in ("job", "world_size"))
        and _earliest(later[0]) < max(map(_latest, run)) + _LATEST_JOINER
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
