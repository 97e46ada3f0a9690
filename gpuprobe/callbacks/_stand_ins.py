"""Standing in for a trainer's methods while it trains. The model is never touched."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

Around = Callable[..., Any]  # It gets the method, and then that one's arguments.


class _StandIn:
    def __init__(self, method: Any, around: Around, is_own: bool) -> None:
        functools.update_wrapper(self, method, updated=())
        self.method, self.is_own = method, is_own  # Whether it was the object's, or its class's.
        self.around: Around | None = around

    def __call__(self, *arguments: Any, **more: Any) -> Any:
        if self.around is None:
            return self.method(*arguments, **more)
        return self.around(self.method, *arguments, **more)

    def __reduce__(self) -> tuple[Any, ...]:
        """A DataLoader's spawned workers can get a copy of the whole trainer."""
        return functools.partial, (self.method,)


class StandIns:
    def __init__(self) -> None:
        self._added: list[tuple[object, str, _StandIn]] = []

    def __bool__(self) -> bool:
        return bool(self._added)

    def add(self, owner: object, name: str, around: Around) -> None:
        """A release of the trainer that lacks the method goes without that span."""
        if method := getattr(owner, name, None):
            stand_in = _StandIn(method, around, name in vars(owner))
            self._added.append((owner, name, stand_in))
            setattr(owner, name, stand_in)

    def remove(self) -> None:
        """One that somebody has wrapped since stays, and only passes calls on."""
        while self._added:
            owner, name, stand_in = self._added.pop()
            stand_in.around = None
            while isinstance(top := vars(owner).get(name), _StandIn) and top.around is None:
                if top.is_own:
                    setattr(owner, name, top.method)
                else:
                    delattr(owner, name)
