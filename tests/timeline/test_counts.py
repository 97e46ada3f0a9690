"""Counts and times that overlap, wrappers and the limits could make wrong."""

import asyncio
import functools
import json
import random
import time

import pytest
from support import cli
from timelines import assert_nested, events_of, report

from gpuprobe import Timeline, measure, span

pytestmark = pytest.mark.gpu_sim("single")


@pytest.mark.parametrize("order", ["oldest first", "newest first", "shuffled"])
def test_overlapping_spans_count_once(tmp_path, order):
    with Timeline(tmp_path) as timeline:
        spans = [span("request").__enter__() for _ in range(100)]
        if order == "shuffled":
            random.Random(0).shuffle(spans)
        for number, each in enumerate(spans[:: -1 if order == "newest first" else 1]):
            time.sleep(0.25 * (number % 40 == 0))  # The file is written while some are open.
            each.__exit__(None, None, None)
    [process] = report(tmp_path, "--last", 600)["processes"]
    recent, totals = process["recent"], process["spans"]["request"]
    assert (recent["spans"]["request"]["count"], recent["partial"]) == (100, False)
    assert recent["spans"]["request"]["seconds"] == pytest.approx(totals["seconds"], rel=1e-3)
    drawn = events_of(timeline, tmp_path, "X")
    assert len(drawn) == 100
    assert_nested(drawn)


def test_more_than_the_detail_holds_is_partial(tmp_path):
    with Timeline(tmp_path, detail="64KiB"):
        for _ in range(20_000):
            with span("step"):
                pass
    assert report(tmp_path, "--last", 600)["processes"][0]["recent"]["partial"]
    assert "This is partial" in cli("report", tmp_path, "--last", 600).stdout


def test_a_thousand_active_names_stay_whole_and_are_not_all_written_each_time(tmp_path):
    with Timeline(tmp_path) as timeline:
        for _ in range(4):
            for number in range(1000):
                with span(f"layer{number}"):
                    pass
            time.sleep(0.25)
    events = json.loads(timeline.path.read_text())
    assert sum(each.get("name") == "gpuprobe_totals" for each in events) < 3000
    spans = report(tmp_path)["processes"][0]["spans"]
    assert [each["count"] for each in spans.values()] == [4] * 1000


def wrapped(function):
    return functools.wraps(function)(lambda: function())


def as_task(function):
    return functools.wraps(function)(lambda: asyncio.ensure_future(function()))


@pytest.mark.parametrize("wrap", [wrapped, as_task, lambda function: lambda: function()])
def test_a_plain_wrapper_round_a_coroutine_function(wrap):
    @measure()
    @span("work")
    @wrap
    async def work():
        await asyncio.sleep(0.05)
        return 7

    async def main():
        return await work()

    with Timeline() as timeline:
        assert asyncio.run(main()) == 7
    assert timeline.summary()["work"].count == 1
    assert timeline.summary()["work"].seconds >= 0.049
    assert work.measurement.seconds >= 0.049


@pytest.mark.parametrize("make", [asyncio.gather, asyncio.ensure_future])
def test_a_function_that_returns_a_future(make):
    async def main():
        go = asyncio.Event()
        future = make(go.wait())
        assert span("work")(lambda: future)() is future
        assert timeline.summary()["work"].open == 1
        go.set()
        await future
        return future

    with Timeline() as timeline:
        done = asyncio.run(main())
        assert timeline.summary()["work"].count == 1
        assert span("work")(lambda: done)() is done  # Its loop is closed.
    assert timeline.summary()["work"].count == 2


@pytest.mark.parametrize("decorate", [span("work"), measure()])
def test_a_generator_in_disguise(decorate, caplog):
    class Batches:
        def __call__(self):
            yield 1

    with pytest.raises(TypeError, match="generator"):
        decorate(Batches())
    batches = Batches()()
    function = decorate(lambda: batches)
    assert function() is function() is batches
    assert caplog.text.count("returned a generator") == 1


def test_above_a_static_or_class_method():
    class Model:
        @measure()
        @span("work")
        @staticmethod
        def double(number):
            return 2 * number

        @measure()
        @span("work")
        @classmethod
        def kind(cls):
            return cls

    with Timeline() as timeline:
        assert (Model.double(1), Model().double(2)) == (2, 4)
        assert Model.kind() is Model().kind() is Model
    assert timeline.summary()["work"].count == 4
    assert min(Model.double.measurement.seconds, Model.kind.measurement.seconds) > 0
