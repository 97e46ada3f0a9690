"""Telling when the GPUs are another vendor's, which NVML does not see."""

from __future__ import annotations

import logging
import os
import sys


def is_torch_for_amd() -> bool:
    return bool(getattr(sys.modules.get("torch.version"), "hip", None))


def check_list_counts(has_list: bool, has_driver: bool) -> bool:
    """Whether CUDA_VISIBLE_DEVICES decides which GPUs the job uses. It warns if not."""
    is_unset = not has_list and "CUDA_VISIBLE_DEVICES" not in os.environ
    has_hip_list = bool(os.environ.get("HIP_VISIBLE_DEVICES"))
    # ROCm obeys CUDA's variable only without HIP's own, and we cannot count its GPUs.
    if (is_torch_for_amd() and (is_unset or has_hip_list)) or (has_hip_list and not has_driver):
        logging.getLogger("gpuprobe").warning(
            "ROCm's GPUs are not being isolated. List them in CUDA_VISIBLE_DEVICES, and unset "
            "HIP_VISIBLE_DEVICES."
        )
        return False
    if isinstance(getattr(sys.modules.get("torch.version"), "xpu", None), str):
        logging.getLogger("gpuprobe").warning(
            "This torch is built for Intel's GPUs, which are not being isolated. Give each worker "
            "its own ZE_AFFINITY_MASK."
        )
        return False
    return True
