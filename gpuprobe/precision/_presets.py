"""The dtypes, and the presets made of them."""

from __future__ import annotations

from contextlib import ContextDecorator, nullcontext, suppress

import torch
from torch.distributed.fsdp import MixedPrecision, MixedPrecisionPolicy
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

from ._lookup_enum import LookupEnum, spelling_of
from ._spellings import preset_name


class PyTorchDtypes(LookupEnum):
    FP_16 = torch.float16
    FP_32 = torch.float32
    BF_16 = torch.bfloat16


class _NoCast(nullcontext[None], ContextDecorator):
    """Unlike a disabled autocast, it leaves one that is around it in force."""

    def __repr__(self) -> str:
        return "<an autocast that casts nothing>"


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

    @classmethod
    def _missing_(cls, value: object) -> LookupEnum:
        name = preset_name(spelling_of(value))
        return cls[name] if name else super()._missing_(value)

    @property
    def fsdp2_policy(self) -> MixedPrecisionPolicy:
        """For `fully_shard`, which has no buffer dtype and does not take None."""
        if self.value is None:
            return MixedPrecisionPolicy()
        return MixedPrecisionPolicy(self.value.param_dtype, self.value.reduce_dtype)

    @property
    def needs_grad_scaler(self) -> bool:
        return self is MixedPrecisionSettings.FP_16

    def autocast(self, device_type: str = "cuda") -> torch.autocast | _NoCast:
        """A block or decorator that computes in the parameters' 16-bit type, if they have one.

        Args:
            device_type: Where the model is, such as "cuda" or "cpu".
        """
        _check_device_type(device_type)
        if self.value is None or self.value.param_dtype == torch.float32:
            return _NoCast()
        return torch.autocast(device_type, self.value.param_dtype)

    def grad_scaler(
        self, device_type: str = "cuda", *, fsdp1: bool = False
    ) -> torch.amp.GradScaler:
        """A new scaler. Unless the preset needs one, it is disabled and only steps the optimizer.

        Args:
            device_type: Where the model is, such as "cuda" or "cpu".
            fsdp1: Whether the model is in `FullyShardedDataParallel`. Each rank then checks only
                its own shard, so it takes a `ShardedGradScaler`, with which all ranks of the
                default group skip a step together. FSDP2's gradients share that check themselves.
        """
        _check_device_type(device_type)
        if fsdp1:
            # Its default is the group that there was when torch's module was imported.
            return ShardedGradScaler(
                device_type, enabled=self.needs_grad_scaler, process_group=None
            )
        return torch.amp.GradScaler(device_type, enabled=self.needs_grad_scaler)


def _check_device_type(device_type: object) -> None:
    """Torch checks it for some presets only, so a mistake would show on some machines only."""
    with suppress(RuntimeError):
        if isinstance(device_type, str) and torch.device(device_type).type == device_type:
            return
    raise ValueError(
        f'device_type is a name with no index, such as "cuda" or "cpu", not {device_type!r:.80}. '
        "For a torch.device, pass its .type."
    )
