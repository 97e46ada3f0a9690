"""Claims, windows with health, and the exporter, on the machine's own driver."""

import sys
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import cli, run

import gpuprobe
from gpuprobe.prometheus import Collector
from gpuprobe.prometheus._server import serving


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUPROBE_CLAIMS", str(tmp_path / "claims"))  # Not the host's own queue.
    return max(gpuprobe.devices(), key=gpuprobe.Device.free_memory)


def test_a_claim_keeps_another_process_out(gpu):
    rival = (
        f"import gpuprobe; gpuprobe.claim(free='1B', devices={gpu.uuid!r}, timeout=0).__enter__()"
    )
    with gpuprobe.claim(free="64MiB", devices=gpu, timeout=10) as claimed:
        assert list(claimed) == [gpu]
        assert "claimed by" in run(sys.executable, "-c", rival, status=1).stderr
    run(sys.executable, "-c", rival)


def test_a_claim_for_an_idle_gpu_agrees_with_the_process_list(gpu):
    command = ("-d", gpu.uuid, "--timeout", 0, "--", "printenv", "CUDA_VISIBLE_DEVICES")
    done = cli("run", *command, status=None)
    if not gpu.processes():
        assert (done.returncode, done.stdout.strip()) == (0, gpu.uuid), done.stderr
    elif done.returncode:
        assert "pid" in done.stderr


def test_a_window_can_watch_the_health(gpu):
    with gpuprobe.measure(gpu, health=True) as m:
        pass
    assert (m.errors[gpu], m.stale, m.events) == (None, False, [])
    assert m.to_dict()["devices"][0]["unchecked"] == []


def test_the_exporter_agrees_with_direct_reads(gpu):
    with Collector(gpu) as collector, serving(collector, "127.0.0.1", 0) as port:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        text = opener.open(f"http://127.0.0.1:{port}/metrics").read().decode()
    series = {s.name: s.value for f in text_string_to_metric_families(text) for s in f.samples}
    assert series["gpuprobe_up"] == 1
    assert ("ok", "warning", "failing")[int(series["gpuprobe_health_status"])] == (
        gpuprobe.health(gpu).status
    )
    assert series["DCGM_FI_DEV_FB_TOTAL"] == gpu.memory().total >> 20
    whole = gpu.parent or gpu
    assert series["DCGM_FI_DEV_GPU_TEMP"] == pytest.approx(whole.temperature(), abs=5)
