"""The benchmark and the hardware check, run on the simulator. No speed is judged here."""

import json
import os
import re
import sys

import pytest
from support import ROOT, run

from gpuprobe import sim

pytestmark = pytest.mark.slow

NVIDIA_SMI = f"#!{sys.executable}\n{(ROOT / 'tests/project/stand_in_nvidia_smi.py').read_text()}"


def test_benchmark_writes_labelled_results_and_a_chart(tmp_path):
    run(sys.executable, "-m", "benchmarks", "--simulate", "--quick", "--output", tmp_path, cwd=ROOT)
    suites = json.loads((tmp_path / "results.json").read_text())["results"]
    results = [result for suite in suites.values() for result in suite]
    assert all(re.match("simulated|none", result["driver"]) for result in results)
    assert set(suites["probe"][0]["figures"]) == {"gpuprobe", "pynvml", "cuda.bindings"}
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.gpu_sim(sim.Node([sim.GpuSpec("T4", 0.3), sim.GpuSpec("H100", 0.5)]))
def test_hardware_check_passes_and_only_reads(gpu_sim, tmp_path):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    report = tmp_path / "report.md"
    command = (sys.executable, ROOT / "tools/hardware_check.py", "--quick", "-o", report)
    built = str(ROOT / "build/test-{wheel_tag}")  # By tools/test, which saves compiling again.
    try:
        run(*command, env={"SKBUILD_BUILD_DIR": built, "PATH": f"{tmp_path}:{os.environ['PATH']}"})
    finally:
        text = report.read_text()
        print(text)

    for check in (
        "pynvml",
        "nvidia_smi",
        "smis_xml",
        "smi_prints_the_same",
        "dmon",
        "capture",
        "torchs_nvml",
        "libcuda",
        "fork",
        "dropin",
        "claim_keeps",
        "exporter",
    ):
        assert re.search(rf"::test_\w*{check}.* PASSED", text)
    assert len(sim.Node.load(report.with_suffix(".json")).gpus) == 2
    assert text.count("\n## Do") == 3
    assert "| by another process | memory of another GPU |" in text
    assert "Not measured. It needs a libcuda that runs code." in text
    assert "Driver: simulated" in text
    assert "Driver: real" not in text
    reading = re.compile(
        r"nvml((Device|System)(Get|Is)|Init|Shutdown|Gpm(Query|Sample|Metrics)"
        r"|DeviceRegisterEvents|EventSet(Create|Wait|Free))"
    )
    assert [name for name in gpu_sim.call_counts() if not reading.match(name)] == []


def test_the_cuda_job_of_the_hardware_check(gpu_sim, tmp_path):
    """On a libcuda that accepts everything. It shows only that the questions are put."""
    names = re.findall(r'"(cu[A-Z]\w+)"', (ROOT / "tools/cuda_job.py").read_text())
    (tmp_path / "cuda.c").write_text("".join(f"int {name}() {{ return 0; }}" for name in {*names}))
    run("cc", "-shared", "-o", tmp_path / "libcuda.so.1", tmp_path / "cuda.c")
    command = (sys.executable, "-m", "tools.driver_questions", "--quick")
    text = run(*command, cwd=ROOT, env={"LD_LIBRARY_PATH": str(tmp_path)}).stdout
    assert "Not measured" not in text
    assert re.search(r"\| an allocation \| with memory at 1 kHz \| .* \| -?[\d.]+% \|", text)


def test_the_soak_command(gpu_sim):
    output = run(sys.executable, ROOT / "tools/soak.py", "--calls", 500_000).stdout
    assert re.search(r"500,\d{3} calls", output)
