"""How values look in the terminal."""

from __future__ import annotations

import math

from .._quantities import plain

MISSING = "-"


def short_name(name: str | None) -> str:
    return plain(name or "(no answer)").removeprefix("NVIDIA ")


def number(value: float | None, unit: str = "") -> str:
    return MISSING if value is None or math.isnan(value) else f"{value:.0f}{unit}"


def gibibytes(*sizes: float | None) -> str:
    """Such as `1.5 GiB`, or `1.5 / 80.0 GiB` for two sizes."""
    known = [f"{size / 2**30:.1f}" for size in sizes if size is not None and not math.isnan(size)]
    return " / ".join(known) + " GiB" if len(known) == len(sizes) else MISSING
