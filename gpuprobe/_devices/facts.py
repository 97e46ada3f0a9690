"""Facts from the workers. csrc/nvml/fact_table.cpp has their names and their values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

from .. import _core
from .._faults import ABSENT, fault_of

Device: TypeAlias = Any  # Its module imports this one, for the attributes that are facts.
Outcome: TypeAlias = "_core._Outcome[tuple[Any, ...]]"


class FactQuery(NamedTuple):
    """A fact of the driver, of a whole GPU, or of a pair. It holds while `given` stays the same."""

    name: str
    gpu: Device | None = None
    peer: Device | None = None
    given: object = None


class Facts:
    """Making one posts its queries, and the caller waits for `readout`.

    With `remember`, which is not for pairs, a GPU keeps each answer, and each word that there is
    none, and is not asked again.
    """

    def __init__(self, queries: Iterable[FactQuery], *, remember: bool = False) -> None:
        self._remember = remember
        unknown = [each for each in dict.fromkeys(queries) if _key(each) not in self._kept(each)]
        self._positions = {query: position for position, query in enumerate(unknown)}
        self.readout = _core.FactReadout([each[:3] for each in unknown])

    def __getitem__(self, query: FactQuery) -> Outcome:
        """Its value is empty where its status is not 0."""
        kept = self._kept(query)
        if query not in self._positions:
            return kept[_key(query)]
        outcome = self.readout.outcome(self._positions[query])
        if fault_of(outcome.status, query.gpu) <= ABSENT:
            kept[_key(query)] = outcome
        return outcome

    def first(self, query: FactQuery) -> Any:
        """For a fact that is one number or one text. None where there is no answer."""
        return next(iter(self[query].value), None)

    def _kept(self, query: FactQuery) -> dict[object, Outcome]:
        return query.gpu._facts if self._remember and query.gpu else {}


def _key(query: FactQuery) -> object:
    return query.name, query.given
