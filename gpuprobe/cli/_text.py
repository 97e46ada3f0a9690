"""How values look in the terminal."""

from __future__ import annotations

import math
import sys
from collections.abc import Collection

from rich.console import Console
from rich.table import Table

from .._health.results import FAILING, WARNING

MISSING = "-"


def make_console() -> Console:
    """Names come from other people's processes, so nothing printed is read as markup."""
    if hasattr(sys.stdout, "reconfigure"):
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


def plain(text: str) -> str:
    """The text without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else "?" for character in text)


def short_name(name: str | None) -> str:
    return plain(name or "(no answer)").removeprefix("NVIDIA ")


def number(value: float | None, unit: str = "") -> str:
    return MISSING if value is None or math.isnan(value) else f"{value:.0f}{unit}"


def gibibytes(*sizes: float | None) -> str:
    """Such as `1.5 GiB`, or `1.5 / 80.0 GiB` for two sizes."""
    known = [f"{size / 2**30:.1f}" for size in sizes if size is not None and not math.isnan(size)]
    return " / ".join(known) + " GiB" if len(known) == len(sizes) else MISSING


def health_mark(status: str, codes: Collection[str]) -> str:
    """One word for a GPU that is failing or held back, from its findings' codes."""
    if status == FAILING:
        return "FAILING"
    return "throttled" if status == WARNING else "capped" if "power_capped" in codes else ""


def csv_text(value: object) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = "" if value is None else plain(str(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_number(value: float) -> str:
    """With no exponent, and no decimals on a whole number."""
    return "" if math.isnan(value) else f"{value:.6f}".rstrip("0").rstrip(".")
