"""Writes the C++ declarations: those that csrc/ mentions, and the types they need."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from .header import CType, Header, Record
from .output import ROOT, banner

API = ROOT / "csrc/nvml/api.hpp"
FUNCTION_LIST = ROOT / "csrc/sim/functions.inc"
FUNCTION_NAMES = ROOT / "gpuprobe/sim/_functions.py"


def generate(header: Header) -> dict[Path, list[str]]:
    start = [*banner(header, "//"), "// clang-format off"]
    return {
        API: [*start, "#pragma once", "", *_declarations(header, _mentioned_names())],
        FUNCTION_LIST: [*start, *(f"NVML_FUNCTION({name})" for name in sorted(header.functions))],
        FUNCTION_NAMES: [
            *banner(header, "#"),
            '"""The functions of nvml.h, in the order of the simulator\'s tables."""',
            "",
            "FUNCTIONS = (",
            *(f'    "{name}",' for name in sorted(header.functions)),
            ")",
        ],
    }


def _mentioned_names() -> set[str]:
    sources = (path for path in ROOT.glob("csrc/**/*.[ch]pp") if path != API)
    return {name for path in sources for name in re.findall(r"\w+", path.read_text())}


def _types_behind(header: Header, name: str) -> Iterator[str]:
    yield name
    if function := header.functions.get(name):
        used = [function.result, *(parameter.type for parameter in function.parameters)]
    elif isinstance(target := header.types.get(name), Record):
        used = [member.type for member in target.members]
    else:
        used = [target] if target else []
    for ctype in used:
        yield from _types_behind(header, ctype.base)


def _declarations(header: Header, mentioned: set[str]) -> Iterator[str]:
    wanted = {needed for name in mentioned for needed in _types_behind(header, name)}
    for name, value in header.constants.items():
        if name in wanted:
            kind = "int" if int(value) < 0 else "unsigned int"
            yield f"inline constexpr {kind} {name} = {value};"
    yield ""
    for name, target in header.types.items():
        if name not in wanted:
            continue
        if isinstance(target, CType):
            yield f"using {name} = {target.declare()};"
        else:
            yield f"{target.kind} {name} {{"
            yield from (f"  {member.type.declare(member.name)};" for member in target.members)
            yield "};"
    yield from ("", 'extern "C" {')
    for name, function in header.functions.items():
        if name in wanted:
            parameters = ", ".join(each.type.declare(each.name) for each in function.parameters)
            yield f"{function.result.declare(name)}({parameters});"
    yield "}"
