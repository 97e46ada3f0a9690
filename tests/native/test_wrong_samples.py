"""Ways in which a sampler, a window or a wait could mislead."""

import os
import signal
import subprocess
import sys
import time

import pytest
from support import GIB, more_samples, python, wait_until

import gpuprobe
from gpuprobe import Sampler, measure


@pytest.mark.gpu_sim("mig")
def test_a_missing_sensor_is_no_fault_and_hides_none(gpu_sim):
    with Sampler(["memory_used", "gpu_util"], 0.001) as sampler:
        more_samples(sampler)
        stats = sampler.stats()
        assert (stats.errors[0], type(stats.last_error[0])) == (0, gpuprobe.NotSupportedError)
        gpu_sim.fail("nvmlDeviceGetMemoryInfo_v2", "TIMEOUT", once=True)
        while not sum(sampler.stats().errors):
            more_samples(sampler)
        more_samples(sampler, 5)
    stats = sampler.stats()
    assert (sum(stats.errors), {error.code for error in stats.last_error}) == (1, {3, 10})


def test_a_suspension_is_not_blamed_on_the_driver(gpu_sim):
    gpu_sim.set_latency("nvmlDeviceGetPowerUsage", 0.01)  # So that it is stopped inside a call.
    code = """if True:
        import gpuprobe
        with gpuprobe.Sampler("power", 0.001, devices=0) as sampler:
            with gpuprobe.measure(sampler=sampler) as m:
                input("ready\\n")
                stale = sampler.stats().stale
        print(stale, m.stale, m.errors[0])
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], cwd="/", **pipes) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGSTOP)
        time.sleep(1)
        child.send_signal(signal.SIGCONT)
        assert child.communicate("\n")[0] == "False False None\n"


def test_no_sample_stands_for_a_suspension(gpu_sim):
    gpu_sim.gpus[0].power = 600
    code = """if True:
        import gpuprobe
        with gpuprobe.measure(0, 0.01) as m:
            input("ready\\n")
        power = m._closed.results[0].tallies["power"]
        print(m.mean_power[0], m.seconds - power.seconds > 1.5)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], cwd="/", **pipes) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGSTOP)
        os.waitpid(child.pid, os.WUNTRACED)
        time.sleep(2)
        child.send_signal(signal.SIGCONT)
        mean, is_left_out = child.communicate("\n")[0].split()
    assert (float(mean), is_left_out) == (pytest.approx(600), "True")


@pytest.mark.parametrize("function", ["nvmlDeviceGetPowerUsage", "nvmlDeviceGetCount"])
def test_a_suspension_uses_up_no_timeout(gpu_sim, function):
    gpu_sim.hang(function)  # So that it is stopped while it waits.
    code = "import gpuprobe; print(*{each.status for each in gpuprobe.health(timeout=4)})"
    with subprocess.Popen([sys.executable, "-c", code], cwd="/", stdout=subprocess.PIPE) as child:
        wait_until(lambda: gpu_sim.calls(function + "_v2" * ("Count" in function)))
        time.sleep(0.2)
        child.send_signal(signal.SIGSTOP)
        time.sleep(4)
        gpu_sim.heal()
        child.send_signal(signal.SIGCONT)
        assert child.communicate()[0] == b"ok\n"


@pytest.mark.gpu_sim("mig")
def test_what_a_mig_parent_withholds_is_no_fault(gpu_sim):
    parent = gpuprobe.device(0).parent
    with Sampler(interval=0.001, devices=parent) as sampler, measure(sampler=sampler) as m:
        more_samples(sampler)
    assert (sampler.stats().errors[parent], m.errors[parent]) == (0, None)
    assert isinstance(sampler.stats().last_error[parent], gpuprobe.GpuProbeError)
    gpu_sim.gpus[0].fail("nvmlDeviceGetMemoryInfo", "NO_PERMISSION")
    with measure(whole := gpuprobe.physical_devices()[0]) as m:
        pass
    assert isinstance(m.errors[whole], gpuprobe.AccessError)


def test_an_energy_counter_that_jumps_is_not_believed(gpu_sim):
    card = gpu_sim.gpus[0]
    with measure(0) as m:
        time.sleep(0.2)
        card.energy = 1e11
    assert m.energy_source[0] != "counter"
    assert not m.energy[0] > card.power * m.seconds * 1.01


def test_a_peak_that_was_not_sampled_says_so(gpu_sim):
    with measure(sampler=Sampler("power")) as m:
        pass
    assert "its sampler does not read memory_used" in str(m)


def test_memory_can_stay_free_on_a_slow_driver(gpu_sim):
    gpuprobe.device(4)
    gpu_sim.set_latency("nvmlDeviceGetMemoryInfo", 0.6)
    assert gpuprobe.wait_for_memory(4, "1GiB", timeout=60, stable_for=0.1) > GIB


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


def test_a_forked_child_cannot_read_its_parents_sampler(gpu_sim, forking_beside_threads):
    assert "made before a fork" in python("""
        import os, gpuprobe
        with gpuprobe.Sampler() as sampler:
            if os.fork() == 0:
                try:
                    sampler.latest("power", 0)
                except gpuprobe.GpuProbeError as error:
                    print(error, flush=True)
                os._exit(0)
            os.wait()
    """)


def test_a_forked_child_is_told_that_the_window_and_the_stats_are_frozen(
    gpu_sim, forking_beside_threads
):
    output = python("""
        import os, gpuprobe
        with gpuprobe.Sampler() as sampler, gpuprobe.measure(sampler=sampler) as m:
            child = os.fork()
        if child == 0:
            print(sampler.stats().stale, m.errors[0], flush=True)
            os._exit(0)
        os.wait()
    """)
    assert output.startswith("True The results are partial") and "before a fork" in output
