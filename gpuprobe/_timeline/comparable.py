"""In which spans a slow rank would have shown, and where one could hide."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .._quantities import format_seconds
from .pace import Pace
from .printing import span_label
from .stragglers import CHECKPOINT
from .waiting import includes_collective, is_named_as_a_wait, varies_alike

# Shares of the time.
_LEAST_COMPARED, _MOST_HIDDEN, _NEARLY_ALL = 0.02, 0.5, 0.85
_UNEVEN = 0.15
_LEAST_UNEVEN = 0.01  # Seconds.
_MOST_NAMES = 50


class Coverage(NamedTuple):
    compared: list[str]  # The longest first.
    notes: list[str]


def coverage_of(by_name: dict[str, list[Pace]]) -> Coverage:
    repeated = {n: p for n, p in by_name.items() if p[0].is_repeated and n != CHECKPOINT}
    names = sorted(repeated, key=lambda name: -repeated[name][0].share)[:_MOST_NAMES]
    has_a_wait = any(map(is_named_as_a_wait, names))

    def can_show(paces: list[Pace]) -> bool:
        # With no other sign, a span that takes nearly all the time has the collective in it.
        is_all = paces[0].share > _NEARLY_ALL and not has_a_wait
        return not (is_all if (includes := includes_collective(paces)) is None else includes)

    compared = [name for name in names if can_show(repeated[name])]
    if sum(repeated[name][0].share for name in compared) < _LEAST_COMPARED:
        why = "their spans include the collective, and so are equally long even if one is slow"
        note = (
            f"The ranks cannot be compared: {why if repeated else 'no span repeats on them'}. "
            "Add spans round work that has no collective, such as the forward pass."
        )
        return Coverage([], [note])

    uneven = [
        most
        for paces in map(repeated.__getitem__, compared)
        if is_uneven(most := max(paces, key=lambda each: each.deviation))
        if not varies_alike(paces[0], paces[-1])
    ]
    process = repeated[compared[0]][0].process
    notes = [*map(_describe_uneven, uneven[-1:]), *_hidden([*process.paces.values()], compared)]
    if process.is_ahead_of_cuda:
        notes.append(
            "These are the host's times, and CUDA runs behind it, so a slow GPU may not show. "
            "To compare the GPUs, set synchronize=True in the timeline."
        )
    return Coverage([n for n in compared if all(n != each.name for each in uneven)], notes)


def is_uneven(pace: Pace) -> bool:
    share = pace.deviation * pace.count / pace.process.seconds
    return share >= _UNEVEN and pace.deviation >= _LEAST_UNEVEN


def _describe_uneven(pace: Pace) -> str:
    gc = ", mostly for Python's garbage collector" * (pace.gc > pace.mean / 3)
    return (
        f"'{span_label(pace.name)}' is uneven{gc}: {format_seconds(pace.mean)} give or take "
        f"{format_seconds(pace.deviation)} on rank {pace.process.rank}. The ranks may hold each "
        "other up in turn."
    )


def _hidden(paces: list[Pace], compared: list[str]) -> Iterator[str]:
    """Of one rank's spans."""
    paces = sorted(paces, key=lambda each: -each.share)[:_MOST_NAMES]
    inner = [each for each in paces if not any(map(each.contains, paces))]
    for pace in paces:
        if pace.is_repeated and pace.name not in (*compared, CHECKPOINT):
            own = pace.share - sum(each.share for each in inner if pace.contains(each))
            if own > _MOST_HIDDEN and not is_named_as_a_wait(pace.name):
                yield (
                    f"The ranks cannot be compared over '{span_label(pace.name)}', which is most "
                    "of their time and includes a collective. Add spans round the work inside it."
                )
                return
    steps = [each for each in paces if each.is_repeated or each in inner]
    outer = [each for each in steps if not any(other.contains(each) for other in steps)]
    if (outside := 1 - sum(each.share for each in outer)) > _MOST_HIDDEN:
        yield f"The ranks cannot be compared for the {outside:.0%} of their time in no span."
