"""Holding NVML, and letting go of it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from .. import _core
from .._decorating import around_each_call

P = ParamSpec("P")
R = TypeVar("R")


def shutdown() -> None:
    """Let go of the driver, so that a GPU can be reset or its MIG slices changed.

    It waits for no query: where any are running, or an `nvml_context` is, the last to end lets go.
    It ends the sampling that lingers after a window. The next query takes the driver again, and
    reads the list of devices afresh.
    """
    _core.shutdown()


class nvml_context:
    """Keep NVML initialised for a block, or for each call of a decorated function.

    gpuprobe's own calls never need it. Where the program has imported pynvml or the drop-in, that
    is initialised for the block too, since code written for NeMo-RL's helper calls pynvml in it.
    """

    def __init__(self) -> None:
        self._held: list[tuple[_core.Hold, list[Any]]] = []

    def __enter__(self) -> None:
        hold = _core.Hold()
        modules = dict.fromkeys(map(sys.modules.get, ("pynvml", "gpuprobe.pynvml")))
        self._held.append((hold, [each for each in modules if _try_pynvml(each, "nvmlInit")]))

    def __exit__(self, *exception: object) -> None:
        hold, modules = self._held.pop()
        for module in modules:
            _try_pynvml(module, "nvmlShutdown")
        hold.release()

    def __repr__(self) -> str:
        return f"<gpuprobe.nvml_context, {'holding' if self._held else 'not holding'} NVML>"

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        """Decorate a function, so that NVML is held during each call.

        Args:
            function: Any callable.
        """
        holding: Callable[P, R] = around_each_call(function, nvml_context)
        return holding


def _try_pynvml(pynvml: Any, function: str) -> bool:
    """A failure is pynvml's to report, if the block uses it at all."""
    if not hasattr(pynvml, function):
        return False
    try:
        getattr(pynvml, function)()
    except pynvml.NVMLError:
        return False
    return True
