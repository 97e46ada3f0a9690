"""NVIDIA's own library, from Debian, on a machine with no driver."""

import os
import sys

import pytest
from support import ROOT, run, unavailable

# What the probe uses where one of these is missing.
FALLBACKS = {"nvmlDeviceGetTemperatureV": "nvmlDeviceGetTemperature"}


@pytest.fixture
def library():
    found = sorted(ROOT.glob("build/debian-nvml/**/libnvidia-ml.so.*.*"))
    if not found:
        pytest.skip("needs the library that tools/fetch-debian-nvml unpacks")
    if os.path.exists("/proc/driver/nvidia") or os.path.exists("/dev/nvidiactl"):
        pytest.skip("this machine has a driver")
    if run("unshare", "-r", "true", status=None).returncode:
        unavailable("a user namespace")
    return found[0]


def on(library, *words, status=0):
    # In a user namespace: as real root, the library would make nodes in /dev and try modprobe.
    variables = {"GPUPROBE_NVML_LIBRARY": str(library)}
    return run("unshare", "-r", sys.executable, *words, env=variables, status=status)


def test_the_probe_says_driver_not_loaded(library):
    code = (
        "import gpuprobe; print(gpuprobe.device_count(), flush=True); gpuprobe.get_device_uuid(0)"
    )
    done = on(library, "-c", code, status=1)
    assert done.stdout == "0\n"
    assert (
        "DriverNotLoadedError: Cannot list the GPUs: Driver Not Loaded (NVML error 9" in done.stderr
    )


def test_the_doctor_does(library):
    done = on(library, "-m", "gpuprobe", "doctor", status=1)
    assert library.name in done.stdout
    assert "Driver Not Loaded" in done.stderr
    assert "modprobe" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_dropin_does(library):
    code = """if True:
        import gpuprobe.pynvml as n
        newer = lambda: n.nvmlDeviceGetTemperatureV(None, 0)
        for call in (n.nvmlInit, n.nvmlDeviceGetCount, n.nvmlDeviceGetCount, newer):
            try:
                call()
            except n.NVMLError as error:
                print(error)
        print(n.nvmlErrorString(9))
    """
    assert on(library, "-c", code).stdout.splitlines() == [
        "Driver Not Loaded",
        "Uninitialized",
        "Uninitialized",
        "Function Not Found",
        "Driver Not Loaded",
    ]


def test_every_symbol_is_there_or_has_a_fallback_that_is(library):
    code = "from gpuprobe import _core; print(*_core.find_library().missing)"
    missing = set(on(library, "-c", code).stdout.split())
    # Without these, a check of health is listed as unchecked, or has the fabric's older call.
    checks = ("UnrepairableMemoryFlag_v1", "RepairStatus", "GpuFabricInfoV")
    only_for_grace = "nvmlDeviceGetNumaNodeId"  # Elsewhere a GPU's memory is no node of its own.
    newer = only_for_grace, "nvmlSystemGetConfComputeSettings"
    assert missing == {*FALLBACKS, *newer, *(f"nvmlDeviceGet{name}" for name in checks)}
    code = f"import ctypes; ctypes.CDLL({str(library)!r}).{FALLBACKS['nvmlDeviceGetTemperatureV']}"
    on(library, "-c", code)
