"""Lightning's and accelerate's spellings, against what those libraries do with them."""

from typing import get_args

import pytest
import torch
from accelerate.utils import FullyShardedDataParallelPlugin, PrecisionType
from lightning.fabric.connector import _convert_precision_to_unified_args
from lightning.fabric.plugins.precision import FSDPPrecision
from lightning.fabric.plugins.precision.precision import _PRECISION_INPUT

from gpuprobe.precision import MixedPrecisionSettings, PyTorchDtypes

REFUSED = {
    "16-true": r"weights in float16.*'16-mixed'",
    "bf16-true": r"weights in bfloat16.*'bf16-mixed'",
    "64-true": r"model\.to\(torch\.float64\)",
    "64": r"model\.to\(torch\.float64\)",
    64: r"model\.to\(torch\.float64\)",
    "transformer-engine": r"fp8 layers.*'bf16-mixed'",
    "transformer-engine-float16": r"fp8 layers.*'16-mixed'",
    "fp8": r"fp8 layers.*'bf16-mixed'",
    PrecisionType.FP8: r"fp8 layers.*'bf16-mixed'",
    False: "'no' in quotes",
}
LIGHTNINGS = [each for literal in get_args(_PRECISION_INPUT) for each in get_args(literal)]


@pytest.mark.filterwarnings("ignore:.*(historical reasons|CUDA is not available)")
@pytest.mark.parametrize("spelling", [each for each in LIGHTNINGS if each not in REFUSED], ids=repr)
def test_lightning(spelling):
    theirs = FSDPPrecision(_convert_precision_to_unified_args(spelling))
    preset = MixedPrecisionSettings(spelling)
    assert preset.value == theirs.mixed_precision_config
    assert preset.needs_grad_scaler is (theirs.scaler is not None)
    assert isinstance(preset.autocast(), torch.autocast) is isinstance(
        theirs.forward_context(), torch.autocast
    )


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kind", [each for each in PrecisionType if each not in REFUSED])
def test_accelerate(kind, version):
    preset = MixedPrecisionSettings(kind.value)
    assert preset is MixedPrecisionSettings(kind) is MixedPrecisionSettings(kind.value.upper())
    if kind == "no":  # For which it makes no policy.
        assert preset.value is None
        return
    plugin = FullyShardedDataParallelPlugin(fsdp_version=version)
    plugin.set_mixed_precision(kind.value)
    assert plugin.mixed_precision_policy == (preset.value if version == 1 else preset.fsdp2_policy)


@pytest.mark.parametrize("spelling", REFUSED, ids=repr)
def test_what_no_preset_does_is_refused(spelling):
    with pytest.raises(ValueError, match=REFUSED[spelling]):
        MixedPrecisionSettings(spelling)


@pytest.mark.parametrize("spelling", ["bf16-mixed", 16, "no"])
def test_they_do_not_name_dtypes(spelling):
    with pytest.raises(ValueError, match="Choose from: FP_16, FP_32, BF_16"):
        PyTorchDtypes(spelling)
