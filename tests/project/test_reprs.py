"""Every public object says what it is, in a terminal and in a notebook."""

import importlib
import inspect
import pickle
import pkgutil
import re
from xml.etree import ElementTree

import pytest
from support import ROOT, python

import gpuprobe
from gpuprobe import aio, distributed, prometheus, visible
from gpuprobe._claims.async_block import AsyncClaim
from gpuprobe._claims.block import Claim

# The drop-in's objects print as pynvml's do.
PUBLIC = [
    each.name
    for each in pkgutil.iter_modules(gpuprobe.__path__, "gpuprobe.")
    if not re.match(r"gpuprobe\.(_|cli|pynvml|errors)", each.name)
]
LATE = {"Claim": Claim, "AsyncClaim": AsyncClaim}  # Their functions import them when called.
NAME = '<b onclick="x">R&D</b> $5 $6'


def public_classes():
    """Those that a module names, and those that their calls and fields give."""
    modules = map(importlib.import_module, ["gpuprobe", *PUBLIC])
    waiting = [getattr(module, name) for module in modules for name in module.__all__]
    found = set()
    while waiting:
        each, given = waiting.pop(), []
        if inspect.isfunction(each):
            given = [(each.__annotations__.get("return"), each.__module__)]
        elif inspect.isclass(each) and each.__module__.startswith("gpuprobe") and each not in found:
            found.add(each)
            for owner in (o for o in each.__mro__ if o.__module__.startswith("gpuprobe")):
                members = (member for key, member in vars(owner).items() if key[0] != "_")
                waiting += [getattr(member, "fget", member) for member in members]
                fields = inspect.get_annotations(owner).items()
                given += [(kind, owner.__module__) for key, kind in fields if key[0] != "_"]
        for kind, module in given:
            scope = vars(importlib.import_module(module)) | LATE
            waiting += map(scope.get, re.findall(r"\w+", str(kind)))
    return found


@pytest.mark.slow  # It imports both trainers.
def test_no_public_class_is_left_with_the_default():
    classes = public_classes()
    assert {"Sampler", "Claim", "AsyncClaim", "GpuProcess"} <= {each.__name__ for each in classes}
    assert [each for each in classes if each.__repr__ is object.__repr__] == []


def test_a_sampler_and_its_history(gpu_sim):
    sampler = gpuprobe.Sampler(["power", "gpu_util"], 1000, devices=[0, 3])
    assert repr(sampler) == "<gpuprobe.Sampler, not started: power, gpu_util on cuda:0, cuda:3>"
    assert repr(sampler.history()).startswith("<gpuprobe.History: 0 samples of ")
    with sampler:
        assert repr(sampler.cursor()).startswith("<gpuprobe.Cursor in <gpuprobe.Sampler, running")
    assert "stopped" in repr(sampler)
    history = sampler.history()
    assert repr(history) == "<gpuprobe.History: 1 sample of power, gpu_util on cuda:0, cuda:3>"


@pytest.mark.gpu_sim("single")
def test_what_is_held_says_whether_it_still_is(gpu_sim):
    for thing, inside, after in (
        (gpuprobe.Events(), "listening: cuda:0", "closed: cuda:0"),
        (gpuprobe.nvml_context(), ", holding NVML", "not holding"),
        (gpuprobe.claim(free="1GiB"), "1.0 GiB free, holding NVML GPU 0", "holding none"),
        (prometheus.Collector(0), "running: devices=0", "closed"),
    ):
        with thing:
            assert inside in repr(thing)
        assert after in repr(thing)
    assert repr(aio.claim(2)) == "<gpuprobe.aio.claim of 2 idle GPUs, holding none>"


def test_a_timeline(gpu_sim, tmp_path):
    timeline = gpuprobe.Timeline(tmp_path, devices=0)
    assert repr(timeline) == "<gpuprobe.Timeline, not started>"
    with timeline:
        assert repr(timeline) == f"<gpuprobe.Timeline, running: cuda:0, in {timeline.path}>"
    assert "stopped" in repr(timeline)


@pytest.mark.slow
def test_a_callback():
    assert "LightningCallback: no training yet" in repr(gpuprobe.callbacks.LightningCallback())


def test_the_simulator_and_the_records(gpu_sim):
    assert repr(gpu_sim).startswith("<gpuprobe.sim.Simulation: 8 x NVIDIA H100")
    gpu_sim.gpus[2].memory_used = "3GiB"
    assert "NVML GPU 2, 3.0 GiB of 79.6 GiB used" in repr(gpu_sim.gpus[2])
    assert repr(visible.Gpu(0, "GPU-aa")) == "Gpu(index=0, uuid='GPU-aa', slices=None)"


def test_no_repr_asks_the_driver(gpu_sim):
    with gpuprobe.measure() as m, gpuprobe.Sampler(interval=1000) as sampler:
        pass
    with gpuprobe.Events() as events:
        pass
    results = gpuprobe.snapshot(), gpuprobe.health(), gpuprobe.memory_report(), gpuprobe.topology()
    gpuprobe.shutdown()
    gpu_sim.hang()  # The test would never end.
    assert all(repr(each) for each in (m, sampler, sampler.history(), events, *results))
    assert all(tables(each) for each in (m, *results))


def tables(result):
    """Each one's rows of cells. The HTML must be well formed, and have none but our elements."""
    root = ElementTree.fromstring(result._repr_html_())
    assert {each.tag for each in root.iter()} <= {
        "div",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    return [
        [[cell.text or "" for cell in row] for row in table.iter("tr")]
        for table in root.iter("table")
    ]


def text_of(result):
    return " ".join(ElementTree.fromstring(result._repr_html_()).itertext())


def test_a_table_has_what_is_printed(gpu_sim):
    gpu_sim.gpus[0].add_process(4242, "2GiB")
    with gpuprobe.measure([0, 1], metrics="sm_clock") as m:
        pass
    job = distributed.gather_measurements(m)
    for result, count in (
        (m, 2),
        (job, 2),
        (gpuprobe.memory_report(), 1),
        (gpuprobe.topology(), 1),
    ):
        assert len(tables(result)) == count
        assert text_of(result).split() == repr(result).split()
    assert [row[0] for row in tables(m)[0]] == ["", "cuda:0", "cuda:1"]
    assert tables(m)[1][0] == ["", "sm_clock mean/peak"]
    assert text_of(gpuprobe.measure()).strip() == "A measurement that has not ended"


def test_a_snapshot_has_units_and_reasons(gpu_sim):
    gpu_sim.gpus[0].power, gpu_sim.gpus[0].memory_used = 300, "2GiB"
    gpuprobe.devices()
    gpu_sim.gpus[1].lost = True
    snap = gpuprobe.snapshot(["power", "memory_used"], [0, 1])
    assert tables(snap) == [
        [["", "cuda:0", "cuda:1"], ["power", "300 W", "-"], ["memory_used", "2.0 GiB", "-"]]
    ]
    assert text_of(snap).count("!") == 1
    assert str(snap.errors["memory_used", 1]) in text_of(snap)
    assert text_of(gpuprobe.snapshot("fan_speed", 0)).split() == ["cuda:0", "fan_speed", "-"]


def test_health_has_a_row_for_each_finding(gpu_sim):
    assert tables(gpuprobe.health(2)) == [[["", "Status"], ["cuda:2", "ok"]]]
    gpu_sim.gpus[2].remap_failed = gpu_sim.gpus[2].inforom_corrupt = 1
    report = gpuprobe.health([2, 3], expect=9)
    [rows] = tables(report)
    assert [row[:3] for row in rows[1:]] == [
        ["cuda:2", "failing", "remap_failed (failing)"],
        ["", "", "inforom_corrupt (warning)"],
        ["cuda:3", "ok", ""],
        ["The machine", "failing", "gpus_missing (failing)"],
    ]
    assert rows[1][3:] == [report[2].findings[0].message, report[2].findings[0].action]
    for alike in (report[2], distributed.gather_health([2, 3])):
        assert [row[1:] for row in tables(alike)[0]] == [row[1:] for row in rows[:3]]


def test_names_are_escaped(gpu_sim):
    gpu_sim.gpus[0].name = NAME
    gpu_sim.gpus[0].add_process(4242, "2GiB", "<i>&amp;")
    report = gpuprobe.memory_report()
    assert NAME in text_of(report)
    assert "pid 4242 (<i>&amp;)" in [row[0] for row in tables(report)[0]]
    with gpuprobe.Timeline(devices=0) as timeline, gpuprobe.span(NAME):
        pass
    summary = timeline.summary()
    for result in (summary, summary[NAME], distributed.gather_spans(timeline)):
        assert tables(result)[0][1][0] == NAME
        assert text_of(result).split() == repr(result).split()


@pytest.mark.parametrize(
    "path",
    sorted(ROOT.glob("tests/cases/released/**/results-5.pickle")),
    ids=lambda p: p.parent.name,
)
def test_stored_results_show_too(path):
    results = [*pickle.loads(path.read_bytes()).values()]
    assert all(repr(each) for each in results)
    shown = [tables(each) for each in results if hasattr(each, "_repr_html_")]
    assert shown
    assert all(shown)


def test_nothing_is_imported_until_it_is_shown(gpu_sim):
    code = """
        import sys, gpuprobe
        repr(gpuprobe.health()), repr(gpuprobe.Sampler().history())
        print([name for name in ("html", "matplotlib", "IPython") if name in sys.modules])
    """
    assert python(code) == "[]"
