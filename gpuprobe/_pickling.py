"""The version of what gpuprobe pickles. _pickle_migration.py brings older ones up to it."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from .errors import GpuProbeError

VERSION = 4  # The first three were not written down.

State = dict[str, Any]


class Versioned:
    __slots__ = ()

    def __getstate__(self) -> State:
        return {**self._to_store(), "_version": VERSION}

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        version = state.pop("_version", 0)
        if version > VERSION:
            raise GpuProbeError(
                f"This {type(self).__name__} is a pickle of version {version}, and this gpuprobe "
                f"opens up to version {VERSION}. Upgrade gpuprobe."
            )
        if version < VERSION:
            state = import_module("gpuprobe._pickle_migration").migrate(self, state)
        self._restore(state)

    def _to_store(self) -> State:
        return vars(self)

    def _restore(self, state: State) -> None:
        vars(self).update(state)
