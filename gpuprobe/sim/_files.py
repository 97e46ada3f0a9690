"""Opens a file that describes a machine, however it was saved, and tells which kind it is."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import TypeVar

from .._decoding import encoding_of
from ..errors import GpuProbeError
from . import _capture, _dump
from ._dump_text import is_text_dump
from ._dump_xml import is_xml_dump

Node = TypeVar("Node")

_LARGEST = 50_000_000
_HOW = "Make one with `nvidia-smi -q -x > dump.xml` or `gpuprobe capture -o machine.json`."
# What web pages and word processors put in place of spaces and hyphens, and between letters.
_PLAIN = {
    **dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x3000], " "),
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
    **dict.fromkeys([0xAD, 0x200B, 0x200E, 0x2060, 0xFEFF], ""),
}


class UnreadableMachine(GpuProbeError, ValueError):
    """The file does not describe a machine."""


def load(path: str | os.PathLike[str], make_node: Callable[..., Node]) -> Node:
    name = os.path.basename(path)
    try:
        with open(path, "rb") as file:
            raw = file.read(_LARGEST + 1)
        node = _parse(raw, name, make_node)
    except OSError as error:
        raise UnreadableMachine(f"Cannot load {path}: {error.strerror}.") from None
    except ValueError as error:
        raise UnreadableMachine(f"Cannot load {path}: {error}") from None
    return node


def _parse(raw: bytes, name: str, make_node: Callable[..., Node]) -> Node:
    if len(raw) > _LARGEST:
        raise ValueError(f"it is over 50 MB, which is the limit for one machine. {_HOW}")
    text = raw.decode(encoding_of(raw), "replace").translate(_PLAIN)
    text = re.sub(r"\r+\n?", "\n", text)
    if _capture.is_capture(text):
        return _capture.parse(text, name, make_node)
    if is_xml_dump(text) or is_text_dump(text):
        return _dump.parse(text, name, make_node)
    if not text.strip():
        found = "it is empty"
    elif raw.startswith((b"\x1f\x8b", b"PK\3\4")):
        found = "it is compressed, so unpack it first"
    elif "NVIDIA-SMI has failed" in text or "Failed to initialize NVML" in text:
        found = "it holds nvidia-smi's error message, and no machine"
    elif "NVIDIA-SMI" in text:
        found = "it is nvidia-smi's table, and only its full report (-q) can be loaded"
    else:
        found = (
            "it is neither a capture nor all of `nvidia-smi -q`: from line 1 on there is no "
            "line such as `GPU 00000000:3B:00.0`"
        )
    raise ValueError(f"{found}. {_HOW}")
