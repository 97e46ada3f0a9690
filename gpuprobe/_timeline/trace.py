"""Traces for Perfetto: of one timeline, of several, or of one beside torch.profiler's."""

from __future__ import annotations

import gzip
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from .._replacing import replacing
from ..errors import GpuProbeError
from .figures import events_of
from .reading import Json, detail_of, read_text
from .torch_trace import parse_torch_trace

# Above every real pid, so that the tracks are apart from the profiler's, and from each other's.
FIRST_PID = 1 << 23
_FIRST_LENT = 1_000_000_000  # As in csrc/timeline/tracks.hpp.


def process_label(header: Json) -> str:
    rank = "" if header["rank"] is None else f"rank {header['rank']}, "
    return f"{rank}pid {header['pid']} on {header['host']}"


def trace_events(text: str, pid: int, offset: float, since: float = 0) -> Iterator[Json]:
    """From `since` seconds after the timeline's start, which is put `offset` seconds in."""
    record = read_text(text)
    name = f"gpuprobe: {process_label(record.header)}"
    yield {"ph": "M", "pid": pid, "name": "process_name", "args": {"name": name}}
    end = record.seconds * 1e6
    still_open = (
        event | {"ph": "X", "dur": round(end - event["ts"], 3), "args": {"open": True}}
        for event in record.open_spans
    )
    texts = {m["ts"]: e["text"] for m, e in zip(record.marks, events_of(record), strict=True)}
    shift, named = round(offset * 1e6), set[int]()
    for event in chain(detail_of(text, since), still_open):
        if (track := event.get("tid", 0)) >= _FIRST_LENT and track not in named:
            named.add(track)
            yield {
                "ph": "M",
                "pid": pid,
                "tid": track,
                "name": "thread_name",
                "args": {"name": "Overlapping"},
            }
        if event["ph"] == "i":
            is_told = "cell" not in event["args"] and event["ts"] in texts
            event["args"] = {"about": texts[event["ts"]]} if is_told else {}
        yield event | {"pid": pid, "ts": round(event["ts"] + shift, 3)}


def is_trace(path: Path) -> bool:
    """Whether it is empty or one of ours, so that replacing it loses nothing of the user's."""
    with suppress(OSError, ValueError, EOFError):
        if path.is_file():
            with _open(path, "rt") as file:
                return file.read(22) in ("", '{"baseTimeNanoseconds"')
    return False


def write_trace(path: Path, events: Iterable[Json], rest: Json, option: str = "") -> None:
    with replacing(path, option) as draft, _open(draft, "wt") as file:
        file.write(json.dumps(rest | {"traceEvents": []}).removesuffix("]}"))
        for number, event in enumerate(events):
            file.write(f"{',' if number else ''}\n{json.dumps(event)}")
        file.write("\n]}\n")


def save_trace(text: str, started: float, path: Path, merge: str | os.PathLike[str] | None) -> None:
    """`started` is on the clock of time.time()."""
    theirs: Json
    theirs = {"baseTimeNanoseconds": round(started * 1e9)} if merge is None else _read(Path(merge))
    # Before it had a base, torch counted from 1970.
    offset = started - theirs.get("baseTimeNanoseconds", 0) / 1e9
    events = theirs.pop("traceEvents", [])
    write_trace(path, chain(events, trace_events(text, FIRST_PID, offset)), theirs)


def _read(path: Path) -> Json:
    try:
        with _open(path, "rt") as file:
            trace = parse_torch_trace(file.read())
    except (OSError, ValueError, EOFError) as error:
        where = f" (line {error.lineno})" if isinstance(error, json.JSONDecodeError) else ""
        cause = getattr(error, "strerror", None) or f"it is not whole JSON{where}"
    else:
        if isinstance(trace, dict) and isinstance(trace.get("traceEvents"), list):
            return trace
        cause = "it has no traceEvents"
    raise GpuProbeError(
        f"Cannot merge {path}: {cause}. Give the file of torch.profiler's export_chrome_trace()."
    )


def _open(path: Path, mode: str) -> Any:
    opener: Any = gzip.open if path.suffix == ".gz" else open
    return opener(path, mode, encoding="utf-8-sig" if "r" in mode else "utf-8", errors="replace")
