"""The readings of a run, as lines to draw."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .._columns import COLUMNS
from .._plotting.figure import label_of
from .._plotting.thinning import Line, Lines, Trace
from ..errors import GpuProbeError
from .files import Member
from .reading import detail_of, read_array

_REPEATED = 10  # Seconds after which a timeline writes a value again though it has not changed.
_OF_A_PROCESS = ("own_memory", "own_memory_with_children", "other_processes")


@dataclass
class _Track:
    """One metric of one GPU. Times are in seconds since the run's start."""

    times: list[float] = field(default_factory=list)
    values: list[float] = field(default_factory=list)  # NaN where the GPU failed.
    end: float = 0
    longest_hold: float = 0

    def line(self) -> Line:
        """A value holds until the next, unless that is so late that sampling had stopped."""
        order = np.argsort(self.times, kind="stable")
        times, values = np.array(self.times)[order], np.array(self.values)[order]
        holds = np.diff(times, append=self.end)
        is_held = holds <= self.longest_hold
        trace = Trace()
        trace.add(
            np.column_stack(
                [times, values, times + holds * is_held, np.where(is_held, values, np.nan)]
            ).reshape(-1, 2)
        )
        at, levels = trace.in_order().T.tolist()
        return at, levels


class RunLines:
    """Several processes may record one GPU, and each may call another one cuda:0."""

    def __init__(self, members: list[Member]) -> None:
        self._started, self._is_shared = min(each.started for each in members), len(members) > 1
        self._by_label: dict[str, set[object]] = defaultdict(set)
        self._places: dict[object, str] = {}
        self._tracks: dict[str, dict[str, _Track]] = defaultdict(lambda: defaultdict(_Track))
        self.uuids: dict[str, set[str]] = defaultdict(set)
        self._names: dict[str, str] = {}
        self._pids: dict[object, set[int]] = defaultdict(set)  # Two groups each have a rank 0.
        for member in members:
            self._pids[member.header["host"], member.rank].add(member.header["pid"])
            for gpu in member.header["devices"]:
                self._by_label[gpu["label"]].add(_key(member, gpu))

    def add(self, member: Member, text: str) -> None:
        header, offset = member.header, member.started - self._started
        tracks: dict[str, _Track] = {}  # By their names in the file.
        by_device: list[list[_Track]] = []
        for gpu in header["devices"]:
            by_device.append([])
            for series in (each for each in header["series"] if "unit" in each):
                place = self._place(member, gpu, series["name"])
                self.uuids[place].add(gpu["uuid"] or "")
                # With the tag, by which the report knows it.
                self._names[place] = f"{gpu['name'] or ''} [{gpu['tag']}]".lstrip()
                track = self._tracks[place][COLUMNS.get(series["name"], series["name"])]
                track.longest_hold = max(track.longest_hold, 2 * (_REPEATED + series["needs"]))
                tracks[f"{gpu['tag']} {series['name']}"] = track
                by_device[-1].append(track)
        end = offset
        try:
            for event in detail_of(text):
                at, arguments = offset + event["ts"] / 1e6, event.get("args", {})
                end = max(end, at + event.get("dur", 0) / 1e6)
                if event["ph"] == "C" and event["name"] in tracks:
                    tracks[event["name"]].values.append(float(arguments["value"]))
                    tracks[event["name"]].times.append(at)
                elif event["ph"] == "i" and arguments.get("status"):
                    for track in by_device[arguments["device"]]:
                        track.values.append(np.nan)
                        track.times.append(at)
        finally:
            for track in tracks.values():
                track.end = max(track.end, end)

    def lines(self, places: Collection[str]) -> tuple[Lines, int]:
        """Those of some places, and how many readings they are made of."""
        kept = {place: tracks for place, tracks in self._tracks.items() if place in places}
        count = sum(np.isfinite(x.values).sum() for each in kept.values() for x in each.values())
        return {
            label_of(place, self._names[place]): {column: x.line() for column, x in tracks.items()}
            for place, tracks in kept.items()
        }, int(count)

    def _place(self, member: Member, gpu: dict[str, str], metric: str) -> str:
        host, rank = member.header["host"], member.rank
        process = "" if rank is None else f" rank {rank}"
        if rank is None or len(self._pids[host, rank]) > 1:
            process += f" pid {member.header['pid']}"
        in_process = f"{host}{process} {gpu['label']}"
        if self._is_shared and metric in _OF_A_PROCESS:
            return in_process
        place = gpu["label"] if len(self._by_label[gpu["label"]]) == 1 else in_process
        return self._places.setdefault(_key(member, gpu), place)


def _key(member: Member, gpu: dict[str, str]) -> object:
    return member.header["host"], gpu["uuid"] or gpu["tag"]


def lines_in(text: str) -> Lines:
    """Of a timeline in memory."""
    header = read_array(text).header
    member = Member(Path(), header, header["started"], header["started"])
    run = RunLines([member])
    run.add(member, text)
    lines, count = run.lines(run.uuids)
    if not count:
        raise GpuProbeError("This timeline has no reading of a GPU. summary() shows its spans.")
    return lines
