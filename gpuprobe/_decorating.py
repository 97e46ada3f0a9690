"""Making a decorator of a `with` block."""

from __future__ import annotations

import functools
import inspect
import logging
import sys
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, ExitStack
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

Block = AbstractContextManager[Any]


def around_each_call(function: Callable[..., Any], make_block: Callable[[], Block]) -> Any:
    """A call that gives a coroutine, or a future of asyncio's, lasts until that is done."""
    if isinstance(function, staticmethod | classmethod):
        method = type(function)(inner := around_each_call(function.__func__, make_block))
        vars(method).update(vars(inner))
        inner.__dict__ = vars(method)  # What is set on the method shows through its class.
        return method

    @functools.cache  # Once. Not by `warnings`, which can raise.
    def warn_of_generator() -> None:
        logging.getLogger("gpuprobe").warning(
            "%s returned a generator, which runs after the call, so gpuprobe's decorator covers "
            "only its making. Use `with` inside the generator.",
            getattr(function, "__qualname__", type(function).__name__),
        )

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
        if type(result) in (GeneratorType, AsyncGeneratorType):
            warn_of_generator()
        future = getattr(sys.modules.get("asyncio"), "Future", ())
        if issubclass(type(result), future) and not result.done():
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
    if any(
        inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each)
        for each in (inner, inspect.unwrap(type(inner).__call__))
    ):
        raise TypeError(f"A generator runs after its call returns. Use `with {instead}` inside it.")


async def _then_leave(coroutine: Coroutine[Any, Any, Any], block: Block) -> Any:
    with ExitStack() as stack:
        stack.push(block)
        return await coroutine
