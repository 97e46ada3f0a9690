"""Odd machines and sick drivers, as public bug reports describe them."""

import dataclasses
import os
import re
import threading
import warnings
from pathlib import Path

import pytest
from support import GIB, wait_until

import gpuprobe
from gpuprobe import sim
from gpuprobe._devices import cuda_order


def indices():
    return [gpu.nvml_index for gpu in gpuprobe.devices()]


@pytest.fixture
def children(monkeypatch):
    """The child processes in which libcuda is asked."""
    monkeypatch.setattr(cuda_order, "_orders", {})
    monkeypatch.setattr(cuda_order, "_questions", {})
    started, ask = [], cuda_order.Question
    monkeypatch.setattr(cuda_order, "Question", lambda *a: started.append(a) or ask(*a))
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


@pytest.mark.gpu_sim("mig")
def test_mig_resolves_to_the_slice(gpu_sim):
    card = gpu_sim.gpus[1]
    card.slices[1].memory_used = 2 * GIB
    card.slices[1].add_process(77, GIB)
    part = gpuprobe.device(1)
    assert (part.uuid, part.nvml_index, part.parent.uuid) == (card.slices[1].uuid, 1, card.uuid)
    assert gpuprobe.get_free_memory_bytes(1) == card.slices[1].memory_total - 2 * GIB
    assert (part.compute_capability, part.pci_bus_id) == ((8, 0), part.parent.pci_bus_id)
    assert (part.processes(), gpuprobe.device(0).processes()) == ([(77, GIB)], [])
    with pytest.raises(gpuprobe.AccessError, match="one of its slices"):
        part.parent.memory()
    with pytest.raises(gpuprobe.NotSupportedError, match="parent"):
        part.power()


@pytest.mark.gpu_sim("mig")
def test_a_reused_mig_handle_is_not_read_as_the_old_slice(gpu_sim):
    old = gpuprobe.device(0)
    old.memory()
    gpu_sim.gpus[1].partition([sim.SliceSpec(7, memory=40 * GIB)])
    with pytest.raises(gpuprobe.DeviceNotFoundError, match="shutdown"):
        old.memory()
    gpuprobe.shutdown()
    assert [part.memory().total for part in gpuprobe.devices()] == [40 * GIB]


def test_a_device_follows_its_uuid_to_a_new_index(gpu_sim):
    gpu, (first, second) = gpuprobe.device(0), gpu_sim.gpus[:2]
    gpu.power()
    gpuprobe.shutdown()
    first.uuid, second.uuid = second.uuid, first.uuid
    assert (gpu.nvml_index, gpu.power()) == (1, second.power)


@pytest.mark.gpu_sim("unified")
def test_unified_memory_is_the_hosts_and_says_so(gpu_sim):
    memory = gpuprobe.device(0).memory()
    available = int(re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[1])
    assert memory.unified
    assert memory.total == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    assert gpuprobe.get_free_memory_bytes(0) == pytest.approx(available * 1024, abs=GIB)
    assert gpuprobe.snapshot("memory_free").unified_memory == (True,)


@pytest.mark.gpu_sim(sim.Node(sim.Card("NVIDIA GB100", None, (10, 0), 700, speed=1)))
def test_an_unrecognised_part_gets_the_error():
    with pytest.raises(gpuprobe.NotSupportedError):
        gpuprobe.get_free_memory_bytes(0)


@pytest.mark.parametrize("gpu_sim", ["old-driver", "single"], indirect=True)
def test_memory_falls_back_to_v1(gpu_sim):
    gpu_sim.fail("nvmlDeviceGetMemoryInfo_v2", "UNKNOWN")
    card, memory = gpu_sim.gpus[0], gpuprobe.device(0).memory()
    assert (memory.used, memory.reserved) == (card.memory_used + card.memory_reserved, 0)
    assert gpuprobe.device(0).temperature() == card.temperature


DRIVERS = ["450.80.02", "470.82.01", "525.147.05", "535.54.03", "535.104.05", "580.95.05"]


@pytest.mark.parametrize(
    "gpu_sim",
    [dataclasses.replace(sim.NODES["single"], driver=driver) for driver in DRIVERS],
    ids=DRIVERS,
    indirect=True,
)
def test_process_records_of_every_driver_on_a_growing_list(gpu_sim):
    card = gpu_sim.gpus[0]
    expected = [(pid, None if pid == 3 else pid * GIB) for pid in range(1, 301)]
    for pid, memory in expected:
        card.add_process(pid, memory, late=pid > 70)
    assert gpuprobe.device(0).processes() == expected
    assert gpu_sim.calls("nvmlDeviceGetComputeRunningProcesses") == 3


@pytest.mark.gpu_sim("single")
def test_a_process_on_both_lists_is_given_once(gpu_sim):
    for pid, graphics in [(1, False), (1, True), (2, True)]:
        gpu_sim.gpus[0].add_process(pid, GIB, graphics=graphics)
    assert gpuprobe.device(0).processes() == [(1, GIB), (2, GIB)]


def test_a_name_that_is_not_utf8(gpu_sim):
    for card in gpu_sim.gpus:
        card.name = b"GPU \xf8\xff"
    assert gpuprobe.device(0).name == "GPU \ufffd\ufffd"


@pytest.mark.parametrize("by_uuid", [False, True])
def test_a_lost_gpu_keeps_its_place_and_can_come_back(gpu_sim, visible, by_uuid):
    cards = gpu_sim.gpus
    visible(",".join(cards[i].uuid if by_uuid else str(i) for i in (4, 2, 6)))
    cards[2].lost = cards[3].lost = True
    assert gpuprobe.device_count() == 3
    assert [gpuprobe.get_device_uuid(i) for i in (0, 2)] == [cards[4].uuid, cards[6].uuid]
    for ask in (gpuprobe.get_device_uuid, gpuprobe.get_free_memory_bytes):
        with pytest.raises(gpuprobe.GpuLostError, match="Xid"):
            ask(1)
    cards[2].lost = False
    assert gpuprobe.device_id_to_physical_device_id(1) == 2
    assert (gpuprobe.get_device_uuid(1), gpuprobe.device(1).power()) == (
        cards[2].uuid,
        cards[2].power,
    )


@pytest.mark.gpu_sim(sim.Node([sim.GpuSpec(sim.CARDS["H100"], minor=minor) for minor in (3, 7)]))
def test_a_container_is_not_renumbered_again(gpu_sim, visible, monkeypatch):
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", "3,7")
    visible("1")
    assert (gpuprobe.device_count(), gpuprobe.get_device_uuid(0)) == (1, gpu_sim.gpus[1].uuid)
    visible("3")
    assert gpuprobe.device_count() == 0


def test_an_unlisted_code_is_kept_with_the_drivers_text(gpu_sim):
    gpu_sim.fail("nvmlDeviceGetPowerUsage", 4242)
    with pytest.raises(
        gpuprobe.GpuProbeError, match=r"Unknown Error \(NVML error 4242\)"
    ) as caught:
        gpuprobe.device(0).power()
    assert caught.value.code == 4242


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
