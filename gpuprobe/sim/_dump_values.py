"""Reads one value of a dump. A value that nvidia-smi would not print is refused, by its line."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any
from xml.etree.ElementTree import Element

from ._faults import Failing

ELISION = re.compile(r"\.\.\.|\N{HORIZONTAL ELLIPSIS}")

_UNITS = {
    **dict.fromkeys(("", "%", "w", "c", "mhz", "x", "s", "b"), 1),
    "kib": 2**10,
    "mib": 2**20,
    "gib": 2**30,
    "kb/s": 2**10,
    "mb/s": 2**20,
    "ms": 1e-3,
    "us": 1e-6,
}
# Words for a flag, and for each of NVML's recovery actions.
_WORDS = {
    "no": 0,
    "yes": 1,
    "not active": 0,
    "active": 1,
    "disabled": 0,
    "enabled": 1,
    "supported": 1,
    "none": 0,
    "reset": 1,
    "gpu reset": 1,
    "reboot": 2,
    "node reboot": 2,
    "drain p2p": 3,
    "drain and reset": 4,
    "recover imex domain": 5,
    "bus reset": 6,
    "system reboot": 7,
    # The compute modes.
    "default": 0,
    "exclusive_thread": 1,
    "prohibited": 2,
    "exclusive_process": 3,
}
ERRORS = {
    "insufficient permissions": 4,
    "timeout": 10,
    "corrupted inforom": 14,
    "gpu is lost": 15,
    "gpu requires reset": 16,
    "gpu access blocked by the operating system": 17,
    "system is not in ready state": 27,
    "requested functionality has been deprecated": 26,
    "unknown error": 999,
    "err!": 999,
}
_NO_VALUE = re.compile(
    r"n/a.*|unknown|invalid argument|(function )?not (available|supported|found)\b.*|-\d+( [cw])?"
)


def damaged(line: int | str | None, cause: str) -> ValueError:
    return ValueError(
        f"line {line} {cause}. Save all of it with `nvidia-smi -q -x > dump.xml`, and pass on the "
        "file itself."
    )


def text_of(element: Element, path: str) -> str:
    return " ".join((element.findtext(path) or "").split())


def matching(pattern: str, element: Element, paths: str) -> str | None:
    texts = (text_of(element, path) for path in paths.split())
    return next((text for text in texts if re.fullmatch(pattern, text, re.ASCII)), None)


def value_of(element: Element, path: str, words: Mapping[str, int] = _WORDS) -> Any:
    """A number in gpuprobe's units, the error that nvidia-smi met, or None for N/A and its like."""
    found = element.find(path)
    if found is None:
        return None
    text = " ".join((found.text or "").split())
    word = text.lower().strip("[]")
    if word in ERRORS:
        return Failing(ERRORS[word])
    if word in words or _NO_VALUE.fullmatch(word):
        return words.get(word)
    number = re.fullmatch(r"p?(\d{1,20}(?:\.\d{1,20})?) ?([a-z%/]*)", word, re.ASCII)
    if not number or number[2] not in _UNITS:
        cause = f"holds {text[:40]!r:.80} for <{path}>, which nvidia-smi would not print"
        raise damaged(found.get("line"), cause)
    value = float(number[1]) * _UNITS[number[2]]
    return value if value < 1 << 62 else None  # All ones is how NVML says "not available".


def first_of(element: Element, paths: str) -> Any:
    values = [value for path in paths.split() if (value := value_of(element, path)) is not None]
    return min(values, key=lambda value: isinstance(value, Failing), default=None)


def number_of(element: Element, path: str, words: Mapping[str, int] = _WORDS) -> int | None:
    value = value_of(element, path, words)
    return None if value is None or isinstance(value, Failing) else round(value)
