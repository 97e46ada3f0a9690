"""Our readings beside other people's."""

import json
import shutil

import pynvml
import pytest
from support import python, run

import gpuprobe

MIB = 1 << 20


def memory(handle):
    try:
        return pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
    except pynvml.NVMLError:
        return pynvml.nvmlDeviceGetMemoryInfo(handle)


# Ours, pynvml's, and how far a live value may stray between the readings.
READINGS = {
    "memory_total": (lambda g: g.memory().total, lambda h: memory(h).total, 0),
    "memory_used": (lambda g: g.memory().used, lambda h: memory(h).used, 64 * MIB),
    "memory_free": (lambda g: g.free_memory(), lambda h: memory(h).free, 64 * MIB),
    "gpu_util": (
        lambda g: g.utilization().gpu,
        lambda h: pynvml.nvmlDeviceGetUtilizationRates(h).gpu,
        5,
    ),
    "power": (lambda g: g.power(), lambda h: pynvml.nvmlDeviceGetPowerUsage(h) / 1000, 5),
    "energy": (
        lambda g: g.energy(),
        lambda h: pynvml.nvmlDeviceGetTotalEnergyConsumption(h) / 1000,
        0,
    ),
    "temperature": (lambda g: g.temperature(), lambda h: pynvml.nvmlDeviceGetTemperature(h, 0), 1),
    "sm_clock": (lambda g: g.clocks().sm, lambda h: pynvml.nvmlDeviceGetClockInfo(h, 1), 30),
    "memory_clock": (lambda g: g.clocks().memory, lambda h: pynvml.nvmlDeviceGetClockInfo(h, 2), 0),
}


@pytest.fixture
def pairs(gpus):
    with gpuprobe.nvml_context():
        everything = dict.fromkeys([*gpus, *gpuprobe.devices()])
        yield [(gpu, pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)) for gpu in everything]


def test_facts_match_pynvml(pairs):
    for gpu, handle in pairs:
        assert gpu.name == pynvml.nvmlDeviceGetName(handle)
        if not gpu.parent:
            assert gpu.nvml_index == pynvml.nvmlDeviceGetIndex(handle)
            assert gpu.pci_bus_id == pynvml.nvmlDeviceGetPciInfo(handle).busId
            assert gpu.compute_capability == pynvml.nvmlDeviceGetCudaComputeCapability(handle)


@pytest.mark.parametrize("metric", READINGS)
def test_reading_matches_pynvml(pairs, metric):
    ours, theirs, slack = READINGS[metric]
    for gpu, handle in pairs:
        try:
            before = theirs(handle)
        except pynvml.NVMLError as error:
            snap = gpuprobe.snapshot(metric, gpu)
            assert snap.unified_memory[0] or snap.errors[metric, 0].code == error.value
            continue
        values = [ours(gpu), gpuprobe.snapshot(metric, gpu)[metric][0]]
        low, high = sorted([before, theirs(handle)])
        assert all(low - slack <= value <= high + slack for value in values), (
            gpu,
            values,
            low,
            high,
        )


def test_processes_match_pynvml(pairs):
    for gpu, handle in pairs:
        try:
            theirs = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        except pynvml.NVMLError as error:
            pytest.skip(f"pynvml cannot list the processes of {gpu}: {error}")
        assert {each.pid for each in theirs} <= {each.pid for each in gpu.processes()}


def test_matches_nvidia_smi(gpus):
    if not shutil.which("nvidia-smi"):
        pytest.skip("nvidia-smi is not installed")
    query = (
        "--query-gpu=index,uuid,name,pci.bus_id,memory.total,memory.used,temperature.gpu,power.draw"
    )
    lines = run("nvidia-smi", query, "--format=csv,noheader,nounits").stdout.splitlines()
    live = [
        ("memory_total", MIB, 1),
        ("memory_used", MIB, 256),
        ("temperature", 1, 3),
        ("power", 1, 30),
    ]
    for gpu, line in zip(gpus, lines, strict=True):
        cells = line.split(", ")
        assert cells[:4] == [str(gpu.nvml_index), gpu.uuid, gpu.name, gpu.pci_bus_id]
        snap = gpuprobe.snapshot(devices=gpu)
        for cell, (metric, unit, slack) in zip(cells[4:], live, strict=True):
            if not cell.startswith("["):  # Such as [N/A].
                assert snap[metric][0] / unit == pytest.approx(float(cell), abs=slack), metric


def test_matches_torchs_nvml_helpers(gpus):
    pytest.importorskip("torch")
    theirs = python("import torch; print(*torch.cuda._raw_device_uuid_nvml())")
    assert theirs.split() == [gpu.uuid for gpu in gpus]


def test_matches_torch_on_cuda():
    if pytest.importorskip("torch").version.cuda is None:
        pytest.skip("this torch is built without CUDA")
    output = python("""
        import json, torch, gpuprobe
        rows = []
        for i in range(torch.cuda.device_count()):
            card, (free, _) = torch.cuda.get_device_properties(i), torch.cuda.mem_get_info(i)
            gap = gpuprobe.get_free_memory_bytes(i) - free
            rows.append([str(card.uuid), [card.major, card.minor], gap])
        print(json.dumps(rows))
    """)
    for gpu, (uuid, capability, gap) in zip(gpuprobe.devices(), json.loads(output), strict=True):
        assert (gpu.uuid[4:], list(gpu.compute_capability)) == (uuid, capability)
        assert abs(gap) < 256 * MIB or gpu.memory().unified


def test_fork_after_init():
    python(
        """
        import os, gpuprobe
        gpu = gpuprobe.device(0)
        total = gpu.memory().total
        if (child := os.fork()) == 0:
            os._exit(gpu.memory().total != total)
        assert os.waitpid(child, 0)[1] == 0
        assert gpu.memory().total == total
        gpuprobe.shutdown()
        assert gpu.memory().total == total
    """,
        timeout=60,
    )


def test_xids_can_be_listened_for(gpus):
    with gpuprobe.Events(gpus) as events:
        errors = [error for error in events.errors if error]
        gpuprobe.shutdown()
        events.get(0.3)
        assert [error for error in events.errors if error] == errors
    assert all(isinstance(error, gpuprobe.NotSupportedError) for error in errors), errors
