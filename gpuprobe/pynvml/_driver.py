"""Loading the library, finding its functions, and counting references to it."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable
from ctypes import CDLL, PyDLL, _CFuncPtr, byref, c_char_p, c_int, c_uint, c_void_p  # type: ignore[attr-defined]

from .. import _core
from ._base import Any
from ._constants import (
    NVML_ERROR_FUNCTION_NOT_FOUND,
    NVML_ERROR_LIBRARY_NOT_FOUND,
    NVML_ERROR_UNINITIALIZED,
)
from ._errors import NVMLError, NVMLLibraryMismatchError

__all__ = [
    "_LoadNvmlLibrary",
    "_nvmlCheckReturn",
    "_nvmlGetFunctionPointer",
    "convertStrBytes",
    "find_library",
    "libLoadLock",
    "nvmlErrorString",
    "nvmlInitWithFlags",
    "nvmlShutdown",
    "throwOnVersionMismatch",
]

# The package, as clients see it and patch it.
_public: Any = sys.modules[__package__]

_names = vars(_public)

# An entry for each nvmlInit that has not been shut down. A list needs no lock, and so survives a
# fork. None is a reference on NVML; `_BORROWED` made do with the one in `_kept`.
_references: list[object] = []
_BORROWED = object()

# With keep_open, the reference that the program's last nvmlShutdown left with us: its library, and
# the flags of its nvmlInit.
_kept: list[tuple[Any, int]] = []
_keeps_open, _last_flags = False, 0
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_kept.clear)

max_ages: dict[str, float | tuple[float, ...]] = {}  # The core reads this at each call.
_CHANGE_NOTHING = ("Get", "Is", "Query", "Init", "ErrorString", "EventSet", "GpmSample", "OnSame")
_ANY_THREAD = ("Get", "nvmlDeviceIs", "Query", "nvmlInit", "nvmlShutdown")

libLoadLock = threading.Lock()  # For clients that take it.


def _nvmlCheckReturn(ret: int) -> int:
    if ret != 0:
        raise NVMLError(ret)
    return ret


def _nvmlGetFunctionPointer(name: str) -> Any:
    # The rest is apart, since its generator would make every call here allocate a cell for `name`.
    cache = _public._nvmlGetFunctionPointer_cache
    return cache[name] if name in cache else _resolve(name)


def _resolve(name: str) -> Any:
    if _public.nvmlLib is None:
        raise NVMLError(NVML_ERROR_UNINITIALIZED)
    function = getattr(_public.nvmlLib, name, None)
    if function is None:
        raise NVMLError(NVML_ERROR_FUNCTION_NOT_FOUND)
    if isinstance(function, _CFuncPtr):
        # An affinity can depend on the thread that asks.
        is_movable = any(word in name for word in _ANY_THREAD) and "Affinity" not in name
        if is_movable and isinstance(_public.nvmlLib, CDLL):  # Not a client's stand-in for it.
            function = _forwarding(function, name)
        if not any(word in name for word in _CHANGE_NOTHING):
            function.errcheck = _core.drop_recent_values
    _public._nvmlGetFunctionPointer_cache[name] = function
    return function


class _Forwarder(_CFuncPtr):
    """See csrc/python/forwarding.hpp."""

    _flags_, _restype_ = PyDLL._func_flags_, c_int


def _forwarding(function: Any, name: str) -> Any:
    if not (address := _core.forwarder_to(c_void_p.from_buffer(function).value or 0)):
        return function
    forwarder: Any = _Forwarder(address)
    forwarder.__name__, forwarder.target = name, function  # It must not outlive its target.
    return forwarder


def _LoadNvmlLibrary() -> None:
    if _public.nvmlLib is None:
        path = _core.find_library().path
        if path is None:
            raise NVMLError(NVML_ERROR_LIBRARY_NOT_FOUND)
        _public.nvmlLib = CDLL(path)


def nvmlInitWithFlags(flags: int) -> None:
    global _last_flags
    _public._LoadNvmlLibrary()
    if _kept and _can_borrow(flags):
        _references.append(_BORROWED)
    elif status := _public._nvmlGetFunctionPointer("nvmlInitWithFlags")(flags):
        raise NVMLError(status)
    else:
        _references.append(None)
        _last_flags = flags
    _names["_nvmlLib_refcount"] = len(_references)


def nvmlShutdown() -> None:
    function = _public._nvmlGetFunctionPointer("nvmlShutdown")
    try:
        reference = _references.pop()
    except IndexError:  # The driver has one count for the process: what is left is not ours.
        return
    if reference is _BORROWED:
        pass
    elif _keeps_open and not _kept:
        _kept.append((_public.nvmlLib, _last_flags))
    elif status := function():
        raise NVMLError(status)
    _names["_nvmlLib_refcount"] = len(_references)


def _can_borrow(flags: int) -> bool:
    for library, kept_flags in _kept[:1]:
        count = _public._nvmlGetFunctionPointer("nvmlDeviceGetCount_v2")
        if library is _public.nvmlLib and count(byref(c_uint())) != NVML_ERROR_UNINITIALIZED:
            return bool(flags == kept_flags)
        _kept.clear()  # Another library has shut NVML down once too often.
    return False


def set_keep_open(is_on: bool) -> None:
    global _keeps_open
    _keeps_open = is_on
    while _kept and not is_on:
        library, _ = _kept.pop()
        if _BORROWED in _references:  # The program is using it, and will give it back itself.
            _references[_references.index(_BORROWED)] = None
        else:
            library.nvmlShutdown()


def nvmlErrorString(result: int) -> str:
    function = _public._nvmlGetFunctionPointer("nvmlErrorString")
    function.restype = c_char_p
    text = function(result)
    return text.decode() if isinstance(text, bytes) else text


def convertStrBytes(func: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function of bytes take and give str."""

    @functools.wraps(func)
    def with_text(*args: Any, **kwargs: Any) -> Any:
        result = func(*(arg.encode() if isinstance(arg, str) else arg for arg in args), **kwargs)
        return result.decode() if isinstance(result, bytes) else result

    return with_text


def throwOnVersionMismatch(func: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function report a missing symbol as NVMLLibraryMismatchError."""

    @functools.wraps(func)
    def explaining(*args: Any, **kwargs: Any) -> Any:
        try:
            return func(*args, **kwargs)
        except NVMLError as error:
            if error.value != NVML_ERROR_FUNCTION_NOT_FOUND:
                raise
            raise NVMLLibraryMismatchError(
                f"This driver is too old for {func.__name__}. "
                f"Call {func.__name__}_v2, or upgrade the driver."
            ) from error

    return explaining


def find_library(name: str) -> str | None:
    from ctypes import util  # It would double the time of the import.

    return util.find_library(name)
