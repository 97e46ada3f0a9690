"""What programs and files made with a release rely on. Nothing here may be loosened."""

import json
import pickle
import re

import pytest
from released import observe
from support import ROOT, cli, python

import gpuprobe

CASES = ROOT / "tests/cases/released"
METRICS = (
    *("memory_used", "memory_free", "memory_total", "gpu_util", "memory_util"),
    *("power", "energy", "temperature", "sm_clock", "memory_clock"),
)
each_release = pytest.mark.parametrize(
    "folder", [CASES, CASES / "9db1d55", CASES / "b6a21a9"], ids=["12028f6", "9db1d55", "b6a21a9"]
)


def test_the_default_metrics(gpu_sim):
    assert gpuprobe.METRICS == gpuprobe.snapshot().metrics == gpuprobe.Sampler().metrics == METRICS
    intervals = [0.01, 0.01, 1, 0.1, 0.1, 0.1, 0.1, 1, 0.1, 0.1]
    assert gpuprobe.Sampler().intervals == dict(zip(METRICS, intervals, strict=True))


def test_tuples_keep_their_shape(gpu_sim):
    gpu, card = gpuprobe.device(0), gpu_sim.gpus[0]
    assert gpu.utilization() == (card.gpu_util, card.memory_util)
    assert gpu.clocks() == (card.sm_clock, card.memory_clock)
    assert gpu.processes() == [(5_000_000, card.memory_used - (1 << 20))]


def test_json_keys_and_types(gpu_sim):
    report = json.loads(cli("--json").stdout)
    assert list(report) == ["driver", "cuda", "devices"]
    types = {
        **dict.fromkeys(("cuda_ordinal", "nvml_index", *METRICS), int),
        **dict.fromkeys(("power", "energy"), float),
        **dict.fromkeys(("uuid", "name", "pci_bus_id"), str),
        **dict.fromkeys(("compute_capability", "processes"), list),
        **dict.fromkeys(("parent", "problem"), type(None)),
        "unified_memory": bool,
        "errors": dict,
    }
    row = report["devices"][0]
    assert {key: type(row[key]) for key in types} == types
    assert list(row["processes"][0])[:3] == ["pid", "name", "used_memory"]


def test_the_recordings_columns(gpu_sim, tmp_path):
    cli("record", "-o", tmp_path / "run.csv", "--", "true")
    released = (ROOT / "tests/cases/recording-v1.csv").read_text().splitlines()[0]
    assert re.match(f"{released}[,\n]", (tmp_path / "run.csv").read_text())


@pytest.mark.parametrize("protocol", [2, 5])
@each_release
def test_pickles_open_whole_and_can_be_stored_again(folder, protocol):
    seen = json.loads((folder / "results.json").read_text())["results"]
    results = pickle.loads((folder / f"results-{protocol}.pickle").read_bytes())
    assert observe(results) == seen
    assert observe(pickle.loads(pickle.dumps(results))) == seen


def test_a_pickle_keeps_its_doubts():
    m, doubts, warnings = pickle.loads((CASES / "b6a21a9/results-5.pickle").read_bytes())["doubts"]
    assert ([*map(len, m.doubts)], [*map(len, m.warnings)]) == (doubts, warnings)
    assert all(doubts)


def test_a_later_releases_pickle_says_to_upgrade(gpu_sim, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("gpuprobe._pickling.VERSION", 99)
        stored = pickle.dumps(gpuprobe.snapshot())
    with pytest.raises(gpuprobe.GpuProbeError, match=r"version 99.*Upgrade gpuprobe"):
        pickle.loads(stored)


def test_a_pickle_opens_before_gpuprobe_is_imported_and_its_device_reads(gpu_sim):
    code = f"import pickle; r = pickle.load(open({str(CASES / 'results-5.pickle')!r}, 'rb'))"
    assert python(f"{code}; print(r['device'].power())") == str(gpu_sim.gpus[1].power)
