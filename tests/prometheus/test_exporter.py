"""The collector and `gpuprobe export`, and a real Prometheus that scrapes them."""

import gc
import json
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import ExitStack, contextmanager, suppress

import prometheus_client
import pytest
from prometheus_client.openmetrics import exposition as openmetrics
from prometheus_client.openmetrics.parser import (
    text_string_to_metric_families as openmetrics_parser,
)
from prometheus_client.parser import text_string_to_metric_families as text_parser
from support import GIB, ROOT, python, unavailable

import gpuprobe
from gpuprobe import sim
from gpuprobe.cli import main
from gpuprobe.prometheus import Collector, _monitor, _series, _sources
from gpuprobe.prometheus._server import as_text

ODD_NAME = 'The "fast" one \\n\né'
USED, XID = "DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_XID_ERRORS"
ENERGY = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"
UP, HEALTH, PEAK = "gpuprobe_up", "gpuprobe_health_status", "gpuprobe_memory_used_peak_bytes"
THREE = sim.Node([sim.GpuSpec("H100", load=0.5)] * 3)

pytestmark = pytest.mark.gpu_sim(THREE)


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(_sources, "_INTERVAL", 0.05)
    monkeypatch.setattr(_sources, "_COSTLY_INTERVAL", 0.15)
    monkeypatch.setattr(_monitor, "_TICK", 0.05)
    monkeypatch.setattr(_monitor, "_TIMEOUT", 1)


def eventually(read, expected):
    """On a busy machine any one scrape may find a value stale."""
    deadline = time.monotonic() + 60
    while (found := read()) != expected:
        assert time.monotonic() < deadline, found
        time.sleep(0.03)


def samples(collector, name=None):
    return [s for family in collector.collect() for s in family.samples if name in (None, s.name)]


def by(collector, name, label="gpu"):
    return {sample.labels.get(label): sample.value for sample in samples(collector, name)}


def names_of(collector, gpu):
    return {sample.name for sample in samples(collector) if sample.labels["gpu"] == gpu}


def fetch(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=60) as response:
        return response.read().decode()


# By metric: what the driver says, the series, and its value.
EXPECTED = {
    "memory_used": (3 * GIB + 2**20 - 1, "DEV_FB_USED", 3072),
    "gpu_util": (61, "DEV_GPU_UTIL", 61),
    "memory_util": (62, "DEV_MEM_COPY_UTIL", 62),
    "encoder_util": (63, "DEV_ENC_UTIL", 63),
    "decoder_util": (64, "DEV_DEC_UTIL", 64),
    "power": (301.5, "DEV_POWER_USAGE", 301.5),
    "power_limit": (650, "DEV_ENFORCED_POWER_LIMIT", 650),
    "temperature": (65, "DEV_GPU_TEMP", 65),
    "memory_temperature": (66, "DEV_MEMORY_TEMP", 66),
    "fan_speed": (67, "DEV_FAN_SPEED", 67),
    "sm_clock": (1500, "DEV_SM_CLOCK", 1500),
    "memory_clock": (2600, "DEV_MEM_CLOCK", 2600),
    "clock_reasons": (0x24, "DEV_CLOCKS_EVENT_REASONS", 0x24),
    "pstate": (2, "DEV_PSTATE", 2),
    "pcie_generation": (4, "DEV_PCIE_LINK_GEN", 4),
    "pcie_width": (8, "DEV_PCIE_LINK_WIDTH", 8),
    "pcie_replays": (11, "DEV_PCIE_REPLAY_COUNTER", 11),
    "ecc_corrected": (12, "DEV_ECC_SBE_VOL_TOTAL", 12),
    "ecc_uncorrected": (13, "DEV_ECC_DBE_VOL_TOTAL", 13),
    "remapped_corrected": (14, "DEV_CORRECTABLE_REMAPPED_ROWS", 14),
    "remapped_uncorrected": (15, "DEV_UNCORRECTABLE_REMAPPED_ROWS", 15),
    "remap_failed": (1, "DEV_ROW_REMAP_FAILURE", 1),
    "nvlink_flit_errors": (11, "DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL", 11),
    "nvlink_data_errors": (12, "DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL", 12),
    "nvlink_replays": (13, "DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL", 13),
    "nvlink_recoveries": (14, "DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL", 14),
    "graphics_active": (91, "PROF_GR_ENGINE_ACTIVE", 0.91),
    "sm_active": (92, "PROF_SM_ACTIVE", 0.92),
    "sm_occupancy": (93, "PROF_SM_OCCUPANCY", 0.93),
    "tensor_active": (94, "PROF_PIPE_TENSOR_ACTIVE", 0.94),
    "dram_active": (95, "PROF_DRAM_ACTIVE", 0.95),
    "pcie_tx": (1 * GIB, "PROF_PCIE_TX_BYTES", 1 * GIB),
    "pcie_rx": (2 * GIB, "PROF_PCIE_RX_BYTES", 2 * GIB),
    "nvlink_tx": (3 * GIB, "PROF_NVLINK_TX_BYTES", 3 * GIB),
    "nvlink_rx": (4 * GIB, "PROF_NVLINK_RX_BYTES", 4 * GIB),
}


def test_names_units_and_labels_are_dcgm_exporters(gpu_sim, visible, monkeypatch):
    visible("2")
    monkeypatch.setenv("NODE_NAME", "node-7")
    for metric, (reading, _, _) in EXPECTED.items():
        setattr(gpu_sim.gpus[2], metric, reading)
    gpu = gpuprobe.device(0)
    memory, joules = gpu.memory(), gpu.energy()
    expected = {f"DCGM_FI_{name}": value for _, name, value in EXPECTED.values()}
    for part in ("free", "reserved", "total"):
        expected[f"DCGM_FI_DEV_FB_{part.upper()}"] = getattr(memory, part) >> 20
    assert {*expected, ENERGY} == {reading.series.name for reading in _series.READINGS.values()}

    with Collector() as collector:
        eventually(
            lambda: {s.name: s.value for s in samples(collector) if s.name in expected},
            pytest.approx(expected),
        )
        eventually(
            lambda: joules <= by(collector, ENERGY).get("2", -1) / 1000 <= gpu.energy(), True
        )
        assert [sample.labels for sample in samples(collector, UP)] == [
            {
                "gpu": "2",
                "UUID": gpu.uuid,
                "pci_bus_id": gpu.pci_bus_id,
                "device": "nvidia2",
                "modelName": gpu.name,
                "Hostname": "node-7",
                "hostname": "node-7",
                "DCGM_FI_DRIVER_VERSION": THREE.driver,
            }
        ]


def test_every_format_parses_and_no_counter_gains_a_suffix(gpu_sim):
    gpu_sim.gpus[0].name = ODD_NAME
    registry = prometheus_client.CollectorRegistry()
    with Collector(0) as collector:
        registry.register(collector)
        eventually(lambda: len(samples(collector, ENERGY)), 1)
        scrape = collector._scrape()
        collector._scrape = lambda: scrape
    texts = {
        prometheus_client.generate_latest(registry): (text_parser, "untyped"),
        openmetrics.generate_latest(registry): (openmetrics_parser, "unknown"),
        as_text(scrape): (text_parser, "counter"),
    }
    for text, (parse, kind) in texts.items():
        assert f"# TYPE {ENERGY} {kind}\n{ENERGY}{{".encode() in text
        assert b"_total" not in text
        families = parse(text.decode())
        assert {s.labels["modelName"] for each in families for s in each.samples} == {ODD_NAME}


def test_a_missing_or_failed_reading_is_left_out(gpu_sim):
    gpu_sim.gpus[0].temperature = None
    with Collector() as collector:
        gpu_sim.gpus[1].fail("nvmlDeviceGetPowerUsage", "TIMEOUT")
        eventually(lambda: [*by(collector, "DCGM_FI_DEV_POWER_USAGE")], ["0", "2"])
        eventually(lambda: [*by(collector, "DCGM_FI_DEV_GPU_TEMP")], ["1", "2"])
        gpu_sim.gpus[2].hang("nvmlGpmSampleGet")
        eventually(lambda: [*by(collector, "DCGM_FI_PROF_SM_ACTIVE")], ["0", "1"])
        eventually(lambda: by(collector, UP), {"0": 1, "1": 1, "2": 1})
        gpu_sim.gpus[2].heal()


def test_the_peak_outlasts_a_spike_and_then_expires(gpu_sim, monkeypatch):
    gpu_sim.gpus[0].memory_used = GIB
    with Collector(0) as collector:
        gpu_sim.gpus[0].memory_used = 70 * GIB
        eventually(lambda: by(collector, PEAK), {"0": 70 * GIB})
        gpu_sim.gpus[0].memory_used = GIB
        eventually(
            lambda: (by(collector, USED), by(collector, PEAK)), ({"0": 1024}, {"0": 70 * GIB})
        )
        monkeypatch.setattr(_sources, "PEAK_SECONDS", 0.2)
        eventually(lambda: by(collector, PEAK), {"0": GIB})


FAULTS = {
    "lost": lambda gpu: setattr(gpu, "lost", True),
    "hung": lambda gpu: gpu.hang(),
    "failing": lambda gpu: gpu.fail(None, "UNKNOWN"),
}


def heal(gpu):
    gpu.heal()
    gpu.lost = False


@pytest.mark.parametrize("at_start", [False, True], ids=["later", "at start"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_sick_gpu_is_down_and_comes_back(gpu_sim, fault, at_start):
    gpu = gpu_sim.gpus[1]
    uuids = [each.uuid for each in gpu_sim.gpus]
    if at_start:
        FAULTS[fault](gpu)
    with Collector(timeout=1 if at_start else 60) as collector:
        FAULTS[fault](gpu)
        eventually(lambda: by(collector, UP), {"0": 1, "1": 0, "2": 1})
        assert [*by(collector, UP, "UUID")][1] == (None if at_start else uuids[1])
        assert names_of(collector, "1") - {"gpuprobe_health_finding"} == {UP, HEALTH}
        eventually(lambda: by(collector, HEALTH), {"0": 0, "1": 2, "2": 0})
        eventually(lambda: [*by(collector, USED)], ["0", "2"])

        heal(gpu)
        eventually(lambda: by(collector, UP, "UUID"), dict.fromkeys(uuids, 1))
        eventually(lambda: by(collector, XID), {"0": 0, "1": 0, "2": 0})
        gpu.raise_xid(31)
        eventually(lambda: by(collector, XID), {"0": 0, "1": 31, "2": 0})
        eventually(lambda: names_of(collector, "1") >= names_of(collector, "0") > {ENERGY}, True)


@pytest.mark.parametrize("named_by", ["uuid", "variable", "ordinal"])
def test_a_chosen_gpu_that_is_lost_at_the_start_comes_back(gpu_sim, visible, named_by):
    gpu, uuid = gpu_sim.gpus[1], gpu_sim.gpus[1].uuid
    gpu.lost = True
    if named_by == "variable":
        visible(uuid)
    with Collector({"uuid": uuid[:12], "variable": None, "ordinal": 1}[named_by]) as collector:
        assert [*by(collector, UP).values()] == [0]
        gpu.lost = False
        eventually(lambda: (by(collector, UP), by(collector, UP, "UUID")), ({"1": 1}, {uuid: 1}))


def test_where_a_sick_gpu_leaves_the_ordinals_unknown_all_are_shown(gpu_sim, visible, caplog):
    visible("2")
    gpu_sim.gpus[1].fail(None, "TIMEOUT")
    with Collector() as collector:
        eventually(lambda: by(collector, UP), {"0": 1, "1": 0, "2": 1})
    assert "Exporting every GPU" in caplog.text


def test_a_gpu_that_sends_no_events_has_no_xid_series(gpu_sim):
    gpu_sim.gpus[1].fail("nvmlDeviceRegisterEvents", "NOT_SUPPORTED")
    with Collector() as collector:
        eventually(lambda: (len(by(collector, USED)), by(collector, XID)), (3, {"0": 0, "2": 0}))


def test_a_driver_that_cannot_list_the_gpus_is_waited_for(gpu_sim, caplog):
    gpu_sim.hang("nvmlInit")
    with Collector(timeout=0.05) as collector:
        assert [(s.name, s.value, [*s.labels]) for s in samples(collector)] == [
            (UP, 0, ["Hostname", "hostname"])
        ]
        assert "keeps trying" in caplog.text
        gpu_sim.heal()
        eventually(lambda: by(collector, UP), {"0": 1, "1": 1, "2": 1})


def test_a_scrape_returns_while_a_hung_call_holds_the_drivers_lock(gpu_sim):
    with Collector() as collector:
        gpu_sim.driver_lock = True
        gpu_sim.gpus[1].hang()
        eventually(lambda: by(collector, UP), {"0": 0, "1": 0, "2": 0})
        gpu_sim.gpus[1].heal()
        eventually(lambda: by(collector, UP), {"0": 1, "1": 1, "2": 1})


def test_health_and_the_xid_that_took_a_gpu_down(gpu_sim):
    gpu_sim.gpus[0].clock_reasons = 0x40
    gpu_sim.gpus[1].ecc_uncorrected = 1
    with Collector() as collector:
        eventually(lambda: by(collector, HEALTH), {"0": 1, "1": 2, "2": 0})
        findings = samples(collector, "gpuprobe_health_finding")
        assert {(s.labels["gpu"], s.labels["severity"]) for s in findings} >= {
            ("0", "warning"),
            ("1", "failing"),
        }
        eventually(lambda: by(collector, XID), {"0": 0, "1": 0, "2": 0})
        gpu_sim.gpus[2].raise_xid(13)
        gpu_sim.gpus[2].raise_xid(79)
        gpu_sim.gpus[2].lost = True
        eventually(lambda: (by(collector, UP)["2"], by(collector, XID).get("2")), (0, 79))
        assert by(collector, XID, "err_code")["79"] == 79


def test_mig_slices_are_shown_under_their_gpu_and_followed_when_they_change(gpu_sim):
    gpu = gpu_sim.gpus[1]
    shared = [sim.SliceSpec(5, compute_instance=n, memory="20GiB") for n in (0, 1)]
    gpu.partition([sim.SliceSpec(3, memory="10GiB", memory_used="1GiB"), *shared])
    gpu.temperature = 71

    def instances(name):
        found = [s for s in samples(collector, name) if s.labels["UUID"] == gpu.uuid]
        return [(s.labels.get("GPU_I_ID"), s.labels.get("GPU_I_PROFILE"), s.value) for s in found]

    with Collector() as collector:
        total = "DCGM_FI_DEV_FB_TOTAL"
        eventually(lambda: instances(total), [("3", "1g.10gb", 10240), ("5", "2g.20gb", 20480)])
        eventually(lambda: [value for *_, value in instances("DCGM_FI_DEV_GPU_TEMP")], [71, 71])
        gpu.partition([sim.SliceSpec(2, memory="40GiB")])
        eventually(lambda: instances(UP), [("2", "3g.40gb", 1)])
        gpu.partition(None)
        eventually(lambda: instances(UP), [(None, None, 1)])


def test_a_registry_knows_every_name_and_a_closed_collector_is_quiet(gpu_sim):
    registry = prometheus_client.CollectorRegistry()
    with Collector() as collector:
        registry.register(collector)
        with pytest.raises(ValueError, match="DCGM_FI_DEV_FAN_SPEED"):  # No GPU here has a fan.
            prometheus_client.Gauge("DCGM_FI_DEV_FAN_SPEED", "Mine", registry=registry)
        assert UP.encode() in prometheus_client.generate_latest(registry)
    collector.close()
    assert prometheus_client.generate_latest(registry) == b""
    eventually(lambda: is_driver_left_alone(gpu_sim), True)


def is_driver_left_alone(machine):
    before = machine.call_counts()
    time.sleep(0.2)
    names = [thread.name for thread in threading.enumerate()]
    return machine.call_counts() == before and "gpuprobe-exporter" not in names


def test_a_forgotten_collector_stops(gpu_sim):
    Collector()
    gc.collect()
    eventually(lambda: is_driver_left_alone(gpu_sim), True)


def test_a_wrong_device_is_refused_and_leaves_nothing_running(gpu_sim):
    with pytest.raises(gpuprobe.DeviceNotFoundError, match="no CUDA device 3"):
        Collector([0, 3])
    eventually(lambda: is_driver_left_alone(gpu_sim), True)


def test_a_forked_child_never_shows_its_parents_values(gpu_sim, forking_beside_threads):
    code = f"""
        import os, sys, time, gpuprobe.sim
        from gpuprobe.prometheus import Collector
        def used():
            while not (found := [f for f in collector.collect() if f.name == "{USED}"]):
                time.sleep(0.02)
            return found[0].samples[0].value
        gpu = gpuprobe.sim.current().gpus[0]
        gpu.memory_used = 1 << 30
        collector = Collector(0)
        print(used(), flush=True)
        if not os.fork():
            gpu.memory_used = 2 << 30
            print(used())
            sys.exit()
        assert os.wait()[1] == 0
        while used() != 2048:
            time.sleep(0.02)
    """
    assert python(code).split() == ["1024.0", "2048.0"]


def test_without_prometheus_client(gpu_sim, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    with pytest.raises(gpuprobe.MissingPackageError, match=r"pip install 'gpuprobe\[prometheus]'"):
        Collector()
    assert main(["export"]) == 1
    assert "gpuprobe[prometheus]" in capsys.readouterr().err


def test_the_manual_lists_every_series():
    page = (ROOT / "docs/prometheus.md").read_text()
    assert [each.name for each in _series.ALL if f"`{each.name}`" not in page] == []


@contextmanager
def server(command, announcement):
    """Gives the process, and what follows the announcement on its standard error."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd="/") as process:
        try:
            found = next(filter(None, (re.search(announcement, line) for line in process.stderr)))
            yield process, found[1]
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.gpu_sim(sim.Node([sim.GpuSpec("H100", load=0.5)] * 4))
def test_a_real_prometheus_scrapes_and_queries_both(gpu_sim, tmp_path):
    if not shutil.which("prometheus"):
        unavailable("Prometheus")
    named, lost, hung, _ = gpu_sim.gpus
    named.name, named.memory_used, named.power = ODD_NAME, 5 * GIB, 250
    uuids = [gpu.uuid for gpu in gpu_sim.gpus]
    lost.lost = True

    with ExitStack() as stack:
        export = [sys.executable, "-m", "gpuprobe", "export", "--listen", "127.0.0.1:0"]
        exporter, address = stack.enter_context(server(export, r"serving http://(\S+)/metrics"))
        registry = prometheus_client.CollectorRegistry()
        registry.register(stack.enter_context(Collector()))
        own, _ = prometheus_client.start_http_server(0, "127.0.0.1", registry)
        stack.enter_context(own)
        stack.callback(own.shutdown)
        hung.hang()
        stack.callback(hung.heal)

        jobs = {"export": address, "own": f"127.0.0.1:{own.server_port}"}
        config = {
            "global": {"scrape_interval": "1s"},
            "scrape_configs": [
                {"job_name": job, "static_configs": [{"targets": [at]}]} for job, at in jobs.items()
            ],
        }
        (tmp_path / "config.yml").write_text(json.dumps(config))
        command = [
            "prometheus",
            f"--config.file={tmp_path}/config.yml",
            f"--storage.tsdb.path={tmp_path}/data",
            "--web.listen-address=127.0.0.1:0",
        ]
        _, api = stack.enter_context(server(command, r'"Listening on".* address=(\S+)'))

        def query(expression, label="gpu"):
            url = f"http://{api}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
            found = {job: {} for job in jobs}
            with suppress(urllib.error.HTTPError):  # It is still starting.
                for row in json.loads(fetch(url))["data"]["result"]:
                    found[row["metric"]["job"]][row["metric"].get(label)] = float(row["value"][1])
            return found

        def expect(expression, values, label="gpu"):
            eventually(lambda: query(expression, label), dict.fromkeys(jobs, values))

        expect(UP, {"0": 1, "1": 0, "2": 0, "3": 1})
        expect("up", {None: 1})
        expect(HEALTH, {"0": 0, "1": 2, "2": 2, "3": 0})
        expect(f"{USED} * 0", {"0": 0, "3": 0})
        expect(f"{USED}{{modelName={json.dumps(ODD_NAME)}}}", {ODD_NAME: 5120}, "modelName")
        expect(f"{ENERGY} > bool 0", {"0": 1, "3": 1})
        metadata = json.loads(fetch(f"http://{api}/api/v1/targets/metadata?metric={ENERGY}"))
        assert {each["target"]["job"]: each["type"] for each in metadata["data"]} == {
            "export": "counter",
            "own": "unknown",
        }

        heal(lost)
        heal(hung)
        expect(UP, dict.fromkeys(uuids, 1), "UUID")
        hung.hang()
        exporter.send_signal(signal.SIGTERM)
        assert (exporter.wait(60), "Traceback" in exporter.stderr.read()) == (0, False)


def test_a_gpu_that_is_exported_alone_is_compared_with_its_peers(gpu_sim):
    with Collector(devices=1) as collector:
        eventually(lambda: by(collector, HEALTH), {"1": 0})
        gpu_sim.gpus[0].hang()
        gpu_sim.gpus[1].nvlinks_up = 0
        eventually(lambda: by(collector, "gpuprobe_health_finding", "code"), {"nvlink_down": 1})
