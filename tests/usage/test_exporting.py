"""Measurements and histories as JSON, as scalars for TensorBoard, and as DataFrames."""

import json
import pickle

import numpy as np
import pytest
from support import GIB, ROOT, more_samples, python

import gpuprobe
from gpuprobe import Sampler, measure


@pytest.fixture
def m(gpu_sim, visible):
    visible("6,3")
    gpuprobe.devices()
    gpu_sim.gpus[6].lost = True
    card = gpu_sim.gpus[3]
    card.memory_used, card.power = GIB, 250
    with measure(metrics=["sm_clock", "pcie_replays", "fan_speed"], health=True) as m:
        card.memory_used, card.pcie_replays = 5 * GIB, 4
        card.raise_xid(31)
    return m


def test_to_dict_is_strict_json(gpu_sim, m):
    data = json.loads(json.dumps(m.to_dict(), allow_nan=False))
    assert data == m.to_dict()
    assert pickle.loads(pickle.dumps(m)).to_dict()["devices"][1] == data["devices"][1]
    lost, good = data["devices"]
    assert (data["seconds"], [event["xid"] for event in data["events"]]) == (m.seconds, [31])
    assert (good["cuda_ordinal"], good["nvml_index"], good["uuid"]) == (1, 3, gpu_sim.gpus[3].uuid)
    assert (good["peak_memory"], good["memory_change"], good["peak_power"]) == (
        5 * GIB,
        4 * GIB,
        250,
    )
    assert (good["energy"], good["throttled"], good["error"]) == (m.energy[1], 0, None)
    assert good["metrics"]["pcie_replays"]["change"] == 4
    assert good["metrics"]["fan_speed"] == {"mean": None, "peak": None, "change": None}
    assert (lost["nvml_index"], lost["energy"], lost["energy_source"]) == (6, None, None)
    assert "lost" in lost["error"]


def test_scalars_reach_tensorboard(m, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    scalars = m.scalars()
    assert {type(value) for value in scalars.values()} == {float}
    assert {key.partition("/")[0] for key in scalars} == {"seconds", "too_short", "gpu3"}
    assert (scalars["gpu3/peak_memory"], scalars["gpu3/pcie_replays_change"]) == (5 * GIB, 4)
    assert not any("fan_speed" in key for key in scalars if key.startswith("gpu3"))
    with SummaryWriter(tmp_path) as writer:
        for key, value in scalars.items():
            writer.add_scalar(key, value, 7)
    log = EventAccumulator(str(tmp_path)).Reload()
    read = {tag: log.Scalars(tag)[0].value for tag in log.Tags()["scalars"]}
    assert read == pytest.approx(scalars)


def test_the_table_has_nvidia_smis_number(m):
    header, *rows = str(m).splitlines()[1:4]
    assert [line.split()[-1] for line in (header, *rows)] == ["NVML", "6", "3"]


@pytest.mark.gpu_sim("mig")
def test_the_slices_of_a_gpu_keep_apart(gpu_sim):
    gpu_sim.gpus[1].slices[1].memory_used = GIB
    with measure() as m:
        pass
    peaks = {key: value for key, value in m.scalars().items() if key.endswith("peak_memory")}
    assert list(peaks) == [f"gpu1/{gpu.uuid[:12]}/peak_memory" for gpu in m.devices]
    assert list(peaks.values()) == [0, GIB]


def test_to_pandas(gpu_sim, visible):
    visible("6,3")
    hidden = gpu_sim.gpus[0]
    with Sampler(["power", "fan_speed"], 0.001, devices=[1, hidden.uuid]) as sampler:
        more_samples(sampler, 3)
    history = sampler.history()
    for frame in (history.to_pandas(), pickle.loads(pickle.dumps(history)).to_pandas()):
        assert list(frame) == ["time", "cuda_ordinal", "nvml_index", "uuid", "power", "fan_speed"]
        assert frame.time.tolist() == np.repeat(history["time"], 2).tolist()
        assert frame.groupby("nvml_index").power.max().to_dict() == {
            0: hidden.power,
            3: gpu_sim.gpus[3].power,
        }
        assert frame.cuda_ordinal.fillna(-1).tolist()[:4] == [1, -1, 1, -1]
        assert frame.fan_speed.isna().all()
    assert sampler.history(new=True).to_pandas().shape == (0, 6)


def test_released_pickles_can_be_exported():
    stored = pickle.loads((ROOT / "tests/cases/released/results-5.pickle").read_bytes())
    measurements = [each for each in stored.values() if isinstance(each, gpuprobe.Measurement)]
    [history, *_] = [each for each in stored.values() if isinstance(each, gpuprobe.History)]
    assert measurements
    for m in measurements:
        json.dumps([m.to_dict(), m.scalars()], allow_nan=False)
    assert history.to_pandas().nvml_index.isna().all()


def test_pandas_stays_optional(gpu_sim):
    code = """
        import sys, gpuprobe
        sys.modules["pandas"] = None
        try:
            gpuprobe.Sampler().history().to_pandas()
        except gpuprobe.MissingPackageError as error:
            print(error)
    """
    assert python(code) == "to_pandas needs pandas: pip install 'gpuprobe[plot]'"
