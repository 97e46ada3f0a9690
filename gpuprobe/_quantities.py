"""Sizes, durations and text, as people write and read them."""

from __future__ import annotations

from .visible import shorten

_UNITS = {"": 1, "b": 1}
for _power, _prefix in enumerate("kmgt", start=1):
    _UNITS |= {_prefix: 1024**_power, f"{_prefix}ib": 1024**_power, f"{_prefix}b": 1000**_power}


def is_number(value: object) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, bool | str | bytes)


def parse_size(size: float | str) -> int:
    """Bytes, rounded up. In text, GiB and a bare G are powers of 1024, and GB one of 1000."""
    if isinstance(size, str):
        text = size.strip()
        unit = text.lstrip("0123456789.")
        whole, _, fraction = text[: len(text) - len(unit)].partition(".")
        digits, scale = whole + fraction, _UNITS.get(unit.lstrip().lower())
        if scale and digits.isdigit() and len(digits) <= 30 and unit.isascii():
            return -(-int(digits) * scale // int(10 ** len(fraction)))
    elif not is_number(size):
        raise TypeError(f'A size is a number of bytes, or text such as "40GiB": not {size!r:.80}.')
    elif 0 <= size < 1e30:
        return -int(-size // 1) if isinstance(size, float) else int(size)
    shown = shorten(size) if isinstance(size, str) else repr(size)
    raise ValueError(
        f'A size is a number of bytes, 0 or more, or text such as "40GiB": not {shown}. '
        "The units are B, KiB, MiB, GiB, TiB, kB, MB, GB and TB."
    )


class MemorySize:
    """A `free=` argument: some bytes of a GPU's memory, or a percentage of its total."""

    def __init__(self, size: float | str) -> None:
        text = size.strip() if isinstance(size, str) else ""
        self._is_percent = text.endswith("%")
        self._amount = _parse_percent(text) if self._is_percent else parse_size(size)
        has_unit = self._is_percent or text[-1:].isalpha()
        if not has_unit and 0 < float(size) < 2**20:
            raise ValueError(
                f"A size without a unit is in bytes, and {text or size} is less than 1 MiB. Give a "
                'percentage of the total, such as "90%", or a unit, such as "60GiB".'
            )

    def of(self, total: float) -> int:
        """Bytes, on a device that has `total`. Percentages round down, so that 100 of them fit."""
        if self._is_percent and self._amount:
            return max(1, int(total * self._amount / 100))
        return int(self._amount)

    def __bool__(self) -> bool:
        return bool(self._amount)

    def __str__(self) -> str:
        return f"{self._amount:g}%" if self._is_percent else format_size(self._amount)


def _parse_percent(text: str) -> float:
    number = text.removesuffix("%").rstrip()
    if number.isascii() and number.replace(".", "", 1).isdigit() and float(number) <= 100:
        return float(number)
    raise ValueError(f'A percentage is from 0 to 100, such as "90%": not {shorten(text)}.')


def plain(text: str) -> str:
    """The text without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else "?" for character in text)


def format_seconds(seconds: float) -> str:
    for least, scale, unit in (
        (7200, 3600, "h"),
        (600, 60, "min"),
        (1, 1, "s"),
        (1e-3, 1e-3, "ms"),
    ):
        if seconds >= least:
            return f"{seconds / scale:.{2 if seconds < 100 * scale else 0}f} {unit}"
    return f"{seconds * 1e6:.1f} us"


def format_size(size: float) -> str:
    scale, unit = (2**30, "GiB") if abs(size) >= 2**30 else (2**20, "MiB")
    return f"{size / scale:.1f} {unit}"


def format_value(value: float, unit: str) -> str:
    """A metric's value for people to read. `unit` is the catalog's."""
    if value != value:
        return "nan"
    if unit in ("bytes", "bytes/s"):
        return format_size(value) + unit.removeprefix("bytes")
    if unit == "bits":
        return hex(int(value))
    number = f"{value:.{3 if unit == 's' else 1}f}".rstrip("0").rstrip(".")
    return number + {"percent": "%", "°C": "°C", "count": "", "": ""}.get(unit, f" {unit}")


def csv_text(value: object) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = "" if value is None else plain(str(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_number(value: float) -> str:
    """With no exponent, and no decimals on a whole number."""
    return "" if value != value else f"{value:.6f}".rstrip("0").rstrip(".")
