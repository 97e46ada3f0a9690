"""What the visible GPUs can do. NVML is asked, since torch would start CUDA and count emulation."""

from __future__ import annotations

from inspect import signature
from typing import Any

import torch

from .._devices.lookup import device_count, devices
from .._devices.tensor_cores import NumberFormat
from ._presets import MixedPrecisionSettings


def _every_gpu_supports(number_format: NumberFormat) -> bool:
    return device_count() > 0 and all(gpu.supports(number_format) for gpu in devices())


def _other_vendors_module() -> Any:
    """Torch's module for its accelerator, if that is not NVIDIA's. ROCm's is torch.cuda too."""
    if torch.version.hip:
        return torch.cuda
    if torch.version.cuda or not hasattr(torch, "accelerator"):
        return None
    if not torch.accelerator.is_available():
        return None
    return torch.get_device_module(torch.accelerator.current_accelerator())


def has_bfloat_support() -> bool:
    """Whether every visible GPU has native bf16, and torch has CUDA and NCCL 2.10 or later.

    With another vendor's torch, such as ROCm's, it is torch's answer, less any emulation.
    """
    if module := _other_vendors_module():
        if not (hasattr(module, "is_bf16_supported") and module.is_available()):
            return False
        can_emulate = "including_emulation" in signature(module.is_bf16_supported).parameters
        return bool(
            module.is_bf16_supported(**{"including_emulation": False} if can_emulate else {})
        )
    return bool(
        torch.version.cuda
        and torch.distributed.is_available()
        and torch.distributed.is_nccl_available()
        and torch.cuda.nccl.version() >= (2, 10)  # type: ignore[no-untyped-call]
        and _every_gpu_supports("bf16")
    )


def recommend_precision() -> MixedPrecisionSettings:
    """The best preset for the tensor cores of every visible GPU.

    That is bf16 with fp32 reduction if `has_bfloat_support()`; else fp16; else no mixing. With
    a torch that is not built for CUDA and no bf16, it is fp16 on ROCm and no mixing elsewhere.
    """
    if has_bfloat_support():
        return MixedPrecisionSettings.MIXED_PRECISION_MEGATRON
    if torch.version.hip and torch.cuda.is_available():
        return MixedPrecisionSettings.FP_16
    if torch.version.cuda and _every_gpu_supports("fp16"):
        return MixedPrecisionSettings.FP_16
    return MixedPrecisionSettings.NO_MIXED_PRECISION
