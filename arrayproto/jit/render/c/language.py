"""The expressions and statements of a kernel, in a dialect of C."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from arrayproto.jit.ir.ops import INT64, SINGLE, DType, part_of
from arrayproto.jit.render.c import ops
from arrayproto.jit.render.c.dialects import Dialect, fits_in_parameters
from arrayproto.jit.render.c.library import library
from arrayproto.jit.render.gpu.language import ENTRY_POINT, WORD_BYTES, Language, Signature

_EACH = '#define EACH(name, count) _Pragma("unroll") for (int name = 0; name < count; ++name)\n'
_NAMES = {"?": "bool", "e": "f16", "f": "float", "d": "double"}
_ATOMICS: dict[np.ufunc, tuple[str, str]] = {
    np.add: ("atomicAdd", "unsigned long long"),
    np.minimum: ("atomicMin", "long long"),
    np.maximum: ("atomicMax", "long long"),
}


def _real_type(dtype: DType) -> str:
    return f"{dtype.kind}{8 * dtype.itemsize}" if dtype.kind in "iu" else _NAMES[dtype.char.lower()]


def _widened(value: str, dtype: DType) -> tuple[str, DType]:
    return (f"float_of_half({value})", SINGLE) if dtype == np.half else (value, dtype)


def _truncation(after: DType) -> str:
    if after.kind == "u" and after.itemsize == 8:
        return "truncated_to_unsigned"
    return "truncated_to_64" if after.itemsize + (after.kind == "u") > 4 else "truncated_to_32"


class C(Language):
    """Writes one kernel."""

    expressions = ops.expression

    def __init__(self, dialect: Dialect, signature: Signature) -> None:
        super().__init__(signature)
        self.dialect, self.barrier, self.warp = dialect, dialect.barrier, dialect.warp
        self.thread, self.block_x, self.block_y = (f"(Index){place}" for place in dialect.places)
        self._library = library(dialect.files)
        self._shared: dict[str, str] = {}
        self._packs: dict[str, str] = {}

    def _field(self, name: str, position: int) -> str:
        return f"(Index)a.{name}"

    def _program(self, statements: list[str]) -> list[str]:
        memories = sorted({memory for _, memory, _ in self.signature.ports if memory is not None})
        words = [max(dtype.itemsize // WORD_BYTES, 1) for dtype in self.signature.scalars]
        nbytes = WORD_BYTES * (len(self.signature.ports) + sum(words) + len(self.fields))
        parameters, opening = ["const Arguments a"], []
        if not self.dialect.has_addresses:
            if not fits_in_parameters(nbytes, len(memories)):
                parameters, opening = ["GLOBAL const Arguments* given"], ["Arguments a = *given;"]
            parameters += [f"GLOBAL u8* memory{memory}" for memory in memories]
        constants = (f"{name} = {value}" for name, value in self.signature.constants.items())
        return [
            f"enum {{ {', '.join(constants)} }};",
            *self._packs.values(),
            *("typedef struct {", *self._members(), "} Arguments;"),
            f"KERNEL void {ENTRY_POINT}({', '.join(parameters)}) {{",
            *self._shared.values(),
            *opening,
            *self._pointers(),
            *statements,
            "}",
        ]

    def _members(self) -> Iterator[str]:
        for number, (dtype, memory, _) in enumerate(self.signature.ports):
            is_pointer = memory is not None and self.dialect.has_addresses
            yield f"{self._held(dtype) + '*' if is_pointer else 'i64'} start{number};"
        for position, dtype in enumerate(self.signature.scalars):
            yield f"{self._held(dtype)} scalar{position}[{max(WORD_BYTES // dtype.itemsize, 1)}];"
        yield from (f"i64 {name};" for name in self.fields)

    def _pointers(self) -> Iterator[str]:
        for number, (dtype, memory, _) in enumerate(self.signature.ports):
            if memory is not None:
                kind = f"GLOBAL {self._held(dtype)}*"
                origin = "" if self.dialect.has_addresses else f"memory{memory} + "
                yield f"{kind} port{number} = ({kind})({origin}a.start{number});"

    def _completed(self, source: str) -> str:
        index = f"typedef {'i64' if self.signature.is_wide else 'i32'} Index;\n"
        return self.dialect.macros + _EACH + self._library.linked(source, first=index)

    def _held(self, dtype: DType) -> str:
        """Return the type in memory, where NumPy takes any byte but zero for true."""
        return "u8" if dtype.kind == "b" else self.type_of(dtype)

    def type_of(self, dtype: DType) -> str:
        return f"Complex<{_real_type(dtype)}>" if dtype.kind == "c" else _real_type(dtype)

    def variable(self, kind: str, name: str, value: str) -> str:
        return f"{kind} {name} = {value};"

    def array(self, kind: str, name: str, *extents: int) -> str:
        return f"{kind} {name}{''.join(f'[{extent}]' for extent in extents)};"

    def shared(self, dtype: DType, name: str, count: int) -> None:
        self._shared[name] = f"SHARED {self._held(dtype)} ALIGNED(16) {name}[{count}];"

    def each(self, counts: Mapping[str, int], *statements: str) -> list[str]:
        loops = "".join(f"EACH({name}, {count}) " for name, count in counts.items())
        if len(statements) < 2:
            return [loops + statement for statement in statements]
        return [loops + "{", *statements, "}"]

    def choice(self, condition: str, if_true: str, if_false: str, dtype: DType) -> str:
        return f"({condition} ? {if_true} : {if_false})"

    def quotient(self, number: str, divisor: str, multiplier: str, shift: str) -> str:
        if self.signature.is_wide:
            return f"(u64){number} / (u64){divisor}"
        return f"quick_quotient({number}, {multiplier}, {shift})"

    def literal(self, value: object, dtype: DType) -> str:
        if dtype.kind == "c":
            part = part_of(dtype)
            return self.cast(self.literal(value, part), part, dtype)
        bits = int(np.array(value, dtype).view(f"u{dtype.itemsize}"))
        return f"from_bits<{self._held(dtype)}>({bits:#x})"

    def scalar(self, position: int) -> str:
        return f"a.scalar{position}[0]"

    def index(self, port: int, offset: str) -> str:
        return f"({self.type_of(self.signature.ports[port].dtype)})(a.start{port} + {offset})"

    def load(self, port: int, offset: str) -> str:
        return f"port{port}[{offset}]"

    gather = load

    def store(self, port: int, offset: str, value: str) -> str:
        return f"port{port}[{offset}] = {value};"

    def update(self, port: int, offset: str, ufunc: np.ufunc, value: str) -> str:
        # The order of the threads would change a sum of floats.
        if not self.dialect.has_atomics or self.signature.ports[port].dtype != INT64:
            return super().update(port, offset, ufunc, value)
        function, kind = _ATOMICS[ufunc]
        return f"{function}(({kind}*)(port{port} + {offset}), ({kind}){value});"

    def _pack(self, port: int, offset: str, width: int) -> tuple[str, str]:
        """Return the type of neighbours that one instruction moves, and those at an offset."""
        dtype = self.signature.ports[port].dtype
        name, members = f"Pack_{dtype}", f"{{ {self._held(dtype)} lanes[{width}]; }}"
        self._packs[name] = f"typedef struct ALIGNED({width * dtype.itemsize}) {members} {name};"
        return name, f"*(GLOBAL {name}*)(port{port} + ({offset}))"

    def load_pack(self, port: int, offset: str, target: str, width: int) -> list[str]:
        kind, place = self._pack(port, offset, width)
        unpack = self.each({"lane": width}, f"{target} = pack.lanes[lane];")
        return [f"const {kind} pack = {place};", *unpack]

    def store_pack(self, port: int, offset: str, value: str, width: int) -> list[str]:
        kind, place = self._pack(port, offset, width)
        fill = self.each({"lane": width}, f"pack.lanes[lane] = {value};")
        return [f"{kind} pack;", *fill, f"{place} = pack;"]

    def cast(self, value: str, before: DType, after: DType) -> str:
        value, before = _widened(value, before)
        source, target = _real_type(before), _real_type(after)
        if after.kind == "b":
            return f"is_nonzero<{source}>({value})" if before.kind == "c" else f"({value} != 0)"
        if before.kind == "c":
            return f"complex_of<{target}>(({target}){value}.re, ({target}){value}.im)"
        if after.kind == "c":
            return f"complex_of<{target}>(({target}){value}, 0)"
        if after == np.half:
            return f"half_of_{'double' if source == 'double' else 'float'}({value})"
        if before.kind == "f" and after.kind != "f":
            value = f"{_truncation(after)}<{source}>({value})"
        return f"({target}){value}"

    def bit_cast(self, value: str, before: DType, after: DType) -> str:
        return f"from_bits<{self._held(after)}>(bits_of<{self._held(before)}>({value}))"

    def _fill(self, text: str, values: Sequence[str], inputs: Sequence[DType], dtype: DType) -> str:
        values, inputs = zip(*map(_widened, values, inputs), strict=True)
        text = self._library.specialized(text, _real_type(inputs[0])).format(*values)
        if dtype == np.half:
            return f"half_of_float({text})"
        return f"({text})" if dtype.kind == "c" else f"({self.type_of(dtype)})({text})"

    def multiply_add(self, a: str, b: str, addend: str, dtype: DType) -> str:
        if dtype.char in "fd":
            return f"fma({a}, {b}, {addend})"
        return super().multiply_add(a, b, addend, dtype)

    def from_partner(self, value: str, dtype: DType, distance: int) -> str:
        if dtype.kind != "c":
            return f"from_partner<{self._held(dtype)}>({value}, {distance})"
        part = part_of(dtype)
        parts = (self.from_partner(f"{value}.{name}", part, distance) for name in ("re", "im"))
        return f"complex_of<{_real_type(dtype)}>({', '.join(parts)})"
