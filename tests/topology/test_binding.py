"""`bind_cpus`, in a new process, on a machine whose two GPUs each have one of this host's CPUs."""

import os
import sys
import textwrap

import pytest
from support import cli, python, run

from gpuprobe import sim

A, B, *_ = *sorted(os.sched_getaffinity(0)), None
pytestmark = pytest.mark.skipif(B is None, reason="needs two CPUs")

BEGIN = f"""
import os, threading, gpuprobe
A, B = {A}, {B}
os.sched_setaffinity(0, [A, B])
def thread():
    started = threading.Thread(target=threading.Event().wait, daemon=True)
    started.start()
    return started.native_id
cpus = os.sched_getaffinity
"""
SHOW = "import os; print(*os.sched_getaffinity(0))"


@pytest.fixture(autouse=True)
def machine(monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("GPUPROBE_CLAIMS", str(tmp_path))
    wiring = [sim.Wiring(cpus=[A, 8000]), sim.Wiring(cpus=[B])]
    with sim.Simulation(sim.Node(["A100"] * 2, wiring=wiring)) as simulation:
        yield simulation


def warnings_of(code, **options):
    return run(sys.executable, "-c", BEGIN + textwrap.dedent(code), **options).stderr


def test_older_threads_move_and_pinned_ones_stay():
    assert not warnings_of("""
        older, pinned = thread(), thread()
        os.sched_setaffinity(pinned, [B])
        assert gpuprobe.bind_cpus() == {A}
        assert [cpus(0), cpus(older), cpus(thread()), cpus(pinned)] == [{A}, {A}, {A}, {B}]
    """)


def test_a_second_call_moves_them_again():
    assert not warnings_of("""
        older = thread()
        assert gpuprobe.bind_cpus(0) == gpuprobe.bind_cpus(0) == {A}
        assert gpuprobe.bind_cpus(1) == cpus(0) == cpus(older) == {B}
        assert gpuprobe.bind_cpus([0, 1]) == cpus(0) == {A, B}
    """)


def test_the_device_is_a_cuda_ordinal():
    code = "assert gpuprobe.bind_cpus(0) == {B}"
    assert not warnings_of(code, env={"CUDA_VISIBLE_DEVICES": "1"})
    assert "DeviceNotFoundError" in warnings_of("gpuprobe.bind_cpus(2)", status=1)


def test_it_never_leaves_the_cpus_that_it_was_given():
    said = warnings_of("""
        os.sched_setaffinity(0, [B])
        assert gpuprobe.bind_cpus(0) == set() and cpus(0) == {B}
    """)
    assert f"CPUs {A},8000 are near the GPU, and this process may use only {B}" in said


@pytest.mark.parametrize(
    ("error", "words"), [("NOT_SUPPORTED", "find the near CPUs"), ("GPU_IS_LOST", "is lost")]
)
def test_where_nothing_is_known_it_says_why(machine, error, words):
    machine.fail("nvmlDeviceGetCpuAffinity", error)
    assert words in warnings_of("assert not gpuprobe.bind_cpus() and cpus(0) == {A, B}")


@pytest.mark.parametrize("in_cpuset", [[], [8000]])
def test_the_near_cpus_are_linuxs_whatever_the_cpuset_hides(tmp_path, in_cpuset):
    (tmp_path / "bus/pci/devices/0000:18:00.0").mkdir(parents=True)
    (tmp_path / "bus/pci/devices/0000:18:00.0/local_cpulist").write_text(f"{A},8000-8001\n")
    code = """
        os.sched_setaffinity(0, [B])
        assert gpuprobe.device(0).cpus == gpuprobe.topology().cpus[0] == {A, 8000, 8001}
        assert not gpuprobe.bind_cpus()
    """
    with sim.Simulation(sim.Node(["A100"], wiring=[sim.Wiring(cpus=in_cpuset)])):
        said = warnings_of(code, env={"GPUPROBE_SYSFS": str(tmp_path)})
    assert f"CPUs {A},8000-8001 are near the GPU, and this process may use only {B}" in said


def test_a_gpu_with_no_list_of_its_own_has_its_nodes_cpus():
    wiring = [sim.Wiring(numa_nodes=[1]), sim.Wiring(cpus=[B], numa_nodes=[1])]
    with sim.Simulation(sim.Node(["A100"] * 2, wiring=wiring)):
        assert not warnings_of("assert gpuprobe.bind_cpus(0) == {B}")


def test_without_a_driver_it_says_why():
    code = "assert not gpuprobe.bind_cpus()"
    assert "Not binding" in warnings_of(code, env={"GPUPROBE_NVML_LIBRARY": "/none/nvml.so"})


def test_a_slice_answers_for_its_parent(machine):
    machine.gpus[1].partition([sim.SliceSpec(1)])
    env = {"CUDA_VISIBLE_DEVICES": machine.gpus[1].slices[0].uuid}
    assert not warnings_of("assert gpuprobe.bind_cpus() == {B}", env=env)


def test_isolation_binds_to_the_share():
    env = {"LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2", "RANK": "1", "WORLD_SIZE": "2"}
    code = "from gpuprobe.distributed import isolate_cuda_device as isolate\n"
    assert python(f"{code}isolate(bind_cpus=True)\n{SHOW}", env=env) == str(B)
    assert python(f"{code}isolate(); isolate(bind_cpus=True)\n{SHOW}", env=env) == str(B)


def test_run_binds_its_command():
    assert cli("run", "-d", 1, "--bind-cpus", "--", sys.executable, "-c", SHOW).stdout == f"{B}\n"
