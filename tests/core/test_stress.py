"""Exits, forks, signals and a failing driver, each beside a crowd of polling threads."""

import math
import os
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from pathlib import Path

import pytest
from crowd import Crowd
from support import python, references, run, wait_until

import gpuprobe
import gpuprobe.pynvml as pynvml

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent


@pytest.fixture
def times(sanitized):
    return 25 if sanitized else 100


def test_exits_with_daemon_threads(gpu_sim, times):
    # Each child runs the interpreter's whole shutdown. Forking only saves it the imports.
    output = python(
        f"""
        import os, signal, sys, time, numpy
        from crowd import Crowd
        for run in range({times}):
            if (child := os.fork()) == 0:
                signal.alarm(120)  # An exit that hangs shows as this signal.
                Crowd().__enter__()
                time.sleep(run % 7 / 1000)
                sys.exit(7)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        """,
        cwd=HERE,
        env={"OPENBLAS_NUM_THREADS": "1"},
    )
    assert output.split() == ["7"] * times


def test_forks(gpu_sim, times, forking_beside_threads):
    output = python(
        f"""
        import os, gpuprobe
        from crowd import Crowd
        with Crowd() as crowd:
            for run in range({times}):
                if (child := os.fork()) == 0:
                    for job in (crowd.probe, crowd.sweep, crowd.hand_over, crowd.dropin):
                        job(run % 8)
                    assert not crowd.sampler.running
                    crowd.sampler.history(), crowd.sampler.stop(), gpuprobe.shutdown()
                    os._exit(7)
                print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        assert crowd.errors == []
        """,
        cwd=HERE,
    )
    assert output.split() == ["7"] * times


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_multiprocessing(gpu_sim, method, tmp_path, request):
    if method == "fork":
        request.getfixturevalue("forking_beside_threads")
    (tmp_path / "main.py").write_text(f"""if True:
        import multiprocessing, os, gpuprobe
        from crowd import Crowd

        def read(gpu):
            os.environ["CUDA_VISIBLE_DEVICES"] = "7"  # A Device goes by its UUID.
            return gpu, gpu.power()

        if __name__ == "__main__":
            with Crowd() as crowd, multiprocessing.get_context({method!r}).Pool(2) as pool:
                assert pool.map(read, crowd.gpus) == list(zip(crowd.gpus, crowd.watts))
            print(crowd.errors)
    """)
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    assert run(sys.executable, tmp_path / "main.py", env={"PYTHONPATH": path}).stdout == "[]\n"


def test_shutdown_over_and_over(gpu_sim, times):
    with Crowd() as crowd:
        for _ in range(times):
            gpuprobe.shutdown()
            crowd.await_laps("probe")
    gpuprobe.shutdown()
    assert (crowd.errors, sum(crowd.sampler.stats().errors), references(gpu_sim)) == ([], 0, 0)


def test_shutdown_never_pulls_the_driver_from_under_a_query(gpu_sim):
    # With nobody else holding NVML, a shutdown that came too early would make a query start again.
    gpu, done, answers = gpuprobe.device(0), threading.Event(), []

    def poll():
        while not done.is_set():
            answers.append(gpu.power())

    threads = [threading.Thread(target=poll) for _ in range(2)]
    [thread.start() for thread in threads]
    end = time.monotonic() + 2  # By time, since how often both are out at once is up to the host.
    while time.monotonic() < end:
        gpuprobe.shutdown()
    done.set()
    [thread.join() for thread in threads]
    gpuprobe.shutdown()
    assert gpu_sim.calls("nvmlShutdown") > 1
    assert (gpu_sim.calls("nvmlDeviceGetPowerUsage"), references(gpu_sim)) == (len(answers), 0)


def test_ctrl_c(gpu_sim):
    code = "import crowd\nwith crowd.Crowd() as c:\n print(flush=True)\n while True: c.sample(0)"
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=HERE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[1].endswith(b"KeyboardInterrupt\n")
    assert child.returncode == -signal.SIGINT


def test_a_gpu_lost_mid_run(gpu_sim):
    with Crowd() as crowd:
        gpu_sim.gpus[3].lost = True
        gpuprobe.shutdown()
        wait_until(lambda: len({type(error) for error in crowd.errors}) >= 2)
        wait_until(lambda: math.isnan(crowd.sampler.latest("power", 3)))
        gpu_sim.gpus[3].lost = False
        crowd.await_laps()
        seen = len(crowd.errors)
        for _ in range(8):
            crowd.await_laps()
    assert len(crowd.errors) == seen
    assert {type(error) for error in crowd.errors} == {
        gpuprobe.GpuLostError,
        pynvml.NVMLError_GpuIsLost,
    }


def test_a_call_hung_mid_run(gpu_sim):
    with Crowd() as crowd:
        gpu_sim.gpus[3].hang("nvmlDeviceGetPowerUsage")
        wait_until(lambda: crowd.sampler.stats().stale)
        crowd.await_laps("sample")
        gpuprobe.shutdown()
        assert gpuprobe.device(4).power() == crowd.watts[4]
        gpu_sim.gpus[3].heal()
        wait_until(lambda: not crowd.sampler.stats().stale)
    assert crowd.errors == []


def test_text_with_no_terminator(gpu_sim):
    with Crowd() as crowd:
        gpu_sim.misbehave("unterminated_text")
        assert pynvml.nvmlDeviceGetName(crowd.handles[0]) == pynvml.nvmlDeviceGetName(
            crowd.handles[0]
        )
        assert pynvml.nvmlDeviceGetName(crowd.handles[0]) == gpu_sim.gpus[0].name.ljust(96, "x")
        gpuprobe.shutdown()
        assert gpuprobe.device(0).name == gpu_sim.gpus[0].name.ljust(96, "x")
        crowd.await_laps()
    assert crowd.errors == []


@pytest.mark.parametrize("quirk", ["growing_counts", "absurd_counts"])
def test_counts_that_cannot_be_met(gpu_sim, quirk):
    with Crowd() as crowd:
        gpu_sim.misbehave(quirk)
        crowd.await_laps()
        with pytest.raises(gpuprobe.GpuProbeError, match="list the processes"):
            crowd.gpus[0].processes()
        with pytest.raises(pynvml.NVMLError):
            pynvml.nvmlDeviceGetComputeRunningProcesses(crowd.handles[0])
    assert all(
        isinstance(error, gpuprobe.GpuProbeError | pynvml.NVMLError) for error in crowd.errors
    )


def test_an_absurd_number_of_gpus_or_records(gpu_sim):
    gpu = gpuprobe.device(0)
    gpu_sim.misbehave("absurd_counts")
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    assert [pynvml.nvmlDeviceGetGraphicsRunningProcesses(handle) for _ in "12"] == [[], []]
    pynvml.nvmlShutdown()
    gpuprobe.shutdown()
    with pytest.raises(gpuprobe.GpuProbeError, match="list the GPUs"):
        gpuprobe.device_count()
    assert gpu.power() == gpu_sim.gpus[0].power


@pytest.mark.parametrize("code", [19, 31, 4242, 2**31 - 1])
def test_unknown_codes(gpu_sim, code):
    with Crowd() as crowd:
        gpu_sim.fail("nvmlDeviceGetPowerUsage", code)
        wait_until(lambda: len({type(error) for error in crowd.errors}) >= 2)
    assert {getattr(error, "code", None) or error.value for error in crowd.errors} == {code}


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_the_gil_stays_off(gpu_sim):
    code = "import sys, crowd\nwith crowd.Crowd(): print(sys._is_gil_enabled())"
    assert python(code, cwd=HERE) == "False"
