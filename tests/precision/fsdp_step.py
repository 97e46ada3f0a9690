"""Under torchrun: a step of FSDP and of FSDP2 under each preset. Prints what they did."""

import json
import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode

from gpuprobe.precision import FSDP2MixedPrecisionSettings, MixedPrecisionSettings

seen = {}


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("scale", torch.ones(1))

    def forward(self, x):
        seen.update(param=self.weight.dtype, buffer=self.scale.dtype)
        return super().forward(x)


class Watch(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if "reduce_scatter" in str(function):
            seen["reduce"] = args[1].dtype
        return function(*args, **(kwargs or {}))


def fsdp(preset):
    return FullyShardedDataParallel(
        Model(), mixed_precision=preset.value, device_id=torch.device("cpu")
    )


def fsdp2(preset):
    return fully_shard(Model(), mesh=mesh, mp_policy=preset.fsdp2_policy)


def shard(tensor):
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def step(preset, model, scaler, overflow=False):
    """Whether this rank's weights changed."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    weight = next(model.parameters())
    before = shard(weight.detach()).clone()
    with preset.autocast("cpu"):
        loss = model(torch.ones(2, 4)).float().square().mean() / 16  # Too small to overflow.
    with Watch():
        scaler.scale(loss).backward()
    if overflow:
        shard(weight.grad).fill_(torch.inf)
    scaler.step(optimizer)
    scaler.update()
    return not torch.equal(before, shard(weight.detach()))


def dtypes(preset, wrap):
    seen.clear()
    assert step(preset, wrap(preset), preset.grad_scaler("cpu", fsdp1=wrap is fsdp))
    return [str(seen[part]).removeprefix("torch.") for part in ("param", "reduce", "buffer")]


def ranks_that_skip(wrap, fsdp1):
    """When only the first rank's shard overflows."""
    preset, skipped = MixedPrecisionSettings.FP_16, [None, None]
    scaler = preset.grad_scaler("cpu", fsdp1=fsdp1)
    has_stepped = step(preset, wrap(preset), scaler, overflow=dist.get_rank() == 0)
    dist.all_gather_object(skipped, not has_stepped)
    return skipped


torch.manual_seed(0)
dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (2,))
settings = FSDP2MixedPrecisionSettings("bf16", None, output_dtype="fp32")
found = {
    "dtypes": {
        each.name: [dtypes(each, fsdp), dtypes(each, fsdp2)] for each in MixedPrecisionSettings
    },
    "ranks that skip": {
        "FSDP": ranks_that_skip(fsdp, fsdp1=True),
        "FSDP2": ranks_that_skip(fsdp2, fsdp1=False),
        "FSDP with the plain scaler": ranks_that_skip(fsdp, fsdp1=False),
    },
    "output_dtype": str(fsdp2(settings)(torch.ones(2, 4)).dtype),
}
if dist.get_rank() == 0:
    print(json.dumps(found), flush=True)
dist.destroy_process_group()
# Gloo's threads outlive that call while a mesh or a model holds the group, and take the GIL to free
# their last work. If Python is finalising by then, it ends them inside a C++ destructor: an abort.
os._exit(0)
