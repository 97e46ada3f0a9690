"""The `gpu_sim` fixture, which pytest finds wherever gpuprobe is installed."""

import os
from collections.abc import Iterator

import pytest

from ._simulation import Simulation
from .nodes import NODES


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "gpu_sim(node, **options): run the test on this gpuprobe.sim.Simulation"
    )


@pytest.fixture(autouse=True)
def _gpu_sim_if_marked(request: pytest.FixtureRequest) -> None:
    """The marker alone is enough, for a test that has no use for the controls."""
    if request.node.get_closest_marker("gpu_sim"):
        request.getfixturevalue("gpu_sim")


@pytest.fixture
def gpu_sim(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Simulation]:
    """Puts the test and its subprocesses on simulated GPUs, all of them visible.

    Choose the node with `@pytest.mark.gpu_sim("mig")`, or by indirect parametrisation. A file's
    path may be relative to the test's own.
    """
    marker = request.node.get_closest_marker("gpu_sim")
    arguments, options = (marker.args, marker.kwargs) if marker else ((), {})
    if hasattr(request, "param"):
        arguments = (request.param,)
    node = arguments[0] if arguments else None
    is_path = isinstance(node, str | os.PathLike) and node not in NODES
    if is_path and (beside := request.path.parent / str(node)).exists():
        arguments = (beside, *arguments[1:])
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    with Simulation(*arguments, **options) as simulation:
        yield simulation
