"""memory_report, without torch."""

import ast
import getpass
import json
import os
import pickle
import pwd
import subprocess
import sys
import textwrap
import threading
import time

import pytest
from support import GIB, python, run, unavailable

import gpuprobe
from gpuprobe import memory_report, sim
from gpuprobe._devices import processes
from gpuprobe._machine import processes as machine_processes
from gpuprobe.cli import main

pytestmark = pytest.mark.gpu_sim("single")
LISTING = "nvmlDeviceGetComputeRunningProcesses"


def assert_adds_up(report):
    parts = [report.free, report.driver or 0, report.own or 0, report.unaccounted]
    parts += [each.used_memory for each in report.others]
    assert sum(parts) == report.total
    assert min(parts) >= 0


@pytest.fixture
def card(gpu_sim, monkeypatch):
    monkeypatch.setattr(processes, "_HOST_PID_NAMESPACE", os.readlink("/proc/self/ns/pid"))
    return gpu_sim.gpus[0]


@pytest.fixture
def neighbour(card):
    with subprocess.Popen(["sh", "-c", "read _", "--token=hunter2"], stdin=-1) as child:
        card.add_process(child.pid, "20GiB", "/opt/bin/serve --token=hunter2")
        yield child.pid


def test_the_parts(card, neighbour):
    card.add_process(os.getpid(), "2GiB")
    card.add_process(5_000_000, "30GiB", "\x1b[2Jevil")
    card.memory_used += GIB
    report, memory = memory_report(), gpuprobe.device(0).memory()
    assert (report.total, report.free, report.driver) == (
        memory.total,
        memory.free,
        memory.reserved,
    )
    assert (report.own, report.unaccounted) == (2 * GIB, memory.used - 52 * GIB)
    assert report.others == (
        (5_000_000, "\x1b[2Jevil", None, 30 * GIB),
        (neighbour, "serve", getpass.getuser(), 20 * GIB),
    )
    assert (report.tensors, report.cache, report.outside_torch) == (None, None, None)
    assert 0 < report.host_used < report.host_limit
    assert_adds_up(report)
    assert "torch has not started CUDA" in str(report)
    assert "\x1b" not in str(report)


def test_its_forms(gpu_sim, neighbour, capsys):
    report = memory_report()
    data, stored = json.loads(json.dumps(report.to_dict())), pickle.dumps(report)
    assert "hunter2" not in f"{report} {data} {stored}"
    assert main(["--json"]) == 0
    [row] = json.loads(capsys.readouterr().out)["devices"][0]["processes"]
    assert data["others"] == [{key: row[key] for key in ("pid", "name", "user", "used_memory")}]
    scalars = report.scalars()
    assert (scalars["gpu0/memory_others"], scalars["gpu0/memory_own"]) == (20 * GIB, 0)
    assert "gpu0/memory_tensors" not in scalars

    gpu_sim.gpus[0].lost = True
    opened = pickle.loads(stored)
    assert (opened, str(opened), opened.scalars()) == (report, str(report), scalars)
    assert opened.others[0].name == "serve"


def test_many_processes_print_briefly(card):
    for pid in range(5_000_000, 5_000_020):
        card.add_process(pid, GIB)
    report = memory_report()
    assert (len(report.others), str(report).count("pid ")) == (20, 8)
    assert "12 more 12.0 GiB" in " ".join(str(report).split())


def test_a_thread_of_ours_is_no_neighbour(card):
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    card.add_process(thread.native_id, GIB)
    report = memory_report()
    done.set()
    assert (report.own, report.others) == (GIB, ())


@pytest.mark.parametrize(("used", "own", "other"), [(25, 10, 15), (4, 4, 0)])
def test_sizes_that_exceed_what_is_used(card, neighbour, used, own, other):
    card.add_process(os.getpid(), "10GiB")
    card.memory_used = used * GIB
    report = memory_report()
    assert (report.own, report.others[0].used_memory) == (own * GIB, other * GIB)
    assert report.free == gpuprobe.get_free_memory_bytes(0)
    assert_adds_up(report)
    assert f"{30 - used}.0 GiB more than is in use" in str(report)


@pytest.mark.parametrize(("pid", "own"), [(os.getpid, None), (os.getppid, 0)])
def test_no_sizes_as_on_wsl(card, pid, own):
    card.add_process(pid(), None)
    report = memory_report()
    assert (report.own, report.unaccounted) == (own, None)
    assert "without a size, as on WSL" in str(report)


@pytest.mark.parametrize(
    ("gpu_sim", "listed", "expected", "reason"),
    [
        (sim.Node("A100", "535.104.05"), {1: GIB}, (None, [(1, None, None, GIB)]), "host's pids"),
        (sim.Node("A100", "560.35.03"), {1: 0}, (None, []), "without a size"),
        (sim.Node("A100", "560.35.03"), {1: 7, 9: 0}, (7, [(9, None, None, None)]), "without a"),
        (sim.Node("A100", "580.178.04"), {1: 7, 9: 0}, (7, [(9, None, None, 0)]), ""),
    ],
    indirect=["gpu_sim"],
)
def test_in_a_container(gpu_sim, listed, expected, reason):
    """There the process has pid 1, as some process of the host's has too."""
    unshare = ["unshare", "-pf" if os.geteuid() == 0 else "-rpf", "--mount-proc"]
    if run("sh", "-c", " ".join([*unshare, "true"]), status=None).returncode:
        unavailable("a PID namespace")
    code = f"""
        import gpuprobe.sim
        for pid, size in {listed}.items():
            gpuprobe.sim.current().gpus[0].add_process(pid, size)
        report = gpuprobe.memory_report()
        print((report.own, [*map(tuple, report.others)], str(report)))
    """
    output = run(*unshare, sys.executable, "-c", textwrap.dedent(code)).stdout
    own, others, text = ast.literal_eval(output)
    assert (own, others) == expected
    assert reason in text


def test_a_context_that_the_driver_does_not_list(gpu_sim):
    code = """
        import ctypes, gpuprobe
        cuda = ctypes.CDLL("libcuda.so.1")
        assert not cuda.cuInit(0)
        assert not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
        report = gpuprobe.memory_report()
        print(report.own, report)
    """
    output = python(code)
    assert output.startswith("None")
    assert "does not list it" in output


@pytest.mark.gpu_sim("mig")
def test_a_mig_slice(gpu_sim, visible):
    first, second, _ = gpu_sim.gpus[1].slices
    first.add_process(os.getpid(), GIB)
    second.add_process(5_000_000, 2 * GIB)
    visible(first.uuid)
    ours, theirs = memory_report(), memory_report(second.uuid)
    assert (ours.total, ours.own, ours.others) == (first.memory_total, GIB, ())
    assert (theirs.own, theirs.others[0].used_memory) == (0, 2 * GIB)
    assert_adds_up(ours)
    assert ours.scalars()[f"gpu1/{first.uuid[:12]}/memory_own"] == GIB
    with pytest.raises(gpuprobe.AccessError, match="ask one of its slices"):
        memory_report(ours.device.parent)


@pytest.mark.parametrize(
    ("gpu_sim", "reason"),
    [("unified", "shares the host's memory"), ("old-driver", "does not tell what it reserves")],
    indirect=["gpu_sim"],
)
def test_no_figure_for_the_driver(gpu_sim, reason):
    report = memory_report()
    assert report.driver is None
    assert reason in str(report)
    assert_adds_up(report)


@pytest.mark.parametrize("function", ["nvmlDeviceGetUUID", "nvmlDeviceGetMemoryInfo"])
def test_a_hung_driver(gpu_sim, function):
    gpu_sim.hang(function)
    began = time.monotonic()
    with pytest.raises(gpuprobe.DriverTimeoutError):
        memory_report(timeout=0.2)
    assert time.monotonic() - began < 4


def test_a_hung_list_leaves_the_totals(gpu_sim):
    free = gpuprobe.get_free_memory_bytes(0)
    gpu_sim.hang(LISTING)
    report = memory_report(timeout=0.5)
    assert (report.free, report.own, report.others, report.unaccounted) == (free, None, None, None)
    assert "not answering" in str(report)
    assert pickle.loads(pickle.dumps(report)).to_dict()["others"] is None


def test_a_hung_directory_of_users(neighbour, monkeypatch):
    gpuprobe.device(0)
    done = threading.Event()
    monkeypatch.setattr(machine_processes, "_user_names", {})
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: done.wait() and {}[uid])
    report = memory_report(timeout=0.5)
    done.set()
    assert report.others[0].user == f"uid {os.getuid()}"


def test_it_imports_no_torch_and_loads_no_cuda(gpu_sim):
    code = """
        import sys, gpuprobe
        gpuprobe.memory_report()
        print("torch" in sys.modules, "libcuda" in open("/proc/self/maps").read())
    """
    assert python(code) == "False False"
