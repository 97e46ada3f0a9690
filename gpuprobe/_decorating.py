"""Making a decorator of a `with` block."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, ExitStack
from types import CoroutineType
from typing import Any

Block = AbstractContextManager[Any]


def around_each_call(function: Callable[..., Any], make_block: Callable[[], Block]) -> Any:
    """A call that gives a coroutine lasts until that has been awaited."""
    wraps_coroutine = inspect.iscoroutinefunction(inspect.unwrap(function))

    def called(*args: Any, **kwargs: Any) -> Any:
        block = make_block()
        block.__enter__()
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            block.__exit__(type(error), error, error.__traceback__)
            raise
        if type(result) is CoroutineType:
            return _then_leave(result, block)
        if wraps_coroutine and "asyncio" in sys.modules and sys.modules["asyncio"].isfuture(result):
            result.add_done_callback(lambda _: block.__exit__(None, None, None))
        else:
            block.__exit__(None, None, None)
        return result

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        with make_block():
            return await function(*args, **kwargs)

    return functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else called)


def refuse_generator(function: Callable[..., Any], instead: str) -> None:
    """Its time would be that of making it. `instead` is the block to use inside it."""
    inner = inspect.unwrap(function)  # As under @contextmanager.
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise TypeError(f"A generator runs after its call returns. Use `with {instead}` inside it.")


async def _then_leave(coroutine: Coroutine[Any, Any, Any], block: Block) -> Any:
    with ExitStack() as stack:
        stack.push(block)
        return await coroutine
