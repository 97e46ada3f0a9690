"""measure(health=True): throttling, Xids and other processes."""

import math
import os
import pickle
from types import SimpleNamespace

import pytest
from support import wait_until

import gpuprobe
from gpuprobe import Sampler, measure, sim
from gpuprobe._usage.conditions import throttling


def sampled_again(gpu_sim, function, times=3):
    target = gpu_sim.calls(function) + times
    wait_until(lambda: gpu_sim.calls(function) >= target)


def test_a_clean_window_has_no_warning(gpu_sim):
    gpu_sim.gpus[4].thermal_throttle_time = 500  # From before.
    gpu_sim.gpus[4].add_process(os.getpid(), "1GiB")
    gpu_sim.gpus[4].add_process(5_000_100, "1GiB", "Xorg", graphics=True)
    with measure(4, health=True) as m:
        pass
    assert (m.throttled[4], m.events, m.warnings[4]) == (0, [], [])
    assert "!" not in str(m)
    assert "could not be checked" not in str(m)


@pytest.mark.parametrize(
    ("counter", "cause"),
    [
        ("power_throttle_time", "the power limit"),
        ("thermal_throttle_time", "heat"),
        ("power_brake_time", "the power brake"),
    ],
)
def test_the_drivers_counters(gpu_sim, counter, cause):
    gpu_sim.gpus[5].temperature = 90
    with Sampler() as sampler, measure([4, 5], sampler=sampler, health=True) as m:
        setattr(gpu_sim.gpus[5], counter, 1000)
    assert list(m.throttled) == [0, 100]
    assert f"! cuda:5: Throttled by {cause} for 100% of the time." in str(m)


@pytest.mark.gpu_sim("old-driver")
def test_sampled_reasons_stand_in(gpu_sim):
    with measure(1, health=True) as m:
        gpu_sim.gpus[1].clock_reasons = 0x48
        sampled_again(gpu_sim, "nvmlDeviceGetCurrentClocksThrottleReasons")
        gpu_sim.gpus[1].clock_reasons = 0x1
        sampled_again(gpu_sim, "nvmlDeviceGetCurrentClocksThrottleReasons")
    assert 0 < m.throttled[1] < 100
    assert m.warnings[1][0].startswith("Throttled by heat for")


@pytest.mark.parametrize(
    ("rises", "flags", "percent", "causes"),
    [
        ((2, 0, 0), {0x4: 10}, 20, ("the power limit",)),
        ((2, 1, 0), {0: 10}, 30, ("the power limit", "heat")),
        ((2, math.nan, math.nan), {0x4: 5, 0x20: 3, 0x1: 2}, 50, ("the power limit", "heat")),
        ((math.nan,) * 3, {0x24: 1, 0x1: 9}, 10, ("the power limit", "heat")),
        ((0, 0, 0), {0x8: 4, 0x2: 6}, 40, ("a hardware slowdown",)),
        ((-5, 0, 0), {0: 10}, 0, ()),  # The driver was reloaded.
        ((0, math.nan, math.nan), {}, math.nan, ()),
        ((math.nan,) * 3, {0: 2}, math.nan, ()),  # It hung after two seconds.
    ],
)
def test_the_share_of_ten_seconds(rises, flags, percent, causes):
    names = ("power_throttle_time", "thermal_throttle_time", "power_brake_time")
    tallies = {n: SimpleNamespace(change=r) for n, r in zip(names, rises, strict=True)}
    tallies["clock_reasons"] = SimpleNamespace(seconds=sum(flags.values()), seconds_by_flags=flags)
    assert throttling(tallies, 10) == (pytest.approx(percent, nan_ok=True), causes)


def test_an_xid_in_the_last_statement_counts(gpu_sim):
    gpu_sim.gpus[4].raise_xid(13)
    with measure([4, 5], health=True) as m:
        gpu_sim.gpus[4].raise_xid(31)
        gpu_sim.gpus[4].raise_xid(31)
    m = pickle.loads(pickle.dumps(m))
    assert [event.xid for event in m.events] == [31, 31]
    assert list(m.warnings) == [["Xid 31, 2 times. Restart the job."], []]


def test_other_processes_even_if_they_have_left(gpu_sim):
    with measure([4, 5], health=True) as m:
        gpu_sim.gpus[4].add_process(5_000_100, "1GiB")
        gpu_sim.gpus[5].add_process(5_000_101, "1GiB")
        sampled_again(gpu_sim, "nvmlDeviceGetComputeRunningProcesses", 5)
        gpu_sim.gpus[5].clear_processes()
    assert m.warnings[4][0].startswith("Another process used the GPU: pid 5000100")
    assert m.warnings[5] == ["Another process used the GPU."]


@pytest.mark.gpu_sim("mig")
def test_a_slice_is_throttled_with_its_parent(gpu_sim):
    with measure(0, health=True) as m:
        gpu_sim.gpus[1].power_brake_time = 1000
    assert m.throttled[0] == 100


def test_gpus_that_are_lost_or_hung_are_not_called_clean(gpu_sim):
    gpus = gpuprobe.devices()[4:7]
    gpu_sim.gpus[4].lost = True
    gpu_sim.gpus[5].hang()
    with measure(gpus, health=True) as m:
        pass
    assert [*map(math.isnan, m.throttled)] == [True, True, False]
    assert [len(gpu["unchecked"]) for gpu in m.to_dict()["devices"]] == [3, 3, 0]
    assert str(m).count("could not be checked for throttling, Xids, other processes") == 2


def test_a_gpu_that_is_lost_half_way_is_not_called_clean(gpu_sim):
    with measure(4, health=True) as m:
        gpu_sim.gpus[4].raise_xid(79)
        gpu_sim.gpus[4].lost = True
    assert (m.warnings[4], type(m.errors[4])) == (
        ["Xid 79. Reboot the node."],
        gpuprobe.GpuLostError,
    )


@pytest.mark.gpu_sim(sim.Node("H100"))
def test_as_a_decorator_and_without_it(gpu_sim):
    function = measure(health=True)(lambda: gpu_sim.gpus[0].raise_xid(8))
    function()
    assert function.measurement.events[0].xid == 8
    with measure() as m:
        pass
    with pytest.raises(gpuprobe.GpuProbeError, match="health=True"):
        m.throttled  # noqa: B018
