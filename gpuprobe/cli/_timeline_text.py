"""A report on timelines, for people to read."""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import groupby

from .._catalog import CATALOG
from .._quantities import format_seconds, format_size, format_value, plain
from .._timeline.findings import TimelineFinding
from .._timeline.printing import ranks_table, span_label, span_table
from .._timeline.reading import Json
from .._timeline.stragglers import Straggler
from .._timeline.trace import process_label

_MOST_TABLES = 4  # With more processes, one table compares the ranks.
_MOST_LINES = 10  # Of open spans, and of each kind of event.


def run_lines(report: Json, last: float | None) -> Iterator[str]:
    processes = report["processes"]
    if report["runs"] > 1:
        yield f"Run {report['run']} of {report['runs']} in this folder. --run N shows another."
        yield ""
    for finding in report["findings"][:_MOST_LINES]:
        yield f"! {TimelineFinding(**finding)}"
    if len(report["findings"]) > _MOST_LINES:
        yield f"! --json has {len(report['findings']) - _MOST_LINES} more findings."
    yield from [""] * bool(report["findings"])
    groups = report["groups"]
    compared = {
        i for each in groups if len(each["processes"]) > _MOST_TABLES for i in each["processes"]
    }
    for place, process in enumerate(processes):
        yield plain(_title(process))
        lines = [*_course(process), *_readings(process), *_events(process)]
        if last:
            lines += _recent(process["recent"], last)
        if process["spans"] and place not in compared:
            lines += ["", *span_table(process["spans"])]
        yield from (f"  {plain(line)}".rstrip() for line in lines)
        yield ""
    groups = [each for each in groups if len(each["processes"]) > 1]
    for number, group in enumerate(groups):
        peers = [processes[place] for place in group["processes"]]
        if len(report["groups"]) > 1:
            yield from [""] * bool(number)
            yield plain(f"{len(peers)} ranks, with {_title(peers[0])}:")
        yield from _comparison(peers, group["stragglers"])


def _title(process: Json) -> str:
    return f"{process['program']}, {process_label(process)}".removeprefix(", ")


def _comparison(peers: list[Json], stragglers: list[Json]) -> Iterator[str]:
    yield from ranks_table({each["rank"]: each["spans"] for each in peers})
    yield from [f"! {Straggler(**each)}" for each in stragglers] or ["No rank is clearly slower."]
    cut = [str(each["rank"]) for each in peers if each["state"] == "cut"]
    if 0 < len(cut) < len(peers):
        yield f"! The record of rank {', '.join(cut)} breaks off."
    if len(peers) < (size := peers[0]["world_size"] or 0):
        yield f"Only {len(peers)} of the job's {size} ranks have a timeline here."


def _clock(moment: float, with_date: bool = False) -> str:
    text = time.strftime("%Y-%m-%d %H:%M:%S" if with_date else "%H:%M:%S", time.localtime(moment))
    return f"{text}.{int(moment % 1 * 10)}"


def _course(process: Json) -> Iterator[str]:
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
    for span in spans[:_MOST_LINES]:
        since = f"since {_clock(span['since'])}, for {format_seconds(span['seconds'])}"
        yield f"Open: {span_label(span['name'])}, {since}"
    if len(spans) > _MOST_LINES:
        yield f"Open: {len(spans) - _MOST_LINES} more"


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


def _events(process: Json) -> Iterator[str]:
    events, half = process["events"], _MOST_LINES // 2
    grave = [each for each in events if each["kind"] != "condition"]
    shown = grave[:half] + grave[half:][-half:]
    shown += [each for each in events if each["kind"] == "condition"][-_MOST_LINES:]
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
