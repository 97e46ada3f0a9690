"""The parts of `span` that need not be quick. csrc/python/span.cpp calls them."""

from __future__ import annotations

import inspect
import json
import os
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from .. import _core
from .._decorating import around_each_call, refuse_generator
from .._devices.selection import Selection
from .._secrets import without_url_secrets
from .measure import synchronize_torch

# By running timeline that synchronises: its devices.
_synchronized: dict[object, Selection] = {}


class Watcher(Protocol):
    def at_span_end(self, name: str, is_start: bool) -> bool: ...
    def note_error(self, error: BaseException | None, span: str | None) -> None: ...


# Those of the running timelines. They hear of the spans' ends until none wants more.
watchers: set[Watcher] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=watchers.clear)


def report_end(name: str, is_start: bool) -> None:
    if not sum(each.at_span_end(name, is_start) for each in [*watchers]):
        _core.report_span_ends(False)


def report_error(error: BaseException, span: str) -> None:
    for each in [*watchers]:
        each.note_error(error, span)


def as_json(name: str) -> str:
    return json.dumps(without_url_secrets(name))


def synchronize_for(timeline: object, selection: Selection | None) -> None:
    """With None, no longer."""
    if selection is None:
        _synchronized.pop(timeline, None)
    else:
        _synchronized[timeline] = selection
    _core.synchronize_spans(bool(_synchronized))


def synchronize() -> None:
    for selection in [*_synchronized.values()]:
        synchronize_torch(selection)


def decorate(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    if not (callable(function) or isinstance(function, classmethod)) or inspect.isclass(function):
        raise TypeError(f"A span decorates a function, not {function!r:.80}.")
    refuse_generator(function, "span(...)")
    wrapper: Callable[..., Any] = around_each_call(function, partial(_core.span, name))
    return wrapper
