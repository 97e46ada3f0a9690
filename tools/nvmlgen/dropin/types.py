"""ctypes declarations for the types of nvml.h."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from ..header import CType, Header, Record
from . import tables
from .tables import Term

_SCALARS = {
    "char": "c_char",
    "unsigned char": "c_ubyte",
    "unsigned short": "c_ushort",
    "int": "c_int",
    "unsigned": "c_uint",
    "unsigned int": "c_uint",
    "unsigned long": "c_ulong",
    "long long": "c_longlong",
    "signed long long": "c_longlong",
    "unsigned long long": "c_ulonglong",
    "float": "c_float",
    "double": "c_double",
}
_OWN_POINTER_TYPES = {"c_char": "c_char_p", "void": "c_void_p"}


class Types:
    def __init__(self, header: Header) -> None:
        self.header = header
        self.aliases: dict[str, str] = {}
        self.structs: dict[str, Term] = {}
        for line in tables.lines("types.txt"):
            name, sign, rest = line.split(" ", 2)
            if sign == ":=":
                self.aliases[name] = rest
            else:
                self.structs[name] = Term.read(tables.expression(rest))

        # Where several classes share a record, the last listed is the header's own layout.
        self._classes = {term.head: name for name, term in self.structs.items()}
        self._handles = {
            target.base: f"c_{name}"
            for name, target in header.types.items()
            if isinstance(target, CType) and target.base.startswith("struct ")
        }

    def spell(self, declared: CType) -> str:
        """The ctypes expression for a C type."""
        ctype = self.header.resolve(declared)
        name = self._classes.get(ctype.base) or _SCALARS.get(ctype.base, ctype.base)
        pointers = ctype.pointers
        if pointers and (own := self._handles.get(name) or _OWN_POINTER_TYPES.get(name)):
            name, pointers = own, pointers - 1
        if name in self.header.types and name not in self.structs:
            raise SystemExit(f"types.txt has no class for {name}. Add a line for it.")
        name = "POINTER(" * pointers + name + ")" * pointers
        return name + "".join(f" * {size}" for size in reversed(ctype.dimensions))

    def pointee(self, declared: CType) -> str:
        ctype = self.header.resolve(declared)
        return self.spell(replace(ctype, pointers=ctype.pointers - 1))

    def annotation(self, spelling: str) -> str:
        """What Python sees when it reads a field or an element of this type."""
        if spelling.startswith("c_char"):
            return "str"
        if spelling in ("c_float", "c_double"):
            return "float"
        if spelling in _SCALARS.values():
            return "int"
        return spelling if spelling in (*self.structs, *self._handles.values()) else "Any"

    def fields(self, name: str) -> dict[str, str]:
        term = self.structs[name]
        members = self._record(name).members
        names, types = term.mapping("names"), term.mapping("types")
        fields = {}
        for member in members[: int(term.option("first") or len(members))]:
            spelling = types.get(member.name) or self.spell(member.type)
            if "bytes_as_text" in term.options:
                spelling = spelling.replace("c_ubyte", "c_char")
            fields[names.get(member.name, member.name).strip("'")] = spelling
        return fields | term.mapping("then")

    def write(self) -> Iterator[str]:
        handles = self._handles.values()
        for name in handles:
            yield from (f"class struct_{name}(Structure):", "    pass")
        yield "if TYPE_CHECKING:"
        yield from (f"    {name} = _Pointer[struct_{name}]" for name in handles)
        yield "else:"
        yield from (f"    {name} = POINTER(struct_{name})" for name in handles)
        for name in self.structs:
            yield from self._write_struct(name)
        yield from (f"{name} = {other}" for name, other in self.aliases.items())
        # A star import skips names that start with an underscore, and the package needs them.
        opaque = (f"struct_{name}" for name in handles)
        yield f"__all__ = {sorted([*handles, *opaque, *self.structs, *self.aliases])}"

    def _record(self, name: str) -> Record:
        record = self.header.types[self.structs[name].head]
        assert isinstance(record, Record), f"{name} must stand for a struct or a union"
        return record

    def _write_struct(self, name: str) -> Iterator[str]:
        term, fields = self.structs[name], self.fields(name)
        annotations = {field: self.annotation(spelling) for field, spelling in fields.items()}
        if self._record(name).kind == "union" or "printable" in term.options:
            base = self._record(name).kind.replace("struct", "structure").title()
            annotations = {
                field: text.replace("str", "bytes") for field, text in annotations.items()
            }
        else:
            base = "_PrintableStructure" if "str" in annotations.values() else "_NumericStructure"
        yield f"class {name}({base}):"
        pairs = (f"({field!r}, {spelling})" for field, spelling in fields.items())
        yield f"    _fields_ = [{', '.join(pairs)}]"
        if formats := term.option("formats"):
            yield f"    _fmt_ = {formats}"
        yield from (f"    {field}: {text}" for field, text in annotations.items())
        if version := term.option("version"):
            yield from (
                "    def __init__(self) -> None:",
                f"        super().__init__(version={version})",
            )
        elif isinstance(init := term.options.get("init"), ast.Lambda):
            for parameter in init.args.args:
                parameter.annotation = ast.Name("Any")
            yield f"    def __init__(self, {ast.unparse(init.args)}) -> None:"
            yield f"        super().__init__{ast.unparse(init.body).removeprefix('dict')}"
