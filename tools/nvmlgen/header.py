"""Reads nvml.h into plain facts: constants, types and function signatures."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from pycparser import c_ast, c_generator, c_parser

PACKAGE = "nvidia-nvml-dev"
_CC = ["cc", "-DNVML_NO_UNVERSIONED_FUNC_DEFS", "-w"]


@dataclass(frozen=True)
class CType:
    base: str
    pointers: int = 0
    dimensions: tuple[int, ...] = ()
    const: bool = False

    def declare(self, name: str = "") -> str:
        """C's spelling of a variable of this type."""
        head = "const " * self.const + self.base + "*" * self.pointers
        return f"{head} {name}".rstrip() + "".join(f"[{size}]" for size in self.dimensions)


@dataclass(frozen=True)
class Member:
    name: str
    type: CType


@dataclass(frozen=True)
class Record:
    kind: str  # "struct" or "union"
    members: tuple[Member, ...]


@dataclass(frozen=True)
class Function:
    result: CType
    parameters: tuple[Member, ...]


@dataclass
class Header:
    """Each table is in the header's order, so a type comes after those it uses."""

    version: str
    constants: dict[str, int | str] = field(default_factory=dict)
    types: dict[str, Record | CType] = field(default_factory=dict)
    enums: dict[str, tuple[str, ...]] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)

    def resolve(self, ctype: CType) -> CType:
        """The same type with its aliases followed to a record or a built-in."""
        while isinstance(target := self.types.get(ctype.base), CType):
            ctype = replace(ctype, base=target.base, pointers=ctype.pointers + target.pointers)
        return ctype


def header_path() -> Path:
    (file,) = (file for file in metadata.files(PACKAGE) or () if file.name == "nvml.h")
    return Path(str(file.locate()))


def run_c(statements: Iterable[str]) -> list[str]:
    """The lines printed by C statements compiled against nvml.h."""
    includes = f'#include <stddef.h>\n#include <stdio.h>\n#include "{header_path()}"\n'
    source = includes + "int main(void) {\n" + "\n".join(statements) + "\n}\n"
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "program")
        subprocess.run([*_CC, "-xc", "-", "-o", program], input=source, text=True, check=True)
        return subprocess.check_output([program], text=True).splitlines()


def read_header() -> Header:
    header = Header(metadata.version(PACKAGE))
    tree = c_parser.CParser().parse(_preprocess("-D__attribute__(x)="))
    enumerators = [node.name for node in _walk(tree) if isinstance(node, c_ast.Enumerator)]
    header.constants = _read_constants(enumerators)
    _Reader(header, tree).read()
    return header


def _preprocess(*options: str) -> str:
    return subprocess.check_output([*_CC, "-E", "-P", *options, header_path()], text=True)


def _walk(node: Any) -> Iterable[Any]:
    yield node
    for child in node:
        yield from _walk(child)


def _evaluate(expressions: list[str]) -> list[int]:
    """The compiler does the arithmetic, so sizes and signs come out as C has them."""
    show = 'if (({0}) < 0) printf("%lld\\n", (long long)({0})); '
    show += 'else printf("%llu\\n", (unsigned long long)({0}));'
    return [int(line) for line in run_c(show.format(text) for text in expressions)]


def _read_constants(enumerators: list[str]) -> dict[str, int | str]:
    macros = dict(re.findall(r"^#define ([A-Za-z]\w*) +(\S.*?) *$", _preprocess("-dD"), re.M))
    strings = {name: body[1:-1] for name, body in macros.items() if body.startswith('"')}
    numbers = [
        name
        for name, body in macros.items()
        if name not in (*strings, "linux", "unix")
        and ":" not in body  # A range of bits.
        and not re.fullmatch(r"\w+_t", body)  # Another name for a type.
    ]
    names = [*numbers, *enumerators]
    return {**dict(zip(names, _evaluate(names), strict=True)), **strings}


class _Reader:
    def __init__(self, header: Header, tree: Any) -> None:
        self.header = header
        self.tree = tree
        self.record_names: dict[int, str] = {}
        self.spell = c_generator.CGenerator().visit
        sizes = [self.spell(n.dim) for n in _walk(tree) if isinstance(n, c_ast.ArrayDecl) and n.dim]
        self.sizes = dict(zip(sizes, _evaluate(sizes), strict=True))

    def read(self) -> None:
        for node in self.tree.ext:
            if isinstance(node, c_ast.Typedef):
                target = self._type(node.type, node.name)
                if target.base != node.name:
                    self.header.types[node.name] = target
            elif isinstance(node.type, c_ast.FuncDecl):
                result = self._type(node.type.type, node.name)
                named = [parameter for parameter in node.type.args.params if parameter.name]
                self.header.functions[node.name] = Function(result, self._members(named, node.name))

    def _members(self, nodes: list[Any], owner: str) -> tuple[Member, ...]:
        stem = owner.removesuffix("_t")
        return tuple(Member(n.name, self._type(n.type, f"{stem}_{n.name}_t")) for n in nodes)

    def _type(self, node: Any, name: str) -> CType:
        """`name` is what a record or an enum defined in place will be called."""
        if isinstance(node, c_ast.TypeDecl):
            return replace(self._type(node.type, name), const="const" in node.quals)
        if isinstance(node, c_ast.IdentifierType):
            return CType(" ".join(node.names))
        if isinstance(node, c_ast.PtrDecl) or (isinstance(node, c_ast.ArrayDecl) and not node.dim):
            inner = self._type(node.type, name)
            return replace(inner, pointers=inner.pointers + 1)
        if isinstance(node, c_ast.ArrayDecl):
            inner = self._type(node.type, name)
            return replace(inner, dimensions=(self.sizes[self.spell(node.dim)], *inner.dimensions))
        if isinstance(node, c_ast.Enum):
            names = tuple(enumerator.name for enumerator in node.values.enumerators)
            self.header.enums[name] = names
            signed = any(int(self.header.constants[enumerator]) < 0 for enumerator in names)
            return CType("int" if signed else "unsigned int")
        if node.decls is None:
            return CType(f"struct {node.name}")
        if id(node) not in self.record_names:  # One definition can serve several typedefs.
            self.record_names[id(node)] = name
            kind = "union" if isinstance(node, c_ast.Union) else "struct"
            self.header.types[name] = Record(kind, self._members(node.decls, name))
        return CType(self.record_names[id(node)])
