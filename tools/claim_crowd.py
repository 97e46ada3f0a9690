"""Shows that a crowd of claims, some of them killed, never overlaps or overbooks.

Each process notes the time just after it has got its GPUs and just before it gives them up. The
verdict comes from those notes alone, and from nothing that claims are made of.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path

import gpuprobe
from gpuprobe import sim

GIB = 1 << 30
GPUS = 8


@dataclass
class Stay:
    """A claim was held at least from `start` to `end`. `booked` is 0 for whole GPUs."""

    pid: int
    uuids: list[str]
    booked: int
    start: float
    end: float


def work(parent: int, log: Path, folder: Path) -> None:
    os.environ["GPUPROBE_CLAIMS"] = str(folder)
    dice, notes = random.Random(), os.open(log, os.O_WRONLY | os.O_APPEND)

    def note(*facts: object) -> None:
        os.write(notes, json.dumps([os.getpid(), time.monotonic(), *facts]).encode() + b"\n")

    while os.getppid() == parent:  # It must not outlive a parent that was killed.
        count = dice.choices([1, 2, 4, GPUS], [170, 24, 5, 1])[0]
        booked = dice.choice([0, 0, 15 * GIB, 30 * GIB, 50 * GIB])
        # A claim inside another does not wait its turn. Without these, few would ever race.
        os.environ["GPUPROBE_INSIDE_CLAIMS"] = dice.choice(["", "1", "1"]) if count == 1 else ""
        with gpuprobe.claim(count, booked or None, share=bool(booked)) as gpus:
            note([gpu.uuid for gpu in gpus], booked)
            time.sleep(dice.uniform(0, 0.25 if booked else 0.03))  # Long enough to be shared.
            note()
            if dice.random() < 0.02:
                os.kill(os.getpid(), signal.SIGKILL)


def crowd(size: int, claims: int, folder: Path, is_apart: bool) -> tuple[list[Stay], int]:
    """The stays, and how many processes were killed: by themselves as they hold, or at random."""
    log, context = folder / "log", multiprocessing.get_context("fork")
    log.touch()
    killed_at: dict[int | None, float] = {}

    def start(seat: int) -> BaseProcess:
        claims_folder = folder / str(seat * is_apart)
        worker = context.Process(target=work, args=(os.getpid(), log, claims_folder))
        worker.start()
        return worker

    def kill(worker: BaseProcess) -> None:
        killed_at[worker.pid] = time.monotonic()
        worker.kill()
        worker.join()

    workers, deaths = [start(seat) for seat in range(size)], 0
    try:
        done, progressed_at = 0, time.monotonic()
        while done < claims:
            time.sleep(0.25)
            if (so_far := log.read_text().count("], ")) > done:
                done, progressed_at = so_far, time.monotonic()
                kill(random.choice(workers))
            elif time.monotonic() > progressed_at + 60:
                sys.exit("No claim has been met for a minute.")
            for seat, worker in enumerate(workers):
                if worker.exitcode == -signal.SIGKILL:
                    workers[seat], deaths = start(seat), deaths + 1
                elif worker.exitcode is not None:
                    sys.exit("A process failed.")
    finally:
        for worker in workers:
            kill(worker)
    return read_stays(log, killed_at), deaths


def read_stays(log: Path, killed_at: dict[int | None, float]) -> list[Stay]:
    stays, latest = [], {}
    for pid, moment, *facts in map(json.loads, log.read_text().splitlines()):
        if facts:
            latest[pid] = Stay(pid, facts[0], facts[1], moment, killed_at.get(pid, moment))
            stays.append(latest[pid])
        else:
            latest[pid].end = moment
    return stays


def faults(stays: list[Stay], capacity: int) -> dict[str, int]:
    """How often a stay began that overlapped a whole claim, overbooked, or shared rightly."""
    counts = {"overlaps": 0, "overbookings": 0, "shared": 0}
    present: dict[str, list[Stay]] = defaultdict(list)
    for stay in sorted(stays, key=lambda stay: stay.start):
        for uuid in stay.uuids:
            present[uuid] = [*(each for each in present[uuid] if each.end > stay.start), stay]
            if len(sizes := [each.booked for each in present[uuid]]) > 1:
                over = "overbookings" if sum(sizes) > capacity else "shared"
                counts[over if all(sizes) else "overlaps"] += 1
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=64)
    parser.add_argument("--claims", type=int, default=1000)
    parser.add_argument(
        "--apart", action="store_true", help="give each its own folder, to see the check fail"
    )
    options = parser.parse_args()
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    node = sim.Node([sim.GpuSpec("H100")] * GPUS)
    with sim.Simulation(node, count_calls=False) as machine, tempfile.TemporaryDirectory() as path:
        capacity = machine.gpus[0].memory_free
        gpuprobe.claim()  # Imports it once for all the processes.
        stays, deaths = crowd(options.processes, options.claims, Path(path), options.apart)
    counts = faults(stays, capacity)
    print(json.dumps({"claims": len(stays), "killed": deaths, **counts}))
    return int(bool(counts["overlaps"] or counts["overbookings"]))


if __name__ == "__main__":
    sys.exit(main())
