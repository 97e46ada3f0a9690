"""What the headings and the cells of a log from `nvidia-smi --query-gpu` mean."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._catalog import CATALOG
from .._columns import COLUMNS
from .._machine.smi_fields import APP_FIELDS, GPU_FIELDS, Field, by_name
from .table import tidy

_FIELDS = {name.lower(): field for name, field in by_name(GPU_FIELDS).items()}
_OF_PROCESSES = by_name(APP_FIELDS).keys() - _FIELDS.keys()
_MAY_BE_HEADER = re.compile(r"(?i)\.[a-z]{2}|timestamp|pstate|used_")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")
_SIZES = {"MiB": 2**20, "us": 1e-6}  # In the catalog's units.
_LEVELS = {"not active": "0", "active": "1", **{f"p{n}": str(n) for n in range(16)}}


class Column(NamedTuple):
    key: str  # A recording's name for it, where there is one.
    unit: str
    size: float = 1
    is_whole: bool = False  # nvidia-smi gives it no decimals.

    def number_in(self, cell: str) -> str:
        """The text of the cell's number; empty for [N/A] and its like."""
        text = tidy(cell).lower().removesuffix(self.unit.lower()).rstrip()
        if text.startswith("[") and text.endswith("]"):
            return ""
        if re.fullmatch("0x[0-9a-f]{1,16}", text):
            return str(int(text, 16))
        if self.is_whole and _GROUPED.fullmatch(text):
            return re.sub("[.,]", "", text)
        return _LEVELS.get(text, text)


def _name_and_unit(heading: str) -> tuple[str, str]:
    name, _, unit = tidy(heading.strip('\ufeff" ')).partition("[")
    return name.rstrip().lower(), unit.removesuffix("]").replace(" ", "")


def field_of(heading: str) -> Field | None:
    """None for one that `gpuprobe smi` lacks, or that somebody has given another unit."""
    name, unit = _name_and_unit(heading)
    field = _FIELDS.get(name)
    return field if field and unit.lower() in ("", field.unit.lower()) else None


def is_of_processes(heading: str) -> bool:
    return _name_and_unit(heading)[0] in _OF_PROCESSES


def log_delimiter(line: str) -> str | None:
    """None unless the line is a log's header. The command that made the log is not."""
    if not _MAY_BE_HEADER.search(line) or "--" in line:
        return None
    delimiter = max(",;\t|", key=line.count)
    names = (_name_and_unit(cell)[0] for cell in line.split(delimiter))
    known = [name for name in names if name in _FIELDS or name in _OF_PROCESSES]
    is_header = len(known) > 1 or any("." in name or name == "pstate" for name in known)
    return delimiter if is_header else None


def column_of(heading: str) -> Column | None:
    """None for a column that holds no reading, such as a name or a mode."""
    name, unit = _name_and_unit(heading)
    if not (field := field_of(heading)):
        return Column(f"{name} [{unit}]" if unit else name, unit) if unit or "." in name else None
    name, source, is_whole = field.names.split()[0], field.source, field.unit != "W"
    if source == "clock_reasons":  # Several fields are bits of it.
        return Column(name, "")
    is_count = field.show is str and (source in CATALOG or source.startswith("ecc_"))
    if not (field.unit or is_count or source == "pstate"):
        return None
    if source in CATALOG:
        return Column(COLUMNS[source], field.unit, _SIZES.get(field.unit, 1), is_whole)
    return Column(f"{name} [{field.unit}]" if field.unit else name, field.unit, 1, is_whole)
