"""Calls a function of either module on the recorder, and puts what happened in comparable form."""

import contextlib
import ctypes
import re
from dataclasses import dataclass
from unittest import mock

from recorder import HEADER, Recorder, Scenario


@contextlib.contextmanager
def on_recorder(module, recorder):
    """Both modules call only what `nvmlLib` and their cache give, and can load no library."""
    replaced = {"nvmlLib": recorder, "_nvmlGetFunctionPointer_cache": {}}
    refuse = mock.Mock(side_effect=AssertionError("a library was opened"))
    with (
        mock.patch.dict(vars(module), replaced),
        mock.patch("ctypes._dlopen", refuse),
        mock.patch("gpuprobe.pynvml._driver._references", [None]),
    ):
        yield recorder


def plain(value):
    """Equal for results that no program could tell apart, save by an address or a module's name."""
    kind = type(value).__name__
    shown = re.sub(r"<[\w.]*?(\w+) object at \w+>", r"<\1>", str(value))
    if isinstance(value, ctypes.Structure | ctypes.Union):
        return kind, shown, {field[0]: plain(getattr(value, field[0])) for field in value._fields_}
    if isinstance(value, ctypes._Pointer):
        address = ctypes.cast(value, ctypes.c_void_p).value
        return kind, address if kind.startswith("LP_struct") else bool(address)
    if isinstance(value, ctypes.Array) and (len(value) > 999 or ctypes.sizeof(value._type_) == 1):
        return kind, bytes(value).rstrip(b"\0")
    if isinstance(value, ctypes.Array):  # One empty element stands for all those at the end.
        filled = len(bytes(value).rstrip(b"\0")) // ctypes.sizeof(value._type_)
        return kind, len(value), [plain(item) for item in value[: filled + 2]]
    if isinstance(value, list | tuple):
        return kind, [plain(item) for item in value]
    if isinstance(value, Exception):
        is_nvml = hasattr(value, "value")
        return kind, shown if is_nvml else None, value.value if is_nvml else None
    return kind, plain(value._obj) if hasattr(value, "_obj") else shown


@dataclass
class Outcome:
    result: object
    calls: list
    faults: list
    native_calls: int
    comparable: tuple


def call(module, name, make_arguments, scenario=Scenario()):  # noqa: B008 (it is frozen)
    with on_recorder(module, Recorder(scenario)) as recorder:
        if not scenario.missing:  # So that the C++ getters, which need a filled cache, take part.
            for symbol in HEADER.functions:
                if symbol.startswith(name):
                    module._nvmlGetFunctionPointer(symbol)
        arguments = make_arguments(module)
        try:
            result = getattr(module, name)(*arguments)
        except Exception as error:
            result = error
        calls = list(recorder.calls)
        with mock.patch.dict(module.NVMLError._errcode_to_string):
            comparable = (calls, plain(result), plain(arguments))
        assert recorder.crashes == []
    return Outcome(result, calls, recorder.faults, recorder.native_calls, comparable)
