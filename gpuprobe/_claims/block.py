"""A claim, as the `with` block of a thread."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from .._core import undone_on_error
from .._devices.device import Device
from .._devices.inventory import as_cuda_has_it
from .._waiting.steps import Steps, run_and_tidy
from .ledger import INSIDE_VARIABLE, Ledger
from .request import IN_USE, Request
from .search import Search


class _InUseError(RuntimeError):
    pass


class Claim:
    """What `gpuprobe.claim` returns. The waiting begins when the block is entered."""

    def __init__(self, request: Request, on_wait: Callable[[str], None] | None = None) -> None:
        self._request, self._on_wait = request, on_wait
        self._ledger: Ledger | None = None
        self._gpus: list[Device] = []

    @property
    def environ(self) -> dict[str, str]:
        """The variables that put a new process on the claimed devices, and inside this claim."""
        assert self._ledger
        return {
            "CUDA_VISIBLE_DEVICES": ",".join(as_cuda_has_it(gpu.uuid) for gpu in self._gpus),
            INSIDE_VARIABLE: ",".join(map(str, (*self._ledger.inside, self._ledger.token))),
        }

    def pass_to_commands(self) -> None:
        """Should this process be killed, the claim then lasts as long as those that it started."""
        assert self._ledger
        os.set_inheritable(self._ledger.locks.descriptor, True)

    def name_holder(self, pid: int) -> None:
        """Shows the claim as that process's, whose memory then fills its booking."""
        assert self._ledger
        self._ledger.name_holder(pid)

    def __repr__(self) -> str:
        return f"<gpuprobe.claim {self._request.describe(self._gpus)}>"

    @contextmanager
    def _taking(self) -> Iterator[Steps[list[Device]]]:
        if self._ledger:
            raise _InUseError(IN_USE)
        ledger = self._ledger = Ledger()
        try:
            search = self._search = Search(self._request, ledger)
            with closing(search.taking(True, self._on_wait)) as steps:
                yield steps
        except BaseException:
            self._end(ledger)
            raise

    @contextmanager
    def _leaving(self) -> Iterator[Steps[None]]:
        ledger = self._ledger
        try:
            with closing(self._search.leaving(self._gpus)) as steps:
                yield steps
        finally:
            self._end(ledger)

    def _end(self, ledger: Ledger | None) -> None:
        """It can be interrupted and done again. By then the claim may have a newer ledger."""
        if ledger:
            ledger.close()
        if self._ledger is ledger:
            self._gpus, self._ledger = [], None

    def _undo(self, error: BaseException) -> None:
        if not isinstance(error, _InUseError):
            self._end(self._ledger)

    # A claim outlives its object, so nothing else would end one that Ctrl-C has left half done.
    def __enter__(self) -> list[Device]:
        try:  # Not undone_on_error: after a native __enter__, Python 3.14 can skip __exit__.
            with self._taking() as steps:
                self._gpus = run_and_tidy(steps)
            return list(self._gpus)
        except BaseException as error:
            self._undo(error)
            raise

    def __exit__(self, *exception: object) -> None:
        with self._leaving() as steps:
            run_and_tidy(steps)

    if not TYPE_CHECKING:
        __exit__ = undone_on_error(__exit__, _undo)
