"""Every metric of the catalog beside nvidia-smi's, and a capture of this machine."""

import json
import math
import os
import re
import shutil

import pytest
from support import FROM_PROCESS_LISTS, cli, run

import gpuprobe
from gpuprobe import CATALOG, sim
from gpuprobe._devices.sysfs import format_cpus
from gpuprobe._health.rules import HEALTH_METRICS, judge

MIB = 1 << 20
# The ids that `nvidia-smi dmon` takes, and the size of the unit that it prints.
PROFILED = {
    "graphics_active": (1, 1),
    "sm_active": (2, 1),
    "sm_occupancy": (3, 1),
    "tensor_active": (5, 1),
    "dram_active": (10, 1),
    "nvlink_rx": (60, MIB),
    "nvlink_tx": (61, MIB),
}
SUMS = {
    "thermal_throttle_time": ("software_thermal_time", "hardware_thermal_time"),
    "retired_pages": ("retired_pages_corrected", "retired_pages_uncorrected"),
}
# How far a value may stray from nvidia-smi's before and after it, by metric or else by unit.
SLACK = {
    "bytes": 256 * MIB,
    "percent": 15,
    "W": 30,
    "°C": 3,
    "MHz": 200,
    "s": 0.01,
    "bytes/s": 200 * MIB,
    "memory_total": MIB,
    "memory_reserved": MIB,
    "power_limit": 0.01,
    "sm_clock_max": 0,
}


@pytest.fixture(autouse=True)
def needs_nvidia_smi():
    if "gpuprobe-sim-" in (shutil.which("nvidia-smi") or "gpuprobe-sim-"):
        pytest.skip("NVIDIA's nvidia-smi is not installed")


def slack(name):
    return SLACK.get(name, SLACK.get(CATALOG[name].unit, 0))


def dumped(tmp_path):
    (tmp_path / "dump.xml").write_text(run("nvidia-smi", "-q", "-x").stdout)
    gpus = [dict(spec.readings) for spec in sim.Node.load(tmp_path / "dump.xml").gpus]
    for readings in gpus:
        for name, parts in SUMS.items():
            is_known = all(isinstance(readings[part], float) for part in parts)
            readings[name] = sum(readings[part] for part in parts) if is_known else None
        for name in ("fabric_state", "fabric_status", "fabric_health", "fabric_summary"):
            readings.setdefault(name, None)
        readings["fabric_summary"] = readings["fabric_summary"] or None
        readings["fabric_health"] = None  # The XML has only some of its bits.
    return gpus


def test_every_metric_matches_nvidia_smis_xml(gpus, tmp_path):
    before, snap, after = dumped(tmp_path), gpuprobe.snapshot(CATALOG, gpus), dumped(tmp_path)
    # The XML has none of these. Other tests here compare energy, GPM and processes.
    absent = {"inforom_corrupt", "power_source", "energy", *PROFILED, *FROM_PROCESS_LISTS}
    absent |= {name for name in CATALOG if name.startswith(("nvlink", "confidential"))}
    assert set(CATALOG) - set(before[0]) == absent
    wrong = []
    for name in set(CATALOG) & set(before[0]):
        for index, ours in enumerate(snap[name]):
            theirs = [each[index][name] for each in (before, after)]
            print(f"GPU {index} {name}: {ours}, nvidia-smi {theirs}")
            if not all(isinstance(value, int | float) for value in theirs):
                # An older nvidia-smi leaves out some that the driver has. N/A is no value at all.
                continue
            if not min(theirs) - slack(name) <= ours <= max(theirs) + slack(name):
                wrong.append((index, name, ours, theirs))
    assert not wrong


def test_topology_matches_nvidia_smi_topo(gpus):
    text = run("nvidia-smi", "topo", "-m").stdout
    topology = gpuprobe.topology(gpus, timeout=60)
    print(text, topology, sep="\n")
    header, *rows = (
        [cell.strip() for cell in re.sub(r"\x1b\[\d+m", "", line).split("\t") if cell]
        for line in text.splitlines()
    )
    theirs = {row[0]: dict(zip(header, row[1:], strict=False)) for row in rows if row}
    for gpu in gpus:
        row = theirs[f"GPU{gpu.nvml_index}"]
        ours = {f"GPU{other.nvml_index}": str(topology.link(gpu, other)) for other in gpus}
        assert ours == {name: row[name] for name in ours}
        if row["CPU Affinity"][:1].isdigit():
            # nvidia-smi names only those in the cpuset.
            in_cpuset = gpu.cpus & os.sched_getaffinity(0)
            assert row["CPU Affinity"] in (format_cpus(gpu.cpus), format_cpus(in_cpuset))
        if row.get("NUMA Affinity", "").isdigit():
            assert gpu.numa_node == int(row["NUMA Affinity"])


def test_gpm_matches_nvidia_smi_dmon(gpus):
    snap = gpuprobe.snapshot(PROFILED, gpus)
    if len(snap.errors) == len(PROFILED) * len(gpus):
        pytest.skip(f"no GPU here gives GPM: {next(iter(snap.errors.values()))}")
    ids = ",".join(str(number) for number, _ in PROFILED.values())
    output = run("nvidia-smi", "dmon", "--gpm-metrics", ids, "--count", "3").stdout
    # The GPM columns come last, and a GPU's last row is the one with two samples behind it.
    rows = {
        int(row[0]): row for row in map(str.split, output.splitlines()) if row and row[0].isdigit()
    }
    for index in range(len(gpus)):
        for (name, (_, unit)), cell in zip(
            PROFILED.items(), rows[index][-len(PROFILED) :], strict=True
        ):
            ours = snap[name][index]
            assert (
                math.isnan(ours) if cell == "-" else abs(ours - float(cell) * unit) <= slack(name)
            ), (name, output)


def test_health_reads_what_nvidia_smi_does(gpus, tmp_path):
    before, done = dumped(tmp_path), cli("health", "--json", status=None)
    devices, after = json.loads(done.stdout)["devices"], dumped(tmp_path)
    for ours, *theirs in zip(devices, before, after, strict=True):
        known = [{n: v for n, v in each.items() if isinstance(v, int | float)} for each in theirs]
        for name in set(HEALTH_METRICS).intersection(*known):
            low, high = sorted(each[name] for each in known)
            assert low - slack(name) <= ours["readings"][name] <= high + slack(name), name
        verdicts = [[finding.code for finding in judge(each)] for each in known]
        assert [finding["code"] for finding in ours["findings"]] in verdicts
    assert done.returncode == any(each["status"] == "failing" for each in devices)


def test_a_capture_loads_and_has_no_uuid(gpus, tmp_path):
    cli("capture", "-o", tmp_path / "machine.json")
    assert len(sim.Node.load(tmp_path / "machine.json").gpus) == len(gpus)
    assert not any(gpu.uuid[4:] in (tmp_path / "machine.json").read_text() for gpu in gpus)


def test_gpuprobe_smi_prints_the_same():
    facts = "index,name,uuid,serial,vbios_version,pci.bus_id,pci.device_id,memory.total"
    modes = "display_mode,persistence_mode,compute_mode,mig.mode.current,ecc.mode.current"
    for flags in (["-L"], [f"--query-gpu={facts},{modes},power.limit", "--format=csv"]):
        theirs = run("nvidia-smi", *flags, status=None)
        if theirs.returncode:
            pytest.skip("this nvidia-smi refuses those flags")
        assert cli("smi", *flags).stdout == theirs.stdout
