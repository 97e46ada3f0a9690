"""Finding and opening timelines' files, as they were written or as an editor has saved them."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import GpuProbeError
from .reading import VERSION, Damaged, Json, last_moment, on_latest_clock, parsed
from .shapes import flaw_of

SUFFIX = ".timeline.json"

_HEAD, _TAIL = 1 << 20, 1 << 18  # Bytes, in which the header lies, and the last state.
_LARGEST_FILE = 3 << 30
_START = '[\n{"ph":"M","pid":'
_FIRST_KEYS = ("id", "cell", "ph", "pid", "ts", "tid", "dur", "s", "name")
_HEADER = re.compile(
    r'^[ \t]*\{"ph":"M","pid":\d+,"ts":[\d.]+,"name":"gpuprobe_timeline".*\n', re.M
)


class NotATimeline(GpuProbeError):
    pass


class CutShort(NotATimeline):
    """It may have been one."""


@dataclass(eq=False)
class Member:
    """One file of a run. Its times are on the clock of time.time(), as that stood at its end."""

    path: Path
    header: Json
    started: float
    ended: float
    is_reformatted: bool = False

    @property
    def rank(self) -> int | None:
        rank: int | None = self.header["rank"]
        return rank

    def read(self) -> str:
        """Its whole lines. A last one that was cut is left out."""
        text = _as_written(self.path) if self.is_reformatted else _text_of(self.path)
        rest = text[text.rfind("\n") + 1 :]
        text = f"{text}\n" if parsed(rest) else text.removesuffix(rest)
        return text if text.startswith("[") else f"[\n{text}"


def timeline_files(folder: Path) -> list[Path]:
    if folder.is_file():
        return [folder]
    if not folder.is_dir():
        raise GpuProbeError(
            f"There is no folder {folder}. Name the one that the Timeline was given."
        )
    if files := sorted(path for path in folder.iterdir() if path.name.endswith(SUFFIX)):
        return files
    raise NotATimeline(
        f"{folder} holds no timeline (*{SUFFIX}). Record one with Timeline(folder), or with "
        "`gpuprobe record --timeline FOLDER -- COMMAND`."
    )


def open_member(path: Path) -> Member:
    """It reads only the two ends, and so refuses a wrong file at once, however large."""
    head, size = _text_of(path, size=_HEAD), path.stat().st_size
    if size > _LARGEST_FILE:
        raise NotATimeline(f"{path} is larger than 3 GiB, which no timeline is.")
    is_reformatted = '"gpuprobe_timeline"' in head and not (_HEADER.search(head) or _is_cut(head))
    if is_reformatted:
        head = tail = _as_written(path)
    else:
        tail = _text_of(path, start=max(0, size - _TAIL) // 4 * 4)
    header, (seconds, state) = _header_of(path, head), last_moment(tail)
    started = on_latest_clock(header["started"], state)
    return Member(path, header, started, started + seconds, is_reformatted)


def is_cut_in_a_line(path: Path) -> bool:
    return not _text_of(path, start=max(0, os.path.getsize(path) - 4) // 4 * 4).endswith("\n")


def _text_of(path: Path, start: int = 0, size: int = -1) -> str:
    with path.open("rb") as file:
        encoding = json.detect_encoding(mark := file.read(4))
        file.seek(start)
        # A part starts with the first bytes too, which tell their order.
        text = (mark[: 4 * bool(start)] + file.read(size)).decode(encoding, "replace")
    return re.sub("\r\n?", "\n", text) if "\r" in text else text


def _as_written(path: Path) -> str:
    """After a formatter of JSON: one event on each line again, with its keys in their order."""

    def in_order(fields: Json) -> Json:
        return {key: fields[key] for key in _FIRST_KEYS if key in fields} | fields

    try:
        events = json.loads(_text_of(path), object_hook=in_order)
    except json.JSONDecodeError as error:
        raise Damaged(f"it was laid out anew, and line {error.lineno} is not whole JSON") from None
    return "".join(f"{json.dumps(event, separators=(',', ':'))},\n" for event in events)


def _is_cut(head: str) -> bool:
    return _START.startswith(head[: len(_START)]) and head.count("\n") < 2


def _header_of(path: Path, head: str) -> Json:
    if not (line := _HEADER.search(head)):
        if _is_cut(head):
            raise CutShort(f"{path} ends before its first line does, so it holds nothing.")
        if '"gpuprobe_timeline"' in head:
            raise Damaged("in its first event, ph, pid or ts is missing or wrong")
        raise NotATimeline(
            f"{path} is not a timeline. Those are the *{SUFFIX} files that Timeline(folder) and "
            "`gpuprobe record --timeline` write, with one event on each line."
        )
    event = parsed(line[0]) or {"ph": "M", "name": "gpuprobe_timeline"}
    header: Json = event.get("args", {})
    if type(version := header.get("version")) is int and version > VERSION:
        raise NotATimeline(
            f"{path} is a timeline of version {version!r:.20}, and this gpuprobe "
            f"reads up to version {VERSION}. Upgrade gpuprobe."
        )
    if flaw := flaw_of(event) or (
        "" if version in (1, VERSION) else "args.version is missing or wrong"
    ):
        raise Damaged(f"in its first event, {flaw}")
    return header
