"""The command with no query: nvidia-smi's banner above gpuprobe's table."""

from __future__ import annotations

import io
import time
from contextlib import redirect_stdout

from ...._machine.overview import gather
from ...._quantities import plain
from ..table import print_devices
from ._gpus import Gpus
from ._views import Output, listing


def summary(gpus: Gpus, is_of_all: bool) -> Output:
    problems = listing(gpus)[1]
    report = gather(gpus.finder, None if is_of_all else gpus.chosen)
    for row in report["devices"]:
        if row["unified_memory"]:
            row.update(memory_used=None, memory_total=None, unified_memory=False)
    with redirect_stdout(io.StringIO()) as table:
        print_devices(report["devices"], gpus.finder)
    driver, cuda = (plain(report[key] or "N/A") for key in ("driver", "cuda"))
    return [*_banner(driver, cuda), *table.getvalue().splitlines()], problems


def _banner(driver: str, cuda: str) -> list[str]:
    """Scripts pick the versions out by line, word or column, so this is nvidia-smi's layout."""
    text = f"| NVIDIA-SMI {driver:<22} Driver Version: {driver:<14} CUDA Version: {cuda:<8} |"
    rule = f"+{'-' * (len(text) - 2)}+"
    return [f"{time.ctime():<31}", rule, text, rule]
