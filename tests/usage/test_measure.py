"""Measurement windows."""

import asyncio
import logging
import math
import pickle
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest
from support import GIB, more_samples, wait_until

import gpuprobe
from gpuprobe import Sampler, measure, sim


def hold(sampler, card, used):
    card.memory_used = used
    more_samples(sampler)


def test_peak_change_energy_and_means(gpu_sim):
    card = gpu_sim.gpus[5]
    card.memory_used, card.power, card.gpu_util = GIB, 100, 0
    with measure(devices=5, interval=0.001) as m:
        card.memory_used, card.power, card.gpu_util = 7 * GIB, 500, 80
        calls = gpu_sim.calls("nvmlDeviceGetPowerUsage")
        time.sleep(0.2)
        wait_until(lambda: gpu_sim.calls("nvmlDeviceGetPowerUsage") > calls + 2)
        card.memory_used = 3 * GIB
    assert (m.peak_memory[5], m.memory_change[5]) == (7 * GIB, 2 * GIB)
    assert (m.peak_power[5], m.peak_utilization[5], m.energy_source[5]) == (500, 80, "counter")
    assert 100 < m.mean("power")[5] < 500
    assert m.mean_utilization[5] == pytest.approx((m.mean("power")[5] - 100) / 5, abs=5)
    assert (m.mean_power[5], m.energy[5]) == pytest.approx((500, 500 * m.seconds), rel=0.02)
    assert np.array(m.peak_memory).tolist() == [7 * GIB]
    assert "cuda:5      7.0 GiB  +2.0 GiB" in str(m)
    with pytest.raises(gpuprobe.DeviceNotFoundError, match="cuda:5"):
        m.peak_memory[0]


@pytest.mark.gpu_sim(sim.Node([sim.GpuSpec(sim.CARDS["GTX 1080 Ti"])]))
def test_without_a_counter_power_is_integrated_and_labelled(gpu_sim):
    with measure() as m:
        time.sleep(0.15)
    assert m.energy[0] == pytest.approx(gpu_sim.gpus[0].power * m.seconds)
    assert m.energy_source[0] == "power"
    assert "Integrated from power" in str(m)


def test_a_short_window_is_flagged_and_not_zero(gpu_sim):
    with Sampler(interval=60) as sampler, measure(sampler=sampler) as m:
        pass
    assert {"memory_used", "power", "gpu_util"} <= set(m.too_short)
    assert m.energy[0] > 0
    assert m.mean_power[0] == m.peak_power[0] == pytest.approx(gpu_sim.gpus[0].power)
    assert "Too short" in str(m)


def test_windows_nest_and_outlast_the_ring(gpu_sim):
    card = gpu_sim.gpus[4]
    with Sampler(interval=0.001, capacity=2) as sampler:
        hold(sampler, card, 50 * GIB)
        card.memory_used = GIB
        with measure(sampler=sampler) as outer:
            hold(sampler, card, 9 * GIB)
            card.memory_used = GIB
            with measure([4], sampler=sampler) as inner:
                hold(sampler, card, 5 * GIB)
                hold(sampler, card, 2 * GIB)
            more_samples(sampler, 20)
        hold(sampler, card, 60 * GIB)
    assert (outer.peak_memory[4], list(inner.peak_memory)) == (9 * GIB, [5 * GIB])


def test_windows_overlap_across_threads(gpu_sim):
    card, opened, may_close = gpu_sim.gpus[4], threading.Event(), threading.Event()
    with Sampler(interval=0.001) as sampler:
        first, second = measure(sampler=sampler), measure(sampler=sampler)

        def other():
            with second:
                opened.set()
                may_close.wait()

        thread = threading.Thread(target=other)
        with first:
            thread.start()
            opened.wait()
            hold(sampler, card, 2 * GIB)
        hold(sampler, card, 3 * GIB)
        may_close.set()
        thread.join()
    assert (first.peak_memory[4], second.peak_memory[4]) == (2 * GIB, 3 * GIB)


def test_as_a_decorator(gpu_sim, caplog):
    def take(size):
        gpu_sim.gpus[4].memory_used = size
        return 1 / size

    async def take_later(size):
        await asyncio.sleep(0)
        return take(size)

    caplog.set_level(logging.INFO, "gpuprobe")
    plain, later = measure(4)(take), measure(4)(take_later)
    assert (plain(4 * GIB), plain.measurement.peak_memory[4]) == (0.25 / GIB, 4 * GIB)
    assert asyncio.run(later(8 * GIB)) == 0.125 / GIB
    assert later.measurement.memory_change[4] == 4 * GIB
    with pytest.raises(ZeroDivisionError):
        plain(0)
    assert plain.measurement.memory_change[4] == -8 * GIB
    assert "take: Measured for" in caplog.text


def test_sick_gpus(gpu_sim):
    gpu_sim.gpus[1].lost = True
    with measure() as m:
        pass
    assert [math.isnan(peak) for peak in m.peak_memory] == [i == 1 for i in range(8)]
    assert (m.energy_source[1], m.stale) == ("none", False)
    assert "nan" not in str(m)
    with measure() as m:
        gpu_sim.hang()
    assert m.stale
    assert m.peak_memory[0] == gpu_sim.gpus[0].memory_used


def test_it_synchronises_only_gpus_that_torch_uses(gpu_sim, monkeypatch):
    torch = pytest.importorskip("torch")

    synchronised = []
    monkeypatch.setattr(torch.cuda, "synchronize", synchronised.append)
    with measure(synchronize=True):
        assert synchronised == []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 2)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda ordinal: ordinal == 6)
    with measure(synchronize=True):
        assert synchronised == [2, 6]
    assert synchronised == [2, 6, 2, 6]


def test_misuse_is_named(gpu_sim):
    with pytest.raises(TypeError, match="brackets"):
        measure(print)
    with pytest.raises(TypeError, match="generator"):
        measure()(lambda: (yield))
    with pytest.raises(ValueError, match="own interval"):
        measure(interval=1, sampler=Sampler())
    with measure() as m:
        with pytest.raises(gpuprobe.GpuProbeError, match="after its block"):
            m.energy  # noqa: B018
        with pytest.raises(gpuprobe.GpuProbeError, match="already open"), m:
            pass


def test_a_hang_in_the_middle_or_at_the_very_end_is_stale(gpu_sim):
    with Sampler(interval=0.01) as sampler, measure(sampler=sampler) as middle:
        gpu_sim.hang("nvmlDeviceGetPowerUsage")
        wait_until(lambda: sampler.stats().age > 0.7)
        gpu_sim.heal()
        more_samples(sampler)
    with measure(interval=60) as end:
        gpu_sim.hang()
    assert (middle.stale, end.stale) == (True, True)


def test_energy_is_not_made_up_for_a_gpu_lost_midway(gpu_sim):
    with Sampler(interval=0.001) as sampler, measure(sampler=sampler) as m:
        gpu_sim.gpus[0].lost = True
        more_samples(sampler, 100)
    assert (math.isnan(m.energy[0]), m.energy_source[0]) == (True, "none")


def test_peaks_were_really_read_or_are_flagged(gpu_sim):
    watts = gpu_sim.gpus[0].power
    with Sampler("power", 0.05) as sampler, measure(sampler=sampler) as m:
        gpu_sim.gpus[0].power = 1
        more_samples(sampler)
    assert m.peak("power")[0] == watts
    assert "memory_used" in m.too_short
    assert str(pickle.loads(pickle.dumps(m))) == str(m)


def test_energy_leaves_out_the_wait_for_other_gpus(gpu_sim):
    gpus, card = gpuprobe.devices()[:2], gpu_sim.gpus[0]
    with Sampler(devices=gpus) as sampler:
        gpu_sim.gpus[1].hang("nvmlDeviceGetMemoryInfo")  # Opening waits half a second for it.
        with measure(sampler=sampler) as m:
            time.sleep(0.2)
    assert m.energy_source[0] == "counter"
    assert m.change("energy")[0] > card.power * (m.seconds + 0.3)
    assert m.energy[0] == pytest.approx(card.power * m.seconds, abs=card.power * 0.15)


@pytest.mark.gpu_sim("single")
def test_open_windows_have_a_limit(gpu_sim, sanitized):
    if sanitized:
        pytest.skip("under a sanitizer, so many windows take minutes")
    with ExitStack() as windows:
        for _ in range(2000):
            last = windows.enter_context(gpuprobe.measure())
        with pytest.raises(gpuprobe.GpuProbeError, match="2000 windows are open"):
            windows.enter_context(gpuprobe.measure())
    with gpuprobe.measure() as m:
        pass
    assert m.peak_memory[0] == last.peak_memory[0] > 0


@pytest.mark.parametrize("is_started", [False, True])
def test_a_shared_sampler_runs_while_any_window_needs_it(gpu_sim, is_started):
    sampler, card = Sampler(interval=0.001), gpu_sim.gpus[4]
    first = sampler if is_started else measure(sampler=sampler)
    first.__enter__()
    with measure(sampler=sampler) as second:
        first.__exit__(None, None, None)
        for card.memory_used in (40 * GIB, 0):
            more_samples(sampler, 5)
    assert (second.peak_memory[4], sampler.running) == (40 * GIB, False)


def test_a_decorator_on_a_sampler_that_nobody_started(gpu_sim):
    @measure(sampler=Sampler())
    def take(size):
        gpu_sim.gpus[4].memory_used = size

    for size in (GIB, 2 * GIB):
        take(size)
        assert take.measurement.peak_memory[4] == size


def test_a_device_is_never_looked_for_among_the_values(gpu_sim):
    with measure([3, 1]) as m:
        pass
    gpu = gpuprobe.device(3)
    for name in (0, 3, "cuda:3", gpu, gpu.uuid):
        with pytest.raises(TypeError, match=r"in result\.devices"):
            assert name in m.memory_change
    assert gpu in m.memory_change.devices
    assert "power" in m.energy_source
