"""Lets clients that look for the package nvidia-ml-py, before they import pynvml, find it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

_NAME, _VERSION = "nvidia-ml-py", "13.615.71"


class _StandIn(Distribution):
    def read_text(self, filename: str) -> str | None:
        return {
            "METADATA": f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {_VERSION}\n",
            "top_level.txt": "pynvml\n",
        }.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


def find(name: str) -> Iterator[Distribution]:
    """It is found only by name, so that lists of the installed packages stay true."""
    if re.sub(r"[-_.]+", "-", name).lower() == _NAME:
        yield _StandIn()
