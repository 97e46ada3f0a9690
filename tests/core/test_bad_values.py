"""One value that the driver gets wrong leaves the others of its call or its list good."""

import json

import pynvml
import pytest
from support import GIB, cli

import gpuprobe
from gpuprobe import sim


def test_an_impossible_share_of_one_process_is_skipped(gpu_sim):
    for pid, share in ((5_000_101, 30), (5_000_102, 1163284301), (5_000_103, 100)):
        gpu_sim.gpus[7].add_process(pid, "1MiB", gpu_util=share)
    processes = json.loads(cli("--json").stdout)["devices"][7]["processes"]
    shares = {each["pid"]: each["gpu_util"] for each in processes if each["gpu_util"]}
    assert shares == {5_000_101: 30, 5_000_103: 100}


@pytest.mark.gpu_sim(sim.Node(sim.GpuSpec("H100", memory_temperature=61), "545.23.08"))
def test_driver_545_gives_the_memorys_temperature_the_wrong_type():
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    [field] = pynvml.nvmlDeviceGetFieldValues(handle, [pynvml.NVML_FI_DEV_MEMORY_TEMP])
    pynvml.nvmlShutdown()
    assert (field.valueType, field.value.uiVal) == (pynvml.NVML_VALUE_TYPE_DOUBLE, 61)
    assert gpuprobe.device(0).read("memory_temperature") == 61


@pytest.mark.parametrize(
    ("bad", "good"), [("gpu_util", "memory_util"), ("memory_util", "gpu_util")]
)
def test_one_impossible_utilization_leaves_the_other(gpu_sim, bad, good):
    setattr(gpu_sim.gpus[0], bad, 2**32 - 1)
    snap = gpuprobe.snapshot([bad, good], 0)
    assert (snap.value(good), [*snap.errors]) == (getattr(gpu_sim.gpus[0], good), [(bad, 0)])


def test_an_impossible_reserve_leaves_the_other_memory_figures(gpu_sim):
    gpu_sim.gpus[0].memory_used, gpu_sim.gpus[0].memory_reserved = GIB, 2**61
    snap = gpuprobe.snapshot(["memory_used", "memory_reserved"], 0)
    assert (snap.value("memory_used"), [*snap.errors]) == (GIB, [("memory_reserved", 0)])
