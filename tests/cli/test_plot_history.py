"""`History.plot`, which draws with the code of `gpuprobe plot`."""

import gc
import pickle
import sys
import weakref

import numpy as np
import pytest
from support import ROOT, more_samples

import gpuprobe


def test_a_panel_for_each_metric_and_a_line_for_each_device(gpu_sim):
    gpu_sim.gpus[3].memory_used, gpu_sim.gpus[3].name = "2GiB", "$\\nothing$ 名"
    with gpuprobe.Sampler(["energy", "memory_used"], 0.01, devices=[0, 3]) as sampler:
        more_samples(sampler)
    history = sampler.history()
    figure = history.plot()
    assert [axes.get_ylabel() for axes in figure.axes] == ["Memory used (GiB)", "energy\n(J)"]
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "cuda:0 H100 80GB HBM3 (simulated)",
        "cuda:3 $\\nothing$ 名",
    ]
    times, values = figure.axes[0].lines[1].get_data()
    assert {*values[~np.isnan(values)]} == {2}
    assert (times[0], times[-1]) == (0, history["time"][-1] - history["time"][0])
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_history_that_does_not_know_its_devices():
    stored = pickle.loads((ROOT / "tests/cases/released/results-5.pickle").read_bytes())
    [history] = (each for each in stored.values() if isinstance(each, gpuprobe.History))
    assert history.plot().legends[0].texts[0].get_text() == "column 0"


def test_nothing_keeps_a_figure(gpu_sim):
    with gpuprobe.Sampler("power", devices=0) as sampler:
        figure = weakref.ref(sampler.history().plot())
    gc.collect()
    assert figure() is None


def test_what_cannot_be_drawn(gpu_sim, monkeypatch):
    sampler = gpuprobe.Sampler("fan_speed", devices=0)
    with pytest.raises(gpuprobe.GpuProbeError, match="has no samples"):
        sampler.history().plot()
    with sampler, pytest.raises(gpuprobe.GpuProbeError, match="no value to draw"):
        sampler.history().plot()
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(gpuprobe.MissingPackageError, match=r"gpuprobe\[plot\]"):
        sampler.history().plot()
