"""Writing a file so that a failure loses nothing."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import GpuProbeError


def check_output(path: Path, overwrite: bool) -> None:
    """Before the work, so that a typing mistake costs no time."""
    if path.is_dir():
        raise GpuProbeError(f"Cannot write {path}: it is a folder. Name a file.")
    if path.is_file() and not overwrite:
        raise GpuProbeError(f"{path} exists. Choose another name with -o, or add --force.")
    if not path.resolve().parent.is_dir():
        raise GpuProbeError(f"Cannot write {path}: No such file or directory.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which takes the place of `path` only once it is whole."""
    is_special = path.exists() and not path.is_file()  # Such as /dev/stdout.
    target = path if is_special else path.resolve()
    draft = path if is_special else target.with_name(f".{os.getpid()}-{target.name}")
    try:
        yield draft
        if not is_special:
            draft.replace(target)
    except OSError as error:
        raise GpuProbeError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if not is_special and draft.exists():
            draft.unlink()
