"""These tests run on whatever driver the machine has. They must only read."""

import pytest

import gpuprobe


@pytest.fixture(autouse=True)
def gpus(request):
    try:
        found, reason = gpuprobe.physical_devices(), "the driver lists none"
    except (gpuprobe.LibraryNotFoundError, gpuprobe.DriverNotLoadedError) as error:
        found, reason = [], type(error).__name__
    if not found:
        give_up = pytest.fail if request.config.getoption("--require-gpu") else pytest.skip
        give_up(f"needs an NVIDIA GPU ({reason})")
    return found
