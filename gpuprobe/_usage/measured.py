"""What a type checker knows of a function under `@measure()`."""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, Protocol, TypeVar, overload

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R", covariant=True)
First = TypeVar("First", contravariant=True)
Owner = TypeVar("Owner")
M = TypeVar("M", covariant=True)


class _Method(Protocol[First, P, R]):
    """With Concatenate in its place, mypy or pyright binds some kind of method wrongly."""

    def __call__(self, first: First, /, *args: P.args, **kwargs: P.kwargs) -> R: ...


class Measured(Protocol[P, R, M]):
    """The function, with the `measurement` of its last call."""

    __name__: str
    __qualname__: str

    @property
    def measurement(self) -> M: ...
    @property
    def __wrapped__(self) -> Callable[P, R]: ...
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    # In a class: a class method, a method through its class, a bound one, and a static one.
    @overload
    def __get__(
        self: _Method[type[Owner], Rest, R], instance: Owner | None, owner: type[Owner], /
    ) -> Measured[Rest, R, M]: ...
    @overload
    def __get__(self, instance: None, owner: type, /) -> Measured[P, R, M]: ...
    @overload
    def __get__(
        self: _Method[Owner, Rest, R], instance: Owner, owner: type, /
    ) -> Measured[Rest, R, M]: ...
    @overload
    def __get__(self, instance: object, owner: type, /) -> Measured[P, R, M]: ...
