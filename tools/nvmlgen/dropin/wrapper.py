"""One line of functions.txt as a function.

The code is written out in full, since a shared helper would cost more than pynvml's whole wrapper.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..header import Member
from . import tables
from .tables import Term
from .types import Types

_SHORT = "NVML_ERROR_INSUFFICIENT_SIZE"
# By COUNT's `probe`: the answers to the first call that end the function with an error.
_PROBE_FAILED = {
    "": f"status != {_SHORT}",
    "FAILS": f"status != {_SHORT}",
    "SUCCEEDS": "status",
    "EITHER": f"status and status != {_SHORT}",
}
_DEVICE = "c_nvmlDevice_t"
# By the types of the inputs, and of the outputs that follow them.
_NATIVE = {
    ("", "c_uint"): "fast_count",
    ("c_uint", _DEVICE): "fast_handle",
    (_DEVICE, "c_uint"): "fast_uint",
    (f"{_DEVICE} c_uint", "c_uint"): "fast_uint",
    (_DEVICE, "c_ulonglong"): "fast_uint64",
    (_DEVICE, "c_int c_int"): "fast_int_pair",
    (_DEVICE, "c_uint c_uint"): "fast_uint_pair",
    (f"{_DEVICE} c_uint c_uint", "c_uint c_uint"): "fast_uint_pair",
}


def signature(name: str, parameters: str, annotations: Mapping[str, str], returns: str) -> str:
    function = tables.expression(f"lambda {parameters}: 0")
    assert isinstance(function, ast.Lambda)
    for parameter in function.args.args:
        parameter.annotation = tables.expression(annotations.get(parameter.arg, "Any"))
    return f"def {name}({ast.unparse(function.args)}) -> {returns}:"


@dataclass
class _Output:
    name: str
    ctype: str  # Of the object, or of an array's elements.
    value: str  # The expression that reads it.
    annotation: str


class Wrapper:
    def __init__(self, name: str, parameters: str, call: Term, result: str, types: Types) -> None:
        self.name, self.symbol = name, call.head
        self.annotations: dict[str, str] = {}
        self._parameters = parameters
        self._names = [part.partition("=")[0] for part in parameters.split(", ")]
        self._types = types
        self._terms = [Term.read(argument) for argument in call.arguments]
        self._size = ""
        self._setup: list[str] = []
        self._outputs: list[_Output] = []
        self._items: list[_Output] = []
        self._owned: list[_Output] = []

        declared = types.header.functions[self.symbol].parameters
        if len(declared) != len(self._terms):
            raise SystemExit(
                f"{self.symbol} takes {len(declared)} arguments: correct functions.txt."
            )
        pairs = list(zip(self._terms, declared, strict=True))
        self._count = next(((t, member.name) for t, member in pairs if t.head == "COUNT"), None)
        self._arguments = [self._argument(term, member) for term, member in pairs]
        self._result = result
        self._returned, self.returns = self._read_result(result)
        if self._owned:
            self.returns = "Any"

    def write(self) -> Iterator[str]:
        yield signature(self.name, self._parameters, self.annotations, self.returns)
        yield from (f"    {line}" for line in self._body())

    def _argument(self, term: Term, member: Member) -> str:
        """The expression that the driver is given. Notes what it needs, and what it gives."""
        types, head = self._types, term.head
        local = f"c_{member.name}" if member.name in self._names else member.name
        if head in ("OUT", "IN", "own"):
            return self._object(term, types.pointee(member.type), local)
        if head == "TEXT":
            self._size = term.argument
            self._setup.append(f"{local} = create_string_buffer({self._size})")
            self._outputs.append(_Output(local, "c_char", f"{local}.value.decode()", "str"))
            return local
        if head == "SIZE":
            return f"byref(c_uint({self._size}))" if member.type.pointers else self._size
        if head == "ARRAY":
            item = types.pointee(member.type)
            self._setup.append(f"{local} = ({item} * {term.argument})()")
            self._outputs.append(_Output(local, item, local, "Any"))
            return local
        if head == "COUNT":
            self._setup.append(f"{local} = c_uint()")
            return f"byref({local})"
        if head == "ITEMS":
            assert self._count, f"{self.name} has ITEMS and no COUNT"
            item = types.pointee(member.type)
            value = f"{local}[:{self._count[1]}.value]"
            self._items.append(_Output(local, item, value, f"list[{types.annotation(item)}]"))
            self._outputs.append(self._items[-1])
            return local
        if head == "ref":
            self.annotations[term.argument] = types.pointee(member.type).replace("c_uint", "Any")
            return f"byref({term.argument})"
        if head == "text":
            text = term.argument
            self.annotations[text] = "str | bytes"
            return f"c_char_p({text}.encode() if isinstance({text}, str) else {text})"
        return self._plain(term, member)

    def _plain(self, term: Term, member: Member) -> str:
        name = term.argument or term.head
        ctype = self._types.header.resolve(member.type)
        if ctype.pointers > ctype.base.startswith("struct "):
            return name  # Any kind of reference will do.
        spelling = self._types.spell(ctype)
        self.annotations[name] = self._types.annotation(spelling)
        if term.head == "number" and self._count:  # Once for both calls.
            self._setup.append(f"c_{name} = {spelling}({name})")
            return f"c_{name}"
        if term.head == "number":
            return f"{spelling}({name})"
        if spelling == "c_ulonglong":  # ctypes would cut a bare int to 32 bits.
            return f"{spelling}({name}) if type({name}) is int and {name} >> 31 else {name}"
        return name

    def _object(self, term: Term, ctype: str, local: str) -> str:
        if term.head == "OUT" and term.arguments:
            ctype = term.argument
        annotation = self._types.annotation(ctype)
        if term.head == "own":
            local = term.argument
            self._setup += [f"if {local} is None:", f"    {local} = {ctype}()"]
        elif ctype in self._types.structs:
            self._setup.append(f"{local} = {ctype}()")
            for field in term.options:
                self._setup.append(f"{local}.{field} = {term.option(field)}")
                spelling = self._types.fields(ctype)[field]
                self.annotations[term.option(field)] = self._types.annotation(spelling)
        else:
            self.annotations[term.argument] = "int"
            self._setup.append(f"{local} = {ctype}({term.argument if term.head == 'IN' else ''})")
        output = _Output(
            local, ctype, f"{local}.value" if annotation == "int" else local, annotation
        )
        if term.head == "own":
            self._owned.append(output)
        if term.head != "IN":
            self._outputs.append(output)
        return f"byref({local})"

    def _read_result(self, result: str) -> tuple[str, str]:
        """The expression to return, if any, and its annotation."""
        values = ", ".join(output.value for output in self._outputs)
        annotations = ", ".join(output.annotation for output in self._outputs)
        named = {
            "": (values, annotations or "None"),
            "list": (f"[{values}]", "list[int]"),
            "tuple": (f"({values})", f"tuple[{annotations}]"),
            "success": ("NVML_SUCCESS", "int"),
            "status": ("", "int"),
        }
        return named.get(result) or (result, self._annotate(tables.expression(result)))

    def _annotate(self, node: ast.expr) -> str:
        if isinstance(node, ast.Name):
            return self.annotations.get(node.id, "Any")
        if isinstance(node, ast.Attribute):
            (ctype,) = (out.ctype for out in self._outputs if out.name == ast.unparse(node.value))
            return self._types.annotation(self._types.fields(ctype)[node.attr])
        kinds = {ast.Compare: "bool", ast.List: "list[int]", ast.Tuple: "tuple[Any, ...]"}
        return kinds.get(type(node), "list[Any]")

    def _body(self) -> Iterator[str]:
        if native := self._native_call():
            no_buffers = "".join(f"{output.name} is None and " for output in self._owned)
            yield f"if {no_buffers}(result := {native}) is not None:"
            items = "*result" if len(self._outputs) > 1 else "result"
            yield f"    return [{items}]" if self._result == "list" else "    return result"
        yield from self._setup
        function = f'_public._nvmlGetFunctionPointer("{self.symbol}")'
        call = f"({', '.join(self._arguments)})"
        if self._result == "status":
            yield f"return {function}{call}"
            return
        if self._count or self._owned:
            yield f"function = {function}"
            function = "function"
        if self._owned:
            yield from self._callers_references()
        if self._count:
            yield from self._list_calls(*self._count)
        else:
            yield from _checked(function + call)
        if self._returned:
            yield f"return {self._returned}"

    def _callers_references(self) -> Iterator[str]:
        names = {f"byref({output.name})": output.name for output in self._owned}
        call = f"function({', '.join(names.get(text, text) for text in self._arguments)})"
        yield f"if {' or '.join(f'{o.name}.__class__ is not {o.ctype}' for o in self._owned)}:"
        if any("unchecked" in term.options for term in self._terms):
            yield f"    return {call}"
        else:
            yield from (f"    {line}" for line in (*_checked(call), "return NVML_SUCCESS"))

    def _list_calls(self, term: Term, count: str) -> Iterator[str]:
        arrays = [items.name for items in self._items]
        probing = ("None" if text in arrays else text for text in self._arguments)
        yield f"status = function({', '.join(probing)})"
        if not term.option("probe"):
            yield from ("if status == NVML_SUCCESS:", "    return []")
        yield from (f"if {_PROBE_FAILED[term.option('probe')]}:", "    raise NVMLError(status)")
        if "skip_empty" in term.options:
            yield from (f"if not {count}.value:", "    return []")
        yield "for _ in _ATTEMPTS:"
        if "spare" in term.options:
            yield f"    {count}.value = 2 * {count}.value + 5"
        yield from (
            f"    if (length := {count}.value) > _LONGEST:",
            "        raise NVMLError(NVML_ERROR_UNKNOWN)",
        )
        yield from (f"    {out.name} = ({out.ctype} * length)()" for out in self._items)
        yield f"    status = function({', '.join(self._arguments)})"
        yield from (f"    if status != {_SHORT}:", "        break")
        yield from ("if status:", "    raise NVMLError(status)")

    def _native_call(self) -> str | None:
        """The call into csrc/python/dropin.cpp, for a getter of a shape that it knows."""
        if not self.symbol.startswith("nvmlDeviceGet") or self._result not in ("", "list", "tuple"):
            return None
        sent = [term for term in self._terms if term.head not in ("OUT", "own", "TEXT", "SIZE")]
        if self._terms[: len(sent)] != sent or self._count or not self._outputs:
            return None
        declared = self._types.header.functions[self.symbol].parameters
        inputs = " ".join(self._types.spell(member.type) for member in declared[: len(sent)])
        outputs = " ".join(output.ctype for output in self._outputs)
        start = ", ".join([f'"{self.symbol}"', *(term.argument or term.head for term in sent)])
        if inputs == _DEVICE and self._arguments[-1] == self._size:
            return f"fast_text({start}, {self._size})"
        if inputs == _DEVICE and (struct := self._types.structs.get(outputs)):
            starts_blank = not (
                self._terms[-1].options or {"version", "init"} & struct.options.keys()
            )
            return f"fast_struct({start}, {outputs})" if starts_blank else None
        native = _NATIVE.get((inputs, outputs))
        return native and f"{native}({start})"


def _checked(call: str) -> Iterator[str]:
    yield from (f"if status := {call}:", "    raise NVMLError(status)")
