"""Helpers that several test files share."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
import time
from pathlib import Path

import pytest

from gpuprobe import CATALOG, _core
from gpuprobe._devices.cuda_order import LibcudaChild

ROOT = Path(__file__).resolve().parents[1]
GIB = 1 << 30
FROM_PROCESS_LISTS = ("own_memory", "own_memory_with_children", "other_processes")
SENSED = [name for name in CATALOG if name not in FROM_PROCESS_LISTS]
VISIBLE_CASES = json.loads((ROOT / "tests/cases/visible-devices.json").read_text())
needs_a_gil = pytest.mark.skipif(bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="no GIL")
# Under these, pip builds the core in half the time.
UNOPTIMISED = {
    "SKBUILD_CMAKE_BUILD_TYPE": "Debug",
    "SKBUILD_CMAKE_DEFINE": "CMAKE_CXX_FLAGS_DEBUG=-O0",  # In place of -g.
}


def run(*command, env=None, status=0, cwd=None, timeout=None):
    """Runs a command away from the checkout. `env` adds to ours, and None removes a variable."""
    environ = {k: v for k, v in {**os.environ, **(env or {})}.items() if v is not None}
    done = subprocess.run(
        [str(word) for word in command],
        env=environ,
        cwd=cwd or tempfile.gettempdir(),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert status in (None, done.returncode), done.stdout + done.stderr
    return done


def python(code, **options):
    """What the code prints in a new interpreter."""
    return run(sys.executable, "-c", textwrap.dedent(code), **options).stdout.strip()


def cli(*arguments, **options):
    return run(sys.executable, "-m", "gpuprobe", *arguments, **options)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.002)


def more_samples(sampler, count=2):
    target = sampler.stats().samples + count
    wait_until(lambda: sampler.stats().samples >= target)


def references(simulation):
    """NVML references taken and not given back."""
    taken = simulation.calls("nvmlInit") + simulation.calls("nvmlInitWithFlags")
    return taken - simulation.calls("nvmlShutdown")


def unavailable(what):
    """Skips the test; but .ci/run installs everything, and there a skip would hide a fault."""
    (pytest.fail if os.environ.get("GPUPROBE_TEST_EVERYTHING") else pytest.skip)(f"needs {what}")


def ask_libcuda():
    child = LibcudaChild(os.environ, _core.find_library().path)
    child.wait(60)
    return child.answer()
