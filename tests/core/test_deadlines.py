"""Timeouts, and one hung GPU costing only itself. How soon is judged in the benchmarks."""

import asyncio
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from support import GIB, more_samples, python, references, wait_until

import gpuprobe
import gpuprobe.sim
from gpuprobe import DriverTimeoutError, Sampler, aio, measure

AMPLE = 1  # Seconds in which a healthy GPU answers, even on a busy host.


def workers():
    names = []
    for task in os.listdir("/proc/self/task"):
        try:
            with open(f"/proc/self/task/{task}/comm") as file:
                names.append(file.read().strip())
        except OSError:
            pass
    return names.count("gpuprobe-worker")


def silent_columns(snap):
    assert all(isinstance(error, DriverTimeoutError) for error in snap.errors.values())
    return sorted({column for _, column in snap.errors})


def test_the_error():
    assert issubclass(DriverTimeoutError, gpuprobe.GpuProbeError)
    assert issubclass(DriverTimeoutError, TimeoutError)


@pytest.mark.parametrize("is_listed", [False, True])
def test_only_the_silent_gpu_times_out_and_it_is_read_again(gpu_sim, is_listed):
    if is_listed:
        gpuprobe.devices()
    gpu_sim.gpus[3].hang()
    snap = gpuprobe.snapshot(["power", "sm_active"], timeout=2 * AMPLE)
    assert silent_columns(snap) == [3]
    assert "NVML GPU 3" in str(snap.errors["power", 3])
    assert snap.value("power", 7) == gpu_sim.gpus[7].power
    with pytest.raises(DriverTimeoutError, match="power of NVML GPU 3"):
        snap.devices[3].read("power", timeout=0.01)
    gpu_sim.gpus[3].heal()
    wait_until(lambda: not gpuprobe.snapshot("power", timeout=AMPLE).errors)
    assert snap.devices[3].read("power", timeout=60) == gpu_sim.gpus[3].power
    assert gpuprobe.get_device_uuid(3) == gpu_sim.gpus[3].uuid


@pytest.mark.parametrize("function", ["nvmlInit", "nvmlDeviceGetCount"])
def test_starting_and_counting_are_under_the_deadline(gpu_sim, function):
    gpu = gpuprobe.device(0)
    gpuprobe.shutdown()
    gpu_sim.hang(function)
    with pytest.raises(DriverTimeoutError, match="list the GPUs"):
        gpuprobe.snapshot(timeout=0.05)
    if function == "nvmlInit":
        with pytest.raises(DriverTimeoutError):
            gpu.read("power", timeout=0.05)
    gpu_sim.heal()
    assert gpuprobe.snapshot(timeout=60).errors == {}


def test_a_thousand_timeouts_add_no_thread_and_no_backlog(gpu_sim):
    gpu = gpuprobe.device(2)
    gpu.power()
    gpu_sim.gpus[2].hang()
    with pytest.raises(DriverTimeoutError):
        gpu.read("power", timeout=AMPLE)
    before, calls = workers(), gpu_sim.calls("nvmlDeviceGetPowerUsage")
    for _ in range(1000):
        with pytest.raises(DriverTimeoutError):
            gpu.read("power", timeout=0.0001)
    assert workers() <= before
    gpu_sim.gpus[2].heal()
    assert gpu.read("power", timeout=60) == gpu_sim.gpus[2].power
    assert gpu_sim.calls("nvmlDeviceGetPowerUsage") == calls + 1


@pytest.mark.gpu_sim(driver_lock=True)
def test_a_hang_that_holds_the_drivers_lock_silences_every_gpu(gpu_sim):
    assert gpuprobe.snapshot("power", timeout=60).errors == {}
    gpu_sim.gpus[0].hang()
    with pytest.raises(DriverTimeoutError):
        gpuprobe.device(0).read("power", timeout=AMPLE)
    assert silent_columns(gpuprobe.snapshot("power", timeout=0.1)) == list(range(8))
    gpu_sim.gpus[0].heal()
    assert gpuprobe.snapshot("power", timeout=60).errors == {}


def test_a_slow_source_holds_up_no_quick_one(gpu_sim):
    gpu_sim.hang("nvmlGpmSampleGet")
    snap = gpuprobe.snapshot(["power", "sm_active"], 0, timeout=AMPLE)
    assert list(snap.errors) == [("sm_active", 0)]
    assert gpuprobe.device(0).read("power", timeout=60) == gpu_sim.gpus[0].power


def test_plain_calls_leave_no_thread_and_idle_workers_go(gpu_sim):
    python(
        """
        import os, time, numpy, gpuprobe
        count = lambda: len(os.listdir("/proc/self/task"))
        gpuprobe.devices(), gpuprobe.shutdown()  # A sanitizer starts a thread with the first other.
        before = count()
        gpuprobe.get_free_memory_bytes(0), gpuprobe.snapshot(), gpuprobe.device(1).read("power")
        gpuprobe.wait_for_memory(0, "1B")
        assert count() == before
        gpuprobe.snapshot(timeout=60)
        assert count() > before
        while count() > before:
            time.sleep(0.05)
    """,
        timeout=60,
    )


def test_shutdown_does_not_wait_for_a_hung_worker(gpu_sim):
    gpu = gpuprobe.device(0)
    gpu_sim.gpus[0].hang()
    with pytest.raises(DriverTimeoutError):
        gpu.read("power", timeout=AMPLE)
    gpuprobe.shutdown()
    assert references(gpu_sim) == 1
    gpu_sim.gpus[0].heal()
    wait_until(lambda: references(gpu_sim) == 0)


def test_a_new_process_reads_a_healthy_gpu_by_uuid_at_once(gpu_sim):
    uuid, stored = gpu_sim.gpus[6].uuid, pickle.dumps(gpuprobe.device(5))
    gpu_sim.gpus[1].hang()
    output = python(f"""
        import os, pickle, time, numpy, gpuprobe
        began = time.monotonic()
        print(gpuprobe.device({uuid!r}).power(), pickle.loads({stored!r}).power())
        with gpuprobe.measure({uuid!r}) as m:
            pass
        print(m.peak_power[{uuid!r}], bool(str(m)))
        print(gpuprobe.snapshot("power", {uuid!r})["power"][0])
        os.environ["CUDA_VISIBLE_DEVICES"] = {uuid!r}
        print(gpuprobe.device(0).power(), time.monotonic() - began < 8)  # It gives up after 9 s.
    """)
    five, six = (str(gpu_sim.gpus[i].power) for i in (5, 6))
    assert output.split() == [six, five, six, "True", six, six, "True"]


@pytest.mark.slow
def test_by_ordinal_a_silent_gpu_keeps_its_place_while_the_others_wake(gpu_sim):
    gpu_sim.gpus[1].hang()
    for card in gpu_sim.gpus[2:]:
        card.wake_time = 3
    assert gpuprobe.device(7).power() == gpu_sim.gpus[7].power
    assert gpuprobe.device_count() == 8
    with pytest.raises(DriverTimeoutError, match="NVML GPU 1"):
        gpuprobe.get_free_memory_bytes(1)
    gpu_sim.gpus[1].heal()
    wait_until(lambda: str(gpuprobe.device(1)).endswith(f"({gpu_sim.gpus[1].uuid})"))
    assert gpuprobe.get_free_memory_bytes(1) == gpu_sim.gpus[1].memory_free


@pytest.mark.slow
@pytest.mark.gpu_sim(gpuprobe.sim.Node(["H100"] * 5), driver_lock=True)
def test_gpus_that_wake_one_by_one_are_all_waited_for(gpu_sim):
    for card in gpu_sim.gpus:
        card.wake_time = 2.1  # Longer in all than one silent GPU is given.
    assert [gpu.uuid for gpu in gpuprobe.devices()] == [card.uuid for card in gpu_sim.gpus]


@pytest.mark.gpu_sim("mig")
def test_a_listing_cut_short_by_a_timeout_is_not_kept(gpu_sim):
    gpu_sim.gpus[1].wake_time = 1
    gpuprobe.snapshot("power", timeout=0.3)
    assert gpuprobe.get_device_uuid(0) == gpu_sim.gpus[1].slices[0].uuid


@pytest.mark.parametrize(
    "call",
    [
        "gpuprobe.device(0).read('power', timeout=600)",
        "gpuprobe.snapshot(timeout=600)",
        "asyncio.run(gpuprobe.aio.snapshot())",
    ],
)
def test_ctrl_c(gpu_sim, call):
    gpu_sim.hang("nvmlDeviceGetPowerUsage")
    code = f"import asyncio, numpy, gpuprobe.aio; {call}"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, cwd="/") as child:
        wait_until(lambda: gpu_sim.calls("nvmlDeviceGetPowerUsage"))
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[1].endswith(b"KeyboardInterrupt\n")


def test_a_sampler_goes_on_for_the_others(gpu_sim):
    with Sampler("memory_free", 0.002) as sampler:
        gpu_sim.gpus[3].hang()
        wait_until(lambda: isinstance(sampler.stats().last_error[3], DriverTimeoutError))
        gpu_sim.gpus[4].memory_free = 0
        wait_until(lambda: sampler.latest("memory_free", 4, max_age=60) == 0)
        more_samples(sampler)
        assert np.flatnonzero(np.isnan(sampler.history()["memory_free"][-1])).tolist() == [3]
        with pytest.raises(DriverTimeoutError, match=r"NVML GPU 3 .* s old.*not answering"):
            sampler.latest("memory_free", 3, max_age=0.4)
        gpu_sim.gpus[3].heal()
        wait_until(lambda: not sampler.stats().stale)
        assert sampler.latest("memory_free", 3, max_age=60) == gpu_sim.gpus[3].memory_free


def test_latest_with_max_age_raises_for_what_is_missing(gpu_sim):
    gpu_sim.gpus[1].lost = True
    with Sampler(["power", "fan_speed"], 60) as sampler:
        with pytest.raises(gpuprobe.GpuLostError):
            sampler.latest("power", 1, max_age=600)
        with pytest.raises(gpuprobe.NotSupportedError):
            sampler.latest("fan_speed", 0, 600)
        with pytest.raises(DriverTimeoutError, match="due every 60 s"):
            sampler.latest("power", 0, max_age=0)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_window_says_whose_results_are_partial(gpu_sim, is_shared):
    shared = Sampler(interval=0.01).start() if is_shared else None
    with measure(sampler=shared) as m:
        time.sleep(0.3)
        gpu_sim.gpus[1].lost = True
        gpu_sim.gpus[2].hang()
        gpu_sim.gpus[4].memory_used = 9 * GIB
    assert [type(error) for error in m.errors][:4] == [
        type(None),
        gpuprobe.GpuLostError,
        DriverTimeoutError,
        type(None),
    ]
    assert all(0.25 <= m.errors[i].since <= m.seconds + 0.01 for i in (1, 2))
    assert (m.peak_memory[4], m.energy_source[4]) == (9 * GIB, "counter")
    assert math.isnan(m.memory_change[2])
    assert "cuda:1: The results are partial from" in str(m)
    stored = pickle.loads(pickle.dumps(m)).errors[2]
    assert (type(stored), stored.since) == (DriverTimeoutError, m.errors[2].since)


def test_nothing_old_passes_for_a_reading_of_a_gpu_that_hung_before_the_window(gpu_sim):
    with Sampler(interval=0.01) as sampler:
        gpu_sim.gpus[0].hang()
        wait_until(lambda: sampler.stats().stale)
        with measure(sampler=sampler) as m:
            more_samples(sampler)
    assert np.isnan([m.peak_memory[0], m.mean_power[0], m.peak_power[0], m.energy[0]]).all()
    assert (m.errors[0].since, m.errors[1]) == (0, None)


def test_each_cursor_has_its_own_place(gpu_sim):
    with Sampler("power", 0.001) as sampler:
        first, second = sampler.cursor(), sampler.cursor()
        early = first.read()["time"].tolist()
        more_samples(sampler)
    everything = sampler.history(new=True)["time"].tolist()
    assert early + first.read()["time"].tolist() == second.read()["time"].tolist() == everything


def test_wait_for_memory_on_a_silent_gpu(gpu_sim):
    gpu_sim.gpus[0].hang()
    with pytest.raises(gpuprobe.WaitTimeoutError, match="NVML GPU 0") as caught:
        gpuprobe.wait_for_memory(0, "1B", timeout=2 * AMPLE)
    assert isinstance(caught.value, DriverTimeoutError)
    assert gpuprobe.wait_for_memory(4, "1B", timeout=AMPLE) == gpu_sim.gpus[4].memory_free


@pytest.mark.slow
def test_asyncio_reads_beside_a_hung_gpu_and_the_loop_goes_on(gpu_sim):
    async def main():
        stuck = asyncio.ensure_future(aio.snapshot("power", timeout=2 * AMPLE))
        await asyncio.sleep(0.01)
        assert not stuck.done()
        assert silent_columns(await stuck) == [2]
        threads = threading.active_count()
        watts = await asyncio.gather(*(aio.read("power", i % 2, timeout=60) for i in range(500)))
        assert watts == [gpu_sim.gpus[i % 2].power for i in range(500)]
        assert threading.active_count() == threads
        with pytest.raises(DriverTimeoutError):
            await aio.read("power", 2, timeout=0.2)

    gpu_sim.gpus[2].hang()
    asyncio.run(main())


def test_asyncio_cancellation_and_waiting(gpu_sim):
    async def main():
        gpuprobe.devices()
        gpu_sim.gpus[2].hang()
        for call in (aio.read("power", 2), aio.snapshot(), aio.wait_for_memory(2, "1B")):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(call, 0.02)
        with pytest.raises(gpuprobe.WaitTimeoutError, match="pid 5000000"):
            await aio.wait_for_memory(0, "40GiB", timeout=AMPLE)
        asyncio.get_running_loop().call_later(0.05, gpu_sim.gpus[0].clear_processes)
        assert await aio.wait_for_memory(0, "40GiB", 60) == gpu_sim.gpus[0].memory_free

    asyncio.run(main())


@pytest.mark.gpu_sim("mixed")
def test_asyncio_follows_cudas_order(gpu_sim):
    code = "import asyncio, gpuprobe.aio as aio; print(asyncio.run(aio.read('power', 0, 60)))"
    assert python(code) == str(gpu_sim.gpus[1].power)


def test_a_hung_call_holds_up_nothing_else(gpu_sim, visible):
    stuck, other = gpuprobe.device(0), gpuprobe.device(1)
    stuck.power()
    gpu_sim.gpus[0].hang()
    thread = threading.Thread(target=stuck.power, daemon=True)
    thread.start()
    wait_until(lambda: gpu_sim.calls("nvmlDeviceGetPowerUsage") == 2)

    visible("1")
    assert gpuprobe.get_free_memory_bytes(0) == other.free_memory()
    gpuprobe.shutdown()
    assert other.power() == gpu_sim.gpus[1].power
    assert thread.is_alive()
    gpu_sim.gpus[0].heal()
    thread.join()
