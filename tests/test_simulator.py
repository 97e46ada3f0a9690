"""The simulator as its users meet it: real clients, the fixture and the controls."""

import ctypes
import json
import os
import sys
import time

import pytest
from support import GIB, python, run

import gpuprobe
from gpuprobe import sim

every_node = pytest.mark.parametrize("gpu_sim", sim.NODES, indirect=True)


@every_node
def test_nvitop_runs(gpu_sim):
    output = run(sys.executable, "-m", "nvitop", "--once").stdout
    assert "00000000:18:00.0" in output
    assert f"{gpu_sim.gpus[0].temperature}C" in output


@pytest.mark.parametrize("gpu_sim", ["h100", "old-driver", "driver-535", "mixed"], indirect=True)
def test_gpustat_runs(gpu_sim):
    shown = json.loads(run(sys.executable, "-m", "gpustat", "--json").stdout)["gpus"]
    assert [(gpu["uuid"], gpu["utilization.gpu"]) for gpu in shown] == [
        (card.uuid, card.gpu_util) for card in gpu_sim.gpus
    ]
    assert all("simulated" in gpu["name"] for gpu in shown)


@pytest.mark.gpu_sim("driver-535")
def test_nvitop_recognises_the_wide_process_records(gpu_sim):
    for pid in (11, 12, 13):
        gpu_sim.gpus[1].add_process(pid, GIB)
    assert python("import nvitop; print(*nvitop.Device(1).processes())") == "11 12 13"


def test_cuda_bindings_runs(gpu_sim):
    output = python("""
        from cuda.bindings import nvml
        nvml.init_v2()
        gpu = nvml.device_get_handle_by_index_v2(3)
        print(nvml.device_get_uuid(gpu), nvml.device_get_memory_info_v2(gpu).used)
    """)
    assert output == f"{gpu_sim.gpus[3].uuid} {gpu_sim.gpus[3].memory_used}"


@pytest.mark.parametrize(("node", "present"), [("old-driver", False), ("h100", True)])
def test_an_old_drivers_symbols_are_absent(node, present):
    with sim.Simulation(node) as machine:
        library = ctypes.CDLL(str(machine.library))
    for name in ("GetMemoryInfo_v2", "GetComputeRunningProcesses_v3", "GetTemperatureV"):
        assert hasattr(library, f"nvmlDevice{name}") is present


def test_a_program_changes_the_machine_that_it_runs_on(gpu_sim):
    python("import gpuprobe.sim; gpuprobe.sim.current().gpus[6].temperature = 99")
    assert gpuprobe.device(6).temperature() == 99


def test_latency_is_a_floor(gpu_sim):
    gpu = gpuprobe.device(0)
    for seconds in (0.0005, 0.02):
        gpu_sim.set_latency("nvmlDeviceGetPowerUsage", seconds)
        start = time.monotonic()
        gpu.power()
        assert time.monotonic() - start >= seconds


def test_energy_integrates_power(gpu_sim):
    gpu, card = gpuprobe.device(0), gpu_sim.gpus[0]
    card.power = 0
    before, start = gpu.energy(), time.monotonic()
    card.power = 1000
    time.sleep(0.05)
    card.power = 0
    assert 50 <= gpu.energy() - before <= 1000 * (time.monotonic() - start)


def test_clear_processes_leaves_other_gpus_alone(gpu_sim):
    before = [gpu.processes() for gpu in gpuprobe.devices()]
    gpu_sim.gpus[1].clear_processes()
    assert [gpu.processes() for gpu in gpuprobe.devices()] == [before[0], [], *before[2:]]


def test_simulations_nest_and_leave_nothing_behind(gpu_sim):
    before = dict(os.environ)
    with sim.Simulation("single") as inner:
        state = inner.environ["GPUPROBE_SIM_STATE"]
        assert gpuprobe.device_count() == 1
    assert gpuprobe.device_count() == 8
    assert dict(os.environ) == before
    assert not os.path.exists(state)


def test_mistakes_are_named(gpu_sim):
    with pytest.raises(ValueError, match="Choose from: h100"):
        sim.Simulation("h200")
    with pytest.raises(ValueError, match="nvmlDeviceGetPowerUsage"):
        gpu_sim.fail("nvmlDeviceGetPower")
    with pytest.raises(ValueError, match="GPU_IS_LOST"):
        gpu_sim.fail(error="LOST")
    with pytest.raises(AttributeError, match="memory_used"):
        gpu_sim.gpus[0].memory_usd = 1
    with pytest.raises(ValueError, match="0 or more"):
        gpu_sim.gpus[0].power = -1


def test_the_fixture_in_a_users_project(pytester):
    pytester.makepyfile("""
        import nvitop, pytest

        @pytest.mark.gpu_sim("single")
        def test_one(gpu_sim):
            assert nvitop.Device.count() == 1

        def test_eight(gpu_sim):
            gpu_sim.gpus[7].gpu_util = 42
            assert nvitop.Device(7).gpu_utilization() == 42
    """)
    pytester.runpytest_subprocess("--strict-markers").assert_outcomes(passed=2)
