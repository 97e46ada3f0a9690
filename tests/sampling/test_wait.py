"""wait_for_memory, and sizes."""

import asyncio
import pickle
import re
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from support import GIB, cli, wait_until

import gpuprobe
from gpuprobe import wait_for_memory
from gpuprobe._quantities import parse_size


def test_it_returns_once_the_memory_is_free(gpu_sim):
    card = gpu_sim.gpus[0]
    threading.Timer(0.05, setattr, [card, "memory_used", GIB]).start()
    assert (
        wait_for_memory(0, free="40GiB", timeout=60) == gpuprobe.get_free_memory_bytes(0) > 70 * GIB
    )
    assert wait_for_memory("cuda:0", free=40 * GIB, timeout=0) > 70 * GIB


def test_a_dip_starts_the_stable_time_again(gpu_sim):
    card, freed = gpu_sim.gpus[4], []

    def dip():
        for used in (70 * GIB, 0):
            calls = gpu_sim.calls("nvmlDeviceGetMemoryInfo")
            wait_until(lambda: gpu_sim.calls("nvmlDeviceGetMemoryInfo") > calls + 4)  # noqa: B023
            freed.append(time.monotonic())
            card.memory_used = used

    threading.Thread(target=dip).start()
    wait_for_memory(4, "40GiB", 60, stable_for=1)
    assert time.monotonic() - freed[1] >= 1


def test_the_timeout_names_the_holders(gpu_sim):
    gpu_sim.gpus[0].add_process(77, None, "\x1b[2Jevil")
    with pytest.raises(
        TimeoutError, match=r"(?s)11.1 GiB is free.*pid 5000000.*68.1 GiB.*pid 77.*unknown"
    ) as caught:
        wait_for_memory(0, "40GiB", timeout=0.05)
    assert isinstance(caught.value, gpuprobe.GpuProbeError)
    assert "\x1b" not in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_several_devices_must_have_the_room_at_the_same_time(gpu_sim):
    first, second = gpu_sim.gpus[4:6]
    second.memory_used, freed = 70 * GIB, []

    def take_turns():
        for card, used in ((first, 70 * GIB), (second, 2 * GIB), (first, GIB)):
            calls = gpu_sim.calls("nvmlDeviceGetMemoryInfo")
            wait_until(lambda: gpu_sim.calls("nvmlDeviceGetMemoryInfo") > calls + 4)  # noqa: B023
            freed.append(card)
            card.memory_used = used

    threading.Thread(target=take_turns, daemon=True).start()
    free = wait_for_memory(iter([5, "cuda:4", 5]), "90%", 60)
    assert len(freed) == 3
    assert [*free] == [free[5], free[4]] == [*map(gpuprobe.get_free_memory_bytes, (5, 4))]
    assert [*asyncio.run(gpuprobe.aio.wait_for_memory([5, 4], "90%", 60))] == [*free]
    assert wait_for_memory(np.array(4), "90%", 60) == free[4]


def test_the_timeout_names_only_the_devices_that_are_short(gpu_sim):
    gpu_sim.gpus[5].add_process(77, "60GiB")
    with pytest.raises(gpuprobe.WaitTimeoutError) as caught:
        wait_for_memory([0, 4, 5], "40GiB", timeout=0.05)
    assert re.findall(r"GPU \d|pid \d+", str(caught.value)) == [
        "GPU 0",
        "pid 5000000",
        "GPU 5",
        "pid 77",
    ]


@pytest.mark.gpu_sim("mixed")
def test_a_hung_device_among_several(gpu_sim):
    gpus = gpuprobe.physical_devices()
    gpu_sim.gpus[1].hang()
    with pytest.raises(
        gpuprobe.DriverTimeoutError, match=r"(?s)GPU 0.*is free.*GPU 1.*not answering"
    ):
        wait_for_memory(gpus, "90%", timeout=0.1)


def test_what_cannot_happen_fails_at_once(gpu_sim):
    with pytest.raises(ValueError, match=r"never be free.*79\.2 GiB"):
        wait_for_memory(0, "80GiB")
    with pytest.raises(ValueError, match="Raise the timeout"):
        wait_for_memory(0, "1B", timeout=1, stable_for=1)
    with pytest.raises(ValueError, match="0 or more"):
        wait_for_memory(0, "1B", timeout=-1)
    with pytest.raises(ValueError, match="No device"):
        wait_for_memory([], "1B")
    gpu_sim.gpus[0].lost = True
    with pytest.raises(gpuprobe.GpuLostError):
        wait_for_memory(0, "1B")


@pytest.mark.parametrize(
    "function",
    ["nvmlDeviceGetUUID", "nvmlDeviceGetMemoryInfo", "nvmlDeviceGetComputeRunningProcesses"],
)
def test_a_hung_driver_does_not_defeat_the_timeout(gpu_sim, function):
    gpu_sim.hang(function)
    with pytest.raises(TimeoutError, match="not answering"):
        wait_for_memory(0, "40GiB", timeout=0.1)


@pytest.mark.parametrize("hangs", [False, True])
def test_ctrl_c(gpu_sim, hangs):
    if hangs:
        gpu_sim.hang("nvmlDeviceGetMemoryInfo")
    child = subprocess.Popen([sys.executable, "-m", "gpuprobe", "wait", "--free", "40G"])
    wait_until(lambda: gpu_sim.calls("nvmlDeviceGetMemoryInfo"))
    child.send_signal(signal.SIGINT)
    assert child.wait(30) == 130


def test_the_command(gpu_sim):
    cli("wait", "--free", "40GiB", "--device", "4")
    assert (
        "pid 5000000"
        in cli("wait", "--free", "40GiB", "-d", "4,0", "--timeout", "0", status=124).stderr
    )
    assert "40GiB" in cli("wait", "--free", "lots", status=2).stderr


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("40GiB", 40 * GIB),
        (" 1.5 gib ", 3 * GIB // 2),
        ("40G", 40 * GIB),
        ("40GB", 40 * 10**9),
        (".5kB", 500),
        ("0.1B", 1),
        ("512", 512),
        (1.5, 2),
        (2**70 + 1, 2**70 + 1),
    ],
)
def test_sizes(size, expected):
    assert parse_size(size) == expected


@pytest.mark.parametrize(
    "size",
    ["", "GiB", "-1", "1,5G", "1.2.3G", "4 0G", "1e3", "\u0664G", -1, float("nan"), float("inf")],
)
def test_bad_sizes(size):
    with pytest.raises(ValueError, match="40GiB"):
        parse_size(size)


def test_a_hang_is_not_stable_time(gpu_sim):
    healed = []

    def hang_for_a_while():
        wait_until(lambda: gpu_sim.calls("nvmlDeviceGetMemoryInfo") > 1)
        gpu_sim.hang()
        time.sleep(1)
        healed.append(time.monotonic())
        gpu_sim.heal()

    threading.Thread(target=hang_for_a_while).start()
    wait_for_memory(4, "1B", stable_for=0.8)
    assert time.monotonic() - healed[0] >= 0.8


@pytest.mark.gpu_sim("mixed")
def test_a_brief_wait_does_not_wait_for_a_gpu_that_is_known_to_hang(gpu_sim, monkeypatch):
    gpu = gpuprobe.physical_devices()[0]
    gpu_sim.gpus[0].hang()
    with pytest.raises(gpuprobe.DriverTimeoutError):
        gpu.read("power", timeout=0.1)
    time.sleep(gpuprobe._core.PATIENCE)
    monkeypatch.setattr(gpuprobe._core, "PATIENCE", 3600)  # Any wait for the driver would show.
    with pytest.raises(gpuprobe.DriverTimeoutError):
        gpuprobe.wait_for_memory(gpu, "1B", timeout=0.002)


def test_memory_can_stay_free_on_a_slow_driver(gpu_sim):
    gpuprobe.device(4)
    gpu_sim.set_latency("nvmlDeviceGetMemoryInfo", 0.6)
    assert gpuprobe.wait_for_memory(4, "1GiB", timeout=60, stable_for=0.1) > GIB
