"""The benchmark and the hardware check, run on the simulator. No speed is judged here."""

import json
import os
import re
import sys

import pytest
from support import ROOT, run

NVIDIA_SMI = f"""#!{sys.executable}
# Stands in for nvidia-smi, which uses NVML's private entry points and cannot run on the simulator.
import pynvml as n
n.nvmlInit()
for i in range(n.nvmlDeviceGetCount()):
    h = n.nvmlDeviceGetHandleByIndex(i)
    m = n.nvmlDeviceGetMemoryInfo(h, n.nvmlMemory_v2)
    print(i, n.nvmlDeviceGetUUID(h), n.nvmlDeviceGetName(h), n.nvmlDeviceGetPciInfo(h).busId,
          m.total >> 20, m.used >> 20, n.nvmlDeviceGetTemperature(h, 0), "[N/A]", sep=", ")
"""


def test_benchmark_writes_labelled_results_and_a_chart(tmp_path):
    run(sys.executable, "-m", "benchmarks", "--simulate", "--quick", "--output", tmp_path, cwd=ROOT)
    suites = json.loads((tmp_path / "results.json").read_text())["results"]
    results = [result for suite in suites.values() for result in suite]
    assert all(re.match("simulated|none", result["driver"]) for result in results)
    assert set(suites["probe"][0]["figures"]) == {"gpuprobe", "pynvml", "cuda.bindings"}
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.gpu_sim("mixed")
@pytest.mark.timeout(600)
def test_hardware_check_passes_and_only_reads(gpu_sim, tmp_path):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    report = tmp_path / "report.md"
    command = (sys.executable, ROOT / "tools/hardware_check.py", "--quick", "-o", report)
    try:
        run(*command, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, timeout=600)
    finally:
        text = report.read_text()
        print(text)

    for check in ("pynvml", "nvidia_smi", "torchs_nvml", "libcuda", "fork", "dropin"):
        assert re.search(rf"::test_\w*{check}.* PASSED", text)
    assert "Driver: simulated" in text
    assert "Driver: real" not in text
    reading = re.compile(r"nvml((Device|System)(Get|Is)|Init|Shutdown)")
    assert [name for name in gpu_sim.call_counts() if not reading.match(name)] == []


def test_the_soak_command(gpu_sim):
    output = run(sys.executable, ROOT / "tools/soak.py", "--calls", 500_000).stdout
    assert re.search(r"500,\d{3} calls", output)
