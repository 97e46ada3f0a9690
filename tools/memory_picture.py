"""Draws docs/memory.png, and prints the report beside it: a job that leaks, on a simulated GPU."""

from __future__ import annotations

import json
import os
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import matplotlib.pyplot as plt
import numpy as np
import torch

import gpuprobe
from gpuprobe import sim
from gpuprobe.cli import main

ROOT = Path(__file__).resolve().parent.parent
GIB = 1 << 30
_PARTS = {"others": "#8a8a8a", "outside_torch": "#c9a227", "tensors": "#2a7f3f", "cache": "#a8d5b2"}


class Allocator:
    """Stands in for torch's, which keeps what it has once reserved."""

    def __init__(self, card: sim.SimulatedGpu) -> None:
        self._card, self._allocated, self._reserved = card, 0, 0
        card.add_process(4_000_000, 6 * GIB)
        card.add_process(os.getpid(), GIB)

    def add(self, gib: float) -> None:
        wanted = self._allocated + int(gib * GIB)
        if wanted > 71.5 * GIB:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {gib:.2f} GiB.")
        self._allocated = wanted
        if wanted > self._reserved:
            self._reserved = wanted
            self._card.clear_processes()
            self._card.add_process(4_000_000, 6 * GIB)
            self._card.add_process(os.getpid(), GIB + wanted)

    def stats(self, device: int) -> dict[str, object]:
        sizes = {"allocated_bytes": self._allocated, "reserved_bytes": self._reserved}
        return {
            key: {"all": {"current": size, "peak": self._reserved}} for key, size in sizes.items()
        }


def record(folder: Path) -> None:
    with sim.Simulation("single") as machine:
        allocator = Allocator(machine.gpus[0])
        with (
            patch("torch.cuda.is_initialized", lambda: True),
            patch("torch.cuda.current_device", lambda: 0),
            patch("torch.cuda.memory_stats_as_nested_dict", allocator.stats),
            suppress(torch.OutOfMemoryError),
            gpuprobe.Timeline(folder),
        ):
            allocator.add(30)
            while True:
                with gpuprobe.span("step"):
                    with gpuprobe.span("rollout"):
                        allocator.add(0.75)
                        time.sleep(0.15)
                    with gpuprobe.span("update"):
                        for gib in (4, 4, 4, -12):
                            allocator.add(gib)
                            time.sleep(0.05)


def draw(trace: Path) -> None:
    tracks = defaultdict(list)
    for event in json.loads(trace.read_text())["traceEvents"]:
        if event["ph"] == "C":
            tracks[event["name"]].append((event["ts"] / 1e6, event["args"]["value"] / GIB))
    times = np.array(sorted({at for part in _PARTS for at, _ in tracks[f"gpu0 {part}"]}))
    levels = []
    for part in _PARTS:
        at, sizes = np.array(tracks[f"gpu0 {part}"]).T
        levels.append(sizes[np.maximum(np.searchsorted(at, times, "right") - 1, 0)])
    figure, axes = plt.subplots(figsize=(8, 3), layout="constrained")
    labels = [part.replace("_", " ") for part in _PARTS]
    axes.stackplot(times, levels, labels=labels, colors=[*_PARTS.values()], step="post")
    axes.set(xlabel="Seconds", ylabel="GiB", ylim=(0, 80), xlim=(0, times[-1]))
    figure.legend(loc="outside right upper", reverse=True, frameon=False)
    figure.savefig(ROOT / "docs/memory.png", dpi=110)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        record(Path(name))
        main(["report", name, "--trace", f"{name}/trace.json"])
        draw(Path(name, "trace.json"))
