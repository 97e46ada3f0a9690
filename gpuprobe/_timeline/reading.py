"""Reading a timeline's lines, of a file or of a running timeline. docs/timeline.md has the format.

A file can have a million lines. Those of one kind are found by how they start, and only what is
needed of them is parsed.
"""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .shapes import flaw_of

VERSION = 2

Json = dict[str, Any]

_TIME = r'"pid":\d+,"ts":(\d{1,16}(?:\.\d+)?),'
_END = r"[ \t,]*(?=\n)"
_OUTLINE = re.compile(rf'\n[ \t]*(\{{"ph":"[MBEi]",{_TIME}[^\n]*\}}){_END}')
_SPAN = r'"tid":\d+,"dur":(\d+(?:\.\d+)?),"name":"[^\n]*"\}'
_READING = r'"name":"[^\n]*","args":\{"value":[-+.\de]+\}\}'
_DETAIL = re.compile(rf'\n[ \t]*(\{{"ph":"[XC]",{_TIME}(?:{_SPAN}|{_READING})){_END}')
_NO_EVENT = re.compile(
    rf'\n(?![ \t]*(?:\{{"ph":"X",{_TIME}{_SPAN}|\{{"ph":"C",{_TIME}{_READING}'
    rf'|\{{"ph":"[MBEi]",{_TIME}[^\n]*\}}|[][]|){_END})(?=.)'
)
_TOTALS_OF = re.compile(
    r'"name":"gpuprobe_(totals","args":\{"id":\d+|(?:state|split|history|oom|stall|stacks|torch)")'
)
_OF_MEMORY = ("split", "history", "oom")
_OF_PROGRESS = ("stall", "stacks", "torch")
_MOST_MARKS = 1000
_LEAST_CLOCK_STEP = 1  # Seconds. The start that a state gives is less exact than the header's.
_LATE = ("count", "open", "seconds", "open_seconds", "covered")


class Damaged(ValueError):
    """It says which line, and why."""


@dataclass
class Record:
    """All of a timeline but its detail. Times are in seconds after `header["started"]`."""

    header: Json
    totals: list[Json]  # By name, in the order of their first use.
    state: Json
    open_spans: list[Json]  # Their B events, outermost first.
    marks: list[Json]  # Their events, oldest first.
    seconds: float
    ending: str | None  # None if it did not stop in good order.
    memory: Json = field(default_factory=dict)  # Its last "split", "history" and "oom", if any.
    progress: Json = field(default_factory=dict)  # Its last "stall", "stacks" and "torch", if any.


def event_line(phase: str, name: str, seconds: float, args: Json) -> str:
    """As the core writes one."""
    event = {"ph": phase, "pid": os.getpid(), "ts": round(seconds * 1e6, 3), "name": name}
    return json.dumps(event | {"args": args}, separators=(",", ":"))


def read_text(text: str) -> Record:
    """Raises Damaged if a line that it needs is wrong. It passes over those that are no event."""
    latest: dict[str, re.Match[str]] = {}
    faults: list[re.Match[str]] = []
    conditions: list[re.Match[str]] = []
    events: list[Json] = []
    names: set[str] = set()
    for line in _OUTLINE.finditer(text):
        if line[1].startswith('{"ph":"i"'):
            (conditions if '"args":{"cell":' in line[1] else faults).append(line)
        elif key := _TOTALS_OF.search(line[1], 0, 100):
            latest[key[1]] = line
        else:
            events.append(event := _checked(line))
            if event["ph"] == "M" and event["name"] in names:
                raise _damaged(line, "it stands there twice, as if two files were joined")
            names.add(event["name"] if event["ph"] == "M" else "")
    if len(faults) > _MOST_MARKS:  # As the core does: the first of a storm may be its cause.
        del faults[_MOST_MARKS // 2 : -_MOST_MARKS // 2]
    lines = *latest.values(), *faults, *conditions[-_MOST_MARKS:]
    return _record_of([*events, *map(_checked, lines)])


def read_array(text: str) -> Record:
    """Of a timeline in memory, which has no line to pass over."""
    return _record_of(json.loads(text.rstrip(",]\n") + "]"))


def _record_of(events: list[Json]) -> Record:
    stacks: dict[int, list[Json]] = {}
    named: dict[str, list[Json]] = defaultdict(list)
    for event in events:
        if event["ph"] == "B":
            stacks.setdefault(event["tid"], []).append(event)
        elif event["ph"] != "E":
            named[event["name"] if event["ph"] == "M" else "marks"].append(event)
        elif stacks.get(event["tid"]):
            stacks[event["tid"]].pop()
    states, ends = named["gpuprobe_state"], named["gpuprobe_end"]
    totals = (event["args"] for event in named["gpuprobe_totals"])
    open_spans = [event for stack in stacks.values() for event in stack]
    record = Record(
        header=named["gpuprobe_timeline"][0]["args"],
        totals=sorted(totals, key=lambda each: each["id"] or 1e9),
        state={"seconds": states[-1]["ts"] / 1e6, **states[-1]["args"]} if states else {},
        open_spans=sorted(open_spans, key=lambda event: event["ts"]),
        marks=sorted(named["marks"], key=lambda event: event["ts"]),
        seconds=max(event["ts"] for event in events) / 1e6,
        ending=ends[0]["args"]["ending"] if ends else None,
        memory={key: e["args"] for key in _OF_MEMORY for e in named[f"gpuprobe_{key}"]},
        progress={key: e["args"] for key in _OF_PROGRESS for e in named[f"gpuprobe_{key}"]},
    )
    record.header["started"] = on_latest_clock(record.header["started"], record.state)
    _complete_late_totals(record)
    return record


def on_latest_clock(started: float, state: Json) -> float:
    """The start, as the wall clock had it at that state. The clock may have been set meanwhile."""
    latest = state.get("started", started)
    return float(latest) if _LEAST_CLOCK_STEP < abs(latest - started) < 1e10 else started


def _complete_late_totals(record: Record) -> None:
    """A name whose turn to be written had not come has its newer times as `latest`."""
    late = {row[0]: row[1:] for row in record.state.get("late", ())}
    for totals in record.totals:
        if row := late.get(totals["id"]):
            values = (*map(int, row[:2]), *(micros / 1e6 for micros in row[2:]))
            if row[0] >= totals["count"]:  # The file may end between newer totals and their state.
                totals["latest"] = dict(zip(_LATE, values, strict=True))


def first_stray_line(text: str) -> int | None:
    """The number of the first line that is no event, such as a host's crash or an edit leaves."""
    header = text.index('"gpuprobe_timeline"')
    stray = _NO_EVENT.search(text, header)
    return _line_number(stray) if stray else None


def detail_of(text: str, since: float = 0) -> Iterator[Json]:
    """The spans that have ended, the readings and the marks, from that many seconds on."""
    earliest, begun = since * 1e6, dict[int, list[Json]]()
    for line, start, length in _DETAIL.findall(text):
        if float(start) + float(length or 0) >= earliest and (event := parsed(line)):
            yield event
    # A span that was open when the file was written stands there as a pair.
    for line, _ in _OUTLINE.findall(text):
        if line.startswith('{"ph":"M"') or not (event := parsed(line)) or flaw_of(event):
            continue
        if event["ph"] == "i":
            yield from [event] * (event["ts"] >= earliest)
        elif event["ph"] == "B":
            begun.setdefault(event["tid"], []).append(event)
        elif stack := begun.get(event["tid"]):
            first, has_moved = stack.pop(), "args" in event  # It goes on, on another track.
            if event["ts"] >= earliest and not has_moved:
                yield first | {"ph": "X", "dur": round(event["ts"] - first["ts"], 3)}


def detail_whole_since(text: str, record: Record) -> float:
    """The seconds after which the detail has every span and reading. It is 0 if none is missing."""
    first = next((line for line in _OUTLINE.finditer(text) if "_state" in line[1][:100]), None)
    if not first:
        return 0
    # The file has all that came after it was last written anew, which is when its first state is.
    event, state = _checked(first), record.state
    dropped = event["args"].get("dropped_until", event["ts"] // 1e6)
    undrawn = state.get("undrawn_until", record.seconds * bool(state["undrawn"]))
    return float(max(dropped, undrawn))


def last_moment(text: str) -> tuple[float, Json]:
    """The latest time in some last lines, and their last state's arguments."""
    seconds = max((float(t) for t in re.findall(_TIME, text)), default=0) / 1e6
    states = [line for line, _ in _OUTLINE.findall(text) if "gpuprobe_state" in line[:100]]
    return seconds, ((states and parsed(states[-1])) or {}).get("args", {})


def parsed(line: str) -> Json | None:
    """None for a line that is no whole event."""
    try:
        event = json.loads(line.strip(" \t,\n"))
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) else None


def _checked(line: re.Match[str]) -> Json:
    if (event := parsed(line[1])) is None:
        raise _damaged(line, "it is not whole JSON")
    if flaw := flaw_of(event):
        raise _damaged(line, flaw)
    return event


def _damaged(line: re.Match[str], flaw: str) -> Damaged:
    return Damaged(f"in line {_line_number(line)}, {flaw}")


def _line_number(line: re.Match[str]) -> int:
    return line.string.count("\n", 0, line.start()) + 2
