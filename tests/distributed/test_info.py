"""get_gpu_info and its small companions."""

import json
import os

import pytest
import torch
from support import python

import gpuprobe
from gpuprobe.distributed import (
    gather_gpu_info,
    get_gpu_info,
    is_running_with_torchrun,
    set_cuda_device,
)


def test_it_follows_the_local_rank_and_starts_nothing(gpu_sim):
    os.environ.update(CUDA_VISIBLE_DEVICES="6,3", LOCAL_RANK="1", RANK="5", WORLD_SIZE="8")
    model = torch.nn.Linear(3, 2)
    model.weight.requires_grad = False
    info = json.loads(json.dumps(get_gpu_info(model)))
    assert (
        info.items()
        >= {
            "rank": 5,
            "world_size": 8,
            "local_rank": 1,
            "local_device_id": 1,
            "global_device_id": 3,
            "device_count": 2,
            "device_name": gpu_sim.gpus[3].name,
            "uuid": gpu_sim.gpus[3].uuid,
            "memory_allocated_mb": 0,
            "peak_memory_reserved_mb": 0,
            "parameter_sample": {"bias": {"device": "cpu", "shape": [2], "dtype": "torch.float32"}},
        }.items()
    )
    assert info["nvml_memory"]["used"] == gpu_sim.gpus[3].memory_used
    assert info["env_vars"].keys() >= {"CUDA_VISIBLE_DEVICES", "LOCAL_RANK", "RANK", "WORLD_SIZE"}
    assert "PATH" not in info["env_vars"]
    assert is_running_with_torchrun()
    os.environ["CUDA_VISIBLE_DEVICES"] = "6"
    assert get_gpu_info()["global_device_id"] == 6


def test_it_follows_torchs_device_once_cuda_has_started(gpu_sim, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 2)
    names = ("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved")
    for number, name in enumerate(names, start=1):
        monkeypatch.setattr(torch.cuda, name, lambda ordinal, n=number: n * ordinal << 20)
    os.environ.update(CUDA_VISIBLE_DEVICES="7,6,5", LOCAL_RANK="0")
    info = get_gpu_info()
    assert (info["local_device_id"], info["global_device_id"]) == (2, 5)
    assert [value for key, value in info.items() if key.endswith("_mb")] == [2, 4, 6, 8]


def test_without_a_group_torch_or_a_healthy_gpu(gpu_sim):
    assert not is_running_with_torchrun()
    gpu_sim.gpus[0].lost = True
    (info,) = gather_gpu_info()
    assert (info["rank"], info["world_size"], info["nvml_memory"], info["shares_gpu_with"]) == (
        0,
        1,
        None,
        [],
    )
    assert "lost" in info["error"]
    code = """
        import sys, gpuprobe.distributed as d
        print(d.get_gpu_info()["uuid"], "torch" in sys.modules)
    """
    assert python(code, env={"GPUPROBE_NVML_LIBRARY": "/absent.so"}) == "None False"


def test_set_cuda_device(gpu_sim, monkeypatch):
    chosen = []
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    for device in ("cpu", torch.device("cpu"), None, 1, "cuda:2", gpuprobe.device(3)):
        set_cuda_device(device)
    assert chosen == [1, "cuda:2", 3]
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    with pytest.raises(gpuprobe.DeviceNotFoundError):
        set_cuda_device(gpuprobe.physical_devices()[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("blocked", "code", "advice"),
    [
        ("torch", "import gpuprobe.precision", "'gpuprobe[torch]'"),
        ("torch", "import gpuprobe.distributed as d; d.set_cuda_device(0)", "'gpuprobe[torch]'"),
        (
            "pydantic",
            "from gpuprobe.precision import FSDP2MixedPrecisionSettings",
            "'gpuprobe[torch]'",
        ),
        (
            "transformers",
            "import gpuprobe.models as m; m.sliding_window_overwrite('x')",
            "transformers",
        ),
    ],
)
def test_a_missing_package_is_named(blocked, code, advice):
    output = python(f"""
        import sys
        sys.modules[{blocked!r}] = None
        try:
            {code}
        except ImportError as error:
            print(error)
    """)
    assert output.endswith(f"needs {blocked}: pip install {advice}")


def test_importing_prints_patches_and_configures_nothing():
    code = """
        import logging, sys, gpuprobe, gpuprobe.distributed, gpuprobe.models, gpuprobe.patches
        gpuprobe.patches.apply()
        root = logging.root
        print(root.handlers, root.level, "torch" in sys.modules, gpuprobe.__version__)
    """
    assert python(code) == f"[] 30 False {gpuprobe.__version__}"
