"""The dtypes, and the presets made of them."""

from __future__ import annotations

import torch
from torch.distributed.fsdp import MixedPrecision, MixedPrecisionPolicy

from ._lookup_enum import LookupEnum


class PyTorchDtypes(LookupEnum):
    FP_16 = torch.float16
    FP_32 = torch.float32
    BF_16 = torch.bfloat16


class MixedPrecisionSettings(LookupEnum):
    """A member's value is FSDP's `MixedPrecision`, for parameters, reduction and buffers."""

    FP_16 = fpSixteen = MixedPrecision(torch.float16, torch.float16, torch.float16)
    BF_16 = bfSixteen = MixedPrecision(torch.bfloat16, torch.bfloat16, torch.bfloat16)
    BF_16_WORKING = bfSixteen_working = MixedPrecision(
        torch.float32, torch.bfloat16, torch.bfloat16
    )
    MIXED_PRECISION_MEGATRON = megatron_strategy = MixedPrecision(torch.bfloat16, torch.float32)
    FP_32 = fpThirtytwo = MixedPrecision(torch.float32, torch.float32, torch.float32)
    NO_MIXED_PRECISION = no_mixed_precision = None

    @property
    def fsdp2_policy(self) -> MixedPrecisionPolicy:
        """For `fully_shard`, which has no buffer dtype and does not take None."""
        if self.value is None:
            return MixedPrecisionPolicy()
        return MixedPrecisionPolicy(self.value.param_dtype, self.value.reduce_dtype)

    @property
    def needs_grad_scaler(self) -> bool:
        return self is MixedPrecisionSettings.FP_16
