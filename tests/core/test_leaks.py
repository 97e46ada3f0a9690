"""Every public call of the probe and the drop-in, on its success path and on its error path."""

import asyncio
import contextlib
import ctypes
import functools
import os
import pickle
import threading
import types
from unittest import mock

import pytest
from leaks import failing, leaks, public_calls

import gpuprobe
import gpuprobe.aio
import gpuprobe.pynvml as dropin
from benchmarks.nvml_cases import FUNCTIONS, ONLINE, Unanimous, first_arguments
from gpuprobe import _core

READINGS = "memory free_memory utilization power energy temperature clocks processes".split()  # noqa: SIM905
FACTS = "uuid name nvml_index pci_bus_id compute_capability parent".split()  # noqa: SIM905
PLACES = ("cpus", "numa_node", "fabric")
RESULTS = [
    name.partition(".")[2] for name in public_calls(gpuprobe) if name.startswith("Measurement.")
]


def enter(manager):
    with manager:
        pass


def without_driver(c, call):
    c.machine.fail("nvmlInit", "LIB_RM_VERSION_MISMATCH")
    gpuprobe.shutdown()
    try:
        call()
    finally:
        c.machine.heal()


class PromptEvents(gpuprobe.Events):
    _STEP = 0.001


def hear(c):
    events = c.events()
    c.machine.gpus[0].raise_xid(31)
    return events.get()


def to_pandas(history):
    pytest.importorskip("pandas")
    history.to_pandas()


def plot(source):
    """Up to the drawing: matplotlib's caches take hundreds of figures to settle."""
    with mock.patch("gpuprobe._plotting.figure.draw", lambda lines, **options: None):
        source.plot()


def short_history():
    with gpuprobe.Sampler("power", devices=0) as sampler:
        return sampler.history()


def stopped_timeline():
    with gpuprobe.Timeline(devices=0, metrics=["power", "energy"]) as timeline, gpuprobe.span("a"):
        return timeline


def attribute(name):
    return lambda c: getattr(c.m, name), lambda c: getattr(gpuprobe.measure(), name)


def helper(function):
    return lambda c: function(0), lambda c: function(c.far)


def listing(function):
    return lambda c: (gpuprobe.shutdown(), function()), lambda c: without_driver(c, function)


def fact(name):
    def of_copy(gpu):  # A copy has nothing cached.
        return getattr(pickle.loads(pickle.dumps(gpu)), name)

    can_fail = name in ("nvml_index", "pci_bus_id", "compute_capability")
    return lambda c: of_copy(c.gpu), (lambda c: of_copy(c.lost)) if can_fail else None


# By call: its success path, then its error path or None where it has none.
PATHS = {
    **{
        n: helper(getattr(gpuprobe, n))
        for n in (
            "device",
            "get_device_uuid",
            "get_free_memory_bytes",
            "device_id_to_physical_device_id",
        )
    },
    **{n: listing(getattr(gpuprobe, n)) for n in ("devices", "physical_devices", "device_count")},
    **{
        f"Device.{n}": (lambda c, n=n: getattr(c.gpu, n)(), lambda c, n=n: getattr(c.lost, n)())
        for n in READINGS
    },
    **{f"Device.{n}": fact(n) for n in FACTS},
    **{f"Measurement.{n}": attribute(n) for n in RESULTS},
    **{
        f"Measurement.{n}": (
            lambda c, n=n: getattr(c.m, n)("power"),
            lambda c, n=n: getattr(c.m, n)("pstate"),
        )
        for n in ("mean", "peak", "change")
    },
    **{
        f"Measurement.{n}": (lambda c, n=n: getattr(c.m, n)(), None) for n in ("to_dict", "scalars")
    },
    "Device.supports": (lambda c: c.gpu.supports("fp8"), lambda c: c.gpu.supports("int3")),
    "Device.own_memory": (lambda c: c.gpu.own_memory(True), lambda c: c.lost.own_memory()),
    "health": (lambda c: gpuprobe.health(), lambda c: gpuprobe.health(c.far)),
    **{
        f"Device.{n}": (lambda c, n=n: [getattr(g, n) for g in (c.gpu, c.lost)], None)
        for n in PLACES
    },
    "topology": (lambda c: gpuprobe.topology([0, 1, 2]), lambda c: gpuprobe.topology(c.far)),
    "Topology.link": (lambda c: c.topology().link(0, 1), lambda c: c.topology().link(0, c.far)),
    "Topology.all_nvlinked": (lambda c: c.topology().all_nvlinked(), None),
    "Topology.to_dict": (lambda c: c.topology().to_dict(), None),
    "Topology.devices": (lambda c: c.topology().devices, None),
    # Near both sockets, so that the test's own threads keep their CPUs.
    "bind_cpus": (lambda c: gpuprobe.bind_cpus([0, 7]), lambda c: gpuprobe.bind_cpus(c.far)),
    "Health.to_dict": (lambda c: gpuprobe.health(1)[1].to_dict(), None),
    "HealthReport.to_dict": (lambda c: gpuprobe.health().to_dict(), None),
    "HealthReport.status": (lambda c: gpuprobe.health().status, None),
    "HealthReport.devices": (lambda c: gpuprobe.health().devices, None),
    "Events.close": (lambda c: enter(PromptEvents([0, 1])), lambda c: c.events().close(-1)),
    "Events.get": (hear, lambda c: c.events().get(-1)),
    "Events.dropped": (lambda c: c.events().dropped, None),
    "Events.errors": (lambda c: c.events().errors, None),
    "Event.to_dict": (lambda c: hear(c).to_dict(), None),
    "History.to_pandas": (lambda c: to_pandas(c.sampler.history()), None),
    "History.plot": (lambda c: plot(c.history()), lambda c: plot(gpuprobe.Sampler().history())),
    "Device.read": (
        lambda c: [c.gpu.read("power", *more) for more in ((), (60,), (None, 60), (60, 0))],
        lambda c: c.lost.read("power", timeout=60),
    ),
    "Snapshot.value": (
        lambda c: gpuprobe.snapshot(timeout=60).value("power", 0),
        lambda c: gpuprobe.snapshot().value("power", c.far),
    ),
    "Sampler.cursor": (lambda c: c.sampler.cursor(), None),
    "Cursor.read": (lambda c: c.sampler.cursor().read(), None),
    "gpu_count": (lambda c: gpuprobe.gpu_count(), None),
    "shutdown": (lambda c: (c.gpu.power(), gpuprobe.shutdown()), None),
    "nvml_context": listing(lambda: enter(gpuprobe.nvml_context())),
    "snapshot": (lambda c: gpuprobe.snapshot(), lambda c: gpuprobe.snapshot(devices=[0, c.far])),
    "Snapshot.errors": (lambda c: gpuprobe.snapshot().errors, None),
    "Snapshot.unified_memory": (lambda c: gpuprobe.snapshot().unified_memory, None),
    "Sampler.start": (lambda c: gpuprobe.Sampler().start(), lambda c: c.sampler.start()),
    "Sampler.stop": (lambda c: enter(gpuprobe.Sampler()), lambda c: gpuprobe.Sampler().stop(-1)),
    "Sampler.running": (lambda c: c.sampler.running, None),
    "Sampler.latest": (
        lambda c: (c.sampler.latest("power", 0), c.sampler.latest("power", device=c.gpu)),
        lambda c: c.sampler.latest("power", c.far),
    ),
    "Sampler.history": (lambda c: (c.sampler.history(), c.sampler.history(new=True)), None),
    "Sampler.stats": (lambda c: c.sampler.stats(), None),
    "PerDevice.devices": (lambda c: c.m.energy.devices, lambda c: c.m.energy[c.far]),
    "measure": (
        lambda c: (enter(gpuprobe.measure()), enter(gpuprobe.measure(0, health=True))),
        lambda c: gpuprobe.measure()(lambda: 1 / 0)(),
    ),
    "claim": (
        lambda c: [
            enter(gpuprobe.claim(1, free, share=bool(free), devices=4)) for free in (None, "1B")
        ],
        lambda c: enter(gpuprobe.claim(devices=[0, 1], timeout=0)),
    ),
    "span": (
        lambda c: (enter(gpuprobe.span(f"{c.far}")), gpuprobe.span("a")(lambda: c.far)()),
        lambda c: gpuprobe.span(c.far),
    ),
    "Timeline.start": (
        lambda c: enter(gpuprobe.Timeline(devices=0)),
        lambda c: c.timeline().start(),
    ),
    "Timeline.stop": (lambda c: c.timeline().stop(), None),
    "Timeline.summary": (lambda c: c.timeline().summary(), lambda c: gpuprobe.Timeline().summary()),
    "Timeline.plot": (lambda c: plot(c.timeline()), lambda c: plot(gpuprobe.Timeline())),
    "Timeline.save_trace": (
        lambda c: c.timeline().save_trace(os.devnull),
        lambda c: c.timeline().save_trace(os.devnull, merge=os.devnull),
    ),
    **{
        f"TimelineSummary.{n}": (lambda c, n=n: getattr(c.timeline().summary(), n)(), None)
        for n in ("to_dict", "scalars")
    },
    "TimelineSummary.to_pandas": (lambda c: to_pandas(c.timeline().summary()), None),
    **{
        name: (lambda c, n=name[12:]: getattr(c.timeline().summary()["a"], n), None)
        for name in public_calls(gpuprobe)
        if name.startswith("SpanSummary.")
    },
    **{
        f"SpanSummary.{n}": (lambda c, n=n: getattr(c.timeline().summary()["a"], n)(), None)
        for n in ("to_dict", "scalars")
    },
    "memory_report": helper(gpuprobe.memory_report),
    **{
        f"MemoryReport.{n}": (lambda c, n=n: getattr(gpuprobe.memory_report(), n)(), None)
        for n in ("to_dict", "scalars")
    },
    **{
        f"SpanSummary.{n}": (
            lambda c, n=n, metric=metric: getattr(c.timeline().summary()["a"], n)(metric),
            lambda c, n=n: getattr(c.timeline().summary()["a"], n)("pstate"),
        )
        for n, metric in (("mean", "power"), ("peak", "power"), ("change", "energy"))
    },
    "wait_for_memory": (
        lambda c: gpuprobe.wait_for_memory(0, "1B"),
        lambda c: gpuprobe.wait_for_memory(0, "70G", 0),
    ),
}


@pytest.fixture
def context(gpu_sim):
    gpu, lost = gpuprobe.device(0), gpuprobe.device(1)
    gpu_sim.gpus[1].lost = True
    with gpuprobe.Sampler(interval=1000) as sampler, contextlib.ExitStack() as stack:
        with gpuprobe.measure(sampler=sampler, health=True) as m:
            pass
        yield types.SimpleNamespace(
            machine=gpu_sim,
            gpu=gpu,
            lost=lost,
            sampler=sampler,
            m=m,
            events=functools.cache(lambda: stack.enter_context(PromptEvents([gpu, lost]))),
            topology=functools.cache(gpuprobe.topology),
            history=functools.cache(short_history),
            timeline=functools.cache(stopped_timeline),
            far=int("1000"),
        )


def test_every_public_call_has_a_case():
    assert set(public_calls(gpuprobe)) == PATHS.keys()


@pytest.mark.parametrize("name", PATHS)
@pytest.mark.slow
def test_probe(context, name):
    succeed, fail = (path and functools.partial(path, context) for path in PATHS[name])
    watched = [*vars(context).values(), gpuprobe.get_device_uuid(0)]
    assert not leaks(succeed, watched)
    assert not (fail and leaks(failing(fail), watched))


def test_asyncio(context):
    async def ask():
        await gpuprobe.aio.read("power", 0)
        await gpuprobe.aio.snapshot(timeout=60)
        await gpuprobe.aio.wait_for_memory(0, "1B")
        async with gpuprobe.aio.claim(devices=4):
            pass

    def ask_and_tidy():
        asyncio.run(ask())
        _core.dismiss_idle_threads()  # malloc counts what each living thread has cached as used.

    assert not leaks(ask_and_tidy, [context.gpu])


def test_timeouts(context):
    context.machine.gpus[0].hang()
    assert not leaks(failing(lambda: context.gpu.read("power", timeout=0.001)), [context.gpu])


def test_the_dropins_kept_answers(gpu_sim):
    def query():
        dropin.nvmlInit()
        dropin.nvmlDeviceGetMemoryInfo(dropin.nvmlDeviceGetHandleByIndex(0))
        dropin.nvmlShutdown()

    dropin.configure(max_age=60, keep_open=True)
    try:
        assert not leaks(query, [dropin.c_nvmlMemory_t])
    finally:
        dropin.configure(max_age=0, keep_open=False)


@pytest.mark.parametrize("status", [0, 3])
def test_every_function_of_the_dropin(status):
    def call(function, arguments):
        with contextlib.suppress(dropin.NVMLError):
            function(*arguments)

    struct = dropin.c_nvmlMemory_t()
    calls = {
        "nvmlExceptionClass": [3],
        "nvmlStructToFriendlyObject": [struct],
        "nvmlFriendlyObjectToStruct": [dropin.nvmlStructToFriendlyObject(struct), struct],
        **{name: first_arguments(dropin, name) for name in ONLINE},
    }
    assert calls.keys() == set(FUNCTIONS)
    if status:  # It returns an address, which this library would make up.
        del calls["nvmlErrorString"]

    def call_all():  # One leak among them is enough to show.
        for name, arguments in calls.items():
            call(getattr(dropin, name), arguments)
        dropin._driver._references[:] = [None]

    watched = [dropin.c_nvmlMemory_t, dropin.c_nvmlDevice_t, calls["nvmlDeviceGetName"][0]]
    with Unanimous(status).behind(dropin):
        assert not leaks(call_all, watched)


def test_the_dropins_process_lists(gpu_sim):
    dropin.nvmlInit()
    handle = dropin.nvmlDeviceGetHandleByIndex(0)
    assert dropin.nvmlDeviceGetComputeRunningProcesses(handle)
    assert not leaks(lambda: dropin.nvmlDeviceGetComputeRunningProcesses(handle), [handle])
    dropin.nvmlShutdown()


def test_each_kind_of_leak_is_noticed(sanitized):
    if sanitized:
        pytest.skip("a sanitizer has its own allocator, which these counters do not see")
    kept, files, done, thing = [], [], threading.Event(), object()
    assert "Python objects" in leaks(lambda: kept.append([]))
    assert any("native" in kind for kind in leaks(lambda: ctypes.CDLL(None).malloc(64)))
    assert any("references" in kind for kind in leaks(lambda: kept.append(thing), [thing]))
    assert "descriptors" in leaks(lambda: files.append(os.dup(0)), repeats=5)
    assert "threads" in leaks(lambda: threading.Thread(target=done.wait).start(), repeats=5)
    done.set()
    for file in files:
        os.close(file)
