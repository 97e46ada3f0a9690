"""Dumps from nvidia-smi and captures, as machines in the simulator."""

import codecs
import csv
import ctypes
import io
import json
import math
import os
import re
import socket
import sys
import time
from xml.etree import ElementTree

import pynvml
import pytest
from support import ROOT, SENSED, cli

import gpuprobe
from gpuprobe import CATALOG, sim

MIB = 1 << 20
OWN = ROOT / "tests/cases/dump.xml"
TEXT = OWN.read_text()
REAL = sorted((ROOT.parent / "shared/machines").glob("*.xml"))
EXPECTED = {
    "memory_total": 46068 * MIB,
    "memory_reserved": 580 * MIB,
    "memory_used": 20000 * MIB,
    "memory_free": 25489 * MIB,
    "gpu_util": 97,
    "memory_util": 44,
    "temperature": 83,
    "fan_speed": 41,
    "pstate": 2,
    "power": 291.25,
    "power_instant": 299.5,
    "power_limit": 300,
    "sm_clock": 1605,
    "memory_clock": 7251,
    "sm_clock_max": 1740,
    "clock_reasons": 0x44,
    "power_throttle_time": 2.500001,
    "thermal_throttle_time": 1.5,
    "recovery_action": 1,
    "pcie_generation": 3,
    "pcie_width": 8,
    "pcie_replays": 12,
    "pcie_tx": 350 * 1024,
    "ecc_corrected": 9,
    "ecc_uncorrected": 22,
    "remapped_corrected": 3,
    "remapped_uncorrected": 5,
    "remap_pending": 1,
    "remap_failed": 0,
}


# Than the first stored capture.
LATER = {"pcie_generation_max": 4, "pcie_width_max": 16, "power_average": 291.25}


def thermal(software, hardware):
    """A capture that has only their sum gives it all to the first."""
    return {"software_thermal_time": software, "hardware_thermal_time": hardware}


def values(device):
    snap = gpuprobe.snapshot(SENSED, device)
    return {name: each[0] for name, each in snap.items() if not math.isnan(each[0])}


@pytest.mark.gpu_sim("../cases/dump.xml")
def test_a_dump_gives_its_readings_until_they_are_changed(gpu_sim):
    gpu = gpuprobe.device(0)
    assert values(gpu) == values(gpu) == EXPECTED | LATER | thermal(1, 0.5)
    assert (gpu.name, gpu.uuid[:12]) == ("NVIDIA A40 (simulated)", "GPU-0a0a0a0a")
    assert (gpu.pci_bus_id, gpu.compute_capability) == ("00000000:3B:00.0", (8, 6))
    assert (gpu.processes(), gpuprobe.gpu_count()) == ([(4242, 19990 * MIB)], 2)
    gpu_sim.gpus[0].power, gpu_sim.gpus[0].tensor_active = 100, 60
    assert values(gpu) == EXPECTED | LATER | thermal(1, 0.5) | {"power": 100, "tensor_active": 60}


@pytest.mark.gpu_sim(OWN)
def test_what_a_dump_lacks_is_not_supported_and_its_errors_are_kept():
    errors = gpuprobe.snapshot(SENSED, 1).errors
    codes = {name: error.code for (name, _), error in errors.items()}
    assert codes == dict.fromkeys(SENSED, 3) | {"temperature": 999, "repair_pending": 13}
    assert gpuprobe.device(1).pci_bus_id == "00000000:AF:00.0"


@pytest.mark.gpu_sim(OWN)
def test_the_real_pynvml_sees_the_dump():
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByPciBusId("0000:3b:00.0")
    assert pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2).free == 25489 * MIB
    assert pynvml.nvmlDeviceGetPowerUsage(handle) == 291250
    assert pynvml.nvmlDeviceGetRemappedRows(handle) == (3, 5, 1, 0)
    assert pynvml.nvmlDeviceGetMinorNumber(handle) == 3
    assert pynvml.nvmlSystemGetCudaDriverVersion() == 12090
    assert [each.pid for each in pynvml.nvmlDeviceGetGraphicsRunningProcesses(handle)] == [4242]
    with pytest.raises(pynvml.NVMLError_NotSupported):
        pynvml.nvmlDeviceGetEncoderUtilization(handle)
    pynvml.nvmlShutdown()


SAVED = {
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "notepad": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "cmd.exe": lambda text: text.encode("cp1252"),
    "pasted": lambda text: f"me@node:~$ nvidia-smi -q -x\n{text}me@node:~$ ".encode(),
    "from a web page": lambda text: ("```xml\n" + text.replace("\t", "\xa0 ") + "```").encode(),
    "looped": lambda text: (text + text.replace("97 %", "1 %")).encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_however_it_was_saved(how, tmp_path):
    (tmp_path / "dump.xml").write_bytes(SAVED[how](TEXT))
    assert sim.Node.load(tmp_path / "dump.xml") == sim.Node.load(OWN)


def test_a_dump_that_is_written_by_hand_may_lack_any_element(tmp_path):
    for tag in sorted(set(re.findall(r"<(\w+)>", TEXT)) - {"nvidia_smi_log"}):
        (tmp_path / "a.xml").write_text(re.sub(f"(?s)<{tag}>.*?</{tag}>", "", TEXT))
        with sim.Simulation(tmp_path / "a.xml"):
            snap = gpuprobe.snapshot(
                ["sm_clock", "memory_total", "fan_speed"], gpuprobe.physical_devices()
            )
        for name, (value, _) in snap.items():
            assert math.isnan(value) or value == pytest.approx(EXPECTED[name], rel=0.001), tag
    (tmp_path / "a.xml").write_text("<nvidia_smi_log><gpu/><gpu/></nvidia_smi_log>")
    assert cli("--node", tmp_path / "a.xml").stdout.count("(simulated)") == 2


def test_no_dtd_is_fetched(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.dtd"
        (tmp_path / "dump.xml").write_text(TEXT.replace("nvsmi_device_v12.dtd", url))
        assert sim.Node.load(tmp_path / "dump.xml") == sim.Node.load(OWN)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("time_s,power\n", "neither"),
        ("<html></html>", "neither"),
        ("| NVIDIA-SMI 580.95.05 |", r"only its full report \(-q\)"),
        (TEXT[:2000], "cut short"),
        (TEXT.replace("</pci>", "</pcie>"), "line 24 is where its XML is broken"),
        (TEXT.replace("83 C", "181 F"), "line 54 holds '181 F' for <temperature/gpu_temp>"),
        ("<nvidia_smi_log></nvidia_smi_log>", "no <gpu>"),
        ('<!DOCTYPE a [<!ENTITY e "x">]><nvidia_smi_log>&e;</nvidia_smi_log>', "undefined entity"),
        (f"<nvidia_smi_log>{'<gpu/>' * 129}</nvidia_smi_log>", "128 GPUs"),
        ('{"driver": "580"}', "no capture"),
        ('{"format": "gpuprobe-capture", "version": 3}', "version 3.*Upgrade"),
        ('{"format": "gpuprobe-capture", "version": 1}', "damaged"),
        ('{"format": ', "JSON is broken"),
    ],
    ids=lambda value: value[:20],
)
def test_anything_else_is_refused_with_its_cause(text, cause, tmp_path):
    (tmp_path / "a").write_text(text)
    with pytest.raises(ValueError, match=f"Cannot load .*{cause}"):
        sim.Node.load(tmp_path / "a")


def test_what_is_no_file_of_a_fit_size(tmp_path):
    for path, cause in (
        ("/dev/zero", "over 50 MB"),
        (tmp_path, "directory"),
        ("a.xml", "no node or"),
    ):
        error = cli("sim", path, "--", "true", status=2, cwd=tmp_path).stderr
        assert (cause in error, "Traceback" in error) == (True, False)


def captured(node, tmp_path):
    cli("capture", "-o", tmp_path / "machine.json", "--node", node)
    return tmp_path / "machine.json"


def everything(node):
    """All that can be read of a machine, less what a capture leaves out and the energy counter."""
    with sim.Simulation(node) as machine:
        report = json.loads(cli("--json").stdout)
        devices = [gpuprobe.device(row["uuid"]) for row in report["devices"]]
        snap = gpuprobe.snapshot([name for name in CATALOG if name != "energy"], devices)
        library = ctypes.CDLL(str(machine.library))
        symbols = {name for name in vars(pynvml) if hasattr(library, name)}
    facts = "cuda_ordinal nvml_index name pci_bus_id compute_capability unified_memory".split()  # noqa: SIM905
    rows = [
        [row[fact] for fact in facts]
        + [(p["pid"], p["used_memory"]) for p in row["processes"] or ()]
        for row in report["devices"]
    ]
    is_hosts = any(snap.unified_memory)
    readings = {n: str(v.tolist()) for n, v in snap.items() if not (is_hosts and "memory" in n)}
    codes = {cell: type(error) for cell, error in snap.errors.items()}
    return report["driver"], report["cuda"], rows, readings, codes, symbols


@pytest.mark.slow
@pytest.mark.parametrize("node", [OWN, "h100", "mig", "unified", "old-driver", "driver-535"])
def test_a_capture_gives_the_same_machine(node, tmp_path):
    assert everything(captured(node, tmp_path)) == everything(node)


def test_a_capture_leaves_out_what_is_private_and_only_reads(tmp_path):
    with sim.Simulation(OWN) as machine:
        cli("capture", "-o", tmp_path / "a.json")
        text, asked = (tmp_path / "a.json").read_text(), machine.call_counts()
    assert not re.search(rf"0a0a0a0a|1234567890123|secret|\b{socket.gethostname()}\b|/", text)
    assert all(re.match("nvml((Device|System)Get|Init|Shutdown|GpmQuery)", name) for name in asked)
    assert "--force" in cli("capture", "-o", tmp_path / "a.json", "--simulate", status=1).stderr


def test_a_capture_keeps_the_kind_of_each_process_and_no_word_of_it(gpu_sim, tmp_path):
    gpu = gpu_sim.gpus[7]
    gpu.add_process(5_000_101, "1MiB", "/usr/lib/xorg/Xorg -auth /home/zoe/cookie", graphics=True)
    gpu.add_process(5_000_102, "1MiB", "/opt/zoe/nvidia-cuda-mps-server")
    gpu.add_process(5_000_103, "1MiB", "train --api-key hunter2", mps=True)
    gpu.add_process(os.getpid(), "1MiB")
    cli("capture", "-o", tmp_path / "a.json")
    assert not re.search(r"zoe|hunter|Xorg|api-key|python|/", (tmp_path / "a.json").read_text())
    with sim.Simulation(tmp_path / "a.json"):
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByIndex(7)
        lists = [
            [each.pid for each in getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses")(handle)]
            for kind in ("Graphics", "Compute", "MPSCompute")
        ]
        pynvml.nvmlShutdown()
        assert lists == [[5_000_101], [5_000_102, os.getpid()], [5_000_103]]
        assert gpuprobe.device(7).read("other_processes") == 1  # The client alone.


def test_a_capture_leaves_out_a_network_cards_address(tmp_path):
    wiring = sim.Wiring(cpus=[0], numa_nodes=[0], nic="enx0a1b2c3d4e5f")
    with sim.Simulation(sim.Node(["H100"], wiring=[wiring])):
        [gpu] = json.loads(cli("capture", "-o", "-").stdout)["gpus"]
    assert gpu["wiring"]["nic"] == "enx000000000000"


def test_a_captures_latencies_are_measured_and_replayed_on_request(tmp_path):
    with sim.Simulation("single", latencies={"nvmlDeviceGetPowerUsage": 0.02, "nvmlInit": 0.03}):
        cli("capture", "-o", tmp_path / "a.json")
    node = sim.Node.load(tmp_path / "a.json")
    assert node.latencies["nvmlDeviceGetPowerUsage"] >= 0.02 > node.latencies["nvmlDeviceGetUUID"]
    assert node.latencies["nvmlInit_v2"] >= 0.03
    with sim.Simulation(node, latencies=node.latencies):
        gpu, began = gpuprobe.device(0), time.monotonic()
        gpu.power()
        assert time.monotonic() - began >= 0.02
    code = "import timeit, gpuprobe; print(min(timeit.repeat(gpuprobe.device(0).power, number=1)))"
    for flags in ([], ["--captured-latencies"]):
        seconds = cli("sim", tmp_path / "a.json", *flags, "--", sys.executable, "-c", code).stdout
        assert (float(seconds) >= 0.02) == bool(flags)


@pytest.mark.slow
def test_a_capture_keeps_a_lost_and_a_hung_gpu(gpu_sim, tmp_path):
    gpu_sim.gpus[1].lost = True
    gpu_sim.gpus[2].hang()
    assert "NVML GPU 2" in cli("capture", "-o", tmp_path / "a.json", "--timeout", "3").stderr
    with sim.Simulation(tmp_path / "a.json"):
        errors = gpuprobe.snapshot("power", timeout=2).errors
    assert {cell: type(error) for cell, error in errors.items()} == {
        ("power", 1): gpuprobe.GpuLostError,
        ("power", 2): gpuprobe.DriverTimeoutError,
    }


@pytest.mark.gpu_sim("../cases/capture-v1.json")
def test_the_stored_format():
    """Every later release must load this file, unchanged."""
    assert values(0) == EXPECTED | thermal(1.5, 0)


def test_the_stored_format_of_version_2():
    """It has no counts, and its processes have no kind."""
    path = OWN.with_name("capture-v2.json")
    stored = json.loads(path.read_text())["gpus"]
    with sim.Simulation(path):
        again = json.loads(cli("capture", "-o", "-").stdout)["gpus"]
    for old, new in zip(stored, again, strict=True):
        assert new["processes"] == [each | {"kind": "compute"} for each in old["processes"]]
        assert new["wiring"] == old["wiring"]
        assert old["facts"].items() <= new["facts"].items()
        del old["metrics"]["energy"]  # It counts on.
        assert old["metrics"].items() <= new["metrics"].items()


# Where nvidia-smi puts each figure, written apart from the loader's table, and its unit.
PLACES = {
    **{f"memory_{n}": (f"fb_memory_usage/{n}", MIB) for n in ("total", "used", "free", "reserved")},
    **{f"{n}_util": (f"utilization/{n}_util", 1) for n in ("gpu", "memory", "encoder", "decoder")},
    "temperature": ("temperature/gpu_temp", 1),
    "memory_temperature": ("temperature/memory_temp", 1),
    "fan_speed": ("fan_speed", 1),
    "pstate": ("performance_state", 1),
    "sm_clock": ("clocks/sm_clock", 1),
    "memory_clock": ("clocks/mem_clock", 1),
    "sm_clock_max": ("max_clocks/sm_clock", 1),
    "power": ("*/power_draw|gpu_power_readings/average_power_draw|*/instant_power_draw", 1),
    "power_instant": ("gpu_power_readings/instant_power_draw", 1),
    "power_limit": ("*/enforced_power_limit|gpu_power_readings/current_power_limit", 1),
    "pcie_generation": (".//current_link_gen", 1),
    "pcie_width": (".//current_link_width", 1),
    "pcie_replays": ("pci/replay_counter", 1),
    "pcie_tx": ("pci/tx_util", 1024),
    "pcie_rx": ("pci/rx_util", 1024),
    "power_throttle_time": (".//clocks_event_reasons_counters_sw_power_cap", 1e-6),
    "ecc_corrected": ("ecc_errors/volatile/dram_correctable", 1),
    "remapped_corrected": (".//remapped_row_corr", 1),
}


def printed(gpu, name):
    paths, unit = PLACES[name]
    numbers = (re.search(r"[\d.]+", gpu.findtext(path, "")) for path in paths.split("|"))
    return next((pytest.approx(float(number[0]) * unit) for number in numbers if number), None)


@pytest.mark.slow
@pytest.mark.skipif(not REAL, reason="needs the dumps of real machines, which are not ours to ship")
@pytest.mark.parametrize("through_capture", [False, True])
@pytest.mark.parametrize("dump", REAL, ids=lambda path: path.stem)
def test_real_machines_give_what_nvidia_smi_gave(dump, through_capture, tmp_path):
    gpus = ElementTree.parse(dump).findall("gpu")
    expected = [{name: printed(gpu, name) for name in PLACES} for gpu in gpus]
    with sim.Simulation(captured(dump, tmp_path) if through_capture else dump):
        devices = gpuprobe.physical_devices()
        assert [
            {name: read.get(name) for name in PLACES} for read in map(values, devices)
        ] == expected
        uuids = ",".join(gpu.uuid for gpu in devices)
        rows = csv.DictReader(io.StringIO(cli("query", ",".join(PLACES), "-d", uuids).stdout))
        assert [{n: float(c) if c else None for n, c in row.items()} for row in rows] == expected
        table, report = cli().stdout, json.loads(cli("--json").stdout)["devices"]
    assert not any(row["problem"] for row in report)
    assert len(report) == len(gpus) + sum(len(gpu.findall(".//mig_device")) for gpu in gpus)
    for gpu, row in zip(gpus, (row for row in report if not row["parent"]), strict=True):
        assert row["name"] == f"{gpu.findtext('product_name')} (simulated)"
        assert row["pci_bus_id"] == gpu.get("id")
        assert [each["pid"] for each in sorted(row["processes"], key=lambda each: each["pid"])] == [
            int(pid.text) for pid in gpu.findall("processes/*/pid")
        ]
        assert re.search(rf"/{row['power_limit']:.0f} W +{row['sm_clock']} ", table)


H100 = ROOT / "tests/cases/h100-580.json"


@pytest.mark.gpu_sim(H100)
def test_a_real_h100s_capture_replays():
    [captured] = json.loads(H100.read_text())["gpus"]
    kept = {
        name: v for name, v in captured["metrics"].items() if name in SENSED and name != "energy"
    }
    expected = {name: v for name, v in kept.items() if not isinstance(v, dict)}
    expected |= thermal(expected["thermal_throttle_time"], 0)
    replayed = values(0)
    assert replayed.pop("energy") >= captured["metrics"]["energy"]
    assert replayed == pytest.approx(expected, abs=1e-3, rel=0.1)
    assert replayed["memory_free"] == expected["memory_free"]


def test_the_measured_latencies_are_that_captures():
    captured = {re.sub(r"_v\d$", "", f): s for f, s in sim.Node.load(H100).latencies.items()}
    assert {f: captured[f] for f in sim.MEASURED_LATENCIES} == pytest.approx(
        sim.MEASURED_LATENCIES, rel=0.05
    )


def test_a_capture_can_go_to_standard_output(tmp_path):
    done = cli("capture", "-o", "-", "--node", "single", cwd=tmp_path)
    assert (len(json.loads(done.stdout)["gpus"]), [*tmp_path.iterdir()]) == (1, [])
