"""Ordinals, where a GPU has not said what it is. A guess is never silent, and never kept."""

import asyncio
import dataclasses
import re
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import GIB, python, wait_until

import gpuprobe
from gpuprobe import aio, sim
from gpuprobe._devices import cuda_order

SMALL = sim.Card("NVIDIA GeForce RTX 3060", "8GiB", (8, 6), 170, speed=1)
FASTER = dataclasses.replace(SMALL, speed=2)
# By the one call that tells the second card from the first.
NAMESAKES = {
    "nvmlDeviceGetMemoryInfo": sim.Node([SMALL, dataclasses.replace(FASTER, memory=12 * GIB)]),
    "nvmlDeviceGetMaxClockInfo": sim.Node([SMALL, sim.GpuSpec(FASTER, sm_clock_max=1900)]),
}
each_difference = pytest.mark.parametrize(
    ("function", "gpu_sim"), NAMESAKES.items(), indirect=["gpu_sim"], ids=list(NAMESAKES)
)


def order():
    return [gpu.nvml_index for gpu in gpuprobe.devices()]


@each_difference
def test_models_that_share_a_name_follow_cuda(function, gpu_sim, visible):
    visible("0,1")
    assert order() == [1, 0]


@each_difference
@pytest.mark.parametrize("error", ["GPU_IS_LOST", "NO_PERMISSION", "NOT_SUPPORTED", "TIMEOUT"])
@pytest.mark.parametrize("once", [True, False])
def test_a_failed_comparison_is_not_taken_for_a_likeness(function, gpu_sim, error, once, caplog):
    gpu_sim.gpus[1].fail(function, error, once=once)
    is_guessed = error == "GPU_IS_LOST" and not once
    assert order() == order() == ([0, 1] if is_guessed else [1, 0])
    assert caplog.text.count("name GPUs by UUID") == is_guessed
    gpu_sim.heal()
    gpu_sim.gpus[1].heal()
    assert order() == [1, 0]


@each_difference
def test_a_silent_card_is_compared_once_it_answers(function, gpu_sim, caplog):
    gpuprobe.physical_devices()
    gpu_sim.gpus[0].hang(function)
    assert order() == order() == [0, 1]
    assert gpu_sim.calls(function + "_v2" * ("Memory" in function)) <= 2
    assert "NVML GPU 0" in caplog.text
    gpu_sim.gpus[0].heal()
    wait_until(lambda: order() == [1, 0])


@each_difference
def test_a_lost_card_does_not_hold_up_a_loop(function, gpu_sim):
    gpuprobe.physical_devices()
    gpu_sim.gpus[1].lost = True
    assert asyncio.run(aio.read("memory_total", 0)) == 8 * GIB
    gpu_sim.gpus[1].lost = False
    assert asyncio.run(aio.snapshot("power")).devices[0].nvml_index == 1


@each_difference
def test_short_timeouts_add_up_to_a_comparison(function, gpu_sim):
    gpuprobe.physical_devices()
    gpu_sim.set_latency(function, 0.01)

    def has_the_order():
        try:
            return gpuprobe.snapshot("power", timeout=0.002).devices[0].nvml_index == 1
        except gpuprobe.DriverTimeoutError:
            return False

    wait_until(has_the_order)


@pytest.mark.parametrize("is_lost", [True, False])
@pytest.mark.parametrize(
    ("gpu_sim", "is_doubtful"),
    [("mixed", True), ("mig", True), ("h100", False)],
    indirect=["gpu_sim"],
)
def test_a_doubtful_guess_is_announced_once(gpu_sim, is_doubtful, is_lost, caplog):
    if is_lost:
        gpu_sim.gpus[1].lost = True
    else:
        gpu_sim.gpus[1].hang()
    for _ in range(3 if is_lost else 1):
        gpuprobe.snapshot("power", 0, timeout=2)
    assert caplog.text.count("NVML GPU 1 is lost or has not answered yet") == is_doubtful


@pytest.mark.parametrize("by_uuid", [False, True])
def test_a_gpu_that_was_lost_when_chosen_can_be_named_once_healed(gpu_sim, visible, by_uuid):
    card = gpu_sim.gpus[1]
    if by_uuid:
        visible(f"{gpu_sim.gpus[0].uuid},{card.uuid[:12]}")
    card.lost = True
    with gpuprobe.Sampler("power", 0.01) as sampler:
        card.lost = False
        wait_until(lambda: sampler.latest("power", gpuprobe.device(1)) == card.power)
        with gpuprobe.measure(1, sampler=sampler) as m:
            pass
        assert m.peak_memory[1] == card.memory_used


def test_health_reports_on_the_gpu_that_makes_the_ordinals_unknown(gpu_sim):
    gpu_sim.gpus[2].fail(None, "TIMEOUT")
    report = gpuprobe.health(timeout=60)
    assert [each.nvml_index for each in report if each.status != "ok"] == [2]
    with pytest.raises(gpuprobe.GpuProbeError, match="NVML GPU 2"):
        report[0]


@pytest.mark.gpu_sim("mixed")
@pytest.mark.filterwarnings("error")
def test_threads_that_start_together_share_one_question_to_libcuda(gpu_sim, monkeypatch):
    asked = []

    def slow_to_start(*arguments):
        asked.append(time.sleep(0.2))
        return question(*arguments)

    question = cuda_order.LibcudaChild
    monkeypatch.setattr(cuda_order, "LibcudaChild", slow_to_start)
    for kept in ("_children", "_orders"):
        monkeypatch.setattr(cuda_order, kept, {})
    with ThreadPoolExecutor(8) as pool:
        assert [*pool.map(lambda _: order(), range(8))] == [[1, 0]] * 8
    assert len(asked) == 1


def indices():
    return [gpu.nvml_index for gpu in gpuprobe.devices()]


@pytest.fixture
def children(monkeypatch):
    """The child processes in which libcuda is asked."""
    monkeypatch.setattr(cuda_order, "_orders", {})
    monkeypatch.setattr(cuda_order, "_children", {})
    started, ask = [], cuda_order.LibcudaChild
    monkeypatch.setattr(cuda_order, "LibcudaChild", lambda *a: started.append(a) or ask(*a))
    return started


@pytest.mark.gpu_sim("mixed")
def test_mixed_cards_follow_cuda_which_is_asked_once(gpu_sim, visible, children, monkeypatch):
    visible("0")
    assert indices() == [1]
    visible("1,0")
    gpuprobe.shutdown()
    assert indices() == [0, 1]
    assert len(children) == 1
    assert "_simulated/cuda" not in Path("/proc/self/maps").read_text()
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert indices() == [1, 0]


@pytest.mark.gpu_sim("mixed")
def test_uuids_need_no_child(gpu_sim, visible, children):
    visible(gpu_sim.gpus[0].uuid)
    assert (indices(), children) == ([0], [])


@pytest.mark.gpu_sim("mixed")
def test_without_libcuda_pci_order_and_one_warning(gpu_sim, visible, children, monkeypatch):
    monkeypatch.setattr(cuda_order, "_LIBCUDA", "libabsent.so.1")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert indices() == [0, 1]
        visible("1")
        assert indices() == [1]
    (warning,) = caught
    assert re.search("libabsent.*CUDA_DEVICE_ORDER=PCI_BUS_ID", str(warning.message))


def test_gpus_that_may_not_be_opened_are_not_numbered(gpu_sim, visible):
    for card in gpu_sim.gpus[::2]:
        card.fail(None, "NO_PERMISSION")
    assert indices() == [1, 3, 5, 7]
    visible("1")
    assert indices() == [3]
    with pytest.raises(gpuprobe.AccessError):
        gpuprobe.physical_devices()[0].memory()


@pytest.mark.gpu_sim(sim.Node([sim.GpuSpec(sim.CARDS["H100"], minor=minor) for minor in (3, 7)]))
def test_a_container_is_not_renumbered_again(gpu_sim, visible, monkeypatch):
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", "3,7")
    visible("1")
    assert (gpuprobe.device_count(), gpuprobe.get_device_uuid(0)) == (1, gpu_sim.gpus[1].uuid)
    visible("3")
    assert gpuprobe.device_count() == 0


def test_once_cuda_has_started_its_ordinals_count(gpu_sim, visible):
    visible("2,4")
    output = python("""
        import ctypes, os, gpuprobe
        cuda = ctypes.CDLL("libcuda.so.1")
        for value, starts in (("1", False), ("2,4", True), ("5", False), ("", False)):
            os.environ["CUDA_VISIBLE_DEVICES"] = value
            starts and cuda.cuInit(0)
            print([gpu.nvml_index for gpu in gpuprobe.devices()])
    """)
    assert output.splitlines() == ["[1]", "[2, 4]", "[2, 4]", "[2, 4]"]
