"""Put a program's nodes together as one LLVM module, and describe its frame to the core."""

from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

from arrayproto.frontend.loops import graph as g
from arrayproto.frontend.loops import types
from arrayproto.frontend.loops.compiler import values as v
from arrayproto.frontend.loops.compiler.access import INITIAL, TagStore, resolved
from arrayproto.frontend.loops.compiler.kernels import NUMBER_BYTES
from arrayproto.frontend.loops.compiler.program import Program
from arrayproto.frontend.loops.compiler.statements import Charge
from arrayproto.frontend.loops.compiler.variables import Variable
from arrayproto.frontend.loops.types import Type

_WANTED_AT, _FUEL_AT = 1, 2  # These are words of a `Run`.


class Binding(NamedTuple):
    """A variable as ``native/looping/runs.c`` reads it.

    Attributes
    ----------
    alternatives : tuple
        For each type, where its words start, how many they are, and its encoding.
    """

    place: int
    parent: int
    key: Any
    object_number: int
    tag_at: int
    is_assigned: bool
    is_written: bool
    alternatives: tuple[tuple[int, int, object], ...]


def _size(kind: Type) -> int:
    return sum(map(v.words_in, v.layout_of(kind)))


def _written_variables(program: Program) -> set[Variable]:
    found = [variable for written in program.nodes.values() for variable in written.written]
    for variable in found:
        found += variable.sources.difference(found)
    return set(found)


def bindings_of(program: Program) -> tuple[Binding, ...]:
    """Return the bindings of all the variables."""
    written = _written_variables(program)
    return tuple(
        Binding(
            *(
                int(x.place),
                x.parent,
                x.key,
                x.object_number,
                x.tag_at,
                x.is_assigned,
                x in written,
            ),
            tuple((start, _size(kind), types.encoded(kind)) for kind, start in x.starts.items()),
        )
        for x in program.variables.all.values()
    )


def _array_starts(kind: Type, start: int) -> Iterator[int]:
    if isinstance(kind, types.ArrayType):
        yield start
    for item in kind.items if isinstance(kind, types.SequenceType) else ():
        yield from _array_starts(item, start)
        start += _size(item)


def roots_of(program: Program) -> bytes:
    """Return the table of the arrays in the frame that may keep a block of memory alive."""
    roots = array("q")
    for variable in program.variables.all.values():
        for kind, start in variable.starts.items() if variable.is_assigned else ():
            for position in _array_starts(kind, start):
                roots.extend((variable.tag_at, variable.tag_of(kind), position))
    return roots.tobytes()


def used_in(program: Program, loop: g.Loop) -> set[Variable]:
    """Return the variables that the code for a loop reads or assigns."""
    used: set[Variable] = set()
    for node, written in program.nodes.items():
        if node.number in loop.nodes and written.lines:
            used.update(written.reads, *(writes for _, writes in written.edges))
    return used


def masks_at(program: Program, node: g.Node, used: set[Variable]) -> bytes:
    """Return the bits of the tags that each variable may have before a node, or 0 if unused."""
    masks, before = array("q"), program.before[node]
    for variable in program.variables.all.values():
        kinds = resolved(variable, before.get(variable, INITIAL)) if variable in used else ()
        masks.append(sum({1 << variable.tag_of(kind) for kind in kinds}))
    return masks.tobytes()


def _finish_lines(program: Program, node: g.Node) -> list[str]:
    """Return a node's lines, with text for all that was deferred."""
    w = program.writer
    lines = w.begin(node.number)
    for line in program.nodes[node].lines or [f"  br label %exit{node.number}"]:
        if isinstance(line, Charge):
            w.burn(program.cost_of(line.loop))
        elif not isinstance(line, TagStore):
            lines.append(line)
        elif resolved(x := line.variable, program.before[node].get(x, INITIAL)) != {line.kind}:
            w.write_word(x, x.tag_at, "i64", x.tag_of(line.kind))
    return lines


def _entry(program: Program) -> Iterator[str]:
    w = program.writer
    yield "  %routine = alloca [4 x i64]"
    yield f"  %pack = alloca [{w.pack_words} x i64], align 16"
    yield f"  %numbers = alloca [{w.number_count * NUMBER_BYTES} x i8], align 16"
    yield "  %fuel = alloca i64\n  %views = alloca i64\n  store i64 0, ptr %views"
    for name, position in (("wanted", _WANTED_AT), ("given", _FUEL_AT)):
        yield f"  %{name}.at = getelementptr i64, ptr %run, i64 {position}"
        yield f"  %{name} = load i64, ptr %{name}.at"
    yield "  store i64 %given, ptr %fuel"
    for position, (variable, kind) in sorted(w.words.items()):
        steady = "" if variable.is_assigned else ", !invariant.load !{}"
        yield f"  %frame{position} = getelementptr inbounds i64, ptr %frame, i64 {position}"
        yield f"  %first{position} = load {kind}, ptr %frame{position}, align 8{steady}"
        yield f"  %word{position} = alloca {kind}, align 8"
        yield f"  store {kind} %first{position}, ptr %word{position}, align 8"
    yield from w.entry()


def module_of(program: Program) -> str:
    """Return a module whose ``kernel`` runs from a node, and returns the one at which it stops."""
    w, blocks, stops = program.writer, [], []
    for node in program.nodes:
        text = "\n".join(_finish_lines(program, node))
        blocks.append(f"node{node.number}:\n{text}")
        if f"%exit{node.number}" in text:
            blocks.append(f"exit{node.number}:\n  br label %stop")
            stops.append(f"[{node.number}, %exit{node.number}]")
    body = "\n".join(blocks)
    cases = " ".join(f"i64 {x.number}, label %node{x.number}" for x in program.resume_points())
    frame = f"ptr noalias align 8 dereferenceable({8 * program.variables.frame_words + 8}) %frame"
    links = f"ptr noalias readonly align 8 dereferenceable({8 * len(w.links) + 8}) %links"
    return "\n".join(
        [
            *w.declarations(),
            f"define i64 @kernel({frame}, ptr %run, {links}, i64 %start, i64 %root) nounwind {{",
            *_entry(program),
            f"  switch i64 %start, label %never [{cases}]\nnever:\n  unreachable",
            body,
            f"stop:\n  %node = phi i64 {', '.join(stops)}",
            "  %left = load i64, ptr %fuel\n  store i64 %left, ptr %given.at\n  ret i64 %node\n}\n",
        ]
    )
