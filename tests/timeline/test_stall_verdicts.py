"""When a job has stalled, and on which rank, as functions of given times."""

import random

import pytest
from span_jobs import record_of

from gpuprobe._timeline.stall import stall_of
from gpuprobe._timeline.verdict import judge


class History:
    """The core collects four times a second, unless the process is suspended."""

    def __init__(self):
        self.now, self.steps = 0, []

    def note(self, name, what):
        self.steps.append((self.now, name, what))

    def wait(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.now = min(end, self.now + 0.25)
            self.note("", ".")

    def span(self, name, seconds):
        self.note(name, "(")
        self.wait(seconds)
        self.note(name, ")")

    def train(self, steps, seconds, rng=None):
        for _ in range(steps):
            self.span("data", 0.01)
            self.span("forward", seconds * (rng.lognormvariate(0, 0.2) if rng else 1))
        return self

    def record(self, **more):
        self.wait(0.01)
        return record_of(self.steps, **more)


def test_by_default_a_sound_job_raises_no_alarm():
    for seed in range(100):
        rng, job = random.Random(seed), History()
        step, size = rng.choice((0.01, 0.5, 20)), rng.choice((1, 8))
        job.note("train", "(")
        for _ in range(rng.choice((0, 4))):  # Batches to accumulate are loaded first.
            job.span("data", 0.01)
        job.span("forward", rng.uniform(0, 900))  # It compiles.
        job.train(15, step, rng)
        job.span("evaluation", rng.uniform(0, 600))
        job.train(5, step, rng)
        job.wait(rng.uniform(0, 280))  # A checkpoint that has no span.
        job.train(5, step, rng)
        job.note("forward", "(")
        job.wait(rng.uniform(0, 280) * (size > 1))  # Another rank saves.
        job.now += 86400  # It is suspended.
        job.wait(step)
        job.note("forward", ")")
        assert stall_of(job.record(size=size)) is None, seed


@pytest.mark.parametrize(("step", "size", "after"), [(0.1, 1, 60), (0.1, 8, 300), (150, 8, 450)])
def test_the_default_goes_by_the_pace(step, size, after):
    job = History().train(12, step)
    job.note("forward", "(")
    job.wait(after - 2)
    assert stall_of(job.record(size=size)) is None
    job.wait(4)
    stall = stall_of(job.record(size=size))
    assert (stall.open, stall.has_recovered, stall.cause) == (["forward"], False, "unknown")
    assert stall.seconds == pytest.approx(after + 2, abs=0.1)


def test_one_long_span_has_no_pace_and_gets_no_all_clear():
    job = History()
    job.span("train", 5000)
    verdict = judge([job.record()], [True])
    assert (verdict.findings, verdict.checked) == ([], [])


def test_a_job_that_goes_on_has_recovered():
    job = History().train(3, 0.1)
    job.span("forward", 7)
    [finding] = judge([job.train(3, 0.1).record(stall_after=5)], [True]).findings
    assert finding.message == "The job stalled for 7.00 s in 'forward', and has recovered."


def test_the_collector_is_no_progress():
    job = History()
    for _ in range(8):
        job.note("", "<"), job.note("", ">"), job.wait(1)
    assert stall_of(job.record(stall_after=5))


def test_another_threads_spans_give_no_all_clear():
    job = History().train(3, 0.1)
    job.note("forward", "(")
    for _ in range(20):
        job.span("heartbeat", 1)
    verdict = judge([job.record(stall_after=5)], [True])
    assert ("'forward' has been open" in verdict.unchecked[0], verdict.checked) == (True, [])


def test_a_job_that_was_killed_before_its_stall_was_noticed():
    job = History().train(12, 0.1)
    job.note("forward", "(")
    job.wait(100)
    record = job.record(size=8)
    assert stall_of(record, is_running=True) is None
    assert stall_of(record, is_running=False).open == ["forward"]


def stuck_job(rng, size, stuck, sign):
    """The others wait in "b". One sign tells them from the rank that is stuck."""
    for rank in range(size):
        job = History().train(5 + rng.choice((0, 2)) * (sign != "spans"), 0.1, rng)
        job.note("step", "(")
        if sign == "spans":
            job.note("a", "(")
            if rank != stuck:
                job.note("a", ")"), job.note("b", "(")
        job.wait(1 if sign == "killed" and rank == stuck else 20)
        record = job.record(rank=rank, size=size, stall_after=5, started=rng.uniform(0, 1e4))
        if sign == "collectives":  # Its neighbour waits for it, and so is behind in the world too.
            counts = {"world": 7 - (rank // 2 == stuck // 2), str(rank // 2): 9 - (rank == stuck)}
            record.progress["torch"] = {"enqueued": counts}
        if sign == "gil":
            record.progress["stall"]["gil"] = rank == stuck
        if sign == "stack":
            file = "train.py" if rank == stuck else "/x/torch/distributed/distributed_c10d.py"
            record.progress["stacks"] = {"number": 1, "text": f'T\n  File "{file}", line 1 in f\n'}
        yield record


@pytest.mark.parametrize("sign", ["collectives", "gil", "stack", "spans", "killed"])
def test_the_rank_that_did_not_reach_the_collective(sign):
    for seed in range(40):
        rng = random.Random(seed)
        stuck = rng.randrange(size := rng.choice((2, 4, 8)))
        [finding] = judge([*stuck_job(rng, size, stuck, sign)], [False] * size).findings
        assert (finding.code, finding.ranks) == ("stalled", (stuck,)), (seed, finding)


def test_with_no_sign_it_blames_no_single_rank():
    [finding] = judge([*stuck_job(random.Random(0), 4, 1, None)], [False] * 4).findings
    assert (finding.ranks, "cannot tell" in finding.message) == ((0, 1, 2, 3), True)
