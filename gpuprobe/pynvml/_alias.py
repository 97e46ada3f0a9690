"""Making `import pynvml` give the drop-in."""

from __future__ import annotations

import sys

from ..errors import GpuProbeError
from ._driver import _public
from ._keeping import configure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def install(
    max_age: float | Mapping[str, float] | None = None, keep_open: bool | None = None
) -> None:
    """Make `import pynvml` give this module, in this process. Call it before any such import.

    The arguments are those of `configure`.
    """
    present = sys.modules.get("pynvml")
    if present is not None and present is not _public:
        raise GpuProbeError(
            f"pynvml is already imported, from {getattr(present, '__file__', 'an unknown place')}, "
            "and those who imported it would keep it. Call gpuprobe.pynvml.install() before the "
            "other imports, or start the program with `python -m gpuprobe.pynvml`."
        )
    configure(max_age, keep_open)
    sys.modules["pynvml"] = _public
