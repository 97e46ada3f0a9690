"""Where a GPU's memory was when torch found none."""

from __future__ import annotations

import re
from contextlib import suppress

from .._devices.lookup import device, started_torch_device
from .._memory.report import memory_report
from .._quantities import parse_size
from .._secrets import without_url_secrets
from .._usage.figures import tag_of
from ..errors import GpuProbeError
from .reading import Json

_TIMEOUT = 1  # Seconds.
_MOST_NAMED, _LONGEST_CHAIN = 3, 10
_SIGNS = re.compile("CUDA (error: )?out of memory|CU(BLAS|DNN)_STATUS_ALLOC_FAILED")
_SIZE = r"(\d{1,15}(?:\.\d+)? (?:[KMGT]iB|bytes))"
_IN_MESSAGE = {
    "wanted": f"Tried to allocate {_SIZE}",
    "total": f"capacity of {_SIZE}",
    "free": f"{_SIZE} is free",
    "allowed": f"{_SIZE} allowed",
    "tensors": f"{_SIZE} is allocated by PyTorch",
    "cache": f"{_SIZE} is reserved by PyTorch but unallocated",
}


def out_of_memory_in(error: BaseException | None) -> BaseException | None:
    """That error, or one of those that led to it."""
    for _ in range(_LONGEST_CHAIN):
        if error is None:
            break
        kind, text = type(error), _text_of(error) if isinstance(error, RuntimeError) else ""
        if (kind.__module__, kind.__name__) == ("torch", "OutOfMemoryError") or _SIGNS.search(text):
            return error
        error = error.__cause__ or error.__context__
    return None


def describe_failure(error: BaseException, span: str | None) -> Json:
    """Sizes are in bytes, or None. `processes` has the largest of the others."""
    text = _text_of(error)
    said = {
        key: parse_size(found[1].replace("bytes", "B"))
        for key, pattern in _IN_MESSAGE.items()
        if (found := re.search(pattern, text))
    }
    named = re.search(r"\bGPU (\d{1,4})\b", text)
    ordinal = int(named[1]) if named else started_torch_device() or 0
    failure: Json = dict.fromkeys([*_IN_MESSAGE, "outside_torch", "others"])
    failure |= {
        "tag": f"cuda:{ordinal}",
        "processes": [],
        "span": span and without_url_secrets(span),
    }
    with suppress(GpuProbeError):
        report, gpu = memory_report(ordinal, _TIMEOUT), device(ordinal)
        failure["tag"] = tag_of(
            {"nvml_index": gpu.nvml_index, "uuid": gpu.uuid, "parent": gpu.parent}
        )
        failure |= {key: getattr(report, key) for key in ("total", "free", "tensors", "cache")}
        holders = [each for each in report.others or () if each.used_memory]
        if report.own is not None:
            failure["outside_torch"] = report.outside_torch
            failure["others"] = sum(p.used_memory or 0 for p in holders) + (report.unaccounted or 0)
        failure["processes"] = [
            (f"pid {each.pid}" + f" ({each.name})" * bool(each.name), each.used_memory)
            for each in sorted(holders, key=lambda each: -(each.used_memory or 0))[:_MOST_NAMED]
        ]
    # On its way here the error may have let go of tensors, which the message still counts.
    ours, theirs = (sum(each.get(k) or 0 for k in ("tensors", "cache")) for each in (failure, said))
    has_room_again = (failure["free"] or 0) >= said.get("wanted", float("inf"))
    if not ours or has_room_again or abs(ours - theirs) < 0.02 * ours:
        return failure | said
    return failure | {key: said.get(key) for key in ("wanted", "allowed")}


def _text_of(error: BaseException) -> str:
    return error.args[0][:4000] if error.args and isinstance(error.args[0], str) else ""
