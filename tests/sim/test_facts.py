"""Confidential computing, and the facts that are no metrics: set, dumped and captured."""

import json

import pynvml
import pytest
from support import cli

import gpuprobe
from gpuprobe import sim
from gpuprobe._machine.rows import MORE_FACTS

MODES = ["on", "devtools", "protected_pcie", "encrypted_nvlink"]
NEW = [name for name in MORE_FACTS if name.startswith(("power_", "application_", "ecc_"))]
VALUES = {name: position + 2 for position, name in enumerate(NEW)} | {"power_limit_min": 100.5}


def not_ready():
    return gpuprobe.snapshot("confidential_not_ready")["confidential_not_ready"].tolist()


def query(names, *more):
    return json.loads(cli("query", ",".join(names), "--json", *more).stdout)[0]


@pytest.mark.parametrize("mode", MODES)
def test_a_confidential_machine_that_accepts_no_work(gpu_sim, mode):
    gpu_sim.confidential_mode = mode
    assert not_ready() == [0] * 8
    gpu_sim.gpus[3].confidential_not_ready = 1
    assert not_ready() == [1] * 8


@pytest.mark.gpu_sim("mig")
def test_a_slice_leaves_readiness_to_its_gpu(gpu_sim):
    with pytest.raises(gpuprobe.NotSupportedError):
        gpuprobe.device(gpu_sim.gpus[1].slices[0].uuid).read("confidential_not_ready")


def test_an_ordinary_machine_is_ready_whatever_its_ready_state_says(gpu_sim):
    pynvml.nvmlInit()
    assert pynvml.nvmlSystemGetConfComputeGpusReadyState() == 0
    assert not_ready() == [0] * 8
    gpu_sim.confidential_mode = "protected_pcie"
    assert pynvml.nvmlSystemGetConfComputeState().ccFeature == 0
    pynvml.nvmlShutdown()


@pytest.mark.gpu_sim(sim.Node(sim.GpuSpec("H100", confidential_not_ready=1), "535.104.05"))
def test_a_driver_that_has_only_the_older_call(gpu_sim):
    assert not_ready() == [1]
    assert gpu_sim.calls("nvmlSystemGetConfComputeSettings") == 0


@pytest.mark.gpu_sim(sim.Node(sim.GpuSpec("H100", confidential_not_ready=1, **VALUES)))
def test_each_fact_is_read_and_captured(tmp_path):
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    counter = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    count = pynvml.nvmlDeviceGetMemoryErrorCounter(
        handle, *counter, pynvml.NVML_MEMORY_LOCATION_CBU
    )
    assert count == VALUES["ecc_uncorrected_volatile_cbu"]
    assert pynvml.nvmlDeviceGetPowerManagementLimitConstraints(handle)[0] == 100_500
    pynvml.nvmlShutdown()
    cli("capture", "-o", tmp_path / "a.json")
    expected = VALUES | {"confidential_not_ready": 1}
    assert query(expected, "--node", tmp_path / "a.json") == expected


OLD_XML = """<nvidia_smi_log><gpu><ecc_errors><aggregate>
<double_bit><device_memory>3</device_memory><l2_cache>4</l2_cache><total>7</total></double_bit>
</aggregate></ecc_errors>
<power_readings><power_management>Supported</power_management>
<min_power_limit>60.00 W</min_power_limit><max_power_limit>70.00 W</max_power_limit>
</power_readings>
<applications_clocks><mem_clock>5001 MHz</mem_clock></applications_clocks>
</gpu></nvidia_smi_log>"""


def test_a_dump_has_them(tmp_path):
    (tmp_path / "a.xml").write_text(OLD_XML)
    found = query(NEW, "--node", tmp_path / "a.xml")
    assert {name: value for name, value in found.items() if value is not None} == {
        "power_limit_min": 60,
        "power_limit_max": 70,
        "power_management": 1,
        "application_memory_clock": 5001,
        "ecc_uncorrected_aggregate_dram": 3,
        "ecc_uncorrected_aggregate_l2_cache": 4,
        "ecc_uncorrected_aggregate_total": 7,
    }


@pytest.mark.gpu_sim(sim.Node(["H100", sim.GpuSpec("H100", 0.5, fan_speed=40)]))
def test_the_calls_that_clients_gate_on(gpu_sim):
    pynvml.nvmlInit()
    card = gpu_sim.gpus[1]
    handle = pynvml.nvmlDeviceGetHandleBySerial(card.serial)
    assert pynvml.nvmlDeviceGetUUID(handle) == card.uuid
    assert pynvml.nvmlDeviceGetPowerState(handle) == card.pstate == 0
    assert pynvml.nvmlDeviceGetNvLinkCapability(handle, 0, pynvml.NVML_NVLINK_CAP_P2P_SUPPORTED)
    thresholds = [pynvml.nvmlDeviceGetTemperatureThreshold(handle, which) for which in range(4)]
    assert thresholds == [92, 89, 95, 87]
    assert pynvml.nvmlDeviceGetPowerManagementLimitConstraints(handle) == [350_000, 700_000]
    assert pynvml.nvmlDeviceGetNumFans(handle) == 1
    assert pynvml.nvmlDeviceGetFanSpeed_v2(handle, 0) == 40
    with pytest.raises(pynvml.NVMLError_InvalidArgument):
        pynvml.nvmlDeviceGetNvLinkCapability(handle, 18, pynvml.NVML_NVLINK_CAP_VALID)
    with pytest.raises(pynvml.NVMLError_NotFound):
        pynvml.nvmlDeviceGetHandleBySerial("1")
    pynvml.nvmlShutdown()
