"""The interpreters that a program starts under `python -m gpuprobe.pynvml`."""

import os
import shutil
import sys
import venv
from pathlib import Path

import pytest
from launching import offline  # noqa: F401
from support import run

import gpuprobe.pynvml

RUNNER = (sys.executable, "-m", "gpuprobe.pynvml")
STARTUP = Path(gpuprobe.pynvml.__file__).with_name("_startup")
POLL = """
import multiprocessing, os, subprocess, sys

def poll():
    import pynvml as n
    for _ in range(5):
        n.nvmlInit()
        n.nvmlDeviceGetPowerUsage(n.nvmlDeviceGetHandleByIndex(0))
        n.nvmlShutdown()
    os.write(1, f"{n.__name__} {n.__spec__.name}\\n".encode())

if __name__ == "__main__":
    if len(sys.argv) == 1:
        poll()
    elif sys.argv[1] == "subprocess":
        subprocess.run([sys.executable, __file__, *sys.argv[2:]], check=True)
    else:
        multiprocessing.get_context(sys.argv[1]).Process(target=poll).start()
"""
POLLED = "gpuprobe.pynvml gpuprobe.pynvml\n"
OPTIONS = ("--max-age", "power=600, energy=1", "--keep-open")
STATE = """
import sys, pynvml
print(pynvml.__name__, sys.path, getattr(sys.modules.get("sitecustomize"), "__file__", None))
"""


@pytest.fixture
def poll(tmp_path):
    (tmp_path / "poll.py").write_text(POLL)
    return tmp_path / "poll.py"


@pytest.fixture
def start(tmp_path):
    """Runs a command as a child of the runner's program."""
    script = tmp_path / "start.py"
    script.write_text("import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))")
    return lambda *words, options=(), **how: run(*RUNNER, *options, script, *words, **how)


def with_path(folder):
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


def inits_and_reads(gpu_sim):
    return gpu_sim.calls("nvmlInitWithFlags"), gpu_sim.calls("nvmlDeviceGetPowerUsage")


@pytest.mark.parametrize("how", ["spawn", "forkserver", "subprocess", "subprocess spawn"])
def test_children_get_it_with_its_options(gpu_sim, poll, how):
    done = run(*RUNNER, *OPTIONS, poll, *how.split())
    assert (done.stdout, done.stderr) == (POLLED, "")
    assert inits_and_reads(gpu_sim) == (1, 1)


@pytest.mark.slow
def test_torchruns_workers(gpu_sim, offline, poll):  # noqa: F811
    launcher = ("-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2")
    assert run(*offline, *RUNNER, *OPTIONS, *launcher, poll).stdout == POLLED * 2
    assert gpu_sim.calls("nvmlDeviceGetPowerUsage") == 2


def test_a_childs_own_settings_win(gpu_sim, start, poll):
    start(*RUNNER, "--max-age=0", poll, "subprocess", options=OPTIONS)
    assert inits_and_reads(gpu_sim) == (1, 5)
    code = "import gpuprobe.pynvml as p, poll; p.configure(keep_open=False); poll.poll()"
    start(sys.executable, "-c", code, options=OPTIONS, cwd=poll.parent)
    assert gpu_sim.calls("nvmlInitWithFlags") == 1 + 5


def test_a_child_imports_nothing_until_it_asks(start):
    code = "import sys; print(*sys.modules)"
    before, after = (set(each(sys.executable, "-c", code).stdout.split()) for each in (run, start))
    assert after ^ before == {"_gpuprobe_pynvml_finder"}


def test_a_child_finds_the_package_before_importing_it(start):
    code = (
        "import importlib.metadata as m, importlib.util as u; "
        "print(type(m.distribution('nvidia_ml_py')).__module__, u.find_spec('pynvml').origin)"
    )
    assert start(sys.executable, "-c", code).stdout == "gpuprobe.pynvml._metadata None\n"


@pytest.mark.parametrize("ending", ["", "import absent"])
def test_the_users_sitecustomize_runs_once(start, tmp_path, ending):
    (tmp_path / "sitecustomize.py").write_text(f"print('theirs', flush=True)\n{ending}")
    words = (sys.executable, "-c", STATE)
    before, after = (each(*words, env=with_path(tmp_path)) for each in (run, start))
    assert after.stdout == "theirs\n" + before.stdout.replace("pynvml", "gpuprobe.pynvml", 1)
    assert after.stderr == before.stderr * 2  # The runner is an interpreter too.


@pytest.mark.parametrize("has_broken_copy", [False, True])
def test_a_python_without_gpuprobe(start, tmp_path, has_broken_copy):
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    if has_broken_copy:
        (site / "gpuprobe.py").write_text("raise ImportError('no core')")
    # Only the runner's own entry, since the others may lead to gpuprobe.
    python = ("env", f"PYTHONPATH={STARTUP}", tmp_path / "env/bin/python", "-c", STATE)
    assert start(*python, status=1).stderr.endswith("No module named 'pynvml'\n")
    (site / "pynvml.py").touch()
    done = start(*python)
    assert (done.stdout, done.stderr) == (run(*python[2:], env={"PYTHONPATH": None}).stdout, "")


def test_another_version_of_python(tmp_path):
    folder = shutil.copytree(STARTUP, tmp_path / "startup", ignore=lambda *_: ["__pycache__"])
    files = {*folder.rglob("*.py*")}
    env = with_path(folder) | {"GPUPROBE_PYNVML_PYTHON": "cpython-39"}
    done = run(sys.executable, "-c", STATE, env=env | {"PYTHONDONTWRITEBYTECODE": None})
    assert (done.stdout, done.stderr) == (run(sys.executable, "-c", STATE).stdout, "")
    assert {*folder.rglob("*.py*")} == files


def test_wrong_inherited_options():
    done = run(*RUNNER, "-h", env={"GPUPROBE_PYNVML_OPTIONS": "--soon"}, status=1)
    assert "unset GPUPROBE_PYNVML_OPTIONS" in done.stderr
