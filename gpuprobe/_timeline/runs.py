"""Which of a folder's timelines belong to the same start of a job."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..errors import GpuProbeError
from .reading import SUFFIX, Json, NotATimeline

_LATEST_JOINER = 60  # Seconds after its peers' end at which a rank is still one of them.


@dataclass(eq=False)
class Member:
    path: Path
    header: Json
    ended: float  # On the clock of time.time(), as `started` is.

    @property
    def started(self) -> float:
        return float(self.header["started"])

    @property
    def rank(self) -> int | None:
        rank: int | None = self.header["rank"]
        return rank

    def read(self) -> bytes:
        return self.path.read_bytes()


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


def split_into_runs(members: Iterable[Member]) -> list[list[Member]]:
    """Oldest first. Each is in the order of its ranks."""
    runs: list[list[Member]] = []
    for member in sorted(members, key=lambda each: each.started):
        run = next((run for run in reversed(runs) if _belongs(member, run)), None)
        if run is None:
            run = _take_early_peers(member, runs[-1]) if runs else []
            runs.append(run)
        run.append(member)
    return [sorted(run, key=lambda each: (each.rank is not None, each.rank)) for run in runs]


def _belongs(member: Member, run: list[Member]) -> bool:
    ended = max(each.ended for each in run)
    peers = [each for each in run if each.rank is not None]
    if member.rank is None or not peers:
        return member.started < ended
    is_new_rank = all(each.rank != member.rank for each in peers)
    return (
        is_new_rank and _is_same_job(member, peers[0]) and member.started < ended + _LATEST_JOINER
    )


def _take_early_peers(member: Member, run: list[Member]) -> list[Member]:
    """A rank that had no file in the last run was taken for part of it, if it came back first."""
    before = [each for each in run if each.rank == member.rank and each.rank is not None]
    early = [each for each in run if before and before[0].ended < each.started]
    early = [each for each in early if each.ended > member.started and _is_same_job(member, each)]
    run[:] = [each for each in run if each not in early]
    return early


def _is_same_job(first: Member, second: Member) -> bool:
    return all(first.header[key] == second.header[key] for key in ("job", "world_size"))
