"""The verdicts on memory as functions of a history, on seeded jobs whose story is known."""

import pytest
from memory_jobs import CAUSES, GIB, SOUND, job

from gpuprobe._timeline.leaks import find_leak
from gpuprobe._timeline.memory_findings import host_finding, memory_findings

SEEDS = range(200)
each_length = pytest.mark.parametrize("steps", [30, pytest.param(30_000, marks=pytest.mark.slow)])


@each_length
@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_job_raises_no_alarm(kind, steps):
    alarms = [seed for seed in SEEDS if any(memory_findings(job(kind, steps, seed)[0]))]
    print(len(alarms))
    assert len(alarms) < 0.01 * len(SEEDS), alarms


@each_length
def test_a_leak_is_found_with_its_size_and_its_span(steps):
    def is_right(seed):
        record, size, span = job("leak", steps, seed)
        leak = find_leak(record.memory["history"]["gpu0"], record.totals)
        return leak and (leak.span, leak.per_step) == (span, pytest.approx(size, rel=0.2))

    right = sum(bool(is_right(seed)) for seed in SEEDS)
    print(right)
    assert right >= 0.95 * len(SEEDS)


@each_length
@pytest.mark.parametrize("cause", CAUSES)
def test_the_cause_of_running_out(cause, steps):
    found = [next(memory_findings(job(cause, steps, seed, runs_out=True)[0])) for seed in SEEDS]
    right = sum(
        (each.code, each.cause, each.ranks) == ("out_of_memory", cause, (3,)) for each in found
    )
    print(right)
    assert right >= 0.95 * len(SEEDS)


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        ("leak", {"wanted": 75 * GIB}, "tensors"),  # It would have failed without the leak.
        ("leak", {"time": 0}, "tensors"),  # It was caught, and the leak came afterwards.
        ("other_process", {"allowed": 30 * GIB, "cache": 0, "free": 9 * GIB}, "tensors"),
    ],
)
def test_what_was_there_but_is_not_the_cause(kind, change, cause):
    for seed in SEEDS[:20]:
        record = job(kind, 30, seed, runs_out=True)[0]
        record.memory["oom"] |= change
        assert next(memory_findings(record)).cause == cause, seed


@pytest.mark.parametrize(
    ("host", "is_found"), [((15.5, 16), True), ((12, 16), False), (None, False)]
)
def test_the_host_was_nearly_full(host, is_found):
    record = job("steady", 30, 0)[0]
    record.memory["split"] = {"host": host and [size * GIB for size in host]}
    assert bool(host_finding(record)) == is_found
