"""Plain calls go to a worker while the GIL is slow to come back, and are the same there."""

import ctypes
import os
import signal
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import needs_a_gil, wait_until

import gpuprobe
import gpuprobe.pynvml as dropin

pytestmark = [pytest.mark.gpu_sim("single", h100_costs=True), needs_a_gil]


def workers():
    def name(task):
        try:
            return (task / "comm").read_text()
        except OSError:
            return ""

    return sum(
        name(task).startswith("gpuprobe-worker") for task in Path("/proc/self/task").iterdir()
    )


@contextmanager
def busy_thread():
    laps = [0]

    def spin():
        while laps:
            for _ in range(100):
                pass
            laps[:1] = [lap + 1 for lap in laps[:1]]

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield laps
    finally:
        while thread.is_alive():
            laps.clear()
            thread.join(0.01)


def until_by_worker(call):
    """Gives what the calls gave."""
    gpuprobe._core.dismiss_idle_threads()
    found = []
    wait_until(lambda: found.extend(call() for _ in range(20)) or workers())
    return found


@pytest.fixture
def calls(gpu_sim):
    gpu = gpuprobe.device(0)
    dropin.nvmlInit()
    handle = dropin.nvmlDeviceGetHandleByIndex(0)

    def as_nvitop_does():
        memory = dropin.c_nvmlMemory_t()
        function = dropin._nvmlGetFunctionPointer("nvmlDeviceGetMemoryInfo")
        dropin._nvmlCheckReturn(function(handle, ctypes.byref(memory)))
        return memory.free

    yield {
        "getter": gpu.free_memory,
        "read": lambda: gpu.read("memory_free"),
        "helper": lambda: gpuprobe.get_free_memory_bytes(0),
        "snapshot": lambda: str(gpuprobe.snapshot("memory_free").errors),
        "drop-in": lambda: dropin.nvmlDeviceGetMemoryInfo(handle).free,
        "function pointer": as_nvitop_does,
    }
    gpu_sim.gpus[0].lost = False
    dropin.nvmlShutdown()


def outcome(call):
    try:
        return call()
    except (gpuprobe.GpuProbeError, dropin.NVMLError) as error:
        return type(error), str(error)


@pytest.mark.parametrize(
    "kind", ["getter", "read", "helper", "snapshot", "drop-in", "function pointer"]
)
@pytest.mark.parametrize("is_lost", [False, True])
def test_values_and_errors_are_the_same_on_both_paths(gpu_sim, calls, kind, is_lost):
    calls[kind]()
    gpu_sim.gpus[0].lost = is_lost
    idle = outcome(calls[kind])
    with busy_thread():
        assert {*until_by_worker(lambda: outcome(calls[kind]))} == {idle}


def test_it_comes_back_once_the_other_threads_are_idle(calls):
    done = threading.Event()
    threading.Thread(target=done.wait).start()

    def is_direct():
        gpuprobe._core.dismiss_idle_threads()
        return [calls["getter"]() for _ in range(20)] and not workers()

    try:
        with busy_thread():
            until_by_worker(calls["getter"])
        wait_until(is_direct)
    finally:
        done.set()


def test_a_hang_has_no_deadline_lets_others_run_and_answers_ctrl_c_afterwards(gpu_sim, calls):
    card, seen = gpu_sim.gpus[0], []

    def interrupt_and_heal():
        wait_until(lambda: seen)
        time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.7)
        seen.append(gpuprobe.device(0).read("power", timeout=60))  # Its worker is not held.
        card.heal()

    gpu_sim.driver_lock = False
    thread = threading.Thread(target=interrupt_and_heal)
    thread.start()
    with busy_thread(), pytest.raises(KeyboardInterrupt):
        until_by_worker(calls["getter"])
        card.hang("nvmlDeviceGetMemoryInfo_v2")
        seen.append("hung")
        calls["getter"]()
        thread.join()
    assert seen == ["hung", card.power]
    thread.join()


def test_a_tight_loop_still_keeps_the_newest_value(gpu_sim):
    gpu, card = gpuprobe.device(0), gpu_sim.gpus[0]
    for card.power in range(100, 400):
        assert gpu.read("power") == gpu.read("power", max_age=60) == card.power
    card.lost = True
    for max_age in (None, 60):
        with pytest.raises(gpuprobe.GpuLostError):
            gpu.read("power", max_age=max_age)
