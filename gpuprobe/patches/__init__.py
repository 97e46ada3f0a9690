"""Fixes for other packages. Importing this applies none. See docs/patches.md."""

from ._npu import is_npu_available
from ._registry import Report, apply, undo

__all__ = ["Report", "apply", "is_npu_available", "undo"]
