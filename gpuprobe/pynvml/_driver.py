"""Loading the library, finding its functions, and counting references to it."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from ctypes import CDLL, c_char_p

from .. import _core
from ._constants import (
    NVML_ERROR_FUNCTION_NOT_FOUND,
    NVML_ERROR_LIBRARY_NOT_FOUND,
    NVML_ERROR_UNINITIALIZED,
)
from ._errors import NVMLError, NVMLLibraryMismatchError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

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

# An entry for each reference on NVML that we hold. A list needs no lock, and so survives a fork.
_references: list[None] = []
libLoadLock = threading.Lock()  # For clients that take it.


def _nvmlCheckReturn(ret: int) -> int:
    if ret != 0:
        raise NVMLError(ret)
    return ret


def _nvmlGetFunctionPointer(name: str) -> Any:
    function = _public._nvmlGetFunctionPointer_cache.get(name)
    if function is not None:
        return function
    if _public.nvmlLib is None:
        raise NVMLError(NVML_ERROR_UNINITIALIZED)
    function = getattr(_public.nvmlLib, name, None)
    if function is None:
        raise NVMLError(NVML_ERROR_FUNCTION_NOT_FOUND)
    _public._nvmlGetFunctionPointer_cache[name] = function
    return function


def _LoadNvmlLibrary() -> None:
    if _public.nvmlLib is None:
        path = _core.find_library()[0]
        if path is None:
            raise NVMLError(NVML_ERROR_LIBRARY_NOT_FOUND)
        _public.nvmlLib = CDLL(path)


def nvmlInitWithFlags(flags: int) -> None:
    _public._LoadNvmlLibrary()
    if status := _public._nvmlGetFunctionPointer("nvmlInitWithFlags")(flags):
        raise NVMLError(status)
    _references.append(None)
    _names["_nvmlLib_refcount"] = len(_references)


def nvmlShutdown() -> None:
    function = _public._nvmlGetFunctionPointer("nvmlShutdown")
    try:
        _references.pop()
    except IndexError:  # The driver has one count for the process: what is left is not ours.
        raise NVMLError(NVML_ERROR_UNINITIALIZED) from None
    if status := function():
        raise NVMLError(status)
    _names["_nvmlLib_refcount"] = len(_references)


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
