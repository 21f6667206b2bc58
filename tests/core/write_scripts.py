"""Statements that write, for the tests of waiting writes."""

import random

import numpy as np
from support import assert_same

import arrayproto as ap

STENCILS = [
    "u[1:-1] = u[:-2] - u[2:] + step",
    "u[2:-2] += u[:-4] - u[4:] + c[2:-2]",
    "u[1:-1, 1:-1] = u[:-2, :-2] - u[2:, 2:] + u[1:-1, :-2] * step",
    "u[1:-1, 1:] -= u[2:, :-1]; kept = u[5:9] + 1 if step == 4 else kept",
    "u[::-1][1:] = u[::-1][:-1] * 3 + c[1:]",
    "u[1:] = u[1:] * 3 + u[:-1]",
    "u[1:] = u[:-1] + u[0]",
    "v = u * 3; u[2:] = v[1:-1] + v[0]; del v",
    "u[200:-100, 2:] = u[198:-102, :-2] + u[201:-99, 2:] - u[7, 2:]",
    "u[-2:0:-1, -2:0:-1] = u[:1:-1, -2:0:-1] - u[-3::-1, :1:-1]",
    "u[1:] = u[:-1] + (c[1:] if step % 3 else np.roll(u[1:], 1, 1))",
]


STATEMENTS = """
    {a} += {b}; {a} *= -1; {a}[...] = {b} + {c}; {a}[...] = {b}; {a} -= {b} - {c}; {a}[...] = 3
    {a}[1:] = {b}[:-1]; {a}[1:-1] += {b}[2:] - {a}[:-2]; {a}[:, 1:] -= {b}[:, :-1]; {a}[::-1] = {b}
    {a}[:3] = {b}[-3:]; {a}[-3:] = {c}[:3] + 1; {a}[::2] += 1; {a}[1::2] = {b}[::2]; {a}[2] = {b}[5]
    {a} -= {b}.max(axis=1, keepdims=True); {a}[...] = np.roll({b}, 1, 0) - {a}; {a}[1, 1] = 7
    {a}[{b} > {c}] = 2; {a}[m] = {a}[m] + 1; m = {a} > {b}; {a}[...], {b}[...] = {b} + 0, {a} + 0
    t = {a} - {b}; t = t + {c}; s = {a}[::-1] + 1; {a} += t; {a}[...] = s - t; t += 1
    s[1:] = t[:-1]; {a} %= 11; {a}[0, 0]; evaluate(t); {a}.sum(); plain += 1; {a} += plain
"""
STATEMENTS = [text.strip() for line in STATEMENTS.strip().split("\n") for text in line.split(";")]


class Script:
    """Random writes into a few arrays, two of which lie in one buffer."""

    def __init__(self, seed, wrap):
        self.random, rng = random.Random(seed), np.random.default_rng(seed)
        data = rng.integers(0, 9, (5, 12, 7), np.int32)
        self.sides = []
        for convert, evaluate in ((np.array, id), (wrap, ap.evaluate)):
            both, u, v = convert(data[:2].reshape(24, 7)), convert(data[2]), convert(data[3])
            names = {"u": u, "v": v, "p": both[:12], "q": both[8:20], "t": u + v, "s": u - v}
            extras = {"np": np, "evaluate": evaluate, "plain": data[4].copy(), "m": u > 4}
            self.sides.append(names | extras)

    def lines(self, count):
        for _ in range(count):
            names = {role: self.random.choice("uuvvpq") for role in "abc"}
            yield self.random.choice(STATEMENTS).format(**names)

    def run(self, count):
        for line in self.lines(count):
            for names in self.sides:
                exec(line, names)

    def arrays(self, side=1):
        return [self.sides[side][name] for name in "uvpqts"]

    def check(self):
        assert_same(self.arrays(), self.arrays(0))
