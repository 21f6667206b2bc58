"""The expressions and statements of a kernel, in WGSL."""

import re
from collections.abc import Mapping, Sequence, Set
from functools import partial
from itertools import accumulate, product

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.jit.ir.ops import INT32, INT64, DType, part_of
from arrayproto.jit.render.gpu.language import ENTRY_POINT, WORD_BYTES, Language, Signature
from arrayproto.jit.render.wgsl import bindings, dtypes, ops
from arrayproto.jit.render.wgsl.library import library

_PARAMETERS = (
    "@builtin(local_invocation_index) local: u32",
    "@builtin(workgroup_id) place: vec3<u32>",
    "@builtin(num_workgroups) grid: vec3<u32>",
)
_VIEWS = {"shares": "atomic<u32>", "by1": "u32", "by2": "vec2<u32>", "by4": "vec4<u32>"}


class Wgsl(Language):
    """Writes one kernel, for an adapter with some features."""

    thread, block_x, block_y = "thread", "block_x", "block_y"
    barrier = "workgroupBarrier();"
    expressions = ops.expression

    def __init__(self, features: Set[str], signature: Signature) -> None:
        super().__init__(signature)
        self._features = features
        self._index_dtype = INT64 if signature.is_wide else INT32
        sizes = (max(dtype.itemsize, WORD_BYTES) for dtype in signature.scalars)
        # In the argument: each scalar, and then the fields.
        self._starts = list(accumulate(sizes, initial=WORD_BYTES * len(signature.ports)))
        self._shared: dict[str, str] = {}
        self._memories: dict[str, str] = {}

    def _given(self, start: int, dtype: DType) -> str:
        return dtypes.from_words(bindings.argument_words(start, 4), dtype)

    def _field(self, name: str, position: int) -> str:
        return f"{name}_given"

    def _program(self, statements: list[str]) -> list[str]:
        index, first = self._index_dtype, self._starts[-1]
        return [
            f"alias Index = {self.type_of(index)};",
            *(f"const {name} = {value};" for name, value in self.signature.constants.items()),
            *bindings.of_argument(first + WORD_BYTES * len(self.fields)),
            *(bindings.of_memory(n, *memory) for n, memory in enumerate(self._memories.items(), 1)),
            *self._shared.values(),
            "@compute @workgroup_size(BLOCK)",
            f"fn {ENTRY_POINT}({', '.join(_PARAMETERS)}) {{",
            "let thread = i32(local);",  # in 64 bits, NVIDIA's driver misplaces shared elements
            # An axis is short, so the first goes on along the third.
            "let block_x = Index(place.z * grid.x + place.x);",
            "let block_y = Index(place.y);",
            "if (block_x >= Index(given.blocks)) { return; }",
            *(
                f"let {name}_given = {self._given(first + WORD_BYTES * position, index)};"
                for name, position in self.fields.items()
            ),
            *statements,
            "}",
        ]

    def _completed(self, source: str) -> str:
        return library().linked(source)

    def type_of(self, dtype: DType) -> str:
        if not dtypes.features_for(dtype) <= self._features:
            raise UnsupportedError(f"it has no {dtype}")
        return dtypes.held_type(dtype)

    def variable(self, kind: str, name: str, value: str) -> str:
        return f"var {name}: {kind} = {f'Index({value})' if kind == 'Index' else value};"

    def array(self, kind: str, name: str, *extents: int) -> str:
        for extent in reversed(extents):
            kind = f"array<{kind}, {extent}>"
        return f"var {name}: {kind};"

    def shared(self, dtype: DType, name: str, count: int) -> None:
        kind = self.type_of(dtype).replace("bool", "u32")  # NVIDIA's driver garbles shared bools
        self._shared[name] = f"var<workgroup> {name}: array<{kind}, {count}>;"

    def read_shared(self, dtype: DType, name: str, place: str) -> str:
        return f"{self.type_of(dtype)}({name}[i32({place})])"  # Mesa crashes on an index of 64 bits

    def write_shared(self, dtype: DType, name: str, place: str, value: str) -> str:
        return f"{name}[i32({place})] = {f'u32({value})' if dtype.kind == 'b' else value};"

    def each(self, counts: Mapping[str, int], *statements: str) -> list[str]:
        # wgpu guards every loop with a counter, which keeps drivers from unrolling it.
        if not counts:
            return ["{", *statements, "}"] if len(statements) > 1 else list(statements)
        pieces = re.split(rf"\b({'|'.join(counts)})\b", "\n".join(self.each({}, *statements)))
        lines = []
        for numbers in product(*map(range, counts.values())):
            known = dict(zip(counts, map(str, numbers), strict=True))
            lines += "".join(known.get(piece, piece) for piece in pieces).splitlines()
        return lines

    def choice(self, condition: str, if_true: str, if_false: str, dtype: DType) -> str:
        return f"select({if_false}, {if_true}, ({condition}))"

    def quotient(self, number: str, divisor: str, multiplier: str, shift: str) -> str:
        if self.signature.is_wide:
            return f"{number} / {divisor}"
        return f"quick_quotient({number}, {multiplier}, {shift})"

    def literal(self, value: object, dtype: DType) -> str:
        element = np.array(value, dtype)
        if dtype.kind in "iu" and dtype.itemsize < 4:
            return f"{self.type_of(dtype)}({element})"
        words = np.frombuffer(element.tobytes().ljust(4, b"\0"), np.uint32)
        return dtypes.from_words([f"{word:#x}u" for word in words], dtype)

    def scalar(self, position: int) -> str:
        return self._given(self._starts[position], self.signature.scalars[position])

    def index(self, port: int, offset: str) -> str:
        dtype = self.signature.ports[port].dtype
        wide = INT64 if dtype.itemsize == 8 else INT32
        total = f"({self._given(WORD_BYTES * port, wide)} + {self.type_of(wide)}({offset}))"
        return dtypes.cast(total, wide, dtype)

    def _memory(self, port: int, view: str) -> str:
        name = f"memory{self.signature.ports[port].memory}_{view}"
        self._memories[name] = _VIEWS[view]
        return name

    def _byte(self, port: int, offset: str) -> str:
        (start,) = bindings.argument_words(WORD_BYTES * port, 1)
        return f"({start} + low_word({offset}) * {self.signature.ports[port].dtype.itemsize})"

    def _words_at(self, port: int, byte: str, count: int) -> str:
        return f"{self._memory(port, f'by{count}')}[{byte} / {4 * count}]"

    def _parts(self, port: int, offset: str) -> list[str]:
        """Return the word or the two words of each part of an element."""
        dtype, byte = self.signature.ports[port].dtype, self._byte(port, offset)
        size = part_of(dtype).itemsize
        starts = [byte, f"({byte} + {size})"][: dtype.itemsize // size]
        return [self._words_at(port, start, max(size // 4, 1)) for start in starts]

    def load(self, port: int, offset: str) -> str:
        dtype, words = self.signature.ports[port].dtype, self._parts(port, offset)
        if dtype.itemsize < 4:
            words = [f"({words[0]} >> ({self._byte(port, offset)} % 4 * 8))"]
        elif part_of(dtype).itemsize == 8:
            words = [f"{pair}.{name}" for pair in words for name in "xy"]
        return dtypes.from_words(words, dtype)

    def store(self, port: int, offset: str, value: str) -> str:
        dtype = self.signature.ports[port].dtype
        words = dtypes.to_words(value, dtype)
        if dtype.itemsize < 4:
            return self._store_within_a_word(port, offset, words[0], dtype.itemsize)
        if part_of(dtype).itemsize == 8:
            words = [f"vec2({words[n]}, {words[n + 1]})" for n in range(0, len(words), 2)]
        pairs = zip(self._parts(port, offset), words, strict=True)
        return " ".join(f"{place} = {word};" for place, word in pairs)

    def _store_within_a_word(self, port: int, offset: str, bits: str, nbytes: int) -> str:
        """Return a statement that leaves alone the other bytes, which other threads may write."""
        word, mask = f"&{self._memory(port, 'shares')}[byte / 4]", 256**nbytes - 1
        return (
            f"{{ let byte = {self._byte(port, offset)}; "
            f"atomicAnd({word}, ~({mask:#x}u << (byte % 4 * 8))); "
            f"atomicOr({word}, {bits} << (byte % 4 * 8)); }}"
        )

    def load_pack(self, port: int, offset: str, target: str, width: int) -> list[str]:
        dtype = self.signature.ports[port].dtype
        count = width * dtype.itemsize // 4
        if not count:
            return super().load_pack(port, offset, target, width)
        words = [f"pack.{name}" for name in "xyzw"] if count > 1 else ["pack"]
        lines = [f"let pack = {self._words_at(port, self._byte(port, offset), count)};"]
        for lane, own in enumerate(self.each({"lane": width}, target)):
            word, byte = divmod(lane * dtype.itemsize, 4)
            bits = [f"({words[word]} >> {8 * byte})"] if byte else words[word:]
            lines.append(f"{own} = {dtypes.from_words(bits, dtype)};")
        return lines

    def store_pack(self, port: int, offset: str, value: str, width: int) -> list[str]:
        dtype = self.signature.ports[port].dtype
        words = [
            w for own in self.each({"lane": width}, value) for w in dtypes.to_words(own, dtype)
        ]
        if dtype.itemsize < 4:
            shifted = [f"({w} << {8 * (n * dtype.itemsize % 4)})" for n, w in enumerate(words)]
            run = 4 // dtype.itemsize
            words = [" | ".join(shifted[n : n + run]) for n in range(0, width, run)]
        if (nbytes := width * dtype.itemsize) < 4:
            return [self._store_within_a_word(port, offset, f"({words[0]})", nbytes)]
        place = self._words_at(port, self._byte(port, offset), len(words))
        return [f"{place} = {_VIEWS[f'by{len(words)}']}({', '.join(words)});"]

    def cast(self, value: str, before: DType, after: DType) -> str:
        return dtypes.cast(value, before, after)

    def bit_cast(self, value: str, before: DType, after: DType) -> str:
        return dtypes.from_words(dtypes.to_words(value, before), after)

    def _fill(self, text: str, values: Sequence[str], inputs: Sequence[DType], dtype: DType) -> str:
        arguments = (
            f"single_of_half({value})" if own == np.half else value
            for value, own in zip(values, inputs, strict=True)
        )
        text = library().specialized(text, dtypes.number_type(inputs[0]))
        text = text.format(*arguments, size=8 * inputs[0].itemsize)
        if dtype == np.half:
            return f"half_of_single({text})"
        return dtypes.wrapped(text, dtype) if dtype.kind in "iu" else f"({text})"

    def multiply_add(self, a: str, b: str, addend: str, dtype: DType) -> str:
        if dtype.kind == "c":
            part = part_of(dtype)
            add = partial(self.multiply_add, dtype=part)
            minus = self.apply(np.negative, [f"{a}.y"], [part], part)
            real = add(minus, f"{b}.y", add(f"{a}.x", f"{b}.x", f"{addend}.x"))
            imaginary = add(f"{a}.y", f"{b}.x", add(f"{a}.x", f"{b}.y", f"{addend}.y"))
            return f"vec2({real}, {imaginary})"
        if dtype.char not in "fd":
            return super().multiply_add(a, b, addend, dtype)
        numbers = (f"bitcast<{dtypes.number_type(dtype)}>({x})" for x in (a, b, addend))
        return f"bitcast<{self.type_of(dtype)}>(fma({', '.join(numbers)}))"
