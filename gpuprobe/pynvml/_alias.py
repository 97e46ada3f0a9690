"""Making `import pynvml` give the drop-in."""

import sys

from ..errors import GpuProbeError
from ._driver import _public


def install() -> None:
    """Make `import pynvml` give this module, in this process. Call it before any such import."""
    present = sys.modules.get("pynvml")
    if present is not None and present is not _public:
        raise GpuProbeError(
            f"pynvml is already imported, from {getattr(present, '__file__', 'an unknown place')}, "
            "and those who imported it would keep it. Call gpuprobe.pynvml.install() before the "
            "other imports, or start the program with `python -m gpuprobe.pynvml`."
        )
    sys.modules["pynvml"] = _public
