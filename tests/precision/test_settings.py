"""FSDP2's policy as a pydantic model."""

import dataclasses
import pickle
from pathlib import Path

import pydantic
import pytest
import torch
from torch.distributed.fsdp import MixedPrecisionPolicy

from gpuprobe.precision import FSDP2MixedPrecisionSettings as Settings
from gpuprobe.precision import MixedPrecisionSettings, PyTorchDtypes

POLICIES = [
    MixedPrecisionPolicy(),
    MixedPrecisionPolicy(torch.bfloat16),
    MixedPrecisionPolicy(torch.float16, torch.bfloat16, torch.float32, cast_forward_inputs=False),
]


def test_it_has_every_field_of_torchs_policy():
    theirs = [field.name for field in dataclasses.fields(MixedPrecisionPolicy)]
    assert list(Settings.model_fields) == theirs
    assert Settings(None, None).fsdp2_policy == MixedPrecisionPolicy()


@pytest.mark.parametrize("policy", POLICIES)
def test_round_trips(policy):
    settings = Settings(**dataclasses.asdict(policy))
    assert settings.fsdp2_policy == policy
    assert Settings.model_validate_json(settings.model_dump_json()) == settings
    assert Settings.model_validate(settings.model_dump()) == settings
    assert pickle.loads(pickle.dumps(settings)) == settings


def test_spellings_and_json():
    settings = Settings(param_dtype="bf16", reduce_dtype=torch.float32)
    assert settings == Settings(PyTorchDtypes.BF_16, "FP_32")
    assert settings.fsdp2_policy == MixedPrecisionSettings.MIXED_PRECISION_MEGATRON.fsdp2_policy
    short = '{"param_dtype":"BF_16","reduce_dtype":"FP_32"}'
    assert settings.model_dump_json(exclude_defaults=True) == short
    assert Settings.model_validate_json(short) == settings
    assert Settings.model_json_schema()["properties"]["output_dtype"]["anyOf"] == [
        {"type": "string", "enum": ["FP_16", "FP_32", "BF_16"]},
        {"type": "null"},
    ]


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("param_dtype", "int8", "Choose from"),
        ("output_dtype", "bf16-mixed", "Choose from"),
        ("cast_forward_inputs", "fp32", "valid boolean"),
        ("buffer_dtype", "fp32", "not permitted"),
    ],
)
def test_a_wrong_field(field, value, message):
    with pytest.raises(pydantic.ValidationError, match=message):
        Settings(**{"param_dtype": "bf16", "reduce_dtype": "fp32", field: value})


def test_only_two_fields_go_by_position():
    with pytest.raises(TypeError, match="Name the others"):
        Settings("bf16", "fp32", "fp32")


def test_a_released_pickle_opens():
    settings, *members = pickle.loads(Path(__file__).with_name("b6a21a9.pickle").read_bytes())
    assert settings == Settings("bf16", "fp32")
    assert settings.fsdp2_policy == MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    assert members == [*MixedPrecisionSettings, *PyTorchDtypes]
