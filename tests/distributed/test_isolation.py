"""The rules of sharing out GPUs, and meetings in a directory."""

import dataclasses
import itertools
import json
import multiprocessing
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from support import python, run, wait_until

import gpuprobe
from gpuprobe import distributed, sim
from gpuprobe.distributed import isolate_cuda_device as isolate

FORK = multiprocessing.get_context("fork")


def as_worker(rank, workers):
    os.environ.update(LOCAL_RANK=str(rank), LOCAL_WORLD_SIZE=str(workers))


def start(*jobs):
    """A process for each (variables, call). Each gives what its call returned or raised."""

    def work(variables, call, pipe):
        os.environ.update(variables)
        try:
            pipe.send(call())
        except Exception as error:
            pipe.send(error)

    pipes = [FORK.Pipe(duplex=False) for _ in jobs]
    workers = [
        FORK.Process(target=work, args=(*job, pipe[1]))
        for job, pipe in zip(jobs, pipes, strict=True)
    ]
    for worker in workers:
        worker.start()
    return workers, [pipe[0] for pipe in pipes]


def results(*jobs):
    workers, pipes = start(*jobs)
    answers = [pipe.recv() for pipe in pipes]
    for worker in workers:
        worker.join()
    return answers


def job(rank, size, variables=(), kind="trainer"):
    return variables, lambda: isolate(kind, rank, size, "experiment", "trial", timeout=60)


def records():
    paths = Path(os.environ["GPUPROBE_RENDEZVOUS"]).glob("*/[0-9]*")
    return [json.loads(path.read_text() or "{}") for path in paths]


def all_have_seen(ticket, workers):
    return lambda: sum(record.get("seen") == ticket for record in records()) == workers


def timing_out(rank, size, when):
    """A job whose time runs out on a condition, however long a busy machine takes to get there."""
    readings = itertools.count()  # The first sets the deadline.

    def now():
        return time.monotonic() + (60 if next(readings) and when() else 0)

    def call():
        clock = SimpleNamespace(monotonic=now, sleep=time.sleep)
        with mock.patch.object(distributed._meeting, "time", clock):
            return isolate("trainer", rank, size, "experiment", "trial", timeout=60)

    return {}, call


@pytest.fixture(autouse=True)
def rendezvous(clean_environment, gpu_sim, tmp_path):
    os.environ["GPUPROBE_RENDEZVOUS"] = str(tmp_path / "store")
    return tmp_path / "store"


@pytest.mark.parametrize(
    ("value", "rank", "workers", "options", "expected"),
    [
        (None, 3, 8, {}, "3"),
        (None, 1, 2, {}, "4,5,6,7"),
        (None, 1, 2, {"first_only": True}, "4"),
        ("7, 2,5,0,", 1, 2, {}, "5,0"),
        ("6", 2, 3, {}, "6"),
        ("4,5,6", 1, 2, {"allow_sharing": True}, "5"),
        ("4,5,x,6", 1, 2, {}, "5"),
    ],
)
def test_shares(value, rank, workers, options, expected):
    os.environ.update({} if value is None else {"CUDA_VISIBLE_DEVICES": value})
    as_worker(rank, workers)
    assert isolate(**options) == isolate(**options) == expected.split(",")
    assert (os.environ["CUDA_VISIBLE_DEVICES"], os.environ["GPU_DEVICES_ISOLATED"]) == (
        expected,
        "1",
    )
    assert distributed.get_gpu_info()["global_device_id"] == int(expected[0])


def test_gpus_that_do_not_divide():
    as_worker(2, 3)
    before = dict(os.environ)
    with pytest.raises(gpuprobe.GpuProbeError, match=r"8 GPUs .* among 3 workers.*allow_sharing"):
        isolate()
    assert os.environ == before
    os.environ["REAL_MODE"] = "LOCAL"
    assert isolate() == ["2"]


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    "gpu_sim",
    [dataclasses.replace(sim.NODES["mig"], driver=v) for v in ("535.104.05", "580.95.05")],
    indirect=True,
)
def test_every_mig_slice_is_dealt_out(gpu_sim, listed):
    uuids = [gpu_sim.gpus[0].uuid, *(part.uuid for part in gpu_sim.gpus[1].slices)]
    os.environ.update({"CUDA_VISIBLE_DEVICES": ",".join(uuids)} if listed else {})
    call = lambda: (isolate(), gpuprobe.get_device_uuid(0))  # noqa: E731
    jobs = [({"LOCAL_RANK": str(rank), "LOCAL_WORLD_SIZE": "4"}, call) for rank in range(4)]
    assert results(*jobs) == [([uuid], uuid) for uuid in uuids]


@pytest.mark.gpu_sim("mig")
@pytest.mark.parametrize(("workers", "warns"), [("2", True), ("4", False)])
def test_a_share_that_cuda_would_not_show_whole_is_announced(caplog, workers, warns):
    def call():
        isolate()
        return "CUDA shows one process only 1 of" in caplog.text

    assert results(({"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": workers}, call)) == [warns]


@pytest.mark.parametrize(
    "variables",
    [{"CUDA_VISIBLE_DEVICES": value} for value in ("", "-1", "NoDevFiles", "0,0")]
    + [{"SLURM_JOB_ID": "1"}],
)
def test_a_worker_with_no_gpu_is_left_alone_and_checks_in(variables):
    def call():
        before = dict(os.environ)
        return isolate("trainer", 0, 2, "experiment", "trial"), os.environ == before

    assert results((variables, call), job(1, 2)) == [([], True), list("01234567")]


def test_without_a_driver_the_list_is_taken_as_written():
    os.environ.update(GPUPROBE_NVML_LIBRARY="/absent.so", CUDA_VISIBLE_DEVICES="0,1,2,3")
    as_worker(1, 2)
    assert isolate() == ["2", "3"]


def test_a_child_keeps_the_share_unless_it_is_a_new_worker():
    as_worker(1, 2)
    isolate()
    as_new = {"LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "4"}
    assert results(({}, isolate), (as_new, isolate)) == [list("4567"), ["5"]]
    assert results(job(0, 1))[0] == isolate("w", 0, 1, "e", "t") == list("4567")


@pytest.mark.parametrize(
    ("tasks", "node", "expected"), [("4,1", 1, 8), ("2(x2),4", 1, 4), ("2(x2),4", 2, 2)]
)
def test_slurms_count_of_tasks_by_node(tasks, node, expected):
    os.environ.update(
        SLURM_STEP_ID="0",
        SLURM_LOCALID="0",
        SLURM_NODEID=str(node),
        SLURM_STEP_TASKS_PER_NODE=tasks,
    )
    assert len(isolate()) == expected


def test_it_refuses_once_cuda_has_started():
    output = python("""
        import ctypes, os, gpuprobe.distributed as d
        cuda = ctypes.CDLL("libcuda.so.1")
        if os.fork() == 0:
            print(len(d.isolate_cuda_device()), flush=True)
            os._exit(0)
        os.wait()
        cuda.cuInit(0)
        try:
            d.isolate_cuda_device()
        except RuntimeError as error:
            print(error, "CUDA_VISIBLE_DEVICES" in os.environ)
    """)
    assert output.startswith("8\nCUDA has started")
    assert output.endswith("False")


def test_hosts_lists_and_worker_types_are_apart():
    jobs = [
        job(0, 5, {"SLURMD_NODENAME": "a"}),
        job(1, 5, {"SLURMD_NODENAME": "b"}),
        job(2, 5, {"SLURMD_NODENAME": "a"}),
        job(3, 5, {"SLURMD_NODENAME": "a", "CUDA_VISIBLE_DEVICES": "2,3"}),
        job(4, 5, {"SLURMD_NODENAME": "a", "CUDA_VISIBLE_DEVICES": "2,3"}),
        job(0, 1, {"SLURMD_NODENAME": "a"}, kind="judge"),
    ]
    assert ["".join(share) for share in results(*jobs)] == [
        "0123",
        "01234567",
        "4567",
        "2",
        "3",
        "01234567",
    ]


@pytest.mark.slow
def test_64_workers():
    jobs = [job(rank, 64, {"SLURMD_NODENAME": f"n{rank % 8}"}) for rank in range(64)]
    assert results(*reversed(jobs))[::-1] == [[str(rank // 8)] for rank in range(64)]


def test_a_timeout_names_the_missing_though_a_killed_run_had_them(rendezvous):
    killed, _ = start(job(1, 4), job(2, 4), job(3, 4))
    wait_until(lambda: any(path.stat().st_size for path in rendezvous.glob("*/3")))
    for worker in killed:
        worker.kill()
        worker.join()

    (patient,), _ = start(job(2, 4))
    wait_until(lambda: list(rendezvous.glob("*/4")))
    before = dict(os.environ)
    _, impatient = timing_out(0, 4, all_have_seen(5, workers=2))
    with pytest.raises(TimeoutError, match=r"Missing ranks: 1, 3\."):
        impatient()
    assert os.environ == before
    assert results(job(0, 4), job(1, 4), job(3, 4)) == [["0", "1"], ["2", "3"], ["6", "7"]]
    patient.join()


def test_duplicates_and_disagreements():
    assert all(
        "Duplicate ranks: 1." in str(error) for error in results(job(0, 3), job(1, 3), job(1, 3))
    )
    first = timing_out(0, 3, all_have_seen(5, workers=2))
    second = timing_out(0, 3, lambda: any(record.get("gone") for record in records()))
    assert "Duplicate ranks: 0." in str(results(first, second)[0])
    met = all_have_seen(7, workers=2)
    errors = results(timing_out(0, 2, met), timing_out(1, 3, met))
    assert all("disagree about world_size: 2, 3" in str(error) for error in errors)


@pytest.mark.parametrize("name", ["..", "../../out", "/tmp/out", "a\0b", "x" * 5000], ids=range(5))
def test_names_stay_inside_the_store(rendezvous, name):
    isolate(name, 0, 1, name, name)
    assert list(rendezvous.parent.iterdir()) == [rendezvous]
    assert len(list(rendezvous.glob("*/group"))) == 1


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="or none"):
        isolate("trainer", 0, 2)
    with pytest.raises(ValueError, match="below world_size"):
        isolate("trainer", 2, 2, "e", "t")
    with pytest.raises(gpuprobe.GpuProbeError, match="every worker can write"):
        isolate("trainer", 0, 1, "e", "t", store="/dev/null/store")
    del os.environ["GPUPROBE_RENDEZVOUS"]
    with pytest.raises(gpuprobe.GpuProbeError, match="GPUPROBE_RENDEZVOUS"):
        isolate("trainer", 0, 1, "e", "t")
    for rank, message in (("1", "LOCAL_WORLD_SIZE"), ("one", "whole number")):
        os.environ["LOCAL_RANK"] = rank
        with pytest.raises(gpuprobe.GpuProbeError, match=message):
            isolate()


def test_ranks_from_sorted_indices_twice_over():
    def member(index):
        def call():
            distributed.reveal_pg_identity("e", "t", index)
            return [distributed.wait_for_group("e", "t", index, 3) for _ in range(5)]

        return {}, call

    assert results(*map(member, (10, 2, 33))) == [[(rank, 3)] * 5 for rank in (1, 0, 2)]
    for index in (5, 1):
        distributed.reveal_pg_identity("e", "t", index)
    assert [distributed.wait_for_group("e", "t", index, 2) for index in (1, 5)] == [(0, 2), (1, 2)]
    with pytest.raises(TimeoutError, match="Only 1 of 3 came, with the indices 10"):
        distributed.wait_for_group("e", "t", 10, 3, timeout=0.05)


def test_a_surplus_worker_gets_no_rank():
    distributed.reveal_pg_identity("e", "t", 0)

    def member(index):
        distributed._group._announced.clear()  # As in a process that was not forked from ours.
        return distributed.wait_for_group("e", "t", index, 2)

    assert results(({}, lambda: member(1)), ({}, lambda: member(2))) == [(0, 2), (1, 2)]
    with pytest.raises(gpuprobe.GpuProbeError, match="formed without this worker"):
        distributed.wait_for_group("e", "t", 0, 2)


def test_a_child_does_not_split_what_a_meeting_gave():
    as_worker(1, 2)
    assert results(({}, lambda: (isolate("w", 0, 1, "e", "t"), *results(({}, isolate))))) == [
        (list("01234567"),) * 2
    ]


def test_another_tools_isolation_is_kept(caplog):
    as_worker(1, 2)
    os.environ.update(GPU_DEVICES_ISOLATED="1", CUDA_VISIBLE_DEVICES="2,3")
    assert isolate() == ["2", "3"]
    assert "Another tool" in caplog.text


@pytest.mark.slow
def test_a_hung_driver_does_not_defeat_the_timeout(gpu_sim):
    code = "import gpuprobe.distributed as d; print(*d.isolate_cuda_device(timeout=2))"
    launch = {"LOCAL_RANK": "5", "LOCAL_WORLD_SIZE": "8"}
    gpu_sim.gpus[1].hang()
    done = run(sys.executable, "-c", code, env=launch)
    assert (done.stdout, "NVML GPU 1 is not answering" in done.stderr) == ("5\n", True)
    gpu_sim.hang("nvmlInit")
    assert "DriverTimeoutError" in run(sys.executable, "-c", code, env=launch, status=1).stderr
