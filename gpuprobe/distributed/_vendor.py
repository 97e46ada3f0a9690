"""Telling when the GPUs are AMD's, which torch also calls "cuda" and NVML does not see."""

from __future__ import annotations

import logging
import os
import sys


def is_torch_for_amd() -> bool:
    return bool(getattr(sys.modules.get("torch.version"), "hip", None))


def warn_of_amd_gpus(has_list: bool) -> None:
    """ROCm obeys CUDA_VISIBLE_DEVICES only without HIP's own, and we cannot count its GPUs."""
    is_unset = not has_list and "CUDA_VISIBLE_DEVICES" not in os.environ
    if is_torch_for_amd() and (is_unset or os.environ.get("HIP_VISIBLE_DEVICES")):
        logging.getLogger("gpuprobe").warning(
            "This torch is built for ROCm, and its GPUs are not being isolated. List them in "
            "CUDA_VISIBLE_DEVICES, and unset HIP_VISIBLE_DEVICES."
        )
