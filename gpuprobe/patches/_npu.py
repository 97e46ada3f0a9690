"""Patches for Ascend NPUs."""

from __future__ import annotations

import functools
import importlib
import re
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import GpuProbeError
from ._patch import NotNeeded, replace


def is_npu_available() -> bool:
    """Whether torch has a usable NPU. It imports torch only where torch-npu is installed."""
    try:
        if "torch_npu" not in sys.modules and find_spec("torch_npu"):
            importlib.import_module("torch_npu")
        npu = getattr(sys.modules.get("torch"), "npu", None)
        return bool(npu and npu.is_available())
    except Exception:  # Without its toolkit, torch-npu raises a bare Exception.
        return False


def _torch_with_npu() -> Any:
    if not is_npu_available():
        raise NotNeeded("there is no NPU")
    return sys.modules["torch"]


def _is_torch_npus(function: Any) -> bool:
    """By its code's file, since functools.wraps has disguised its name and its module."""
    path = Path(getattr(getattr(function, "__code__", None), "co_filename", ""))
    return hasattr(function, "__wrapped__") and "torch_npu" in path.parts[-3:-1]


def allow_nested_tensors(undo: ExitStack) -> str:
    nested = _torch_with_npu().nested
    originals = {}
    for name in ("nested_tensor", "as_nested_tensor"):
        function = getattr(nested, name)
        while _is_torch_npus(function):
            function = originals[name] = function.__wrapped__
        while function := getattr(function, "__wrapped__", None):
            if _is_torch_npus(function):
                raise GpuProbeError(
                    f"another decorator is on top of torch-npu's on torch.nested.{name}. Call "
                    "apply() before that is added."
                )
    if not originals:
        raise NotNeeded("this torch-npu does not refuse nested tensors")
    for name, original in originals.items():
        replace(undo, nested, name, original)
    return f"removed torch-npu's wrapper from {' and '.join(originals)}"


def make_tensordict_wait(undo: ExitStack) -> str:
    torch = _torch_with_npu()
    if not find_spec("tensordict"):
        raise NotNeeded("tensordict is not installed")
    tensordict = importlib.import_module("tensordict")
    version = str(tensordict.__version__)
    if tuple(map(int, re.findall(r"\d+", version)[:2])) >= (0, 10):
        raise NotNeeded(f"tensordict {version} waits for every accelerator")
    original = tensordict.TensorDictBase._sync_all

    @functools.wraps(original)
    def sync_all(self: Any) -> None:
        original(self)  # It has its own guard against starting CUDA.
        if (
            not torch.compiler.is_compiling()
            and getattr(torch.npu, "is_initialized", lambda: True)()
        ):
            torch.npu.synchronize()

    replace(undo, tensordict.TensorDictBase, "_sync_all", sync_all)
    return f"tensordict {version} now waits for the NPU after a copy to the CPU"
