"""Turns functions.txt into functions, and sees to it that none of nvml.h's is forgotten."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from ..header import Header
from . import tables
from .types import Types
from .wrapper import Wrapper, signature

_LINE = re.compile(r"(\w+)\((.*?)\) (:?=) (.*?)(?: -> (.*))?")


def write_functions(header: Header, types: Types, by_hand: set[str]) -> Iterator[str]:
    classified = set(by_hand)
    wrappers: dict[str, Wrapper] = {}
    aliases = []
    for line in tables.lines("functions.txt"):
        if line.endswith(" unwrapped"):
            classified.add(line.split()[0])
            continue
        match = _LINE.fullmatch(line)
        if not match:
            raise SystemExit(f"Cannot read this line of functions.txt: {line}")
        name, parameters, sign, call, result = match.groups("")
        if sign == ":=":
            aliases.append((name, parameters, call))
            continue
        node = tables.expression(name + call if call.startswith("(") else call)
        wrappers[name] = Wrapper(name, parameters, tables.Term.read(node), result, types)
        classified.add(wrappers[name].symbol)

    # pynvml calls a newer version in place of each of these.
    superseded = {
        re.sub(r"_v\d+$", "", symbol) for symbol in classified if symbol in header.functions
    }
    if unknown := sorted(header.functions.keys() - classified - superseded):
        raise SystemExit(f"functions.txt does not say how to call: {', '.join(unknown)}")

    for wrapper in wrappers.values():
        yield from wrapper.write()
    for name, parameters, call in aliases:
        yield from _write_alias(name, parameters, call, wrappers)


def _write_alias(
    name: str, parameters: str, call: str, wrappers: dict[str, Wrapper]
) -> Iterator[str]:
    target = wrappers.get(call.partition("(")[0])
    if target:
        wrappers[name] = target  # For an alias of this alias.
    returns = target.returns if target else "None"
    if isinstance(tables.expression(call), ast.Subscript):
        returns = "int"
    yield signature(name, parameters, target.annotations if target else {}, returns)
    yield f"    return _public.{call}"
