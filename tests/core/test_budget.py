"""Costs as they are measured, the budget, and values that are given again.

Calls are counted against the time that has passed, so a busy machine only makes these pass sooner.
"""

import asyncio
import math
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from support import cli, more_samples, wait_until

import gpuprobe
from gpuprobe import Sampler, aio, measure, snapshot

pytestmark = pytest.mark.slow

ENERGY = "nvmlDeviceGetTotalEnergyConsumption"
h100 = pytest.mark.gpu_sim("h100", h100_costs=True)


def rate(gpu_sim, function, seconds=1.5):
    calls, began = gpu_sim.calls(function), time.monotonic()
    time.sleep(seconds)
    return (gpu_sim.calls(function) - calls) / (time.monotonic() - began)


@h100
@pytest.mark.parametrize(
    "arguments", [(), (None, 0.01), ("energy",), (None, {"memory_used": 0.001})], ids=str
)
def test_a_costly_metric_gets_a_small_share(gpu_sim, arguments):
    with Sampler(*arguments) as sampler:
        first = sampler.latest("energy", 7)
        assert rate(gpu_sim, ENERGY) <= 8 / 0.9
        wait_until(lambda: sampler.latest("energy", 7) > first)
        stats = sampler.stats()
    assert stats.intervals["energy"] >= 0.0033 / 0.004 > sampler.intervals["energy"]
    # The value is repeated between reads. On a busy machine, a late GPU leaves a few gaps.
    assert np.isnan(sampler.history()["energy"]).mean() < 0.25


@h100
def test_a_sampler_of_costly_metrics_alone_is_not_stale_between_them(gpu_sim):
    with Sampler("energy", devices=0) as sampler:
        time.sleep(0.8)
        assert not sampler.stats().stale


@h100
@pytest.mark.parametrize("arguments", [("energy", 0.01), (None, {"energy": 0.01})], ids=str)
def test_naming_a_metric_and_its_interval_gets_that(gpu_sim, arguments):
    with Sampler(*arguments, devices=0) as sampler:
        more_samples(sampler, 20)
    assert gpu_sim.calls(ENERGY) >= 15
    assert sampler.stats().intervals["energy"] == 0.01


@h100
def test_samplers_of_one_gpu_share_its_budget(gpu_sim):
    with Sampler(devices=0) as first, Sampler(devices=1) as other:
        with Sampler(devices=0):
            wait_until(lambda: first.stats().intervals["energy"] > 1.8)
        wait_until(lambda: first.stats().intervals["energy"] < 1.8)
        assert other.stats().intervals["energy"] < 1.8


@h100
def test_costly_calls_are_never_back_to_back(gpu_sim):
    with Sampler(["memory_used", "energy"], {"memory_used": 0.001}) as sampler:
        first = snapshot("energy")["energy"]
        wait_until(lambda: (sampler.history()["energy"][-1] > first).all())
    history = sampler.history()
    assert np.median(np.diff(sorted(history.read_at["energy"][-1]))) > 2 * 0.0033
    assert list(history.read_at) == ["energy"]


@h100
def test_a_history_has_the_counters_own_readings_and_their_times(gpu_sim):
    with Sampler(devices=[2, 0]) as sampler:
        wait_until(lambda: len({*sampler.history()["energy"][:, 1]}) > 1)
    history = sampler.history()
    joules, times = history["energy"][:, 1], history.read_at["energy"][:, 1]
    assert ((np.diff(joules) > 0) == (np.diff(times) > 0)).all()
    assert np.ptp(joules) / np.ptp(times) == pytest.approx(gpu_sim.gpus[0].power, rel=0.2)


def test_costs_are_the_drivers_own_and_not_the_h100s(gpu_sim):
    gpu_sim.set_latency("nvmlDeviceGetPowerUsage", 0.005)
    with Sampler(devices=[0, 1]) as sampler:
        wait_until(lambda: sampler.stats().intervals["power"] > 1)
        wait_until(lambda: sampler.stats().intervals["energy"] == 0.1)
        gpu_sim.set_latency(None, 0)
        wait_until(lambda: sampler.stats().intervals == sampler.intervals)


def test_a_costly_field_is_found_among_cheap_ones(gpu_sim):
    def calls():
        before = gpu_sim.calls("nvmlDeviceGetFieldValues")
        snapshot(["power_instant", "memory_temperature", "ecc_corrected"], 0)
        return gpu_sim.calls("nvmlDeviceGetFieldValues") - before

    assert calls() == 1
    gpu_sim.set_field_latency(82, 0.002)
    wait_until(lambda: calls() == 2)


def test_one_slow_call_makes_nothing_costly(gpu_sim):
    with Sampler("memory_used", devices=0) as sampler:
        more_samples(sampler, 5)
        gpu_sim.hang()
        time.sleep(0.3)
        gpu_sim.heal()
        more_samples(sampler, 3)
        assert sampler.stats().intervals == sampler.intervals


@h100
def test_latest_reads_what_the_budget_has_left_too_old(gpu_sim):
    card = gpu_sim.gpus[0]
    with Sampler(devices=0) as sampler:
        time.sleep(0.2)
        before = card.energy
        assert sampler.latest("energy", 0, max_age=0.01) > before - 0.01 * card.power
        assert sampler.latest("energy", 0) > before - 0.01 * card.power
    with pytest.raises(gpuprobe.DriverTimeoutError, match="has stopped"):
        sampler.latest("energy", 0, max_age=0)


@h100
@pytest.mark.parametrize("fault", ["lost", "hung"])
def test_a_rationed_value_does_not_outlive_its_gpu_or_hold_up_the_others(gpu_sim, fault):
    gpu_sim.driver_lock = False
    with Sampler(devices=[0, 1]) as sampler:
        gpu_sim.gpus[0].lost = fault == "lost"
        if fault == "hung":
            gpu_sim.gpus[0].hang()
        wait_until(lambda: math.isnan(sampler.history()["energy"][-1, 0]))
        before = sampler.latest("energy", 1)
        wait_until(lambda: sampler.latest("energy", 1) > before)
        if fault == "lost":
            assert sampler.stats().intervals["power"] == 0.1
        with pytest.raises(gpuprobe.GpuProbeError):
            sampler.latest("energy", 0, max_age=0.01)
        assert np.isnan(snapshot(devices=[0, 1], timeout=1)["energy"]).tolist() == [True, False]


WAYS = {
    "plain": snapshot,
    "timeout": lambda *given, **more: snapshot(*given, timeout=60, **more),
    "asyncio": lambda *given, **more: asyncio.run(aio.snapshot(*given, **more)),
}
each_way = pytest.mark.parametrize("take", WAYS.values(), ids=list(WAYS))


@h100
@each_way
def test_a_default_snapshot_reuses_energy_within_its_period_and_nothing_else(gpu_sim, take):
    card, began = gpu_sim.gpus[0], time.monotonic()
    for used in range(300):
        card.memory_used, card.temperature, now = used, used % 90, card.energy
        snap = take(None, 0)
        assert (snap.value("memory_used"), snap.value("temperature")) == (used, used % 90)
        assert snap.value("energy") >= now - 0.1 * card.power
    assert gpu_sim.calls(ENERGY) <= 1 + (time.monotonic() - began) / 0.1


@h100
@each_way
def test_what_is_named_is_read_afresh_and_no_counter_runs_backward(gpu_sim, take):
    gpu = gpuprobe.device(0)
    reads = [
        lambda: take("energy", 0).value("energy"),
        lambda: take(gpuprobe.METRICS, 0).value("energy"),
        lambda: take(None, 0, max_age=0).value("energy"),
        gpu.energy,
    ]
    for read in reads:
        before = take(None, 0).value("energy")
        assert before < read() <= take(None, 0).value("energy")


@each_way
def test_max_age(gpu_sim, take):
    card = gpu_sim.gpus[0]
    first = take(["power", "memory_used"], 0)
    card.power, calls = 100, gpu_sim.calls()
    assert take(["power", "memory_used"], 0, max_age=600)["power"] == first["power"]
    assert gpu_sim.calls() == calls
    assert take(["power", "temperature"], 0, max_age=600)["power"] == first["power"]
    time.sleep(0.02)
    assert take("power", 0, max_age=0.01).value("power") == 100
    card.lost = True
    assert take("temperature", 0).errors
    assert math.isnan(take("power", 0, max_age=600).value("power"))
    for wrong in (-1, "1", math.nan, True):
        with pytest.raises(ValueError, match="max_age is a number of seconds"):
            take(max_age=wrong)


@pytest.mark.gpu_sim("unified")
def test_a_reused_value_is_still_the_hosts(gpu_sim):
    snapshot("memory_used")
    assert snapshot("memory_used", max_age=600).unified_memory == (True,)


def test_a_list_of_metrics_can_change_between_snapshots(gpu_sim):
    metrics = ["power"]
    assert snapshot(metrics).metrics == ("power",)
    metrics.append("energy")
    assert snapshot(metrics).metrics == snapshot(iter(metrics)).metrics == (*metrics,)
    assert snapshot().metrics == gpuprobe.METRICS


def threads():
    return set(os.listdir("/proc/self/task"))


@h100
def test_windows_share_their_sampling_until_shutdown(gpu_sim):
    before = threads()
    with measure() as first:
        sampler = first._open[0].sampler
    calls, began = gpu_sim.calls(ENERGY), time.monotonic()
    for gpu_sim.gpus[0].power in range(100, 200):
        with measure() as m:
            is_shared = m._open[0].sampler is sampler
        assert m.peak_power[0] == gpu_sim.gpus[0].power
    elapsed = time.monotonic() - began
    assert is_shared or elapsed > 2
    assert gpu_sim.calls(ENERGY) - calls <= 8 * elapsed / 0.25
    gpuprobe.shutdown()
    wait_until(lambda: threads() <= before)
    with measure() as m:
        assert m._open[0].sampler is not sampler


def test_shared_sampling_ends_by_itself_but_never_under_a_window(gpu_sim):
    before = threads()
    with measure(4) as m:
        gpuprobe.shutdown()
        time.sleep(2.2)
        for gpu_sim.gpus[4].memory_used in (1 << 30, 0):
            more_samples(m._open[0].sampler)
    assert m.peak_memory[4] == 1 << 30
    wait_until(lambda: threads() <= before)


def test_a_forked_child_starts_sampling_of_its_own(gpu_sim, forking_beside_threads):
    code = """if True:
        import os, gpuprobe
        with gpuprobe.measure(0):
            pass
        if os.fork() == 0:
            with gpuprobe.measure(0) as m:
                pass
            print(m.errors[0], m.energy[0] > 0, flush=True)
            os._exit(0)
        os.wait()
    """
    assert subprocess.check_output([sys.executable, "-c", code], cwd="/") == b"None True\n"


@h100
@pytest.mark.parametrize(("flags", "is_exact"), [("-i 0.02", False), ("-i 0.02 -m energy", True)])
def test_record_goes_through_the_budget(gpu_sim, tmp_path, flags, is_exact):
    cli("record", "-o", tmp_path / "run.csv", "-d", 0, *flags.split(), "--", "sleep", 1)
    rows = len((tmp_path / "run.csv").read_text().splitlines()) - 1
    assert (gpu_sim.calls(ENERGY) >= rows) == is_exact


@pytest.mark.gpu_sim("single")
def test_a_waiting_claim_goes_through_the_budget(gpu_sim, monkeypatch):
    monkeypatch.setattr("gpuprobe._claims.search._GRACE", 0)
    function = "nvmlDeviceGetComputeRunningProcesses"
    gpu_sim.set_latency(function, 0.02)
    gpu_sim.gpus[0].add_process(5_000_100, "1GiB")
    with pytest.raises(gpuprobe.WaitTimeoutError), gpuprobe.claim(timeout=3):
        pass
    assert gpu_sim.calls(function) < 30  # Without the budget, 60.


@h100
def test_gpus_of_one_product_are_not_asked_for_their_top_clocks(gpu_sim):
    gpuprobe.snapshot()
    assert gpu_sim.calls("nvmlDeviceGetMaxClockInfo") == 0
    assert gpu_sim.calls("nvmlDeviceGetMigMode") == 8


def test_a_query_imports_only_what_it_needs(gpu_sim):
    done = cli("query", "name,memory_used", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "gpuprobe._machine.rows" in loaded
    assert not loaded & {"numpy", "rich", "gpuprobe.sim", "gpuprobe._claims", "subprocess"}
