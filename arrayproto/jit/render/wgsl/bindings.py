"""What a kernel and its driver agree on.

Binding 0 is a uniform buffer: `TABLE`, then `HEADER`, then the kernel's argument. Each of the other
bindings is one of its memories, seen as an array of some type.
"""

import re
import struct
from typing import NamedTuple

from arrayproto.jit.render.gpu.language import ENTRY_POINT
from arrayproto.jit.render.wgsl import constants, ops

_TURN_WORDS = 40
TABLE = struct.pack(f"16x{_TURN_WORDS}I", *constants.turn_words(_TURN_WORDS))
HEADER = struct.Struct("I12x")  # the blocks along the first axis of the grid


def of_argument(nbytes: int) -> list[str]:
    """Return the declaration of the uniform buffer."""
    return [
        "struct Given {",
        "zeros: vec4<u32>,",
        f"turn: array<vec4<u32>, {_TURN_WORDS // 4}>,",
        "blocks: u32,",
        f"@align(16) words: array<vec4<u32>, {-(-nbytes // 16)}>,",
        "}",
        "@group(0) @binding(0) var<uniform> given: Given;",
    ]


def argument_words(start: int, count: int) -> list[str]:
    """Return some words of the argument, from a byte."""
    words = range(start // 4, start // 4 + count)
    return [f"given.words[{word // 4}].{'xyzw'[word % 4]}" for word in words]


def of_memory(binding: int, name: str, element: str) -> str:
    """Return the declaration of a memory. One buffer cannot be both read-only and written."""
    return f"@group(0) @binding({binding}) var<storage, read_write> {name}: array<{element}>;"


class Needs(NamedTuple):
    """What a kernel's source asks of its driver.

    Attributes
    ----------
    memories : tuple of int
        The one for each binding after the first.
    loop_steps : int
        The most times that it goes round any loops, for each turn of its own.
    """

    memories: tuple[int, ...]
    loop_steps: int


def needs_of(source: str) -> Needs:
    """Return what a kernel needs."""
    memories = tuple(map(int, re.findall(r"read_write> memory(\d+)_", source)))
    body = source.rpartition(f"fn {ENTRY_POINT}(")[2]
    return Needs(
        memories, body.count("for (") + ops.LONGEST_LOOP * sum(map(body.count, ops.LOOPING))
    )
