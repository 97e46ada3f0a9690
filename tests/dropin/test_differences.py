"""One test for each row of the list of deliberate differences, which is in docs/pynvml.md."""

import ctypes
import functools
import re

import pynvml
import pytest
from harness import call, on_recorder
from recorder import Recorder, Scenario
from support import ROOT

import gpuprobe
import gpuprobe.pynvml as ours
from benchmarks.nvml_cases import FUNCTIONS, handle, usual_arguments

SWALLOWED = [
    "nvmlDeviceSetPowerManagementLimit_v2",
    "nvmlDeviceGetClockOffsets",
    "nvmlDeviceSetClockOffsets",
]
TUPLES = [name for name, value in vars(pynvml).items() if isinstance(value, tuple)]
SHARED_BUFFERS = [
    name
    for name in FUNCTIONS
    if any(hasattr(default, "_b_base_") for default in getattr(pynvml, name).__defaults__ or ())
]
UNKNOWN_MEMORY = ["nvmlDeviceGetAccountingStats", "nvmlDeviceGetRunningProcessDetailList"]
OVERRUNS = [
    "nvmlVgpuTypeGetGspHeapSize",
    "nvmlVgpuTypeGetFbReservation",
    "nvmlVgpuInstanceGetFbUsage",
    "nvmlVgpuInstanceGetVmID",
    "nvmlDeviceSetDriverModel",
    "nvmlDeviceGetRetiredPages_v2",
]
OTHER_LAYOUTS = [
    "c_nvmlGridLicensableFeature_t",
    "c_nvmlGridLicensableFeatures_t",
    "c_nvmlUnrepairableMemory_v1_t",
]
UNREPAIRABLE = "nvmlDeviceGetUnrepairableMemoryFlag_v1"
WIDE = "nvmlDeviceSetConfComputeUnprotectedMemSize"


def excused(name, scenario, theirs):
    """Whether a test below covers this case, in place of the comparison."""
    return (
        (name in SWALLOWED and (scenario.error or scenario.first_is_short))
        or (name in UNKNOWN_MEMORY and scenario.unknown_memory)
        or (name in OVERRUNS and theirs.faults)
        or (name == UNREPAIRABLE and theirs.calls)
        or (
            isinstance(theirs.result, UnboundLocalError)
            and name
            in ("nvmlVgpuInstanceGetAccountingPids", "nvmlDeviceGetVgpuTypeCreatablePlacements")
        )
    )


def both(name, scenario=Scenario(), arguments=None):  # noqa: B008 (it is frozen)
    arguments = arguments or functools.partial(usual_arguments, name=name)
    return [call(module, name, arguments, scenario) for module in (pynvml, ours)]


def test_the_page_lists_just_these():
    rows = re.findall(r"^\| \*\*(.+?)\*\* \|", (ROOT / "docs/pynvml.md").read_text(), re.M)
    tests = {name for name in globals() if name.startswith("test_")} - {
        "test_the_page_lists_just_these"
    }
    assert {"test_" + re.sub(r"\W", "_", row.lower()) for row in rows} == tests


@pytest.mark.parametrize("name", SWALLOWED)
def test_swallowed_errors(name):
    theirs, mine = both(name, Scenario(error=3))
    assert (theirs.result, type(mine.result)) == (0, ours.NVMLError_NotSupported)
    assert mine.calls == theirs.calls


def test_tuple_constants():
    assert len(TUPLES) == 6
    assert [(getattr(ours, name),) for name in TUPLES] == [getattr(pynvml, name) for name in TUPLES]


def test_shared_buffers():
    assert len(SHARED_BUFFERS) == 10
    for name in SHARED_BUFFERS:
        assert set(getattr(ours, name).__defaults__) == {None}
    (theirs, mine), (theirs_again, mine_again) = (both("nvmlDeviceGetClkMonStatus") for _ in "12")
    assert theirs.result is theirs_again.result
    assert mine.result is not mine_again.result


def test_unknown_memory():
    (their_stats, stats), (their_list, details) = (
        both(name, Scenario(unknown_memory=True)) for name in UNKNOWN_MEMORY
    )
    assert type(their_stats.result) is type(their_list.result) is TypeError
    assert stats.result.maxMemoryUsage is None
    assert [(p.usedGpuMemory, p.usedGpuCcProtectedMemory) for p in details.result] == [
        (None, None)
    ] * 3


@pytest.mark.parametrize("name", OVERRUNS)
def test_wrong_c_calls(name):
    theirs, mine = both(name)
    assert (len(theirs.faults), mine.faults) == (1, [])
    if name in OVERRUNS[:3]:
        assert mine.result > 2**32
    else:
        assert mine.result == theirs.result
        given, expected = mine.calls[0][1], theirs.calls[0][1]
        assert not any(given[argument] for argument in given.keys() - expected.keys())


def test_wide_argument():
    theirs, mine = both(WIDE, arguments=lambda m: [handle(m), 2**33 + 1])
    assert [outcome.calls[0][1]["sizeKiB"] for outcome in (theirs, mine)] == [1, 2**33 + 1]


def test_struct_layouts():
    for name in OTHER_LAYOUTS:
        assert ctypes.sizeof(getattr(ours, name)) != ctypes.sizeof(getattr(pynvml, name))
    theirs, mine = both(UNREPAIRABLE)
    assert theirs.result == 0 != mine.result


def test_growing_lists():
    theirs, mine = both("nvmlDeviceGetComputeRunningProcesses", Scenario(growth=20))
    assert (type(theirs.result), len(mine.result)) == (pynvml.NVMLError_InsufficientSize, 23)
    for name in ("nvmlDeviceGetComputeRunningProcesses", "nvmlDeviceGetActiveVgpus"):
        usual = functools.partial(usual_arguments, name=name)
        assert call(ours, name, usual, Scenario(length=2**30)).result == ours.NVMLError_Unknown()
        assert len(call(ours, name, usual, Scenario(error=7)).calls) == 9


def test_python_errors():
    theirs, mine = both("nvmlVgpuInstanceGetAccountingPids", Scenario(length=0))
    assert type(theirs.result) is UnboundLocalError
    assert (mine.result[0].value, list(mine.result[1])) == (0, [])
    name = "nvmlDeviceGetVgpuTypeCreatablePlacements"
    theirs, mine = both(name, arguments=lambda m: [handle(m), 5, 3])
    assert type(theirs.result) is UnboundLocalError
    assert type(mine.result) is ours.NVMLError_ArgumentVersionMismatch
    with pytest.raises(NameError):
        pynvml.c_nvmlPRMCounterValue_v1_t()
    assert ours.c_nvmlPRMCounterValue_v1_t().status == 0


def test_comparing_errors():
    with pytest.raises(AttributeError):
        assert pynvml.NVMLError(3) != 3
    assert ours.NVMLError(3) != 3
    assert {ours.NVMLError(3)} == {ours.NVMLError_NotSupported()}


def test_extra_shutdown(gpu_sim):
    gpuprobe.get_free_memory_bytes(0)
    ours.nvmlInit()
    ours.nvmlShutdown()
    ours.nvmlShutdown()
    assert gpu_sim.calls("nvmlShutdown") == 1
    pynvml.nvmlShutdown()
    assert gpu_sim.calls("nvmlShutdown") == 2
    gpuprobe.get_free_memory_bytes(0)  # It notices, and takes a reference that is its own again.


def test_finding_the_library(gpu_sim, monkeypatch):
    monkeypatch.setenv("GPUPROBE_NVML_LIBRARY", "/absent.so")
    monkeypatch.setattr(ours, "nvmlLib", None)
    with pytest.raises(ours.NVMLError_LibraryNotFound):
        ours.nvmlInit()


def test_text_by_keyword():
    with on_recorder(pynvml, Recorder()), pytest.raises(TypeError):
        pynvml.nvmlDeviceGetHandleByUUID(uuid="GPU-a")
    with on_recorder(ours, Recorder()) as recorder:
        ours.nvmlDeviceGetHandleByUUID(uuid="GPU-a")
    assert recorder.calls[0][1]["uuid"] == [b"GPU-a"]


def test_replacing_the_check(monkeypatch):
    for module in (pynvml, ours):
        monkeypatch.setattr(module, "_nvmlCheckReturn", lambda status: status)
    theirs, mine = both("nvmlDeviceGetFanSpeed", Scenario(error=3))
    assert (theirs.result, mine.result) == (0, ours.NVMLError_NotSupported())


@pytest.mark.gpu_sim("driver-535")
def test_wide_process_records(gpu_sim):
    gpu_sim.gpus[1].clear_processes()
    pids = [11, 12, 13]  # Few enough that pynvml's spare room takes the overrun.
    for pid in pids:
        gpu_sim.gpus[1].add_process(pid, "1GiB")
    listed = {}
    for module in (pynvml, ours):
        module.nvmlInit()
        found = module.nvmlDeviceGetComputeRunningProcesses(module.nvmlDeviceGetHandleByIndex(1))
        listed[module] = [each.pid for each in found]
        module.nvmlShutdown()
    assert listed[ours] == pids != listed[pynvml]
