"""The record of who was last given CUDA_VISIBLE_DEVICES as their own. Children inherit it."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Any

from ..errors import GpuProbeError
from .reading import every_launch

_VARIABLE = "GPUPROBE_ISOLATED_AS"


def write_record(**about_worker: object) -> None:
    """Says that the list is this worker's alone, for it and for the workers that it starts.

    `launches` are the launchers that have started this worker, which a later one is not among.
    """
    record = {"share": os.environ.get("CUDA_VISIBLE_DEVICES"), **about_worker}
    with suppress(GpuProbeError):  # Wrong variables are for isolation to report.
        record.setdefault("launches", [*map(str, every_launch())])
    os.environ[_VARIABLE] = json.dumps(record)


def has_record() -> bool:
    return bool(os.environ.get(_VARIABLE))


def read_record() -> dict[str, Any]:
    """Empty unless it is of today's list."""
    record: dict[str, Any] = json.loads(os.environ.get(_VARIABLE) or "{}")
    return record if record.get("share") == os.environ.get("CUDA_VISIBLE_DEVICES") else {}
