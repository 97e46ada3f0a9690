"""An NVML that records what it is given and makes up its answers, all by nvml.h's declarations.

Its functions are real C function pointers, so arguments cross ctypes or the C++ getters as they
would for a driver. Behind them is only Python: no library is opened, so no GPU can be reached.
"""

import ctypes
import functools
import re
import zlib
from ctypes import c_uint, c_uint64, c_void_p, sizeof
from dataclasses import dataclass, replace

from tools.nvmlgen.header import CType, Record, read_header

HEADER = read_header()
SUCCESS, SHORT = 0, 7
TEXT = ctypes.create_string_buffer(b"text")
SCALARS = {
    "char": ctypes.c_char,
    "unsigned char": ctypes.c_ubyte,
    "unsigned short": ctypes.c_ushort,
    "int": ctypes.c_int,
    "unsigned": c_uint,
    "unsigned int": c_uint,
    "unsigned long": c_uint64,
    "unsigned long long": c_uint64,
    "long long": ctypes.c_int64,
    "signed long long": ctypes.c_int64,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "void": ctypes.c_ubyte,
}


class Handle(c_void_p):
    pass


class String(c_void_p):
    pass


@functools.cache
def layout(declared):
    """A ctypes type that owes nothing to either module. A pointer's class knows its `target`."""
    ctype = HEADER.resolve(declared)
    if ctype.pointers == 1 and ctype.base.startswith("struct "):
        kind = Handle
    elif ctype.pointers:
        target = layout(replace(ctype, pointers=ctype.pointers - 1, dimensions=()))
        kind = type(
            "Pointer", (String if target is ctypes.c_char else c_void_p,), {"target": target}
        )
    elif isinstance(record := HEADER.types.get(ctype.base), Record):
        base = ctypes.Union if record.kind == "union" else ctypes.Structure
        fields = [(member.name or "unnamed", layout(member.type)) for member in record.members]
        kind = type(ctype.base, (base,), {"_fields_": fields})
    else:
        kind = SCALARS[ctype.base]
    for size in reversed(ctype.dimensions):
        kind *= size
    return kind


def parts(value):
    """The fields or elements, by name, as ctypes objects that share the value's memory."""
    kind, start = type(value), ctypes.addressof(value)
    if isinstance(value, ctypes.Array):
        step = sizeof(kind._type_)
        return {i: kind._type_.from_address(start + i * step) for i in range(len(value))}
    return {n: t.from_address(start + getattr(kind, n).offset) for n, t in kind._fields_}


def content(value):
    """What the driver can read there. Addresses of buffers differ by run, so they are left out."""
    if isinstance(value, ctypes.Structure):
        return {name: held for name, part in parts(value).items() if (held := content(part))}
    if not any(raw := bytes(value)):
        return 0
    if isinstance(value, ctypes.Array | ctypes.Union):
        return raw.rstrip(b"\0")
    return "pointer" if hasattr(value, "target") else value.value


def invent(value, seed):
    """Fills every bit of each number, so that a narrow or wrongly signed reader is noticed."""
    number = zlib.crc32(seed.encode())
    if isinstance(value, ctypes.Array) and value._type_ is ctypes.c_char:
        value.value = f"{number:x}".encode()[: len(value) - 1]
    elif isinstance(value, ctypes.Array | ctypes.Structure | ctypes.Union):
        # Arrays within arrays multiply, and no invented count reaches past their fourth element.
        is_inner = isinstance(value, ctypes.Array) and re.search(r"\.\d", seed)
        for name, part in list(parts(value).items())[: 4 if is_inner else 40]:
            if name != "version":
                invent(part, f"{seed}.{name}")
    elif isinstance(value, String):
        value.value = ctypes.addressof(TEXT)
    elif re.search(r"(?i)(count|size|PerGI|\.num\w+)$", seed) and sizeof(value) <= 4:
        value.value = 3 + number % 2  # Something may be allocated or indexed by it.
    elif isinstance(value, ctypes.c_ubyte):
        value.value = 0x41 + number % 26  # pynvml decodes some of these.
    elif seed.endswith("bIsPresent"):
        value.value = 1
    elif not hasattr(value, "target"):
        value.value = number << 32 | number | 1 << 31


def split_list(named):
    """The count and the arrays among a call's arguments or a struct's fields, if there are any."""
    counts = [name for name in named if re.search("(?i)(?<!values)count$|^numProc|^numEvent", name)]
    arrays = [
        name
        for name, value in named.items()
        if hasattr(value, "target")
        and name not in counts
        and not re.match("sampleValType|average", name)
    ]
    return (counts[0], arrays) if counts and arrays else (None, [])


@dataclass(frozen=True)
class Scenario:
    error: int = SUCCESS  # Of every call from number `first_failing` on.
    first_failing: int = 1
    missing: bool = False
    length: int = 3
    growth: int = 0  # Once, after the count has been asked.
    probe: int = SHORT  # The answer to a call that asks only for the count.
    first_is_short: bool = False
    unknown_memory: bool = False


class Function(ctypes._CFuncPtr):
    _flags_, _restype_ = ctypes._FUNCFLAG_CDECL, ctypes.c_int

    def __call__(self, *arguments):
        # C cannot tell how many arguments it got, nor how large a buffer is.
        self.recorder.sizes = [size_behind(argument) for argument in arguments]
        try:
            return super().__call__(*arguments)
        finally:
            self.recorder.sizes = None


def size_behind(argument):
    if hasattr(argument, "_obj"):
        return sizeof(argument._obj)
    return sizeof(argument) if isinstance(argument, ctypes.Array) else None


class Recorder:
    def __init__(self, scenario=Scenario()):
        self.sizes = None
        self.start(scenario)

    def start(self, scenario):
        self.scenario, self.length = scenario, scenario.length
        self.calls, self.faults, self.crashes = [], [], []
        self.native_calls = 0

    def __getattr__(self, symbol):
        if symbol not in HEADER.functions or self.scenario.missing:
            raise AttributeError(symbol)
        words = [c_uint64] * len(HEADER.functions[symbol].parameters)
        callback = ctypes.CFUNCTYPE(c_uint64, *words)(functools.partial(self._enter, symbol))
        function = ctypes.cast(callback, Function)
        function.recorder, function.callback = self, callback
        return function

    def _enter(self, symbol, *words):
        try:
            return self._answer(symbol, words)
        except Exception as error:  # ctypes would print it and carry on.
            self.crashes.append(repr(error))
            return 999

    def _answer(self, symbol, words):
        parameters, scenario = HEADER.functions[symbol].parameters, self.scenario
        self.native_calls += self.sizes is None
        sizes = [None] * len(words) if self.sizes is None else self.sizes
        if len(sizes) != len(words):
            self.faults.append("an argument is missing")
        arguments = {
            p.name: layout(p.type).from_buffer_copy(c_uint64(word))
            for p, word, _ in zip(parameters, words, sizes, strict=False)
        }
        self.room = dict(zip(arguments, sizes, strict=False))
        pointees = {name: self._behind(name, arguments) for name in arguments}
        seen = {
            n: content(arguments[n]) if p is None else [content(p)] for n, p in pointees.items()
        }
        self.calls.append((symbol, seen))

        if symbol == "nvmlErrorString":
            return ctypes.addressof(TEXT)
        if scenario.error and len(self.calls) >= scenario.first_failing:
            return scenario.error
        if scenario.first_is_short and len(self.calls) == 1:
            return SHORT
        count, arrays = split_list(arguments)
        for parameter in parameters:
            name, value = parameter.name, pointees.get(parameter.name)
            if value is None or parameter.type.const or name in (count, *arrays):
                continue
            fields = parts(value) if isinstance(value, ctypes.Structure) else {}
            inner_count, inner_arrays = split_list(fields)
            if inner_count:
                room = fields["dataSize" if inner_count == "numEvent" else inner_count].value
                room = 3 if name == "pPlacementList" else room  # As many as there can be instances.
                return self._list(fields[inner_count], room, {n: fields[n] for n in inner_arrays})
            self._invent(value, name)
        if not count:
            return SUCCESS
        return self._list(pointees[count], pointees[count].value, {n: arguments[n] for n in arrays})

    def _behind(self, name, arguments):
        """The object that an argument points to, if it does and if it is as large as it must be."""
        pointer, room = arguments[name], self.room[name]
        if not hasattr(pointer, "target") or not pointer.value:
            return None
        kind = pointer.target
        if kind is ctypes.c_char:
            lengths = [
                arguments.get(n) for n in ("size", "length") if type(arguments.get(n)) is c_uint
            ]
            if room and lengths and lengths[0].value > room:
                self.faults.append(f"{name} is smaller than is claimed")
            kind *= 9 if room or lengths else len(ctypes.string_at(pointer.value))
        elif "valuesCount" in arguments:
            kind *= arguments["valuesCount"].value
        elif name == "pPlacementList" and c_uint.from_address(pointer.value).value >> 24 == 1:
            kind = layout(CType("nvmlVgpuPlacementList_v1_t"))  # The header's default is v2.
        elif room is not None and room < sizeof(kind):
            if room:
                self.faults.append(f"{name} is too small")
            return None
        return kind.from_address(pointer.value)

    def _invent(self, value, seed):
        invent(value, seed)
        if self.scenario.unknown_memory and isinstance(value, ctypes.Structure):
            for name, part in parts(value).items():
                if re.fullmatch("usedGpu.*Memory|maxMemoryUsage", name):
                    part.value = -1

    def _list(self, count, room, arrays):
        count.value = length = self.length
        if not all(array.value for array in arrays.values()):
            self.length = self.scenario.length + self.scenario.growth
            return self.scenario.probe if length else SUCCESS
        if room < length:
            return SHORT
        for name, array in arrays.items():
            if (self.room.get(name) or 1 << 60) < room * sizeof(array.target):
                self.faults.append(f"{name} is smaller than is claimed")
                continue
            for position, item in parts((array.target * length).from_address(array.value)).items():
                self._invent(item, f"{name}.{position}")
        return SUCCESS
