"""A run's files as one report of plain data. It holds one file in memory at a time."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .figures import events_of, last_readings, span_figures
from .printing import span_table
from .reading import Json, NotATimeline, Record, detail_of, last_time, read_header, read_text
from .runs import Member
from .stragglers import find_stragglers

_STILL_WRITING = 1.0  # Seconds. A running timeline writes five times in that.


class Reader:
    """A file that cannot be read is noted in `problems`, and costs none of the others."""

    def __init__(self) -> None:
        self.problems: list[NotATimeline] = []

    def members(self, paths: Iterable[Path]) -> Iterator[Member]:
        for path in paths:
            with self.guarding(path):
                header = read_header(path)
                yield Member(path, header, header["started"] + last_time(path))

    @contextmanager
    def guarding(self, path: Path) -> Iterator[None]:
        try:
            yield
        except NotATimeline as error:
            self.problems.append(error)
        except OSError as error:
            self.problems.append(NotATimeline(f"Cannot read {path}: {error.strerror}."))
        except (LookupError, TypeError, ValueError, ArithmeticError, StopIteration):
            self.problems.append(NotATimeline(f"{path} is damaged: it is not as it was written."))


def describe_run(reader: Reader, members: list[Member], since: float) -> Json:
    """`since` is on the clock of time.time(), and may be minus infinity."""
    records, processes = [], []
    for member in members:
        with reader.guarding(member.path):
            text = member.read()
            record = read_text(text)
            process = {"file": str(member.path), **_describe(record, since)}
            if since > float("-inf"):
                process["recent"] = _recent(text, since - member.started)
            [*span_table(process["spans"])]  # What cannot be shown is this file's fault.
            processes.append(process)
            record.marks = record.open_spans = []
            records.append(record)
    _wait_for_signs_of_life(processes)
    stragglers = [each.to_dict() for each in find_stragglers(records)]
    return {"processes": processes, "stragglers": stragglers}


def _describe(record: Record, since: float) -> Json:
    header, started = record.header, record.header["started"]
    return {
        **{key: header[key] for key in ("rank", "world_size", "host", "pid", "program", "started")},
        "last_time": started + record.seconds,
        "state": "ended" if record.ending is not None else "cut",
        "ending": record.ending,
        "open_spans": [
            {
                "name": span["name"],
                "track": span["tid"],
                "since": started + span["ts"] / 1e6,
                "seconds": record.seconds - span["ts"] / 1e6,
            }
            for span in record.open_spans
        ],
        "last_readings": [*last_readings(record)],
        "events": [event for event in events_of(record) if event["time"] >= since],
        "earlier_events": sum(started + mark["ts"] / 1e6 < since for mark in record.marks),
        "dropped_events": record.state.get("dropped_events", 0),
        "undrawn_spans": record.state.get("undrawn", 0),
        "spans": span_figures(record),
    }


def _recent(text: bytes, since: float) -> Json:
    """The spans that ended since then, and each reading's range, as far as the detail has them."""
    spans: dict[str, Json] = {}
    ranges: dict[str, Json] = {}
    for event in detail_of(text, since):
        if event["ph"] == "X":
            span = spans.setdefault(event["name"], {"count": 0, "seconds": 0})
            span["count"] += 1
            span["seconds"] += event["dur"] / 1e6
        elif event["ph"] == "C":
            value = event["args"]["value"]
            seen = ranges.setdefault(event["name"], {"least": value, "most": value})
            seen.update(least=min(seen["least"], value), most=max(seen["most"], value))
    return {"spans": spans, "readings": ranges}


def _wait_for_signs_of_life(processes: list[Json]) -> None:
    """A file that was written a moment ago is of a process that runs, or that has just died."""
    fresh = [
        each
        for each in processes
        if each["state"] == "cut" and abs(time.time() - each["last_time"]) < 30
    ]
    until = time.monotonic() + _STILL_WRITING
    while fresh and time.monotonic() < until:
        time.sleep(0.1)
        for each in fresh:
            if each["started"] + last_time(Path(each["file"])) > each["last_time"] + 0.01:
                each["state"] = "running"
        fresh = [each for each in fresh if each["state"] == "cut"]
