"""Which GPU a worker is using, and what it holds there."""

from __future__ import annotations

import logging
import os
import sys
from typing import Any

from .._devices.device import Device, known_name, known_uuid
from .._devices.lookup import device_count, devices, started_torch_device
from .._launch.reading import host_name, process_groups, read_launch
from .._optional import require
from .._sampling.values import reading
from .._secrets import HIDDEN, is_secret, without_url_secrets
from .._waiting.steps import run_and_tidy
from ..errors import DeviceNotFoundError, GpuProbeError
from ._gathering import from_every_rank
from ._isolate import ISOLATED
from ._vendor import is_torch_for_amd

_MEMORY = ("total", "used", "free")
_TIMEOUT = 5  # Seconds.
_ALLOCATOR = {
    "memory_allocated_mb": "memory_allocated",
    "memory_reserved_mb": "memory_reserved",
    "peak_memory_allocated_mb": "max_memory_allocated",
    "peak_memory_reserved_mb": "max_memory_reserved",
}


def set_cuda_device(device: Any) -> None:
    """Make a device torch's current CUDA device.

    Args:
        device: A Device, or anything that torch takes. A CPU device, or None, changes nothing.

    Raises:
        DeviceNotFoundError: If CUDA_VISIBLE_DEVICES hides the Device.
    """
    if device is None or str(device).partition(":")[0] == "cpu":
        return
    torch = require("torch", "set_cuda_device")
    if isinstance(device, Device):
        if device not in devices():
            raise DeviceNotFoundError(f"CUDA_VISIBLE_DEVICES hides {device}. Add it there.")
        device = devices().index(device)
    if str(device) != "cuda":  # That means the current one.
        torch.cuda.set_device(device)


def get_gpu_info(model: Any = None) -> dict[str, Any]:
    """This worker's rank, GPU and memory. It needs no process group, and does not start CUDA.

    Args:
        model: A torch module, of which one trainable parameter is described.

    Returns:
        Plain data. Keys that end in `_mb` are in MiB, and `nvml_memory` is in bytes. A GPU's
        failure is in `error`, and is not raised.
    """
    launch, started = read_launch(), started_torch_device()
    local_rank = launch.local_rank or 0
    rank = (local_rank if launch.is_placed else 0) if launch.rank is None else launch.rank
    world_size = launch.world_size or launch.local_size or 1
    if distributed := process_groups():
        rank, world_size = distributed.get_rank(), distributed.get_world_size()

    try:
        visible, error = devices() if device_count() else [], None
    except GpuProbeError as failure:  # One sick rank must not leave the others waiting in a gather.
        visible, error = [], str(failure)
    if is_torch_for_amd():
        visible, error = [], "This torch is built for ROCm, whose GPUs NVML cannot read."
    ordinal = started
    if ordinal is None and visible:
        is_own_list = os.environ.get(ISOLATED) == "1" or local_rank >= len(visible)
        ordinal = 0 if is_own_list else local_rank
    gpu = visible[ordinal] if ordinal is not None and ordinal < len(visible) else None

    index = memory = None
    try:
        if gpu:
            metrics = tuple(f"memory_{name}" for name in _MEMORY)
            values = run_and_tidy(reading(gpu, metrics, _TIMEOUT))
            index, memory = gpu.nvml_index, dict(zip(_MEMORY, map(int, values), strict=True))
    except GpuProbeError as failure:
        error = str(failure)

    cuda = sys.modules.get("torch.cuda")
    return {
        "rank": rank,
        "world_size": world_size,
        "local_rank": local_rank,
        "local_device_id": ordinal,
        "global_device_id": index,
        "device_count": len(visible),
        "device_name": known_name(gpu) if gpu else None,
        **{
            key: 0.0 if started is None else getattr(cuda, name)(started) / 2**20
            for key, name in _ALLOCATOR.items()
        },
        "parameter_sample": _parameter_sample(model),
        "env_vars": {
            name: HIDDEN if is_secret(name) else without_url_secrets(value)
            for name, value in os.environ.items()
            if name.startswith("CUDA") or name in ("LOCAL_RANK", "RANK", "WORLD_SIZE")
        },
        "host": host_name(),
        "uuid": known_uuid(gpu) if gpu else None,
        "nvml_memory": memory,
        "error": error,
    }


def gather_gpu_info(model: Any = None, group: Any = None) -> list[dict[str, Any]]:
    """Every rank's `get_gpu_info`, each with `shares_gpu_with`: the other ranks on its GPU.

    Args:
        model: As for `get_gpu_info`.
        group: A process group, every rank of which must call this; by default the whole job. With
            no process group it gives this worker's alone.
    """
    own = get_gpu_info(model)
    infos = from_every_rank(own, group)

    ranks_by_gpu: dict[tuple[str, str], list[int]] = {}
    for info in infos:
        if info["uuid"]:
            ranks_by_gpu.setdefault((info["host"], info["uuid"]), []).append(info["rank"])
    for info in infos:
        ranks = ranks_by_gpu.get((info["host"], info["uuid"]), [])
        info["shares_gpu_with"] = [rank for rank in ranks if rank != info["rank"]]
    for (host, uuid), ranks in ranks_by_gpu.items():
        if len(ranks) > 1 and ranks[0] == own["rank"]:
            logging.getLogger("gpuprobe").warning("Ranks %s share %s on %s.", ranks, uuid, host)
    return infos


def _parameter_sample(model: Any) -> dict[str, dict[str, Any]]:
    for name, parameter in () if model is None else model.named_parameters():
        if parameter.requires_grad:
            shape, dtype = list(parameter.shape), str(parameter.dtype)
            return {name: {"device": str(parameter.device), "shape": shape, "dtype": dtype}}
    return {}
