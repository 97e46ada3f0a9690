"""Slow ranks, under a real torchrun with gloo."""

import json
import sys

import pytest
from support import cli
from timelines import report

WORKER = """
import json, os, sys, time, torch, torch.distributed as dist, gpuprobe
from gpuprobe.distributed import gather_spans

dist.init_process_group("gloo")
rank, pair, results = dist.get_rank(), dist.new_group([0, 1]), {}

def train(name, slow, warm_up=0):
    with gpuprobe.Timeline(f"{sys.argv[1]}/{name}") as timeline:
        dist.barrier()
        for step in range(10):
            with gpuprobe.span("step"):
                with gpuprobe.span("compute"):
                    time.sleep(0.15 if rank == slow else 0.05)
                    time.sleep(warm_up * (step == rank == 0))
                with gpuprobe.span("all_reduce"):
                    dist.all_reduce(torch.zeros(1))
    results[name] = gather_spans(timeline).to_dict()["stragglers"]
    return timeline

train("equal", None, warm_up=0.5)
train("gpu", 2)
timeline = train("host", 1)
if rank < 2:
    results["pair"] = gather_spans(timeline, group=pair).to_dict()["stragglers"]
text = str(gather_spans(timeline))
if rank == 0:
    print(json.dumps([results, text]))
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_under_torchrun(gpu_sim, visible, torchrun, tmp_path):
    visible("0,1,2")
    for card in gpu_sim.gpus:
        card.sm_clock, card.clock_reasons = 1980, 0
    gpu_sim.gpus[2].sm_clock, gpu_sim.gpus[2].clock_reasons = 700, 0x20
    gpu_sim.gpus[1].sm_clock, gpu_sim.gpus[1].clock_reasons = 345, 0x1  # Idle, which is no cause.
    gpu_sim.gpus[1].gpu_util = 5
    done = torchrun(3, "--no-python", sys.executable, "-c", WORKER, tmp_path)
    results, text = json.loads(done.stdout.splitlines()[-1])

    found = {k: [(s["rank"], s["span"], s["cause"]) for s in v] for k, v in results.items()}
    assert found == {
        "equal": [],
        "gpu": [(2, "compute", "gpu")],
        "host": [(1, "compute", "unknown")],
        "pair": [(1, "compute", "unknown")],  # Rank 0 only waits in its longer all_reduce.
    }
    assert results["gpu"][0]["ratio"] == pytest.approx(3, rel=0.4)
    assert "! Rank 1 on" in text
    for name in ("equal", "gpu", "host"):
        assert report(tmp_path / name)["stragglers"] == results[name]
    assert "700 MHz" in cli("report", tmp_path / "gpu").stdout
