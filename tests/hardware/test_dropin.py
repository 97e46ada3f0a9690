"""The drop-in beside pynvml, on an explicit list of getters that change nothing."""

import pynvml
import pytest

import gpuprobe.pynvml as ours

FIXED = """Name UUID Index MinorNumber Serial Brand Architecture BoardPartNumber VbiosVersion
    PciInfo CudaComputeCapability EnforcedPowerLimit PowerManagementLimitConstraints ComputeMode
    PersistenceMode MigMode EccMode MaxPcieLinkWidth SupportedMemoryClocks NumGpuCores"""
# How to read a value that moves, and how far it may stray.
LIVE = {
    "MemoryInfo": (lambda get, h: get(h).used, 64 << 20),
    "UtilizationRates": (lambda get, h: get(h).gpu, 5),
    "PowerUsage": (lambda get, h: get(h), 5000),
    "TotalEnergyConsumption": (lambda get, h: get(h), 0),
    "Temperature": (lambda get, h: get(h, 0), 1),
    "ClockInfo": (lambda get, h: get(h, 1), 30),
    "FanSpeed": (lambda get, h: get(h), 2),
    "ComputeRunningProcesses": (lambda get, h: len(get(h)), 0),
}


@pytest.fixture(autouse=True)
def initialised(gpus):
    pynvml.nvmlInit()
    ours.nvmlInit()
    yield
    ours.nvmlShutdown()
    pynvml.nvmlShutdown()


def ask(module, getter, index, read):
    try:
        handle = module.nvmlDeviceGetHandleByIndex(index)
        return read(getattr(module, f"nvmlDeviceGet{getter}"), handle)
    except module.NVMLError as error:
        return repr(error)


@pytest.mark.parametrize("getter", [*FIXED.split(), *LIVE])
def test_dropin_agrees(gpus, getter):
    read, slack = LIVE.get(getter, (lambda get, h: str(get(h)), None))
    for index in range(len(gpus)):
        # Ours twice: the first call goes through ctypes, and the second through C++.
        before, *mine, after = (ask(m, getter, index, read) for m in (pynvml, ours, ours, pynvml))
        for value in mine:
            if isinstance(value, str):
                assert value == before
            else:
                assert min(before, after) - slack <= value <= max(before, after) + slack
