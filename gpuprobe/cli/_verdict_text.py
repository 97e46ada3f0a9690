"""The first lines of a report on timelines: what went wrong, or what was checked."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator

from .._quantities import plain
from .._timeline.endings import EXITED, FINISHED
from .._timeline.findings import TimelineFinding
from .._timeline.printing import ranks_label
from .._timeline.reading import Json
from .._timeline.verdict import checked_lines

_MOST_FINDINGS, _MOST_TROUBLES = 6, 3
_CUT = "It was killed or suspended, or could not write: its record breaks off."
_IN_GOOD_ORDER = re.compile(
    rf"{FINISHED}|{EXITED}( with status 0)?|it was stopped|the command exited with status 0"
)


def verdict_lines(report: Json, *, is_folded: bool) -> Iterator[str]:
    findings = [*_findings(report["findings"], is_folded=is_folded)]
    most = _MOST_FINDINGS if is_folded else len(findings)
    yield from findings[:most]
    if findings[most:]:
        yield f"! --all shows {len(findings) - most} more findings."
    troubles = _troubles(report["processes"])
    yield from troubles[:_MOST_TROUBLES]
    unchecked = [*report["unchecked"]]
    for group in report["groups"]:
        size = report["processes"][group["processes"][0]]["world_size"] or 0
        if (count := len(group["processes"])) < size:
            unchecked.append(f"Only {count} of the job's {size} ranks have a timeline here.")
    if not (findings or troubles or unchecked or report["checked"]):
        unchecked.append("Too few spans repeat to tell whether it was slow or stuck.")
    yield from checked_lines([] if findings or troubles else report["checked"], unchecked)


def kind_of(text: str) -> str:
    """Ranks' errors that differ only in a port or an address are of one kind."""
    return re.sub(r"0x\w+|\d+(\.\d+)+|\d{4,}", "", text)


def _findings(findings: list[Json], *, is_folded: bool) -> Iterator[str]:
    """Ranks that run out of memory or leak alike are shown by the first."""
    alike: dict[Hashable, list[Json]] = {}
    for place, each in enumerate(findings):
        is_foldable = is_folded and each["ranks"] and "memory" in each["code"]
        alike.setdefault((each["code"], each["cause"]) if is_foldable else place, []).append(each)
    for first, *rest in alike.values():
        others = ranks_label({rank for each in rest for rank in each["ranks"]})
        yield f"! {TimelineFinding(**first)}" + f" Likewise {others}." * bool(rest)


def _troubles(processes: list[Json]) -> list[str]:
    """What is no finding, and still rules out an all-clear."""
    by_kind: dict[str, tuple[str, list[Json]]] = {}
    for each in processes:
        texts = [event["text"] for event in each["events"] if event["kind"] != "condition"][:1]
        if each["state"] == "cut":
            texts.append(_CUT)
        elif each["ending"] and not _IN_GOOD_ORDER.fullmatch(each["ending"]):
            texts.append(f"Ended: {each['ending']}")
        for text in texts:
            by_kind.setdefault(kind_of(text), (text, []))[1].append(each)
    return [
        plain(f"! {_who(alike) if processes[1:] else ''}{text}")
        for text, alike in sorted(
            by_kind.values(), key=lambda item: (item[0] != _CUT, len(item[1]))
        )
    ]


def _who(processes: list[Json]) -> str:
    ranks = ranks_label({each["rank"] for each in processes} - {None}).capitalize()
    more = f" and {len(processes) - 1} more" * bool(processes[1:])
    return f"{ranks}: " if ranks else f"Process {processes[0]['pid']}{more}: "
