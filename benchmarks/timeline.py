"""What a span costs, how true a phase's energy is, what a kill loses, and a large report."""

from __future__ import annotations

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import nvtx

import gpuprobe
from gpuprobe import sim

from .drivers import H100, Driver
from .harness import OURS, Bench, Result

_NVTX = "nvtx.annotate, idle"
_HOLDS_THE_GIL = """
import ctypes, sys, gpuprobe
with gpuprobe.Timeline(sys.argv[1]), gpuprobe.span("step"):
    print(flush=True)
    ctypes.PyDLL(None).sleep(600)
"""
_REPORT = """
import resource, sys
from gpuprobe.cli import main
assert main(["report", sys.argv[1]]) == 0
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""


def run(bench: Bench, driver: Driver) -> Iterator[Result]:
    statements = {OURS: "with span('step'): pass", _NVTX: "with annotate('step'): pass"}
    names = {"span": gpuprobe.span, "annotate": nvtx.annotate}
    if driver.simulation and driver.label != H100:
        return
    yield bench.time("A span, with no timeline", statements, names).expect(_NVTX, 2)
    with tempfile.TemporaryDirectory() as folder, gpuprobe.Timeline(folder):
        yield bench.time("A span, in a timeline with a file", statements, names).expect(_NVTX, 2)
    lost = max(_lost_to_a_kill() for _ in range(bench.rounds // 2 + 1))
    yield Result("What SIGKILL loses, at worst", {OURS: lost}).at_most("0.5 s", lost, 0.5)


def run_without_driver(bench: Bench) -> Iterator[Result]:
    each = []
    for ranks in (64, 640):
        with tempfile.TemporaryDirectory() as folder:
            size = _write_ranks(Path(folder), ranks, round(bench.seconds(300)))
            began = time.perf_counter()
            output = subprocess.check_output([sys.executable, "-c", _REPORT, folder], cwd=folder)
            seconds = time.perf_counter() - began
        result = Result(f"A report on {ranks} ranks of five minutes", {OURS: seconds})
        result.notes = f"Each file has {size >> 20} MiB"
        each.append(seconds / ranks)
        if each[1:]:
            result.at_most("1.2x the time for each of 64", each[1] / each[0], 1.2)
        yield result.at_most("1 GB", int(output.split()[-1]) / 1e9, 1)


def _lost_to_a_kill() -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _HOLDS_THE_GIL, folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder) as child:
            assert child.stdout and child.stdout.readline()
            time.sleep(random.uniform(0.3, 0.5))
            killed = time.time()
            child.kill()
        command = [sys.executable, "-m", "gpuprobe", "report", folder, "--json"]
        [process] = json.loads(subprocess.check_output(command, cwd=folder))["processes"]
        return float(killed - process["last_time"])


def _write_ranks(folder: Path, ranks: int, seconds: int) -> int:
    """A second of a real recording, of ten steps and one GPU, is repeated for that long."""
    with sim.Simulation("single"), gpuprobe.Timeline(folder) as timeline:
        for _ in range(10):
            with gpuprobe.span("step"):
                for name in ("data", "forward", "backward", "gradient_sync", "optimizer"):
                    with gpuprobe.span(name):
                        time.sleep(0.02)
    assert timeline.path
    opening, header, *lines, _, _ = timeline.path.read_text().splitlines(keepends=True)
    os.remove(timeline.path)
    second = re.split(r'(?<="ts":)([\d.]+)', "".join(lines))
    times, body = [float(each) for each in second[1::2]], []
    for repeat in range(max(1, seconds)):
        second[1::2] = [f"{each + repeat * 1.1e6:.3f}" for each in times]
        body.append("".join(second))
    text = "".join(body)
    for rank in range(ranks):
        own = header.replace('"rank":null', f'"rank":{rank}')
        (folder / f"{rank}.timeline.json").write_text(opening + own + text)
    return len(text)
