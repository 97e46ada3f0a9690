"""Arguments for every function of pynvml, and a library to call them on. Tests use these too.

They include the setters', so they are only for libraries that have no GPU behind them.
"""

from __future__ import annotations

import ctypes
import inspect
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import pynvml

import gpuprobe.pynvml

FUNCTIONS = [
    name
    for name, value in vars(pynvml).items()
    if re.match("(c_)?nvml", name) and inspect.isfunction(value)
]
ONLINE = [name for name in FUNCTIONS if not re.search("ExceptionClass|FriendlyObject", name)]


def handle(module: Any, kind: str = "c_nvmlDevice_t") -> Any:
    return ctypes.cast(0x1234_5678_9000, getattr(module, kind))


# Arguments that a signature does not tell, as functions of the module. Each is one more case.
CASES: dict[str, list[Callable[..., list[Any]]]] = {
    "nvmlSystemEventSetCreate": [lambda m: [m.nvmlSystemEventSetCreateRequest_v1]],
    "nvmlSystemEventSetFree": [
        lambda m: [m.nvmlSystemEventSetFreeRequest_v1, handle(m, "c_nvmlSystemEventSet_t")]
    ],
    "nvmlSystemRegisterEvents": [
        lambda m: [m.nvmlSystemRegisterEventRequest_v1, 3, handle(m, "c_nvmlSystemEventSet_t")]
    ],
    "nvmlSystemEventSetWait": [
        lambda m: [
            m.nvmlSystemEventSetWaitRequest_v1,
            handle(m, "c_nvmlSystemEventSet_t"),
            5,
            (m.c_nvmlSystemEventData_v1_t * 8)(),
            8,
        ]
    ],
    "nvmlDeviceGetHandleByUUIDV": [lambda m: ["GPU-a", 1], lambda m: [b"0123456789abcdef", 2]],
    "nvmlDeviceGetHandleByUUID": [lambda m: [b"GPU-a"]],
    "nvmlDeviceGetMemoryInfo": [lambda m: [handle(m), m.nvmlMemory_v2], lambda m: [handle(m), 0]],
    "nvmlDeviceGetTemperatureV": [lambda m: [handle(m), 0, 99]],
    "nvmlDeviceGetFieldValues": [lambda m: [handle(m), [5, (6, 7)]]],
    "nvmlDeviceClearFieldValues": [lambda m: [handle(m), [5, (6, 7)]]],
    "nvmlDeviceGetConfComputeGpuAttestationReport": [lambda m: [handle(m), range(32)]],
    "nvmlDeviceSetHostname_v1": [lambda m: [handle(m), "host"]],
    "nvmlDeviceGetGspFirmwareVersion": [lambda m: [handle(m), ctypes.create_string_buffer(64)]],
    "nvmlGetVgpuVersion": [lambda m: [m.c_nvmlVgpuVersion_t(), m.c_nvmlVgpuVersion_t()]],
    "nvmlDeviceGetModuleId": [lambda m: [handle(m), ctypes.c_uint()]],
    **{
        name: [lambda m, rest=(*start, version): [handle(m), *rest] for version in (1, 2, 3)]
        for name, start in {
            "nvmlDeviceGetVgpuTypeSupportedPlacements": (5, 1),
            "nvmlDeviceGetVgpuTypeCreatablePlacements": (5,),
            "nvmlDeviceGetGpuInstanceProfileInfo": (5,),
            "nvmlGpuInstanceGetComputeInstanceProfileInfo": (5, 6),
        }.items()
    },
}


def usual_arguments(module: Any, name: str, with_buffers: bool = False) -> list[Any]:
    """One for each parameter with no default, by the drop-in's annotations."""
    parameters = inspect.signature(getattr(gpuprobe.pynvml, name)).parameters.values()
    return [
        _argument(module, str(parameter.annotation).removeprefix("c."), 4 + position)
        for position, parameter in enumerate(parameters)
        if with_buffers or parameter.default is parameter.empty
    ]


def first_arguments(module: Any, name: str) -> list[Any]:
    return CASES[name][0](module) if name in CASES else usual_arguments(module, name)


def _argument(module: Any, annotation: str, number: int) -> Any:
    if annotation == "Any":  # A reference: to a count of 8, or to room for any struct or array.
        return (ctypes.c_uint * 50_000)(8)
    if not annotation.startswith(("c_nvml", "nvml")):
        return "text" if "str" in annotation else number
    kind = getattr(module, annotation)
    if not hasattr(kind, "_fields_"):
        return handle(module, annotation)
    struct = kind.__new__(kind)
    for field, field_type, *_ in kind._fields_:
        if field_type is ctypes.c_uint and not re.search("(?i)count|size|num", field):
            setattr(struct, field, 1)
    return struct


class Unanimous:
    """A library whose every function does nothing, and returns one status."""

    def __init__(self, status: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path, source = Path(folder, "answer.so"), f"int answer() {{ return {status}; }}"
            command = ["env", "-uLD_PRELOAD", "cc", "-shared", "-O2", "-xc", "-", "-o", str(path)]
            subprocess.run(command, input=source.encode(), check=True)
            self._library = ctypes.CDLL(str(path))

    def __getattr__(self, symbol: str) -> Any:
        return self._library["answer"]

    @contextmanager
    def behind(self, *modules: Any) -> Iterator[None]:
        """Makes it the only library that these modules can call."""
        with ExitStack() as patches:
            for module in modules:
                names = {"nvmlLib": self, "_nvmlGetFunctionPointer_cache": {}}
                patches.enter_context(mock.patch.dict(vars(module), names))
            references = "gpuprobe.pynvml._driver._references"
            patches.enter_context(mock.patch(references, [None] * 100_000))
            yield
