"""The real torch, with stand-ins only for what its CUDA build has in C++."""

import os

import pytest
import torch
from support import GIB, python

import gpuprobe
from gpuprobe._memory.torch_counters import torch_counters

pytestmark = pytest.mark.gpu_sim("h100")


def stat(current, peak):
    """As THCPModule_memoryStats in torch/csrc/cuda/Module.cpp makes it."""
    figures = {"current": current, "peak": peak, "allocated": 9 * peak, "freed": 9 * peak - current}
    return {"all": figures, "small_pool": dict.fromkeys(figures, 0), "large_pool": figures}


@pytest.fixture
def allocator(monkeypatch):
    """Maps each ordinal to the GiB that are allocated and reserved."""
    held = {}

    def memory_stats(ordinal):
        if ordinal not in held:
            raise RuntimeError("Invalid device argument")
        allocated, reserved = (size * GIB for size in held[ordinal])
        return {
            "num_ooms": 0,
            "allocated_bytes": stat(allocated, allocated + GIB),
            "reserved_bytes": stat(reserved, reserved + GIB),
        }

    monkeypatch.setattr(torch._C, "_cuda_memoryStats", memory_stats, raising=False)
    monkeypatch.setattr(torch.cuda, "_initialized", True)
    return held


def test_they_agree_with_torchs_own_functions(allocator):
    allocator[1] = 3, 5
    cuda = torch.cuda
    expected = cuda.memory_allocated(1), cuda.memory_reserved(1), cuda.max_memory_allocated(1)
    assert torch_counters(1) == expected == (3 * GIB, 5 * GIB, 4 * GIB)
    assert torch_counters(0) is None


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (torch.cuda, "_initialized", False),
        (torch.cuda, "_is_in_bad_fork", lambda: True),
        (torch.version, "hip", "6.4"),
    ],
)
def test_none_unless_cuda_has_started(allocator, monkeypatch, module, name, value):
    allocator[0] = 3, 5
    monkeypatch.setattr(module, name, value)
    assert torch_counters(0) is None


@pytest.mark.parametrize(
    ("own", "parts"),
    [(6, [3, 2, 1]), (4, [3, 1, 0]), (1, [1, 0, 0]), (None, [3, 2, None])],
)
def test_our_parts_add_up(gpu_sim, allocator, visible, own, parts):
    visible("4")
    allocator[0] = 3, 5
    gpu_sim.gpus[4].add_process(5_000_000, "40GiB")
    gpu_sim.gpus[4].add_process(os.getpid(), own and own * GIB)
    report = gpuprobe.memory_report()
    assert [report.tensors, report.cache, report.outside_torch] == [p and p * GIB for p in parts]
    assert ("an engine sleeps" in str(report)) == (own in (4, 1))


def test_the_right_device(gpu_sim, allocator, visible):
    visible("6,4")
    allocator.update({0: (1, 1), 1: (2, 2), 4: (3, 3), 5: (3, 3)})
    for card in gpu_sim.gpus[4:7]:
        card.add_process(os.getpid(), "8GiB")
    gpus = gpuprobe.physical_devices()
    for name in (1, "cuda:1", torch.device("cuda", 1), gpus[4], gpus[4].uuid):
        assert gpuprobe.memory_report(name).tensors == 2 * GIB
    hidden = gpuprobe.memory_report(gpus[5])
    assert (hidden.own, hidden.tensors) == (8 * GIB, None)
    assert "one of torch's devices" in str(hidden)


def test_cudas_own_list_counts_once_it_has_started(gpu_sim):
    code = """
        import ctypes, os, gpuprobe
        from gpuprobe._devices.cuda_view import Finder, ordinal_in_cuda
        os.environ["CUDA_VISIBLE_DEVICES"] = "4,5,6"
        gpus = gpuprobe.devices()
        os.environ["CUDA_VISIBLE_DEVICES"] = "6,4"
        assert not ctypes.CDLL("libcuda.so.1").cuInit(0)
        os.environ["CUDA_VISIBLE_DEVICES"] = "4,5,6"
        print([ordinal_in_cuda(gpu, Finder()) for gpu in gpus])
    """
    assert python(code) == "[1, None, 0]"
