"""Time in which the process was suspended."""

import os
import signal
import subprocess
import sys
import time

import pytest
from support import wait_until

pytestmark = pytest.mark.slow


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
        print(m.energy[0] / m.seconds, m.partial[0] == ("memory_used", "power", "gpu_util"))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], cwd="/", **pipes) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGSTOP)
        os.waitpid(child.pid, os.WUNTRACED)
        time.sleep(2)
        child.send_signal(signal.SIGCONT)
        mean, is_left_out = child.communicate("\n")[0].split()
    assert (float(mean), is_left_out) == (pytest.approx(600, rel=0.01), "True")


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
