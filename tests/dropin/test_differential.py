"""Every function, through both modules, on the recorder."""

import ctypes
import functools
import inspect

import pynvml
import pytest
from harness import call, on_recorder, plain
from recorder import SHORT, SUCCESS, Recorder, Scenario
from test_differences import SHARED_BUFFERS, excused

import gpuprobe.pynvml as ours
from benchmarks.nvml_cases import CASES, FUNCTIONS, ONLINE, handle, usual_arguments

SCENARIOS = {
    "success": Scenario(),
    "count by success": Scenario(probe=SUCCESS),
    "empty": Scenario(length=0),
    "unknown memory": Scenario(unknown_memory=True),
    "first too short": Scenario(first_is_short=True),
    "grows a little": Scenario(growth=1),
    "grows a lot": Scenario(growth=20),
    "grows after success": Scenario(growth=20, probe=SUCCESS),
    "missing symbol": Scenario(missing=True),
    "not supported": Scenario(error=3),
    "timeout": Scenario(error=10),
    "unlisted code": Scenario(error=4242),
    "second call fails": Scenario(error=15, first_failing=2),
}


def cases(name):
    usual = functools.partial(usual_arguments, name=name)
    buffers = [functools.partial(usual, with_buffers=True)] if name in SHARED_BUFFERS else []
    return [usual, *buffers, *CASES.get(name, ())]


def test_there_are_433():
    assert len([name for name in FUNCTIONS if name.startswith("nvml")]) == 433


@pytest.mark.slow
@pytest.mark.parametrize("name", ONLINE)
def test_same_calls_and_results(name):
    succeeded = False
    for arguments in cases(name):
        for title, scenario in SCENARIOS.items():
            for default in inspect.unwrap(getattr(pynvml, name)).__defaults__ or ():
                if hasattr(default, "_b_base_"):  # pynvml keeps the last call's result in it.
                    ctypes.memset(ctypes.byref(default), 0, ctypes.sizeof(default))
            theirs, mine = (call(module, name, arguments, scenario) for module in (pynvml, ours))
            assert mine.faults == [], title
            succeeded |= (
                bool(mine.calls)
                and not isinstance(mine.result, Exception)
                and scenario in (Scenario(), Scenario(probe=SUCCESS))
            )
            if excused(name, scenario, theirs):
                continue
            has_grown = scenario.growth or scenario.first_is_short
            if has_grown and len(mine.calls) > len(theirs.calls):
                assert theirs.result == pynvml.NVMLError(SHORT), title
                assert mine.calls[: len(theirs.calls)] == theirs.calls, title
                assert not isinstance(mine.result, Exception), title
            else:
                assert mine.comparable == theirs.comparable, title
    assert succeeded, "no case reaches the driver and succeeds: add one to CASES"


HOT = """GetMemoryInfo GetUtilizationRates GetPowerUsage GetTotalEnergyConsumption GetTemperature
    GetTemperatureV GetClockInfo GetFanSpeed GetFanSpeed_v2 GetUUID GetName GetCount
    GetHandleByIndex GetComputeRunningProcesses GetGraphicsRunningProcesses
    GetMPSComputeRunningProcesses"""
HOT = [f"nvmlDevice{name}" for name in HOT.split()]


@pytest.mark.parametrize("name", HOT)
def test_hot_getters_bypass_ctypes(name):
    outcome = call(ours, name, cases(name)[0])
    assert outcome.native_calls == len(outcome.calls) > 0


@pytest.mark.parametrize("name", HOT)
def test_odd_arguments_fare_alike(name):
    usual = cases(name)[0]
    oddities = [None, "text", 1.5, [], True, -1, 2**32 + 1, 2**64 + 1, ctypes.c_uint(1)]
    others = [lambda m: m.c_nvmlDevice_t(), lambda m: handle(m, "c_nvmlUnit_t")]
    for position in range(len(usual(ours))):
        for odd in [*oddities, *others]:

            def arguments(module, position=position, odd=odd):
                given = usual(module)
                given[position] = odd(module) if callable(odd) else odd
                return given

            theirs, mine = (call(module, name, arguments) for module in (pynvml, ours))
            assert plain(mine.result) == plain(theirs.result), odd
            if odd != "text":  # That one is passed as the address of a copy.
                assert mine.calls == theirs.calls, odd


def test_the_functions_that_need_no_driver():
    def results(m):
        pci = m.nvmlPciInfo_t(busId="0:1", bus=7)
        friendly = m.nvmlStructToFriendlyObject(pci)
        with pytest.raises(ValueError, match="4242"):
            m.nvmlExceptionClass(4242)
        pci_again = m.nvmlFriendlyObjectToStruct(
            m.nvmlFriendlyObject({"value": "host"}), m.c_nvmlHostname_v1_t()
        )
        return plain([friendly, pci_again]), m.nvmlExceptionClass(3).__name__

    assert results(ours) == results(pynvml)


@pytest.mark.parametrize("module", [pynvml, ours])
def test_no_library_can_be_opened_meanwhile(module):
    with on_recorder(module, Recorder()), pytest.raises(AssertionError, match="was opened"):
        ctypes.CDLL("libnvidia-ml.so.1")
