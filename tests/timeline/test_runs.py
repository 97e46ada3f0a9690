"""Which timelines are one run, and which ranks are each other's peers. The times are given."""

import random
from pathlib import Path

import pytest
from support import cli, wait_until
from timelines import job, report

from gpuprobe._timeline.files import Member
from gpuprobe._timeline.reading import Record
from gpuprobe._timeline.runs import split_into_groups, split_into_runs


def launch(rng, start, length, size, program="train.py", spans=("step",), by_node=False):
    """Its ranks start within 5 s of each other. `by_node` has two nodes differ in variables."""
    name = rng.random()
    for rank in range(size):
        started = start + rng.uniform(0, 5)
        header = {
            "host": f"n{rank % 2}",
            "pid": rng.getrandbits(30),
            "program": program,
            "rank": rank,
            "world_size": size,
            "started": started,
            "spans": spans,
            "job": f"{name} {by_node and rank % 2}",
        }
        yield Member(Path(), header, started, start + length + rng.uniform(0, 5))


def groups_of(members):
    records = [
        Record(each.header, [{"name": n} for n in each.header["spans"]], {}, [], [], 0, None)
        for each in members
    ]
    return {frozenset(members[i] for i in places) for places in split_into_groups(records)}


@pytest.mark.parametrize("seed", range(100))
def test_reruns_of_trainers_beside_rollout_workers(seed):
    rng, truth, start = random.Random(seed), [], 1e9
    for _ in range(rng.randint(1, 4)):
        length, program = rng.uniform(10, 1000), rng.choice(["train.py", "serve.py"])
        trainers = launch(rng, start, length, rng.choice([2, 4]), by_node=rng.random() < 0.5)
        workers = launch(rng, start, length, rng.choice([0, 2, 4]), program, ["rollout"])
        truth.append({frozenset(trainers), frozenset(workers)} - {frozenset()})
        start += length + rng.uniform(6, 100)
    members = [member for groups in truth for group in groups for member in group]
    rng.shuffle(members)
    assert [*map(groups_of, split_into_runs(members))] == truth


# Each run's timelines, as (pid, rank, start, end).
RUNS = {
    "a late rank goes with the nearer launch": [[(1, 0, 0, 1)], [(2, 1, 2, 2.1), (3, 0, 2.2, 2.3)]],
    "or with the earlier": [[(1, 0, 0, 1), (2, 1, 1.1, 1.2)], [(3, 0, 3, 4)]],
    "a rank lags in a search": [
        [(1, 0, 0, 0.1), (2, 1, 0.01, 1.3)],
        [(1, 0, 0.11, 0.4), (2, 1, 1.31, 1.6)],
        [(1, 0, 0.41, 1.35), (2, 1, 1.61, 2.5)],
    ],
    "a search is run twice, with a rank that begins after the other's end": [
        [(1, 0, 0, 1), (2, 1, 3, 4)],
        [(1, 0, 1.1, 2), (2, 1, 4.1, 5)],
        [(3, 1, 20, 21), (4, 0, 23, 24)],
        [(3, 1, 21.1, 22), (4, 0, 24.1, 25)],
    ],
    "one rank evaluates alone": [
        [(1, 0, 0, 10), (2, 1, 0, 10)],
        [(1, 0, 11, 12)],
        [(1, 0, 13, 20), (2, 1, 13, 20)],
    ],
}


@pytest.mark.parametrize("case", RUNS)
def test_ranks_that_are_out_of_step(case):
    def member(pid, rank, start, end):
        header = {"host": "n", "program": "train.py", "job": "29500", "world_size": 2}
        return Member(Path(), header | {"pid": pid, "rank": rank, "started": start}, start, end)

    truth = [{member(*each) for each in run} for run in RUNS[case]]
    assert [*map(set, split_into_runs(set().union(*truth)))] == truth


@pytest.mark.gpu_sim("single")
def test_a_workers_timeline_does_not_hide_its_killed_parent(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    code = """
        import os, sys, time, gpuprobe
        with gpuprobe.Timeline(sys.argv[1]), gpuprobe.span("parent"):
            if not (pid := os.fork()):
                with gpuprobe.Timeline(sys.argv[1]), gpuprobe.span("worker"):
                    pass
                os._exit(0)
            os.waitpid(pid, 0)
            time.sleep(0.5)
            print(flush=True)
            time.sleep(600)
    """
    with job(code, tmp_path):
        pass
    found = report(tmp_path)
    states = {(*each["spans"], each["state"]) for each in found["processes"]}
    assert (found["runs"], states) == (1, {("parent", "cut"), ("worker", "ended")})
    assert "No rank is" not in cli("report", tmp_path).stdout


@pytest.mark.gpu_sim("single")
@pytest.mark.parametrize("step", [-45, 45])
def test_a_job_whose_clock_is_off_still_runs(tmp_path, step):
    code = f"""
        import sys, time, gpuprobe
        real = time.time
        time.time = lambda: real() + {step}
        with gpuprobe.Timeline(sys.argv[1]) as timeline:
            print(flush=True)
            time.sleep(600)
    """
    with job(code, tmp_path):
        wait_until(lambda: b"gpuprobe_state" in next(tmp_path.iterdir()).read_bytes())
        [process] = report(tmp_path)["processes"]
    assert process["state"] == "running"
    assert process["last_time"] == pytest.approx(next(tmp_path.iterdir()).stat().st_mtime, abs=20)
