"""Isolation under real torchrun, Open MPI and Slurm, over the simulator."""

import json
import os
import shutil
import sys

import pytest
import slurm
from support import run, unavailable

from gpuprobe import sim

pytestmark = pytest.mark.gpu_sim(sim.Node([sim.GpuSpec(sim.CARDS["H100"])] * 4))

WORKER = """
import json, os, sys, gpuprobe, gpuprobe.distributed as d
options = json.loads(os.environ.get("OPTIONS", "{}"))
rank, size = (d.get_gpu_info()[key] for key in ("rank", "world_size"))
arguments = ("trainer", rank, size, "experiment", "trial") if "store" in options else ()
if os.environ.get("ABSENT") == str(rank):
    import time
    while len(next(os.walk(options["store"]))[1]) == 0:
        time.sleep(0.01)
    time.sleep(1)
    sys.exit(9)
share = d.isolate_cuda_device(*arguments, **options)
assert share == d.isolate_cuda_device(*arguments, **options)
assert [str(gpu.nvml_index) for gpu in gpuprobe.devices()] == share or not share
os.write(1, f"{rank} {os.environ.get('CUDA_VISIBLE_DEVICES')}\\n".encode())
"""
PYTHON = (sys.executable, "-c", WORKER)


def shares(done):
    return " / ".join(line.split()[1] for line in sorted(done.stdout.splitlines()))


def test_torchrun(gpu_sim, torchrun):
    assert shares(torchrun(4, "--no-python", *PYTHON)) == "0 / 1 / 2 / 3"
    assert (
        shares(torchrun(2, "--no-python", *PYTHON, env={"CUDA_VISIBLE_DEVICES": "3,2,1,0"}))
        == "3,2 / 1,0"
    )


def test_open_mpi(gpu_sim, offline):
    if not shutil.which("mpirun"):
        unavailable("Open MPI")
    mpirun = (
        *offline,
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "oob_tcp_if_include",
        "lo",
    )
    assert shares(run(*mpirun, "-n", 2, *PYTHON)) == "0,1 / 2,3"


@pytest.fixture(scope="module")
def in_slurm(offline):
    if os.geteuid() or not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "srun"))):
        unavailable("Slurm and munge, as root")
    with slurm.cluster(offline) as inside:
        yield inside


@pytest.mark.parametrize("meet", [False, True], ids=["launcher", "store"])
@pytest.mark.parametrize(
    ("flags", "options", "expected"),
    [
        ("-N1 -n4 --gres=gpu:4", {}, "0 / 1 / 2 / 3"),
        ("-N1 -n2 --gres=gpu:4", {}, "0,1 / 2,3"),
        ("-N1 -n2 --gpus-per-task=2", {}, "0,1 / 2,3"),
        ("-N1 -n3 --gres=gpu:2", {"allow_sharing": True}, "0 / 1 / 0"),
        ("-N2 -n4 --gres=gpu:4 --ntasks-per-node=2 -m cyclic", {}, "0,1 / 0,1 / 2,3 / 2,3"),
        ("-N2 -n3 --gres=gpu:2", {}, "0 / 1 / 0,1"),
        ("-N1 -n2", {}, "None / None"),
    ],
)
def test_srun(gpu_sim, in_slurm, tmp_path, meet, flags, options, expected):
    options = options | ({"store": str(tmp_path)} if meet else {})
    assert (
        shares(
            run(*in_slurm, "srun", *flags.split(), *PYTHON, env={"OPTIONS": json.dumps(options)})
        )
        == expected
    )


def test_srun_with_gpus_that_do_not_divide(gpu_sim, in_slurm):
    done = run(*in_slurm, "srun", "-N1", "-n3", "--gres=gpu:2", *PYTHON, status=1)
    assert done.stderr.count("cannot be split evenly among 3 workers") == 3


def test_a_rerun_after_a_killed_run(gpu_sim, in_slurm, tmp_path):
    srun, options = (
        (*in_slurm, "srun", "-N1", "-n4", "--gres=gpu:4"),
        json.dumps({"store": str(tmp_path)}),
    )
    killed = run(
        *srun, "--kill-on-bad-exit", *PYTHON, env={"OPTIONS": options, "ABSENT": "2"}, status=None
    )
    assert (killed.stdout, bool(killed.returncode), bool(list(tmp_path.glob("*/1")))) == (
        "",
        True,
        True,
    )
    assert shares(run(*srun, *PYTHON, env={"OPTIONS": options})) == "0 / 1 / 2 / 3"


def test_torchrun_under_srun_wins(gpu_sim, in_slurm):
    torchrun = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--master-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    assert (
        shares(run(*in_slurm, "srun", "-n1", "--gres=gpu:4", *torchrun, "--no-python", *PYTHON))
        == "0,1 / 2,3"
    )


def test_an_sbatch_script_is_one_worker(gpu_sim, in_slurm, tmp_path):
    (tmp_path / "job").write_text(f"#!{sys.executable}\n{WORKER}")
    run(
        *in_slurm,
        "sbatch",
        "--wait",
        "-N1",
        "-n4",
        "--gres=gpu:4",
        "-o",
        "out",
        "job",
        cwd=tmp_path,
    )
    assert (tmp_path / "out").read_text() == "0 0,1,2,3\n"


def test_gather_flags_ranks_that_share_a_gpu(gpu_sim, torchrun):
    code = """if True:
        import torch.distributed as dist, gpuprobe.distributed as d
        d.isolate_cuda_device(allow_sharing=True)
        dist.init_process_group("gloo")
        infos = d.gather_gpu_info()
        if dist.get_rank() == 1:
            print([(info["global_device_id"], info["shares_gpu_with"]) for info in infos])
        dist.destroy_process_group()
    """
    done = torchrun(
        3, "--no-python", sys.executable, "-c", code, env={"CUDA_VISIBLE_DEVICES": "3,1"}
    )
    assert done.stdout == "[(3, [2]), (1, []), (3, [0])]\n"
    assert done.stderr.count("Ranks [0, 2] share GPU-") == 1


def test_meeting_in_a_tcp_store_that_rank_0_hosts(gpu_sim, torchrun):
    code = """if True:
        import os, torch.distributed as dist, gpuprobe.distributed as d
        rank = int(os.environ["RANK"])
        store = dist.TCPStore("127.0.0.1", 29600, 2, is_master=rank == 0)
        group = d.wait_for_group("e", "t", 7 - 5 * rank, 2, store=store)
        share = d.isolate_cuda_device("w", rank, 2, "e", "t", store=store)
        os.write(1, f"{rank} {','.join(share)}:{group[0]}\\n".encode())
        os._exit(0)
    """
    assert shares(torchrun(2, "--no-python", sys.executable, "-c", code)) == "0,1:1 / 2,3:0"
