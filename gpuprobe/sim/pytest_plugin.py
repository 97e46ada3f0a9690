"""The `gpu_sim` fixture, which pytest finds wherever gpuprobe is installed."""

from collections.abc import Iterator

import pytest

from ._simulation import Simulation


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "gpu_sim(node, **options): the gpuprobe.sim.Simulation of the gpu_sim fixture"
    )


@pytest.fixture
def gpu_sim(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Simulation]:
    """Puts the test and its subprocesses on simulated GPUs, all of them visible.

    Choose the node with `@pytest.mark.gpu_sim("mig")`, or by indirect parametrisation.
    """
    marker = request.node.get_closest_marker("gpu_sim")
    arguments, options = (marker.args, marker.kwargs) if marker else ((), {})
    if hasattr(request, "param"):
        arguments = (request.param,)
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    with Simulation(*arguments, **options) as simulation:
        yield simulation
