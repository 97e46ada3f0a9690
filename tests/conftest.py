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

# These start first, so that no worker is left with a long file when the others have finished.
SLOW_FILES = ("test_packaging.py", "test_tools.py", "test_deadlines.py", "test_stress.py")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, without a GPU")
    parser.addoption("--sanitized", action="store_true", help="the core is built with a sanitizer")


def pytest_configure(config):
    # A shell's `&` has SIGINT ignored, which the children in the tests of Ctrl-C would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.getoption("--sanitized") and b"san_init" not in Path(_core.__file__).read_bytes():
        raise pytest.UsageError(f"{_core.__file__} was not built with a sanitizer")


def pytest_collection_modifyitems(items):
    sizes = Counter(item.path for item in items)
    items.sort(key=lambda item: (item.path.name not in SLOW_FILES, -sizes[item.path], item.path))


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
