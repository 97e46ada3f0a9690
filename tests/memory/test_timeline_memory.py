"""A timeline's split of the memory and its findings, from end to end, below torch's functions."""

import os
import time

import pytest
from support import GIB, cli, wait_until
from timelines import events_of, job, report

from gpuprobe import Timeline, span

pytestmark = pytest.mark.gpu_sim("single")


@pytest.fixture
def hold(gpu_sim, monkeypatch):
    """Sets what torch and the driver say, in GiB."""
    import torch

    card, stats = gpu_sim.gpus[0], {}

    def hold(tensors, cache=0, outside=1, others=0):
        for key, gib in (("allocated_bytes", tensors), ("reserved_bytes", tensors + cache)):
            stats[key] = {"all": {"current": int(gib * GIB), "peak": int(gib * GIB)}}
        if (sizes := (int((tensors + cache + outside) * GIB), others * GIB)) != stats.get("sizes"):
            stats["sizes"] = sizes
            card.clear_processes()
            card.add_process(os.getpid(), sizes[0])
            if others:
                card.add_process(4_000_000, sizes[1])
            card.memory_used = sum(sizes)

    hold(0)
    monkeypatch.setattr(torch.cuda, "_initialized", True)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 0, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_memoryStats", lambda device: stats, raising=False)
    return hold


def run_out():
    import torch

    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has none.")


@pytest.mark.parametrize("each_step", [0, 0.5])
def test_a_leak_shows_while_the_job_runs(hold, tmp_path, each_step):
    with Timeline(tmp_path) as timeline:
        for step in range(40):
            with span("step"):
                with span("rollout"):
                    hold(10 + each_step * (step + 1))
                    time.sleep(0.01)
                with span("update"):
                    time.sleep(0.01)
        findings = timeline.summary().findings
    assert [each.code for each in findings] == ["memory_leak"] * bool(each_step)
    assert [each["code"] for each in report(tmp_path)["findings"]] == [f.code for f in findings]
    for words in ("for each 'step', left behind in 'rollout'", "the GPU is full in") * len(
        findings
    ):
        assert words in findings[0].message
        assert words in cli("report", tmp_path).stdout


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"tensors": 77}, "tensors"),
        ({"tensors": 50, "cache": 27}, "cache"),
        ({"tensors": 50, "outside": 28}, "outside_torch"),
        ({"tensors": 40, "others": 37}, "other_process"),
    ],
)
def test_the_cause_of_running_out(hold, tmp_path, sizes, cause):
    hold(20)
    with pytest.raises(RuntimeError), Timeline(tmp_path) as timeline, span("step"), span("update"):
        hold(**sizes)
        run_out()
    [finding] = timeline.summary().findings
    assert (finding.code, finding.cause) == ("out_of_memory", cause)
    assert "gpu0 ran out of memory in 'update', asking for 2.0 GiB" in finding.message
    assert ("before the error: pid 4000000" in finding.message) == (cause == "other_process")
    assert report(tmp_path)["findings"] == [finding.to_dict()]


def test_an_error_that_wraps_torchs(hold):
    with pytest.raises(ValueError, match="no"), Timeline() as timeline, span("load"):
        try:
            hold(77), run_out()
        except RuntimeError as error:
            raise ValueError("no") from error
    assert "ran out of memory in 'load'" in timeline.summary().findings[0].message


def test_the_trace_draws_the_split(hold, tmp_path):
    hold(3, cache=2, outside=1, others=7)
    with Timeline() as timeline:
        pass
    last = {each["name"]: each["args"]["value"] for each in events_of(timeline, tmp_path, "C")}
    parts = ("tensors", "cache", "outside_torch", "others")
    assert [last[f"gpu0 {part}"] / GIB for part in parts] == [3, 2, 1, 7]
    assert last["host memory"] > 0


@pytest.mark.parametrize(("used", "codes"), [(62, ["host_memory"]), (30, [])])
def test_a_job_that_is_killed(gpu_sim, tmp_path, used, codes):
    cgroup = f"{os.environ['GPUPROBE_SYSFS']}/fs/cgroup"
    os.makedirs(cgroup, exist_ok=True)
    for name, size in (("max", 64), ("current", used)):
        with open(f"{cgroup}/memory.{name}", "w") as file:
            file.write(str(size << 20))
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/\n")
    code = """
        import os, sys, time, gpuprobe.sim, gpuprobe._memory.host
        gpuprobe._memory.host._PROC = sys.argv[2]
        gpuprobe.sim.current().gpus[0].add_process(os.getpid(), 2**31)
        with gpuprobe.Timeline(sys.argv[1]):
            print(flush=True)
            time.sleep(600)
    """
    with job(code, tmp_path / "runs", tmp_path / "proc"):
        wait_until(lambda: b"gpuprobe_split" in next((tmp_path / "runs").iterdir()).read_bytes())
        assert report(tmp_path / "runs")["findings"] == []
    found = report(tmp_path / "runs")
    assert [each["code"] for each in found["findings"]] == codes
    assert found["processes"][0]["last_memory"]["gpu0"]["outside_torch"] == 2 * GIB
