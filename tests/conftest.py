import sys

import pytest
from support import ROOT

# Last, so that tools/ can be imported while gpuprobe stays the installed one.
sys.path.append(str(ROOT))

pytest_plugins = ["pytester"]


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, without a GPU")


@pytest.fixture
def visible(monkeypatch):
    """Sets CUDA_VISIBLE_DEVICES for the test."""
    return lambda value: monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
