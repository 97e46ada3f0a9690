"""A report on timelines, for people to read."""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterator
from itertools import groupby, islice

from .._catalog import CATALOG
from .._quantities import format_seconds, format_size, format_value, plain
from .._timeline.printing import ranks_label, ranks_table, span_label, span_table
from .._timeline.reading import Json
from .._timeline.stall import AT_REST
from .._timeline.trace import process_label
from ._verdict_text import kind_of, verdict_lines

_MOST_LINES = 10  # Of open spans, and of each kind of event.
_MOST_OF_KINDS, _MOST_ROWS = 22, 14  # Lines for ranks that are folded, and for their table.
_MOST_FRAMES, _MOST_THREADS = 5, 3


def run_lines(report: Json, last: float | None, *, is_folded: bool) -> Iterator[str]:
    processes = report["processes"]
    yield from verdict_lines(report, is_folded=is_folded)
    if report["runs"] > 1:
        yield f"Run {report['run']} of {report['runs']} in this folder. --run N shows another."
    worlds = [each["processes"] for each in report["groups"] if each["processes"][1:]]
    folded = {place for places in worlds for place in places if is_folded}
    for place, process in enumerate(processes):
        if place not in folded:
            yield from ["", plain(_title(process))]
            lines = [*_course(process), *_stacks(process, is_cut=is_folded), *_state(process, last)]
            yield from _indented(
                lines + ["", *span_table(process["spans"])] * bool(process["spans"])
            )
    blamed = {rank for finding in report["findings"][:1] for rank in finding["ranks"]}
    for places in worlds:
        peers = [processes[place] for place in places]
        if is_folded:
            yield from _folded(peers, blamed, last)
        yield ""
        if len(report["groups"]) > 1:
            yield plain(f"{len(peers)} ranks, with {_title(peers[0])}:")
        spans = {each["rank"]: each["spans"] for each in peers}
        yield from ranks_table(spans, _MOST_ROWS if is_folded else None)
    if folded:
        yield "--all shows each rank."


def _folded(peers: list[Json], blamed: set[int], last: float | None) -> Iterator[str]:
    """Ranks that ended alike are shown by the first of them. The rarest kind comes first."""
    kinds: dict[Hashable, list[Json]] = {}
    for each in peers:
        is_quiet = each["stall"] or each["state"] != "running"  # Or its open spans are chance.
        kind = (
            (
                each["state"],
                kind_of(each["ending"] or ""),
                each["rank"] in blamed,
                each["damaged_line"],
            ),
            tuple(span["name"] for span in each["open_spans"] if is_quiet),
            frozenset(
                (e["kind"], e.get("xid")) for e in each["events"] if e["kind"] != "condition"
            ),
        )
        kinds.setdefault(kind, []).append(each)
    ordered = sorted(kinds.values(), key=lambda alike: (alike[0]["rank"] not in blamed, len(alike)))
    room = _MOST_OF_KINDS
    for place, alike in enumerate(ordered):
        first, ranks = alike[0], ranks_label(each["rank"] for each in alike)
        title = f"{ranks.capitalize()}, such as {_title(first)}" if alike[1:] else _title(first)
        stacks = _stacks(first, is_cut=True) if first["rank"] in blamed else ()
        lines = [*_course(first, 4), *stacks, *_state(first, last, is_cut=True)]
        room -= len(lines) + 2
        if place and room < 0 and not last:
            rest = ranks_label(each["rank"] for alike in ordered[place:] for each in alike)
            yield f"There is no room here for {rest}."
            return
        yield from ["", plain(title), *_indented(lines)]


def _title(process: Json) -> str:
    return f"{process['program']}, {process_label(process)}".removeprefix(", ")


def _indented(lines: list[str]) -> Iterator[str]:
    return (f"  {plain(line)}".rstrip() for line in lines)


def _state(process: Json, last: float | None, *, is_cut: bool = False) -> Iterator[str]:
    yield from islice(_readings(process), 2 if is_cut else None)
    yield from _events(process, 2 if is_cut else _MOST_LINES)
    if last:
        yield from _recent(process["recent"], last)


def _stacks(process: Json, *, is_cut: bool) -> Iterator[str]:
    """The main thread first, and then the newest."""
    threads = process["stall"]["stacks"].strip().split("\n\n") if process["stall"] else []
    for place, thread in enumerate(threads[-1:] + threads[:-1]):
        title, *frames = thread.split("\n")
        if is_cut and (place >= _MOST_THREADS or (place and AT_REST.search("".join(frames[:1])))):
            continue
        most = (2 if place else _MOST_FRAMES) if is_cut else None
        yield from [f"At the stall: {title}", *frames[:most]] * bool(frames)


def _clock(moment: float, with_date: bool = False) -> str:
    text = time.strftime("%Y-%m-%d %H:%M:%S" if with_date else "%H:%M:%S", time.localtime(moment))
    return f"{text}.{int(moment % 1 * 10)}"


def _course(process: Json, most: int = _MOST_LINES) -> Iterator[str]:
    length = format_seconds(process["last_time"] - process["started"])
    first, last = (_clock(process[key], with_date=True) for key in ("started", "last_time"))
    yield f"From {first} to {last}: {length}."
    yield {
        "ended": f"Ended: {process['ending']}",
        "running": "It is still running.",
        "cut": "Its record breaks off there: it was killed or suspended, or could not write.",
    }[process["state"]]
    if process["damaged_line"]:
        yield f"! Its file is damaged at line {process['damaged_line']}, so events may be missing."
    spans = process["open_spans"]
    for span in spans[:most]:
        since = f"since {_clock(span['since'])}, for {format_seconds(span['seconds'])}"
        yield f"Open: {span_label(span['name'])}, {since}"
    if len(spans) > most:
        yield f"Open: {len(spans) - most} more"


def _readings(process: Json) -> Iterator[str]:
    for gpu in process["last_readings"]:
        # A reading that had stopped coming stands under its own time.
        def time_of(name: str, gpu: Json = gpu) -> str:
            return _clock(gpu["stale"].get(name, gpu["time"]))

        if not gpu["metrics"]:
            yield f"{gpu['tag']} gave no reading."
        for moment, names in groupby(sorted(gpu["metrics"], key=time_of), time_of):
            values = (f"{name} {_value(name, gpu['metrics'][name])}" for name in names)
            yield f"{gpu['tag']} at {moment}: {', '.join(values)}"
    for tag, split in process["last_memory"].items():
        sizes = (f"{part} {format_size(size)}" for part, size in split.items() if size is not None)
        yield f"{tag}'s memory: {', '.join(sizes).replace('_', ' ')}"


def _value(metric: str, value: float) -> str:
    return format_value(value, CATALOG[metric].unit if metric in CATALOG else "bytes")


def _events(process: Json, most: int) -> Iterator[str]:
    events, half = process["events"], most // 2
    grave = [each for each in events if each["kind"] != "condition"]
    shown = grave[:half] + grave[half:][-half:]
    shown += [each for each in events if each["kind"] == "condition"][-most:]
    for event in sorted(shown, key=lambda each: each["time"]):
        is_old = process["last_time"] - event["time"] > 12 * 3600
        yield f"{_clock(event['time'], is_old)} {event['text']}"
    if more := len(events) - len(shown):
        yield f"--json has {more} more events."
    if process["earlier_events"]:
        yield f"Earlier events, which --last leaves out: {process['earlier_events']}."


def _recent(recent: Json, last: float) -> Iterator[str]:
    yield f"In the run's last {last:g} s:" + " no span ended" * (
        not (recent["spans"] or recent["partial"])
    )
    if recent["partial"]:
        yield "  ! This is partial: the detail does not hold all of that time."
    for name, span in recent["spans"].items():
        seconds = format_seconds(span["seconds"])
        yield f"  {span_label(name)}: {span['count']} ended, {seconds} in all"
    for track, seen in recent["readings"].items():
        least, most = (_value(track.rpartition(" ")[2], seen[key]) for key in ("least", "most"))
        if least != most:
            yield f"  {track}: between {least} and {most}"
