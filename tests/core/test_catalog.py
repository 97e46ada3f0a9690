"""Every metric of the catalog, by every way of reading it."""

import math
import threading
import time

import numpy as np
import pynvml
import pytest
from support import FROM_PROCESS_LISTS, GIB, SENSED, more_samples, wait_until

import gpuprobe
from gpuprobe import CATALOG, Sampler, measure, sim

# A value of its own for each, so that one metric read as another is noticed.
READINGS = {name: position + 20.0 for position, name in enumerate(SENSED)} | {
    "memory_total": 80.0 * GIB,
    "memory_used": 3.0 * GIB,
    "memory_reserved": 1.0 * GIB,
    "memory_free": 76.0 * GIB,
    "power": 0.0,  # Stops the energy counter.
    "power_instant": 123.456,
    "pstate": 5.0,
    "nvlinks_up": 13.0,
    "nvlinks_down": 5.0,
    "nvlinks_to_switch": 11.0,
    "repair_pending": 3.0,
    **dict.fromkeys(("sram_threshold_exceeded", "memory_unrepairable"), 1.0),
    **dict.fromkeys(("inforom_corrupt", "vgpu_unlicensed", "confidential_not_ready"), 1.0),
    "thermal_throttle_time": 1.25,
    "software_thermal_time": 1.0,
    "hardware_thermal_time": 0.25,
    "retired_pages": 9.0,
    "retired_pages_corrected": 7.0,
    "retired_pages_uncorrected": 2.0,
    "pcie_tx": 3.0 * 2**20,
    "pcie_rx": 5.0 * 2**20,
}
VALUES = READINGS | dict.fromkeys(FROM_PROCESS_LISTS, 0.0)  # test_own_memory.py varies these.
everything = pytest.mark.gpu_sim(sim.Node(["H100", sim.GpuSpec("H100", **READINGS)]))


def test_the_rows():
    assert tuple(CATALOG)[:10] == gpuprobe.METRICS
    fan = CATALOG["fan_speed"]
    assert (fan.name, fan.unit, fan.kind, fan.interval) == ("fan_speed", "percent", "gauge", 1)
    assert [CATALOG[name].kind for name in ("energy", "clock_reasons")] == ["counter", "flags"]
    assert all(metric.about and metric.interval > 0 for metric in CATALOG.values())
    with pytest.raises(KeyError, match="Did you mean 'fan_speed'"):
        CATALOG["fanspeed"]
    with pytest.raises(AttributeError):
        fan.unit = "rpm"


@everything
@pytest.mark.parametrize("timeout", [None, 60])
def test_read_and_snapshot_give_every_metric(timeout):
    gpu = gpuprobe.device(1)
    assert {name: gpu.read(name, timeout) for name in CATALOG} == VALUES
    assert type(gpu.read("pstate", timeout=timeout)) is float
    snap = gpuprobe.snapshot(CATALOG, [1, 0], timeout)
    assert {name: snap.value(name, 1) for name in CATALOG} == VALUES
    assert {name: values[0] for name, values in snap.items()} == VALUES


@everything
def test_samplers_and_windows_give_every_metric():
    with Sampler(CATALOG) as sampler:
        assert {name: sampler.latest(name, 1) for name in CATALOG} == VALUES
    assert {name: sampler.history()[name][0, 1] for name in CATALOG} == VALUES
    with measure(metrics=CATALOG) as m:
        time.sleep(0.01)
    assert {name: m.peak(name)[1] for name in CATALOG} == VALUES
    assert {m.change(name)[1] for name in CATALOG} == {0}
    for name, metric in CATALOG.items():
        mean = {"gauge": VALUES[name], "counter": 0, "flags": 1}[metric.kind]
        assert m.mean(name)[1] == pytest.approx(mean), name
        assert name in str(m)
    assert list(m.errors) == [None, None]


@everything
def test_the_real_pynvml_sees_the_same_in_the_drivers_units():
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(1)
    ids = [
        pynvml.NVML_FI_DEV_POWER_INSTANT,
        pynvml.NVML_FI_DEV_MEMORY_TEMP,
        pynvml.NVML_FI_DEV_PERF_POLICY_POWER,
    ]
    instant, memory, throttled = pynvml.nvmlDeviceGetFieldValues(handle, ids)
    assert (instant.value.uiVal, memory.value.uiVal) == (123456, VALUES["memory_temperature"])
    assert throttled.value.ullVal == VALUES["power_throttle_time"] * 1e9
    assert pynvml.nvmlDeviceGetPcieThroughput(handle, pynvml.NVML_PCIE_UTIL_RX_BYTES) == 5 * 1024

    query = pynvml.c_nvmlGpmMetricsGet_t(pynvml.NVML_GPM_METRICS_GET_VERSION, 2)
    query.sample1 = pynvml.nvmlGpmSampleGet(handle, pynvml.nvmlGpmSampleAlloc())
    time.sleep(0.11)
    query.sample2 = pynvml.nvmlGpmSampleGet(handle, pynvml.nvmlGpmSampleAlloc())
    query.metrics[0].metricId = pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL
    query.metrics[1].metricId = pynvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC
    pynvml.nvmlGpmMetricsGet(query)
    assert [metric.value for metric in query.metrics[:2]] == [VALUES["tensor_active"], 3]
    pynvml.nvmlShutdown()


@everything
def test_a_snapshot_makes_each_call_once_for_each_gpu(gpu_sim):
    gpu = gpuprobe.device(1)
    for _ in range(5):  # Until they prove cheap here, the fields that cost an H100 much go alone.
        gpuprobe.snapshot([name for name in CATALOG if not CATALOG[name].is_slow], gpu)
    before = gpu_sim.call_counts()
    gpuprobe.snapshot(CATALOG, gpu)
    made = {name: count - before.get(name, 0) for name, count in gpu_sim.call_counts().items()}
    assert made["nvmlDeviceGetFieldValues"] == made["nvmlGpmMetricsGet"] == 1
    # Each clock is a question, and GPM needs two samples.
    twice = {
        "nvmlGpmSampleAlloc",
        "nvmlGpmSampleGet",
        "nvmlGpmSampleFree",
    }
    assert {name: count for name, count in made.items() if count > 1} == dict.fromkeys(twice, 2) | {
        "nvmlDeviceGetNvLinkState": 18 + 1,
        "nvmlDeviceGetClockInfo": 4,
        "nvmlDeviceGetMaxClockInfo": 3,
    }
    assert not {"nvmlDeviceGetPcieThroughput", "nvmlDeviceGetRemappedRows"} & made.keys()


def test_gpus_share_one_wait_for_gpm(gpu_sim):
    gpu_sim.hang("nvmlGpmMetricsGet")
    thread = threading.Thread(target=gpuprobe.snapshot, args=["sm_active"])
    thread.start()
    wait_until(lambda: gpu_sim.calls("nvmlGpmMetricsGet"))
    assert gpu_sim.calls("nvmlGpmSampleGet") == 8 + 1  # Every first sample came before any wait.
    gpu_sim.heal()
    thread.join()


def test_a_sampler_keeps_its_last_gpm_sample(gpu_sim):
    with Sampler("tensor_active", 0.11, devices=0) as sampler:
        more_samples(sampler, 3)
    assert gpu_sim.calls("nvmlGpmSampleGet") == gpu_sim.calls("nvmlGpmMetricsGet") + 1
    assert set(sampler.history()["tensor_active"].flat) == {gpu_sim.gpus[0].tensor_active}


@pytest.mark.gpu_sim(
    sim.Node(
        sim.GpuSpec("H100", slices=[sim.SliceSpec(3, sm_active=30), sim.SliceSpec(5, sm_active=50)])
    )
)
def test_a_slice_has_gpm_of_its_own(gpu_sim):
    assert gpuprobe.snapshot("sm_active")["sm_active"].tolist() == [30, 50]
    assert (gpu_sim.calls("nvmlGpmMigSampleGet"), gpu_sim.calls("nvmlGpmSampleGet")) == (4, 0)


def test_gpm_that_needs_privileges_says_so_and_pcie_falls_back(gpu_sim):
    gpu_sim.fail("nvmlGpmSampleGet", "NO_PERMISSION")
    with pytest.raises(gpuprobe.AccessError):
        gpuprobe.device(1).read("sm_active")
    assert gpuprobe.device(1).read("pcie_rx") == gpu_sim.gpus[1].pcie_rx


@pytest.mark.gpu_sim(sim.Node("GTX 1080 Ti", "418.43"))
def test_what_is_lacking_is_never_zero():
    snap = gpuprobe.snapshot(CATALOG)
    lacking = {name for name, values in snap.items() if np.isnan(values[0])}
    assert {"memory_reserved", "energy", "power_instant", "ecc_corrected", "sm_active"} < lacking
    assert not {"fan_speed", "clock_reasons", "pcie_tx", "power_throttle_time"} & lacking
    assert {name for name, _ in snap.errors} == lacking
    for name in lacking:
        with pytest.raises(gpuprobe.NotSupportedError, match=name):
            gpuprobe.device(0).read(name)


@pytest.mark.parametrize(("name", "value"), [("pstate", 32), ("memory_temperature", 0)])
def test_the_drivers_words_for_no_value(gpu_sim, name, value):
    setattr(gpu_sim.gpus[0], name, value)
    with pytest.raises(gpuprobe.NotSupportedError):
        gpuprobe.device(0).read(name)


HAVE_GETTERS = """pcie_replays power_throttle_time ecc_corrected ecc_uncorrected remapped_corrected
    remapped_uncorrected remap_pending remap_failed retirement_pending""".split()  # noqa: SIM905


@pytest.mark.gpu_sim(
    sim.Node(sim.GpuSpec("H100", **READINGS), missing_symbols=["nvmlDeviceGetFieldValues"])
)
def test_a_driver_without_the_fields_has_getters(gpu_sim):
    snap = gpuprobe.snapshot([*HAVE_GETTERS, "thermal_throttle_time"])
    assert [snap.value(name) for name in HAVE_GETTERS] == [VALUES[name] for name in HAVE_GETTERS]
    assert gpu_sim.calls("nvmlDeviceGetRemappedRows") == 1
    assert math.isnan(snap.value("thermal_throttle_time"))  # Its getter has only half of it.


def test_an_error_that_may_pass_takes_no_fallback(gpu_sim):
    gpu_sim.fail("nvmlDeviceGetFieldValues", "TIMEOUT")
    assert gpuprobe.snapshot("pcie_replays", 0).errors["pcie_replays", 0].code == 10
    assert gpu_sim.calls("nvmlDeviceGetPcieReplayCounter") == 0


def test_thermal_time_is_the_sum_of_two_fields(gpu_sim):
    gpu_sim.gpus[0].software_thermal_time, gpu_sim.gpus[0].hardware_thermal_time = 1.5, 2
    assert gpuprobe.device(0).read("thermal_throttle_time") == 3.5


def test_a_window_sums_up_by_kind(gpu_sim):
    card, names = gpu_sim.gpus[0], ["sm_clock", "pcie_replays", "clock_reasons", "ecc_corrected"]
    card.sm_clock, card.pcie_replays, card.clock_reasons, card.ecc_corrected = 1000, 100, 0x1, 9
    with Sampler(names, 0.001) as sampler, measure(0, sampler=sampler, metrics=names) as m:
        card.sm_clock, card.clock_reasons = 1900, 0x40
        more_samples(sampler, 5)
        card.sm_clock, card.pcie_replays, card.clock_reasons, card.ecc_corrected = 400, 107, 0x5, 0
    assert (m.peak("sm_clock")[0], m.change("sm_clock")[0]) == (1900, -600)
    assert 1000 < m.mean("sm_clock")[0] <= 1900
    assert (m.change("pcie_replays")[0], m.mean("pcie_replays")[0]) == (7, 7 / m.seconds)
    assert (m.peak("clock_reasons")[0], m.change("clock_reasons")[0]) == (0x45, 0x4)
    assert math.isnan(m.change("ecc_corrected")[0])  # A counter that was reset says nothing.


def test_a_gpm_value_counts_for_the_time_before_it(gpu_sim):
    card = gpu_sim.gpus[4]
    with measure(4, 60, metrics="tensor_active") as m:
        card.tensor_active = 80
        time.sleep(0.15)
    assert (m.mean("tensor_active")[4], m.peak("tensor_active")[4]) == (pytest.approx(80), 80)


def test_value_goes_by_the_ordinals_of_its_time(gpu_sim, visible):
    visible("6,2")
    snap = gpuprobe.snapshot("power", [1, 0])
    visible("0")
    assert [snap.value("power", 0), snap["power"][0]] == [gpu_sim.gpus[i].power for i in (6, 2)]
    assert snap.value("power", gpu_sim.gpus[2].uuid) == gpu_sim.gpus[2].power
    with pytest.raises(gpuprobe.DeviceNotFoundError, match="cuda:1, cuda:0"):
        snap.value("power", 2)


def test_mistakes_are_named(gpu_sim):
    gpu = gpuprobe.device(0)
    for ask in (gpu.read, gpuprobe.snapshot, Sampler, lambda name: measure(metrics=name)):
        with pytest.raises(ValueError, match="Did you mean 'tensor_active'"):
            ask("tensor_activ")
    with pytest.raises(ValueError, match="does not read pstate"):
        measure(sampler=Sampler(), metrics=["pstate"])
    with measure() as m:
        pass
    with pytest.raises(ValueError, match=r"metrics=\['pstate'\]"):
        m.mean("pstate")
    for arguments in ({"timeout": -1}, {"max_age": "1"}, {"timeout": math.nan}, {"max_age": True}):
        with pytest.raises(ValueError, match="seconds, 0 or more"):
            gpu.read("power", **arguments)
    with pytest.raises(TypeError, match="metric, timeout, max_age"):
        gpu.read("power", maxage=1)
