"""Which number formats a GPU's tensor cores have. NVML does not say."""

from __future__ import annotations

import re
from typing import Literal

NumberFormat = Literal["fp16", "bf16", "tf32", "fp8", "mxfp8", "nvfp4"]

# No generation has dropped one of these, so a card that is newer than this table has them all.
FIRST_CAPABILITY: dict[NumberFormat, tuple[int, int]] = {
    "fp16": (7, 0),
    "bf16": (8, 0),
    "tf32": (8, 0),
    "fp8": (8, 9),
    "mxfp8": (10, 0),  # 12.x has it too, though Transformer Engine lacks some kernels there.
    "nvfp4": (10, 0),
}

# Turing's TU116 and TU117 chips. The name says more than the PCI id, since some GTX 1650s are
# larger chips that are sold without their tensor cores. T4, T10 and T40 have theirs.
_TURING_WITHOUT = re.compile(r"\b(GTX 16\d\d|MX\d{3}|T\d{3,4}|CMP 30HX|DGX Display)")


def has_tensor_cores_for(
    number_format: NumberFormat, capability: tuple[int, int], name: str
) -> bool:
    if capability == (7, 5) and _TURING_WITHOUT.search(name):
        return False
    return capability >= FIRST_CAPABILITY[number_format]


def check_number_format(value: object) -> None:
    if not (isinstance(value, str) and value in FIRST_CAPABILITY):
        choices = ", ".join(map(repr, FIRST_CAPABILITY))
        raise ValueError(f"{value!r:.80} is not a tensor-core format. Choose from: {choices}.")
