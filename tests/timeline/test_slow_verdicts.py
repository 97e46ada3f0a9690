"""Slow ranks and slow data, as functions of histories whose truth is known."""

import os
import random
import re

import pytest
from span_jobs import record_of, sound_job
from support import cli

from gpuprobe._timeline.verdict import judge

SEEDS = range(int(os.environ.get("GPUPROBE_SEEDS", "30")))


def verdicts(change):
    """By seed: what `change` gives as the truth, and the verdict."""
    for seed in SEEDS:
        job = sound_job(rng := random.Random(seed))
        truth = change(job, rng)
        yield truth, judge(job.records(rng), [False] * job.size)


def share(kind, results):
    results = [*results]
    print(f"{kind}: {sum(results)} of {len(results)}")
    return sum(results) / len(results)


def slow_down(job, rng, names=("data", "a", "b", "d")):
    """By 30% to 400% of a step."""
    rank, name = rng.randrange(job.size), rng.choice(names)
    job.slow[rank, name] = 1 + rng.uniform(0.3, 4) * sum(job.phases.values()) / job.phases[name]
    return rank, name


def says(verdict, rank, name, cause="unknown"):
    found = [(each.code, each.cause, each.ranks) for each in verdict.findings]
    return found == [("straggler", cause, (rank,))] and name in verdict.findings[0].message


def test_the_slow_rank_and_its_phase():
    results = [*verdicts(slow_down)]
    assert share("named", (says(v, rank, f"'{name}'") for (rank, name), v in results)) >= 0.95
    assert [s for (rank, _), v in results for s in v.stragglers if s.rank != rank] == []


def test_sound_jobs_raise_no_alarm():
    results = [verdict for _, verdict in verdicts(lambda job, rng: None)]
    assert share("alarms", (bool(each.findings) for each in results)) < 0.01
    assert share("compared", ("slow ranks in" in " ".join(v.checked) for v in results)) >= 0.9


def test_a_rank_with_less_to_do_is_not_blamed_for_waiting():
    def change(job, rng):
        job.size, job.slow[0, "b"] = max(job.size, 3), 0.2

    assert [f for _, verdict in verdicts(change) for f in verdict.findings if 0 in f.ranks] == []


def test_a_rank_that_is_slow_outside_its_spans():
    def change(job, rng):
        job.spanned = ("step", "a", "c")
        return slow_down(job, rng, ["b"])[0]

    assert share("named", (says(v, rank, "waiting in 'c'") for rank, v in verdicts(change))) >= 0.95


def test_a_span_round_the_work_alone():
    def change(job, rng):
        job.spanned = ("a",)
        return slow_down(job, rng, ["a"])[0]

    assert share("named", (says(v, rank, "'a'") for rank, v in verdicts(change))) >= 0.95


@pytest.mark.parametrize("spanned", [("step",), ("step", "data")])
def test_spans_that_include_the_collective_give_no_all_clear(spanned):
    def change(job, rng):
        job.spanned = spanned
        slow_down(job, rng, ["b"])

    for _, verdict in verdicts(change):
        assert "cannot be compared" in " ".join(verdict.unchecked), verdict


def test_the_garbage_collector():
    def change(job, rng):
        rank, every = rng.randrange(job.size), rng.choice((1, 3, 6))
        job.steps = 60
        job.pauses[rank, "a"] = every, every * sum(job.phases.values()) * rng.uniform(0.3, 1)
        return rank

    assert share("named", (says(v, rank, "'a'", "gc") for rank, v in verdicts(change))) >= 0.95


def test_a_rank_that_is_slow_now_and_then():
    def change(job, rng):
        rank, every = rng.randrange(job.size), rng.choice((6, 12))
        job.steps, job.pauses_for_gc = 60, False
        job.pauses[rank, "a"] = every, every * sum(job.phases.values()) * rng.uniform(0.5, 2)
        return rank

    assert share("named", (says(v, rank, "'a'") for rank, v in verdicts(change))) >= 0.95


def test_the_stages_of_a_pipeline_wait_for_each_other():
    def stage(rank):
        lengths = {"recv": 0.1 * rank + 1e-4, "forward": 0.1, "sync": 0.1 * (3 - rank) + 1e-4}
        now, steps = 0, []
        for name, seconds in [*lengths.items()] * 30:
            steps += [(now, name, "("), (now := now + seconds, name, ")")]
        return record_of([*steps, (now, "", ".")], rank=rank, size=4)

    assert judge([*map(stage, range(4))], [False] * 4).findings == []


def test_ranks_that_collect_in_turn():
    def change(job, rng):
        job.steps, pause = 60, 3 * sum(job.phases.values()) + 0.5
        job.pauses = {(rank, "a"): (job.size, pause) for rank in range(min(job.size, 4))}
        job.size = min(job.size, 4)

    results = ([each.cause for each in v.findings] == ["gc"] for _, v in verdicts(change))
    assert share("named", results) >= 0.95


def test_every_rank_waits_for_its_data():
    def change(job, rng):
        job.steps, job.jitter, lost = 60, job.jitter / 3, rng.uniform(0.3, 0.9)
        job.phases["data"] = 0
        job.phases["data"] = sum(job.phases.values()) * lost / (1 - lost)
        return lost

    def is_right(lost, verdict):
        said = [each.message for each in verdict.findings if each.code == "input_bound"]
        return (
            len(verdict.findings) == len(said) == 1
            and abs(int(said[0].partition(": ")[2].partition("%")[0]) / 100 - lost) < 0.1
        )

    assert share("named", (is_right(*each) for each in verdicts(change))) >= 0.95


def test_where_cuda_lags_the_phase_is_not_given_as_fact():
    job = sound_job(rng := random.Random(0))
    sound = job.records(rng)
    slow_down(job, rng)
    for records, text in (
        (sound, lambda verdict: verdict.unchecked[0]),
        (job.records(rng), lambda verdict: verdict.findings[0].message),
    ):
        for record in records:
            record.progress["torch"] = {"is_ahead": True}
        assert "synchronize=True" in text(judge(records, [False] * job.size))


def test_32_ranks_fit_in_50_lines_that_open_with_the_verdict(tmp_path):
    job = sound_job(rng := random.Random(1))
    job.size, job.steps = 32, 20
    rank, name = slow_down(job, rng)
    job.save(rng, tmp_path)
    first, *rest = cli("report", tmp_path).stdout.splitlines()
    assert re.match(rf"! Rank {rank} on \w+ is slow in '{name}'", first)
    assert len(rest) < 50
    assert cli("report", tmp_path, "--all").stdout.count("Ended: it finished") == 32
