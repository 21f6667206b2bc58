"""A nest compiled for one set of types, and the way into its machine code."""

from array import array
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from arrayproto.common import compiled
from arrayproto.common.errors import UnsupportedError
from arrayproto.common.objects import is_a
from arrayproto.common.settings import setting
from arrayproto.core.handle import Handle
from arrayproto.frontend.loops import graph as g
from arrayproto.frontend.loops import types
from arrayproto.frontend.loops.activation import Activation
from arrayproto.frontend.loops.compiler import assembly
from arrayproto.frontend.loops.compiler.program import Observations, Program
from arrayproto.frontend.loops.compiler.variables import Variables
from arrayproto.frontend.loops.flattening import flatten
from arrayproto.frontend.loops.machine_code import MachineCode


class Image(NamedTuple):
    """What ``native/looping/runs.c`` needs to run some machine code."""

    links: bytes
    frame_words: int
    bindings: tuple[assembly.Binding, ...]
    roots: bytes


class Entry(NamedTuple):
    """A node to start from, the top of the loop with which to stop, and the tags allowed there."""

    start: int
    root: int
    masks: bytes


class Stop(NamedTuple):
    """Where compiled code has stopped, the fuel that it has used, and whether for a large array."""

    node: g.Node
    fuel: int
    is_large: bool


class Version:
    """A nest, typed from the values that its variables have at the top of one of its loops.

    Attributes
    ----------
    misfit : str
        Why the latest entry was not possible.
    """

    def __init__(
        self,
        tree: Any,
        position: g.Position,
        frame: FrameType,
        variables: list[str],
        watcher: Any,
        seen: Observations,
    ) -> None:
        self.graph = flatten(tree, frame, variables)
        if position not in self.graph.loops:
            raise g.RefusedError(
                "it is inside a statement that is not compiled", self.graph.nodes[0].line
            )
        loop = self.graph.loops[position]
        cells = Activation(self.graph, loop, frame, watcher).cells
        start = self.graph.nodes[0] if loop.outer else loop.top
        self.program = Program(self.graph, start, Variables(cells, frame.f_globals), seen)
        self.program.variables.forget_values()
        for node, written in self.program.nodes.items():
            node.reason = written.reason
        self.misfit = ""
        self._points = set(self.program.resume_points())
        self._entries: dict[tuple[g.Node, g.Loop], Entry] = {}
        self._image: Image | None = None

    def compile(self) -> None:
        """Start to make the machine code."""
        program = self.program
        self._code = MachineCode(assembly.module_of(program), program.writer.kernels)

    def is_ready(self, waits: bool) -> bool:
        """Tell whether the machine code is there. Raise `RefusedError` if there can be none."""
        try:
            self._code.poll(waits)
        except UnsupportedError as error:
            raise g.RefusedError(f"LLVM fails: {error}", self.graph.nodes[0].line) from None
        if self._image is None and self._code.address:
            program = self.program
            links = array("Q", [address for _, address, _ in program.writer.links.values()] + [0])
            tables = assembly.bindings_of(program), assembly.roots_of(program)
            self._image = Image(links.tobytes(), program.variables.frame_words + 1, *tables)
        return self._image is not None

    def can_resume(self, node: g.Node) -> bool:
        """Tell whether the machine code has a way in at a node."""
        return node in self._points and self._image is not None

    def run(self, activation: Activation, node: g.Node) -> Stop | None:
        """Run the machine code from such a node, if the variables have the types that it needs."""
        loop, program = activation.loop, self.program
        entry = self._entries.get((node, loop))
        if entry is None:
            masks = assembly.masks_at(program, node, assembly.used_in(program, loop))
            entry = self._entries[node, loop] = Entry(node.number, loop.top.number, masks)
        if program.writer.device and program.writer.device != setting("device"):
            self.misfit = "the default device has changed"
            return None
        fetched = None
        while True:
            outcome = compiled.native.run_loop(
                self._image, entry, activation.cells, activation.namespace, types.PROTOTYPES, self._code.address
            )
            if len(outcome) == 3:
                self._code.count(outcome[1])
                return Stop(self.graph.nodes[outcome[0]], outcome[1], outcome[2])
            number, value = outcome
            # A wrapped array may only have been pending, or on a GPU that has no use for such a loop.
            if number == fetched or not is_a(value, Handle) or types.ndarray_of(value) is None:
                self.misfit = self._misfit(number)
                return None
            value._read()
            fetched = number

    def _misfit(self, number: int) -> str:
        if number < 0:
            return "underflow has to be reported"
        name = list(self.program.variables.all.values())[number].name
        return (
            "an earlier result changes its type" if name[0] == "." else f"`{name}` changes its type"
        )


compiled.link(reports_underflow=lambda: np.geterr()["under"] != "ignore")
