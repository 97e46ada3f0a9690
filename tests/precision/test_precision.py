"""The presets, on real FSDP."""

import json
import pickle
from pathlib import Path

import pytest
import torch

import gpuprobe
from gpuprobe import precision, sim
from gpuprobe.precision import MixedPrecisionSettings, PyTorchDtypes

HALF, BRAIN, FULL = "float16", "bfloat16", "float32"
PRESETS = {
    "FP_16": ("fpSixteen", HALF, HALF, HALF),
    "BF_16": ("bfSixteen", BRAIN, BRAIN, BRAIN),
    "BF_16_WORKING": ("bfSixteen_working", FULL, BRAIN, BRAIN),
    "MIXED_PRECISION_MEGATRON": ("megatron_strategy", BRAIN, FULL, FULL),
    "FP_32": ("fpThirtytwo", FULL, FULL, FULL),
    "NO_MIXED_PRECISION": ("no_mixed_precision", FULL, FULL, FULL),
}
CARDS = {
    **sim.CARDS,
    "GTX 1660": sim.Card("NVIDIA GeForce GTX 1660", "6GiB", (7, 5), 120, speed=40),
    "T1000": sim.Card("NVIDIA T1000", "4GiB", (7, 5), 50, speed=20),
}


def pretend_build(monkeypatch, cuda, nccl):
    """A CPU build has to be told that it is a CUDA build. Starting CUDA on it would raise."""
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)
    monkeypatch.setattr(torch.cuda.nccl, "version", lambda: nccl)


@pytest.mark.slow
def test_real_steps_under_fsdp_and_fsdp2(torchrun):
    found = json.loads(torchrun(2, Path(__file__).with_name("fsdp_step.py")).stdout)
    assert found["dtypes"] == {
        name: [dtypes, [*dtypes[:2], FULL]] for name, (_, *dtypes) in PRESETS.items()
    }
    assert found["ranks that skip"] == {
        "FSDP": [True, True],
        "FSDP2": [True, True],
        "FSDP with the plain scaler": [True, False],
    }
    assert found["output_dtype"] == "torch.float32"


@pytest.mark.parametrize("name", PRESETS)
def test_every_way_to_a_preset(name):
    member, other_name = MixedPrecisionSettings[name], PRESETS[name][0]
    assert getattr(precision, other_name) is member.value
    for key in (name, name.lower(), other_name, member, member.value):
        assert MixedPrecisionSettings(key) is member
    assert pickle.loads(pickle.dumps(member)) is member
    assert member.needs_grad_scaler is (name == "FP_16")


def test_spellings_and_mistakes():
    assert MixedPrecisionSettings.NO_MIXED_PRECISION.value is None
    assert MixedPrecisionSettings.MIXED_PRECISION_MEGATRON.value.buffer_dtype is None
    for kind in (PyTorchDtypes, MixedPrecisionSettings):
        for key in (
            "bf16",
            "bfloat16",
            "torch.bfloat16",
            "BF-16",
            torch.bfloat16,
            PyTorchDtypes.BF_16,
        ):
            assert kind(key) is kind.BF_16
        assert (kind("half"), kind("float32")) == (kind.FP_16, kind.FP_32)
        for key in ("int4", 8, -16, 16.5, True, torch.int8, []):
            with pytest.raises(ValueError, match=r"Choose from: FP_16, .*BF_16"):
                kind(key)


@pytest.mark.parametrize(
    ("cards", "cuda", "nccl", "expected"),
    [
        (["H100"], "13.0", (2, 10, 0), "MIXED_PRECISION_MEGATRON"),
        (["A100"], "13.0", (2, 9, 9), "FP_16"),
        (["A100", "T4"], "13.0", (2, 27, 0), "FP_16"),
        (["V100"], "12.4", (2, 27, 0), "FP_16"),
        (["GTX 1080 Ti"], "12.4", (2, 27, 0), "NO_MIXED_PRECISION"),
        (["GTX 1660"], "13.0", (2, 27, 0), "NO_MIXED_PRECISION"),
        (["A100", "T1000"], "13.0", (2, 27, 0), "NO_MIXED_PRECISION"),
        (["GTX 1660", "T4"], "13.0", (2, 27, 0), "NO_MIXED_PRECISION"),
        (["H100", "A100"], "13.0", (2, 27, 0), "MIXED_PRECISION_MEGATRON"),
        ([], "13.0", (2, 27, 0), "NO_MIXED_PRECISION"),
        (["H100"], None, (2, 27, 0), "NO_MIXED_PRECISION"),
    ],
)
def test_support_and_advice(monkeypatch, cards, cuda, nccl, expected):
    pretend_build(monkeypatch, cuda, nccl)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with sim.Simulation(sim.Node([sim.GpuSpec(CARDS[card]) for card in cards])):
        assert precision.has_bfloat_support() is ("MEGATRON" in expected)
        assert precision.recommend_precision().name == expected


def test_a_hidden_card_does_not_count(monkeypatch):
    pretend_build(monkeypatch, "13.0", (2, 27, 0))
    with sim.Simulation(sim.Node([sim.GpuSpec(CARDS["T1000"]), sim.GpuSpec("A100")])):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpuprobe.physical_devices()[1].uuid)
        assert precision.recommend_precision().name == "MIXED_PRECISION_MEGATRON"


@pytest.mark.parametrize("has_bf16", [True, False])
@pytest.mark.parametrize("vendor", ["cuda", "xpu"], ids=["ROCm", "Intel"])
def test_another_vendors_torch_answers_for_itself(monkeypatch, vendor, has_bf16):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.version, "hip", "6.4" if vendor == "cuda" else None)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device(vendor))
    monkeypatch.setattr(getattr(torch, vendor), "is_available", lambda: True)
    monkeypatch.setattr(getattr(torch, vendor), "is_bf16_supported", lambda: has_bf16)
    assert precision.has_bfloat_support() is has_bf16
    without = "FP_16" if vendor == "cuda" else "NO_MIXED_PRECISION"
    expected = "MIXED_PRECISION_MEGATRON" if has_bf16 else without
    assert precision.recommend_precision().name == expected


@pytest.mark.parametrize("vendor", ["cuda", "xpu"], ids=["ROCm with no GPU", "Intel emulating"])
def test_another_vendors_yes_is_not_taken_for_native_bf16(monkeypatch, vendor):
    def is_bf16_supported(including_emulation=True):
        return vendor == "cuda" or including_emulation

    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.version, "hip", "6.4" if vendor == "cuda" else None)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device(vendor))
    monkeypatch.setattr(getattr(torch, vendor), "is_available", lambda: vendor == "xpu")
    monkeypatch.setattr(getattr(torch, vendor), "is_bf16_supported", is_bf16_supported)
    assert precision.has_bfloat_support() is False
