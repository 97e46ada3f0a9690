"""What a patch is."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

# It makes its change, puts what undoes it on the stack, and says what it did.
Patch = Callable[[ExitStack], str]


class NotNeeded(Exception):
    """Raised by a patch, with the reason."""


def replace(undo: ExitStack, owner: object, name: str, value: object) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)
