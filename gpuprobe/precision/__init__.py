"""Mixed-precision presets for a training loop, FSDP and FSDP2. See docs/precision.md."""

from typing import TYPE_CHECKING, Any

from .._optional import require

require("torch", "gpuprobe.precision")

from ._lookup_enum import LookupEnum  # noqa: E402
from ._presets import MixedPrecisionSettings, PyTorchDtypes  # noqa: E402
from ._support import has_bfloat_support, recommend_precision  # noqa: E402

# FSDP's own objects, under the names that Modalities has for them.
fpSixteen = MixedPrecisionSettings.FP_16.value
bfSixteen = MixedPrecisionSettings.BF_16.value
bfSixteen_working = MixedPrecisionSettings.BF_16_WORKING.value
megatron_strategy = MixedPrecisionSettings.MIXED_PRECISION_MEGATRON.value
fpThirtytwo = MixedPrecisionSettings.FP_32.value
no_mixed_precision = MixedPrecisionSettings.NO_MIXED_PRECISION.value

if TYPE_CHECKING:
    from ._settings import FSDP2MixedPrecisionSettings
else:

    def __getattr__(name: str) -> Any:
        """Only this class needs pydantic."""
        if name != "FSDP2MixedPrecisionSettings":
            raise AttributeError(f"module {__name__!r:.80} has no attribute {name!r:.80}")
        require("pydantic", name)
        from ._settings import FSDP2MixedPrecisionSettings

        return FSDP2MixedPrecisionSettings


__all__ = [
    "FSDP2MixedPrecisionSettings",
    "LookupEnum",
    "MixedPrecisionSettings",
    "PyTorchDtypes",
    "bfSixteen",
    "bfSixteen_working",
    "fpSixteen",
    "fpThirtytwo",
    "has_bfloat_support",
    "megatron_strategy",
    "no_mixed_precision",
    "recommend_precision",
]
