"""Which GPUs a rank's timeline reads, and which one it calls its own."""

import os
import sys
from types import SimpleNamespace

import pytest
from support import cli

import gpuprobe
from gpuprobe._timeline.reading import read_array
from gpuprobe.callbacks._training import Training
from gpuprobe.distributed import isolate_cuda_device

pytestmark = pytest.mark.usefixtures("gpu_sim")

ALL = [*range(8)]


def torch(rank, ranks, nodes=1):
    return f"LOCAL_RANK={rank} RANK={rank} LOCAL_WORLD_SIZE={ranks} WORLD_SIZE={ranks * nodes}"


def slurm(task, tasks):
    return (
        f"SLURM_STEP_ID=0 SLURM_LOCALID={task} SLURM_PROCID={task} SLURM_GPUS_ON_NODE=8 "
        f"SLURM_STEP_NUM_TASKS={tasks} SLURM_STEP_TASKS_PER_NODE={tasks}"
    )


def mpi(rank, ranks):
    return f"MPI_LOCALRANKID={rank} MPI_LOCALNRANKS={ranks} PMI_RANK={rank} PMI_SIZE={ranks}"


def export(words):
    os.environ.update(word.split("=") for word in words.split())


def start_torch(monkeypatch, current, *holding):
    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        current_device=lambda: current,
        device_count=gpuprobe.device_count,
        memory_reserved=lambda ordinal: ordinal in holding,
    )
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)


def read_and_own(header):
    read, column = [row["cuda_ordinal"] for row in header["devices"]], header["own_device"]
    return read, None if column is None else read[column]


def of_timeline(**options):
    with gpuprobe.Timeline(**options) as timeline:
        return read_and_own(timeline._record().header)


# `cuda` is torch's current device, and then those on which it holds memory.
CASES = {
    "torchrun": (torch(3, 8, nodes=2), None, [3], 3),
    "Slurm": (slurm(3, 8), None, [3], 3),
    "MPI": (mpi(3, 8), None, [3], 3),
    "torchrun in a step": (f"{slurm(0, 1)} {torch(3, 8)}", None, [3], 3),
    "before set_device": (torch(3, 8), (0, 0), ALL, None),
    "the first on cuda:0": (torch(0, 8), (0,), [0], 0),
    "another order": (torch(3, 8), (4, 0, 4), [4], 4),
    "more ranks": (torch(3, 16), None, ALL, None),
    "more ranks, chosen": (torch(11, 16), (5,), [5], 5),
    "fewer ranks": (torch(1, 2), None, ALL, None),
    "fewer ranks, no memory yet": (torch(1, 2), (1,), ALL, None),
    "fewer ranks, driving several": (torch(1, 2), (1, 4, 5), ALL, None),
    "fewer ranks, driving one": (torch(1, 2), (1, 1), [1], 1),
    "no local size": ("LOCAL_RANK=3 WORLD_SIZE=8", None, ALL, None),
    "no local size, driving one": ("LOCAL_RANK=3 WORLD_SIZE=8", (3, 3), [3], 3),
    "sees only its own": (f"{torch(3, 8)} CUDA_VISIBLE_DEVICES=3", None, [0], 0),
    "bound by Slurm": (f"{slurm(1, 2)} CUDA_VISIBLE_DEVICES=4,5", None, [0, 1], None),
    "one to a node": (torch(0, 1, nodes=2), None, ALL, None),
    "a world of one": (torch(0, 1), (2, 2), ALL, 2),
    "no launcher": ("", None, ALL, None),
    "wrong variables": (torch(8, 8), (0,), ALL, None),
}


@pytest.mark.parametrize(("variables", "cuda", "read", "own"), CASES.values(), ids=CASES)
def test_the_default(monkeypatch, variables, cuda, read, own):
    export(variables)
    if cuda:
        start_torch(monkeypatch, *cuda)
    assert of_timeline() == (read, own)


@pytest.mark.parametrize(
    ("ranks", "devices", "own"),
    [(8, ALL, 3), (8, 0, None), (8, 5, None), (4, 6, 6), (4, 0, None), (4, [6, 7], None)],
)
def test_named_devices(ranks, devices, own):
    export(torch(3, ranks))
    assert of_timeline(devices=devices)[1] == own


def test_a_share_of_several_is_read_whole(visible):
    visible("0,1,2,3")
    export(torch(1, 2))
    assert of_timeline() == ([0, 1, 2, 3], None)
    isolate_cuda_device()
    assert of_timeline() == ([0, 1], None)
    export(f"{torch(0, 2)} TORCHELASTIC_RUN_ID=inner")  # Its own workers share those two.
    assert of_timeline() == ([0], 0)


@pytest.mark.parametrize(("current", "expected"), [(0, (ALL, None)), (3, ([3], 3))])
def test_a_process_group_with_no_launcher(monkeypatch, current, expected):
    groups = SimpleNamespace(get_rank=lambda: 3, get_world_size=lambda: 8)
    groups.is_available = groups.is_initialized = lambda: True
    monkeypatch.setitem(sys.modules, "torch.distributed", groups)
    start_torch(monkeypatch, current, current)
    assert of_timeline() == expected


def test_another_ordinal_is_an_error(gpu_sim):
    export(torch(3, 8))
    with gpuprobe.Timeline() as timeline, gpuprobe.span("x"):
        pass
    energy = timeline.summary()["x"].energy
    assert [gpu.uuid for gpu in energy.devices] == [gpu_sim.gpus[3].uuid]
    with pytest.raises(gpuprobe.DeviceNotFoundError, match=r"0 was not read here.*cuda:3"):
        energy[0]


def test_the_callbacks_and_record_share_the_rule(tmp_path):
    export(slurm(3, 8))
    training = Training()
    training._start("trainer", None)
    training._stop("trainer", "it finished")
    assert read_and_own(training.timeline._record().header) == ([3], 3)
    cli("record", "--timeline", tmp_path, "--", "true")
    (file,) = tmp_path.iterdir()
    assert read_and_own(read_array(file.read_text()).header) == ([3], 3)
