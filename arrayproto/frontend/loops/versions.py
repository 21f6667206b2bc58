"""A nest compiled for one set of types, and the ways into its machine code."""

import sys
from array import array
from typing import Any, NamedTuple

import numpy as np

from arrayproto.autodiff.tape import ENCLOSING
from arrayproto.common import compiled, limits
from arrayproto.common.errors import UnsupportedError
from arrayproto.common.objects import is_a
from arrayproto.common.settings import setting
from arrayproto.core.handle import Handle
from arrayproto.frontend.loops import graph as g
from arrayproto.frontend.loops import iteration, types
from arrayproto.frontend.loops.activation import Activation
from arrayproto.frontend.loops.compiler import assembly
from arrayproto.frontend.loops.compiler.access import shown
from arrayproto.frontend.loops.compiler.program import Observations, Program
from arrayproto.frontend.loops.compiler.variables import Variables
from arrayproto.frontend.loops.machine_code import MachineCode
from arrayproto.protocol import OVERRIDDEN_TYPES

# What ``run_loop`` returns: the node, the fuel and whether a large array was met, or else the
# number and the value of a variable that does not fit.
Outcome = tuple[Any, ...]

_SECONDS_PER_FUEL = 3e-8


class Image(NamedTuple):
    """What ``native/looping/runs.c`` needs to run some machine code."""

    links: bytes
    frame_words: int
    bindings: tuple[assembly.Binding, ...]
    roots: bytes
    sharing: bytearray


class Entry(NamedTuple):
    """A node to start from, the top of the loop with which to stop, and the tags allowed there."""

    start: int
    root: int
    masks: bytes


class Shortcut(NamedTuple):
    """What ``native/looping/entries.c`` needs to enter a loop with no help from Python.

    Attributes
    ----------
    cursor : tuple
        The cells for the sequences and the position of a ``for`` loop.
    endings : dict
        For each node at which the loop ends, what its site then says, or the cell with the result.
    cost : int
        The fuel that an entry is worth.
    """

    image: Image
    entry: Entry
    address: int
    fuel: int
    locals: object
    cell_count: int
    cursor: tuple[int, ...]
    endings: dict[int, object]
    cost: int
    device: str | None
    version: "Version"


class Version:
    """A nest, typed from the values that its variables have at the top of one of its loops."""

    def __init__(self, activation: Activation, seen: Observations) -> None:
        self.graph, loop = activation.graph, activation.loop
        variables = Variables(activation.cells, activation.namespace)
        start = self.graph.nodes[0] if loop.outer else loop.top
        self.program = Program(self.graph, start, variables, seen)
        variables.forget_values()
        for node, written in self.program.nodes.items():
            node.reason = written.reason
        self._timed_address = 0
        self._points: set[g.Node] = set()
        self._entries: dict[tuple[g.Node, g.Loop], Entry] = {}

    def compile(self, site: Any) -> None:
        """Start to make the machine code, for the loop with a site."""
        program = self.program
        self.code = MachineCode(
            assembly.module_of(program),
            program.writer.kernels,
            lambda: site.heat / _SECONDS_PER_FUEL,
        )
        links = array("Q", [address for _, address, _ in program.writer.links.values()] + [0])
        tables = assembly.bindings_of(program), assembly.roots_of(program)
        sharing = bytearray(compiled.native.SHARING_BYTES)
        self._image = Image(links.tobytes(), program.variables.frame_words + 1, *tables, sharing)

    def is_ready(self, waits: bool) -> bool:
        """Tell whether the machine code is there. Raise `RefusedError` if there can be none."""
        try:
            self.code.poll(waits)
        except UnsupportedError as error:
            raise g.RefusedError(f"LLVM fails: {error}", self.graph.nodes[0].line) from None
        if self.code.address:
            self._points = set(self.program.resume_points())
        return bool(self.code.address)

    def can_resume(self, node: g.Node) -> bool:
        """Tell whether the machine code has a way in at a node."""
        return node in self._points

    def _entry(self, node: g.Node, loop: g.Loop) -> Entry:
        if (node, loop) not in self._entries:
            masks = assembly.masks_at(self.program, node, assembly.used_in(self.program, loop))
            self._entries[node, loop] = Entry(node.number, loop.top.number, masks)
        return self._entries[node, loop]

    def _follow_code(self) -> None:
        """Forget whether threads help once there is new code, since the compiler has had a core."""
        if self._timed_address != self.code.address:
            self._timed_address = self.code.address
            self._image.sharing[:] = bytes(len(self._image.sharing))

    def run(self, activation: Activation, node: g.Node) -> Outcome:
        """Run the machine code from such a node, if the variables have the types that it needs."""
        if (device := self.program.writer.device) and device != setting("device"):
            return -1, None
        entry, fetched = self._entry(node, activation.loop), None
        state = activation.cells, activation.namespace, types.PROTOTYPES
        self._follow_code()
        while True:
            outcome = compiled.native.run_loop(
                self._image, entry, *state, self.code.address, self.code.fuel
            )
            if len(outcome) == 3:
                return outcome
            number, value = outcome
            # A wrapped array may only be pending, or on a GPU that has no use for such a loop.
            if number == fetched or not is_a(value, Handle) or types.ndarray_of(value) is None:
                return outcome
            value._read()
            fetched = number

    def explain(self, misfit: Outcome) -> str:
        """Say why the machine code could not be entered."""
        if misfit[0] < 0:
            return "underflow is to be reported, or the default device has changed"
        name = list(self.program.variables.all.values())[misfit[0]].name
        return f"{shown(name)} changes its type"

    def shortcut(self, loop: g.Loop) -> Shortcut:
        """Return the way into a loop for the compiled core, once the code is final."""
        self._follow_code()
        graph, cells = self.graph, self.graph.root.cells
        endings: dict[int, object] = {
            loop.exhausted.number: False,
            loop.broken.number: None if loop.tree.orelse else False,
            graph.root.end.number: cells[graph.root.result],
        }
        cursor = tuple(cells[name] for name in (loop.sequences, loop.position) if name)
        cost = 40 + graph.cell_count + 2 * len(self._image.bindings)
        return Shortcut(
            image=self._image,
            entry=self._entry(loop.top, loop),
            address=self.code.address,
            fuel=limits.LOOP_FUEL,
            locals=graph.locals,
            cell_count=graph.cell_count,
            cursor=cursor,
            endings=endings,
            cost=cost,
            device=self.program.writer.device,
            version=self,
        )


compiled.link(reports_underflow=lambda: np.geterr()["under"] != "ignore")
compiled.link(get_tool=getattr(getattr(sys, "monitoring", None), "get_tool", None))
compiled.link(enclosing_grads=ENCLOSING, loop_prototypes=types.PROTOTYPES)
compiled.link(sequences_of=iteration.sequences_of, matmul=np.matmul)
compiled.link(overridden_types=OVERRIDDEN_TYPES)
