"""The lists of processes, and their names."""

import dataclasses
from unittest import mock

import pytest
from support import GIB, cli

import gpuprobe
import gpuprobe.pynvml as dropin
from gpuprobe import sim
from gpuprobe._devices.processes import _program


@pytest.mark.gpu_sim("single")
@pytest.mark.parametrize(
    "command",
    [
        "/opt/my app/python",
        "/opt/my app/python -u /data/train.py",
        "/usr/bin/python scripts/train.py",
        "python a/b.py",
    ],
)
def test_a_programs_name(command):
    assert _program(command) == "python"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("[celeryd: worker@node7:MainProcess] -active-", "celeryd"),
        ("postgres: writer", "postgres"),
        ("/opt/serve token=a/b", "serve"),
        ("/opt/serve https://ann:pw@host/model", "serve"),
    ],
)
def test_a_title_or_an_argument_is_no_part_of_it(command, name):
    assert _program(command) == name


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


@pytest.mark.gpu_sim("single")
def test_a_process_of_an_impossible_size_has_none(gpu_sim):
    gpu_sim.gpus[0].add_process(13, 2**50)
    assert gpuprobe.device(0).processes() == [(13, None)]


@pytest.mark.gpu_sim("single")
def test_mps_clients_are_listed_and_doctor_speaks_of_them(gpu_sim):
    assert "MPS" not in cli("doctor").stdout
    for pid in (10, 11, 12):
        gpu_sim.gpus[0].add_process(pid, GIB, mps=pid > 10)
    assert gpuprobe.device(0).processes() == [(pid, GIB) for pid in (10, 11, 12)]
    assert "MPS is in use. It renumbers" in cli("doctor").stdout


@pytest.mark.gpu_sim("single")
def test_the_mps_server_is_not_another_job(gpu_sim):
    gpu_sim.gpus[0].add_process(4_000_000, GIB, name="/usr/bin/nvidia-cuda-mps-server")
    assert gpuprobe.device(0).read("other_processes") == 0
    gpu_sim.gpus[0].add_process(4_000_001, GIB, mps=True)
    assert gpuprobe.device(0).read("other_processes") == 1


@pytest.mark.parametrize(
    "gpu_sim",
    [
        sim.NODES["driver-535"],
        dataclasses.replace(sim.NODES["driver-535"], driver="535.104.05"),
        sim.Node(["A100"] * 2, missing_symbols=["nvmlDeviceGetRunningProcessDetailList"]),
    ],
    indirect=True,
)
@pytest.mark.parametrize("kind", ["Compute", "Graphics", "MPSCompute"])
def test_the_dropin_reads_every_drivers_records(gpu_sim, kind):
    expected = [(pid, pid << 20) for pid in range(1, 201)]
    for pid, size in expected:
        gpu_sim.gpus[1].add_process(
            pid, size, graphics=kind == "Graphics", mps=kind == "MPSCompute"
        )
    dropin.nvmlInit()
    handle, own = dropin.nvmlDeviceGetHandleByIndex(1), dropin._nvmlGetFunctionPointer
    for look_up in (own, lambda name: own(name), lambda name: lambda *a: own(name)(*a)):
        with mock.patch.object(dropin, "_nvmlGetFunctionPointer", look_up):
            for version in ("", "_v2", "_v3"):
                listed = getattr(dropin, f"nvmlDeviceGet{kind}RunningProcesses{version}")(handle)
                assert [(each.pid, each.usedGpuMemory) for each in listed] == expected
    dropin.nvmlShutdown()
    assert gpuprobe.device(1).processes() == expected


def test_a_long_command_keeps_its_name(gpu_sim):
    gpu_sim.gpus[4].add_process(7, GIB, "/" + "folder/" * 40 + "train")
    readout = gpuprobe._core.ProcessReadout((gpuprobe.device(4),))
    readout.wait(60)
    assert readout.outcome(0).value[0].command.endswith("/train")
