"""Making `import pynvml` give the drop-in."""

from __future__ import annotations

import sys

from ..errors import GpuProbeError
from ._driver import _public
from ._keeping import configure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from .._metric_names import MetricName


class _Metadata:
    """Stands on sys.meta_path for _metadata.py, whose imports are slow and seldom needed."""

    @staticmethod
    def find_spec(*arguments: Any, **keywords: Any) -> None:
        return None

    @staticmethod
    def find_distributions(context: Any = None) -> Any:
        from ._metadata import find

        return find(getattr(context, "name", None) or "")


def install(
    max_age: float | Mapping[MetricName, float] | None = None, keep_open: bool | None = None
) -> None:
    """Make `import pynvml` give this module, in this process.

    Args:
        max_age: As for `configure`.
        keep_open: As for `configure`.

    Raises:
        GpuProbeError: If the real pynvml has been imported already.
    """
    present = sys.modules.get("pynvml")
    if present is not None and present is not _public:
        raise GpuProbeError(
            f"pynvml is already imported, from {getattr(present, '__file__', 'an unknown place')}, "
            "and those who imported it would keep it. Call gpuprobe.pynvml.install() before the "
            "other imports, or start the program with `python -m gpuprobe.pynvml`."
        )
    configure(max_age, keep_open)
    if present is None:
        sys.meta_path.insert(0, _Metadata)
    sys.modules["pynvml"] = _public
