import os
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest
from support import ROOT

from gpuprobe import _core

# Last, so that tools/ can be imported while gpuprobe stays the installed one.
sys.path.append(str(ROOT))

# Or each of a thousand children spends 0.1 s starting threads that no test uses.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

pytest_plugins = ["pytester"]

# The folders that need no package beyond the `native` group, and so run on every interpreter.
NATIVE = ("core", "devices", "health", "sampling", "timeline", "topology", "usage")
LONG = {f"test_{name}.py" for name in ("packaging", "tools", "faults", "types", "trainer_verdicts")}


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, without a GPU")
    parser.addoption("--native", action="store_true", help="only the tests closest to the core")
    parser.addoption("--sanitized", action="store_true", help="the core is built with a sanitizer")


def pytest_configure(config):
    # A shell's `&` has SIGINT ignored, which the children in the tests of Ctrl-C would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.getoption("--sanitized") and b"san_init" not in Path(_core.__file__).read_bytes():
        raise pytest.UsageError(f"{_core.__file__} was not built with a sanitizer")


def pytest_ignore_collect(collection_path, config):
    if config.getoption("--native") and collection_path.name.startswith("test_"):
        needs_pandas = collection_path.name == "test_exporting.py"
        return needs_pandas or collection_path.parent.name not in NATIVE or None
    return None


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no worker is left with one at the end."""
    sizes = Counter(item.path for item in items)
    items.sort(key=lambda item: (item.path.name not in LONG, -sizes[item.path], item.path))


@pytest.fixture
def sanitized(request):
    return request.config.getoption("--sanitized")


@pytest.fixture
def forking_beside_threads(sanitized):
    if sanitized:
        pytest.skip("GCC's sanitizers can leave their own allocator locked in such a child")


@pytest.fixture
def visible(monkeypatch):
    """Sets CUDA_VISIBLE_DEVICES for the test."""
    return lambda value: monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
