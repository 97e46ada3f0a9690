"""Whether a rank's longer span is work, or a wait for another rank.

Lengths cannot tell: a rank that is slow in one phase is quick in the collective after it. But a
collective ends at once on all ranks, however far apart they began it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from .pace import Pace

_WAITING = re.compile(
    r"(?i)all.?(reduce|gather|to.?all)|reduce.?scatter|broadcast|barrier|"
    r"(?<![a-z])(sync|wait|comm|send|recv|receive)(s|ing|unication)?(?![a-z])"
)
_OF_DATA = re.compile(r"(?i)data|load|batch")

_LEAST_PAIRS = 7
_NOISE = 1e-9  # Square seconds.
_MOST_PEERS = 3

Evidence = Callable[[Pace, Pace], bool | None]


def is_named_as_a_wait(name: str) -> bool:
    """For other ranks, that is. A wait for data is the rank's own."""
    return bool(_WAITING.search(name)) and not _OF_DATA.search(name)


def has_waited(longer: Pace, peers: Sequence[Pace]) -> bool | None:
    """None if the records cannot tell. `peers` are quicker over that span."""
    near = sorted(peers, key=lambda each: each.process.host != longer.process.host)[:_MOST_PEERS]
    pairs = [(peer, _making_up(longer, peer)) for peer in near]
    for signs in _SUREST_FIRST:
        votes = [_first_of(signs, longer, peer) for peer in near]
        if not {True, False} & {*votes}:
            # Of two spans that make up for each other, one is the work and one is the wait.
            others = (_first_of(signs, *pair) for _, making_up in pairs for pair in making_up)
            votes = [not vote for vote in others if vote is not None]
        if votes.count(True) != votes.count(False):
            return votes.count(True) > votes.count(False)
    if any(making_up for _, making_up in pairs):
        return None
    if longer.period - near[0].period > (longer.mean - near[0].mean) / 2:
        return False  # Its peers go on without it.
    if longer.process.collectives.get(longer.name):
        return True
    jitter = _jitter(longer, near[0])
    return False if len(peers) > 1 or (jitter and jitter.ends > jitter.starts) else None


def includes_collective(paces: Sequence[Pace]) -> bool | None:
    """If so, a slow rank's peers take as long over it as that rank does."""
    first, *others = paces[: 1 + _MOST_PEERS]
    if is_named_as_a_wait(first.name):
        return True
    if first.name in first.process.collectives:
        return first.process.collectives[first.name]
    return all(varies_alike(first, other) for other in others) or None


def varies_alike(a: Pace, b: Pace) -> bool:
    """Whether the two ranks' spans end together, however their lengths vary."""
    jitter = _jitter(a, b)
    return jitter is not None and jitter.ends < jitter.lengths / 8


def _first_of(signs: Sequence[Evidence], longer: Pace, peer: Pace) -> bool | None:
    return next((vote for sign in signs if (vote := sign(longer, peer)) is not None), None)


def _making_up(longer: Pace, peer: Pace) -> list[tuple[Pace, Pace]]:
    """The spans in which the peer loses that time again, each with this rank's."""
    lost = (longer.mean - peer.mean) * longer.count
    return [
        (theirs, own)
        for name, theirs in peer.process.paces.items()
        if (own := longer.process.paces.get(name))
        and (theirs.mean - own.mean) * own.count > lost / 3
    ]


class _Jitter(NamedTuple):
    """Variances: of how far two ranks' starts are apart, and their ends, and of the lengths."""

    starts: float
    ends: float
    lengths: float


def _jitter(a: Pace, b: Pace) -> _Jitter | None:
    """It needs neither the same clock nor the same count: it pairs the spans by their rhythm.

    None unless the ranks keep in step, at one end of the spans or the other.
    """
    best, found = 1 / 25, None
    if "lengths" not in a.totals or "lengths" not in b.totals:
        return None
    for shift in range(_LEAST_PAIRS - len(b.ends), len(a.ends) - _LEAST_PAIRS + 1):
        size = min(len(a.ends) - max(shift, 0), len(b.ends) - max(-shift, 0))
        if size < _LEAST_PAIRS:
            continue
        own, theirs = (slice(at, at + size) for at in (max(shift, 0), max(-shift, 0)))
        apart, rhythm = [], []
        for x, y in (a.starts[own], b.starts[theirs]), (a.ends[own], b.ends[theirs]):
            apart.append(_variance(_steps([i - j for i, j in zip(x, y, strict=True)])))
            rhythm.append(_variance(_steps(x)) + _variance(_steps(y)))
        # A short overlap fits by chance more often.
        misfit = min(apart[0] / rhythm[0], apart[1] / rhythm[1]) * (len(a.ends) / size) ** 2
        if misfit < best:
            lengths = _variance(_steps(a.lengths[own])) + _variance(_steps(b.lengths[theirs]))
            best, found = misfit, _Jitter(apart[0], apart[1], lengths)
    return found


def _steps(values: Sequence[float]) -> list[float]:
    return [later - earlier for earlier, later in pairwise(values)]


def _variance(values: Sequence[float]) -> float:
    mean = sum(values) / len(values)
    return sum((each - mean) ** 2 for each in values) / len(values) + _NOISE


def _by_gc(longer: Pace, peer: Pace) -> bool | None:
    return False if longer.gc - peer.gc > (longer.mean - peer.mean) / 2 else None


def _by_jitter(longer: Pace, peer: Pace) -> bool | None:
    jitter = _jitter(longer, peer)
    return True if jitter and jitter.starts > 8 * jitter.ends else None


def _by_clocks(longer: Pace, peer: Pace, tolerance: float) -> bool | None:
    """Whether its long spans end together with the peer's, or else begin together."""
    lost = longer.mean - peer.mean
    long = [
        place
        for place, length in enumerate(longer.lengths)
        if length > peer.mean + lost / 2
        and peer.starts[0] - lost < longer.ends[place] - length / 2 < peer.ends[-1] + lost
    ]
    if not long:
        return None
    starts, ends = (
        median(min(abs(own[place] - each) for each in theirs) for place in long)
        for own, theirs in ((longer.starts, peer.starts), (longer.ends, peer.ends))
    )
    delay = median(longer.lengths[place] for place in long) - median(peer.lengths)
    return (
        ends < starts if min(starts, ends) < min(tolerance * delay, max(starts, ends) / 3) else None
    )


def _by_one_clock(longer: Pace, peer: Pace) -> bool | None:
    return _by_clocks(longer, peer, 0.25) if longer.process.host == peer.process.host else None


def _by_name(longer: Pace, peer: Pace) -> bool | None:
    return is_named_as_a_wait(longer.name) or None


def _by_collectives(longer: Pace, peer: Pace) -> bool | None:
    return False if longer.process.collectives.get(longer.name) is False else None


def _by_two_clocks(longer: Pace, peer: Pace) -> bool | None:
    """Clocks that are apart can seem to agree, so this must fit closely."""
    return _by_clocks(longer, peer, 0.03)


_SUREST_FIRST: tuple[tuple[Evidence, ...], ...] = (
    (_by_name, _by_gc, _by_one_clock),
    (_by_jitter,),
    (_by_collectives, _by_two_clocks),
)
