"""The figure that plots are drawn on. Only this module needs matplotlib to be imported."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib import rc_context
from matplotlib.figure import Figure


@contextmanager
def names_as_text() -> Iterator[None]:
    """A name is no formula, and may have characters that the font lacks."""
    with rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|Matplotlib currently does not")
        yield


class ShownFigure(Figure):
    """A notebook shows a plain Figure only once pyplot has been used."""

    def image(self, kind: str) -> bytes:
        """`kind` is png, svg or pdf."""
        image = io.BytesIO()
        with names_as_text():
            self.savefig(image, format=kind, dpi=110)
        return image.getvalue()

    def _repr_png_(self) -> bytes:
        return self.image("png")
