"""Making simulated calls fail or hang."""

from __future__ import annotations

from typing import Any

from ._libraries import function_indices
from ._state import HANG

ERROR_CODES = {
    "UNINITIALIZED": 1,
    "INVALID_ARGUMENT": 2,
    "NOT_SUPPORTED": 3,
    "NO_PERMISSION": 4,
    "NOT_FOUND": 6,
    "INSUFFICIENT_SIZE": 7,
    "DRIVER_NOT_LOADED": 9,
    "TIMEOUT": 10,
    "GPU_IS_LOST": 15,
    "RESET_REQUIRED": 16,
    "OPERATING_SYSTEM": 17,
    "LIB_RM_VERSION_MISMATCH": 18,
    "UNKNOWN": 999,
}


class Faulty:
    """`function` is a name from nvml.h. Without a `_v2` it means every version; None means all."""

    _faults: Any

    def fail(self, function: str | None = None, error: str | int = "UNKNOWN") -> None:
        """Make the function return an error, given by NVML's name or as any positive code."""
        code = (
            ERROR_CODES.get(error.removeprefix("NVML_ERROR_")) if isinstance(error, str) else error
        )
        if code is None or not 0 < code < 1 << 31:
            raise ValueError(
                f"An error is a code or one of {', '.join(ERROR_CODES)}: not {error!r}."
            )
        self._set_fault(function, code)

    def hang(self, function: str | None = None) -> None:
        """Make the function block until `heal` is called or the simulation ends."""
        self._set_fault(function, HANG)

    def heal(self, function: str | None = None) -> None:
        """Undo `fail` and `hang`."""
        self._set_fault(function, 0)

    def _set_fault(self, function: str | None, code: int) -> None:
        for index in function_indices(function):
            self._faults[index] = code
