"""Tables in the terminal."""

from __future__ import annotations

import sys
from collections.abc import Collection

from rich.console import Console
from rich.table import Table

from .._health.results import FAILING, WARNING

# The word for each warning. Of several, the first here is shown.
_WARNINGS = {
    "joining": ("fabric_in_progress",),
    "throttled": ("thermal_slowdown", "power_brake", "hardware_slowdown", "low_clock"),
    "hot": ("memory_overheating",),
    "degraded": ("nvlink_down", "fabric_degraded", "fabric_limited"),
    "unlicensed": ("vgpu_unlicensed",),
    "corrupt": ("inforom_corrupt",),
    "unchecked": ("check_failed",),
    "sensor": (
        "sensor_failed",
        "power_implausible",
        "clock_implausible",
        "temperature_implausible",
    ),
}


def make_console() -> Console:
    """Names come from other people's processes, so nothing printed is read as markup."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.flush()  # Or reconfigure would, past the guard that explains a failure.
        sys.stdout.reconfigure(errors="replace")
    return Console(markup=False, highlight=False, emoji=False)


def make_table(*headings: str) -> Table:
    """A heading that starts with `>` is of a column of numbers; any other column may wrap."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        if heading.startswith(">"):
            table.add_column(heading[1:], justify="right", no_wrap=True)
        else:
            table.add_column(heading, overflow="fold")
    return table


def health_mark(status: str, codes: Collection[str]) -> str:
    """One word for a GPU that is not simply well, from its findings' codes."""
    if status == FAILING:
        return "FAILING"
    if status == WARNING:
        return next((word for word, its in _WARNINGS.items() if {*its} & {*codes}), WARNING)
    return "capped" if "power_capped" in codes else ""
