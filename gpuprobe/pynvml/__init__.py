"""A drop-in for nvidia-ml-py 13.615.71: `import gpuprobe.pynvml as pynvml`. See docs/pynvml.md."""

# Programs that import pynvml with a star use these too.
import os
import string
import sys
import threading
from ctypes import *
from functools import wraps

# isort: split
from _ctypes import CFuncPtr as _CFuncPtr

from .. import _core
from . import _driver, _options, _structs
from ._alias import install as install
from ._base import *
from ._base import _PrintableStructure as _PrintableStructure
from ._constants import *
from ._devices import *
from ._driver import *
from ._error_classes import *
from ._errors import *
from ._events import *
from ._functions import *
from ._keeping import configure as configure
from ._processes import *
from ._structs import *
from ._vgpu import *

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Clients replace these, so every function looks them up here.
nvmlLib: "Any" = None
_nvmlGetFunctionPointer_cache: "dict[str, Any]" = {}
_nvmlLib_refcount = 0

_core.fast_setup(globals(), _CFuncPtr, _structs.c_nvmlDevice_t(), _driver.max_ages)
_options.take_inherited_options()  # Now, so that the program's own settings come after them.

# Through globals(), so that type checkers, which cannot follow it, go by the imports above.
globals()["__all__"] = [
    name
    for name in globals()
    if not name.startswith(("_", "fast_"))
    and name not in ("install", "configure", "annotations", "TYPE_CHECKING")
]
