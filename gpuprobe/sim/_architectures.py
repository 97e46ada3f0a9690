"""A card's compute capability, which nvidia-smi's XML does not give, from what it does."""

import re

# By architecture: patterns for the names of the exceptions, and last the rule.
_CAPABILITIES = {
    "kepler": {"K80": (3, 7), "": (3, 5)},
    "maxwell": {r"GTX 7\d\d|M10\b": (5, 0), "": (5, 2)},
    "pascal": {r"\bG?P100": (6, 0), "": (6, 1)},
    "volta": {"": (7, 0)},
    "turing": {"": (7, 5)},
    "ampere": {r"\b(A100|A800|A30)X?\b|PG5": (8, 0), "Orin": (8, 7), "": (8, 6)},
    "ada": {"": (8, 9)},
    "hopper": {"": (9, 0)},
    "blackwell": {
        r"GB10\b": (12, 1),
        "Thor": (11, 0),
        "RTX": (12, 0),
        "B300": (10, 3),
        "": (10, 0),
    },
}

# Drivers before 495 name no architecture. These are where each one's PCI device ids start.
_FIRST_DEVICE_IDS = {
    0x0FC0: "kepler",
    0x1340: "maxwell",
    0x15F0: "pascal",
    0x1600: "maxwell",
    0x1B00: "pascal",
    0x1D80: "volta",
    0x1E00: "turing",
    0x2080: "ampere",
    0x2180: "turing",
    0x2200: "ampere",
    0x2300: "hopper",
    0x2400: "ampere",
    0x2680: "ada",
    0x2900: "",
}


def compute_capability(architecture: str, name: str, device_id: int) -> tuple[int, int] | None:
    """None for a card that is not known."""
    family = architecture.lower().partition(" ")[0]
    if family not in _CAPABILITIES:
        firsts = [first for first in _FIRST_DEVICE_IDS if first <= device_id]
        family = _FIRST_DEVICE_IDS[firsts[-1]] if firsts else ""
    rules = _CAPABILITIES.get(family, {}).items()
    return next((version for pattern, version in rules if re.search(pattern, name)), None)
