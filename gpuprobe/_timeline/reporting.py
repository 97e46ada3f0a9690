"""A run's files as one report of plain data. It holds one file in memory at a time."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from .figures import events_of, last_readings, span_figures
from .files import Member, NotATimeline, is_cut_in_a_line, open_member
from .findings import TimelineFinding, gravest_first
from .memory_findings import host_finding, memory_findings
from .printing import span_table
from .reading import (
    Damaged,
    Json,
    Record,
    detail_of,
    detail_whole_since,
    first_stray_line,
    read_text,
)
from .runs import split_into_groups
from .stall import stall_of
from .stragglers import check_comparable
from .verdict import judge

_REDRAWN = 11  # Seconds within which a reading that stays the same is in the detail again.
_STILL_WRITING = 1.0  # Seconds. A running timeline writes five times in that.
_FINISHING_A_LINE = 0.1


class Reader:
    """A file that cannot be read is noted in `problems`, and costs none of the others."""

    def __init__(self) -> None:
        self.problems: list[NotATimeline] = []

    def members(self, paths: Iterable[Path]) -> Iterator[Member]:
        for path in paths:
            with self.guarding(path):
                yield open_member(path)

    @contextmanager
    def guarding(self, path: Path) -> Iterator[None]:
        try:
            yield
        except NotATimeline as error:
            self.problems.append(error)
        except OSError as error:
            self.problems.append(NotATimeline(f"Cannot read {path}: {error.strerror}."))
        except Damaged as error:
            self.problems.append(NotATimeline(f"{path} is damaged: {error}."))
        except (
            LookupError,
            TypeError,
            ValueError,
            ArithmeticError,
            AttributeError,
            RuntimeError,
            StopIteration,
        ):
            self.problems.append(NotATimeline(f"{path} is damaged: it is not as it was written."))


def describe_run(reader: Reader, members: list[Member], since: float) -> Json:
    """`since` is on the clock of time.time(), and may be minus infinity."""
    records, processes, sizes = [], [], []
    findings: list[TimelineFinding] = []
    if_killed, watches_memory = [], []
    for member in members:
        with reader.guarding(member.path):
            size, text = (time.monotonic(), member.path.stat().st_size), member.read()
            record = read_text(text)
            process = {"file": str(member.path), **_describe(record, since)}
            if since > float("-inf"):
                process["recent"] = _recent(text, record, since - member.started)
            # What cannot be shown or compared is this file's fault.
            [*span_table(process["spans"])]
            check_comparable(record)
            judge([record], [False])
            found, host = [*memory_findings(record)], host_finding(record)
            process["damaged_line"] = line = first_stray_line(text)
            findings += found
            if_killed.append(host)
            watches_memory.append("history" in record.memory)
            record.marks, record.memory = [], {"split": record.memory.get("split", {})}
            records.append(record)
            processes.append(process)
            sizes.append(size)
            if line:
                raise Damaged(f"line {line} is no event, so what it held is not shown")
    _wait_for_signs_of_life(processes, sizes)
    findings += [
        host
        for host, process in zip(if_killed, processes, strict=True)
        if host and (process["state"] == "cut" or "SIGKILL" in (process["ending"] or ""))
    ]
    running = [each["state"] == "running" for each in processes]
    for record, process, runs in zip(records, processes, running, strict=True):
        stall = stall_of(record, is_running=runs)
        process["stall"] = stall and asdict(stall)
    worlds = split_into_groups(records)
    alone = [[place] for place, each in enumerate(records) if each.header["rank"] is None]
    verdicts = [
        judge([records[i] for i in places], [running[i] for i in places])
        for places in worlds + alone
    ]
    findings += [each for verdict in verdicts for each in verdict.findings]
    # What holds for only some of the processes would be a false all-clear.
    checked = (
        [c for c in verdicts[0].checked if all(c in v.checked for v in verdicts)]
        if verdicts
        else []
    )
    if watches_memory and all(watches_memory) and not any("memory" in f.code for f in findings):
        checked.append("running out of memory")
    groups: list[Json] = [
        {
            "processes": places,
            "stragglers": [each.to_dict() for each in verdict.stragglers],
            "checked": verdict.checked,
        }
        for places, verdict in zip(worlds, verdicts, strict=False)
    ]
    stragglers = [each for group in groups for each in group["stragglers"]]
    stragglers.sort(key=lambda each: -each["ratio"])
    return {
        "findings": [each.to_dict() for each in gravest_first(findings)],
        "checked": checked,
        "unchecked": [*dict.fromkeys(each for verdict in verdicts for each in verdict.unchecked)],
        "processes": processes,
        "groups": groups,
        "stragglers": stragglers,
    }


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
        "last_memory": {
            tag: {part: size and float(size) for part, size in split.items()}
            for tag, split in record.memory.get("split", {}).get("devices", {}).items()
        },
        "last_readings": [*last_readings(record)],
        "events": [event for event in events_of(record) if event["time"] >= since],
        "earlier_events": sum(started + mark["ts"] / 1e6 < since for mark in record.marks),
        "dropped_events": record.state.get("dropped_events", 0),
        "undrawn_spans": record.state.get("undrawn", 0),
        "spans": span_figures(record),
    }


def _recent(text: str, record: Record, since: float) -> Json:
    """The spans that ended since then, and each reading's range, as far as the detail has them."""
    spans: dict[str, Json] = {}
    ranges: dict[str, Json] = {}
    for event in detail_of(text, since - _REDRAWN):
        is_earlier = event["ts"] + event.get("dur", 0) < since * 1e6
        if event["ph"] == "X" and not is_earlier:
            span = spans.setdefault(event["name"], {"count": 0, "seconds": 0})
            span["count"] += 1
            span["seconds"] += event["dur"] / 1e6
        elif event["ph"] == "C":
            value = event["args"]["value"]
            if is_earlier:  # The last of those still held when the stretch began.
                ranges.pop(event["name"], None)
            seen = ranges.setdefault(event["name"], {"least": value, "most": value})
            seen.update(least=min(seen["least"], value), most=max(seen["most"], value))
    is_partial = max(since, 0) < detail_whole_since(text, record)
    return {"spans": spans, "readings": ranges, "partial": is_partial}


def _wait_for_signs_of_life(processes: list[Json], sizes: list[tuple[float, int]]) -> None:
    """A process runs if its file changes, whatever the clocks say. `sizes` are with their times."""
    watched = [
        (process, Path(process["file"]), *size)
        for process, size in zip(processes, sizes, strict=True)
        if process["state"] == "cut"
    ]
    while watched:
        for entry in [*watched]:
            process, path, seen_at, size = entry
            waited = time.monotonic() - seen_at
            with suppress(OSError):
                if path.stat().st_size != size:
                    process["state"] = "running"
                elif waited < (_FINISHING_A_LINE if is_cut_in_a_line(path) else _STILL_WRITING):
                    continue
            watched.remove(entry)
        time.sleep(0.02 * bool(watched))
