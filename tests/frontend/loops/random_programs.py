"""A seeded generator of programs with loops. They meet errors, and change types on the way."""

import random

import numpy as np

DTYPES = [*"dddddffllliibBhHIQqDDFe?"]
WHOLE_DTYPES = [*"lllibBIQ"]

NUMBERS = "x", "y", "k", "box.t", "SCALE"
VECTORS = "a", "b", "u", "box.v"
PARAMETERS = "a, b, u, m, w, cube, idx, box, x, y, k, n"

LITERALS = [*"0 1 1 2 2 3 7 (-1) (-3) 100 0.5 1.5 (-2.25) 0.0 1e-3 True 2.0".split()]
RARE_LITERALS = (
    "300 70000 2**40 2**62 2**63 1e308 1e40 1e-320 (-0.0) 1j (2-0.5j) np.inf np.nan".split()
)
CASTS = "float int bool np.float64 np.float32 np.int64 np.int32 np.uint8 complex".split()
MATH = "sqrt sin exp log floor ceil fabs tanh isnan atan erf trunc".split()
UNARY = "sqrt exp sin tanh abs negative square floor sign log isnan logical_not conj".split()
BINARY = "minimum maximum add multiply subtract hypot arctan2 logical_and power fmax mod".split()
REDUCTIONS = "sum sum sum max min mean prod any all std var argmax argmin".split()
FLATTENINGS = "ravel()", "reshape(-1)", "flatten()"
MAKERS = "zeros(n", "ones(n", "full(n, x"
STACKS = "column_stack", "vstack", "hstack"
SURPRISES = "x = None", "del y", "u = list(u)", "k = 0.5", "helper = opaque", "box.t = 2j"
RANGES = "4", "5", "min(n, 5)", "{}", "{}, 5", "4, 0, -1", "0, 5, 2"
ITERABLES = "idx[:4]", "(0, 3, 1, 2)", "[2, 1, 0]", "iter([1, 2, 3, 4])", "grid[1]"
RELATIONS = "< <= > >= == !=".split()

# Both sides of `*` could double an integer's length in every iteration, so one is always bounded.
ARITHMETIC = "+ + + - - / // %".split()
BITWISE = "& | ^".split()


class Generator:
    """Writes one program. Each method gives the text of a random piece of some kind."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counters, self.numbers, self.vectors = [], list(NUMBERS), list(VECTORS)
        self.is_helper = False
        self.calls = set()
        # A program that has everything would stop at its first error, so each has only some.
        self.rarity = self.random.choice([0, 0, 0.03, 0.1])
        self.array_share = self.random.choice([0, 0.3, 0.7])

    def pick(self, *options):
        """Return one of some texts, or the result of one of some functions."""
        choice = self.random.choice(options)
        return choice() if callable(choice) else choice

    def rarely(self):
        return self.random.random() < self.rarity

    def counter(self):
        return self.pick(*self.counters, *self.counters, "1", "2")

    def index(self):
        if self.rarely():
            return self.pick("k", "9", "-11", "x", f"{self.counter()} + 4", "True")
        i = self.counter()
        return self.pick(i, i, i, f"{i} - 1", f"-{i}", "0", "-1", f"idx[{i}]", f"({i} + 1) % n")

    def slices(self):
        """Return some slices that give one length."""
        i = self.counter()
        return self.pick(
            [":", "::-1", ":"],
            [":"],
            ["1:", ":-1", "-2::-1"],
            ["2:", "1:-1", ":-2"],
            [f":{i}", f"1:{i} + 1"],
            [f"{i}:", f"{i}:n"],
            [f"{i}:{i} + 2", ":2", "-2:", ":3:2"],
            ["::2", "::-2"],
        )

    def element(self):
        i, j = self.index(), self.index()
        return self.pick(
            *(f"{vector}[{i}]" for vector in self.vectors),
            *(f"m[{i}, {j}]", f"w[{i}][{j}]", f"cube[{i}, 1, {j}]"),
        )

    def bounded(self):
        if self.rarely():
            return self.pick(*RARE_LITERALS)
        return self.pick(self.pick(*LITERALS), self.counter, self.element, self.element)

    def whole(self):
        i = self.counter()
        return self.pick(i, f"idx[{i}]", f"idx[{i}]", "3", "n", "len(a)", "m.shape[1]", "k")

    def number(self, depth=2):
        if depth == 0 or self.random.random() < 0.15:
            return self.pick(self.bounded, self.pick(*self.numbers))

        def part():
            return self.number(depth - 1)

        if self.random.random() < self.array_share / 2:
            return self.reduced(depth - 1)
        return self.pick(
            *[lambda: f"({part()} {self.pick(*ARITHMETIC)} {part()})"] * 6,
            *[lambda: self.pick(f"({part()} * {self.bounded()})", f"({self.bounded()} * {part()})")]
            * 3,
            lambda: f"({self.bounded()} ** {self.pick('2', '2', '3', '0.5', '-1', self.counter)})",
            lambda: f"({self.whole()} {self.pick(*BITWISE)} {self.whole()})",
            lambda: (
                f"({self.whole()} {self.pick('<<', '>>')} {self.pick('1', '30', self.counter)})"
            ),
            lambda: f"({self.pick('-', '+', 'not ')}{part()})",
            lambda: f"{self.pick('min', 'max')}({part()}, {part()})",
            lambda: f"{self.pick('abs', 'abs', 'round', *CASTS)}({part()})",
            lambda: f"math.{self.pick(*MATH)}({self.pick(part, f'abs({part()})')})",
            lambda: f"np.{self.pick(*UNARY)}({part()})",
            lambda: f"np.{self.pick(*BINARY)}({part()}, {self.bounded()})",
            lambda: f"({part()} if {self.test(depth - 1)} else {part()})",
            lambda: f"({part()} {self.pick('and', 'or')} {part()})",
            lambda: f"({self.test(depth - 1)})",
            lambda: f"({part()}, {part()})[{self.pick('0', '-1', f'{self.counter()} % 2')}]",
            lambda: f"({part()}).{self.pick('real', 'real', 'imag', 'conjugate()')}",
            lambda: self.call(part),
            lambda: self.pick(f"xs[{self.index()}]", f"grid[{self.counter()} % 2][-1]", "len(log)"),
            lambda: f"rng.{self.pick('random()', 'integers(0, n)', f'normal({part()}, 2)')}",
        )

    def call(self, part):
        if self.is_helper:
            return part()
        name = self.pick("helper", "helper", "box.method", "opaque", "SHIFT")
        self.calls.add(name)
        return f"{name}({part()}{self.pick('', f', {part()}', f', q={part()}')})"

    def test(self, depth=1):
        i = self.counter()
        return self.pick(
            *[lambda: f"{self.number(depth)} {self.pick(*RELATIONS)} {self.number(depth)}"] * 3,
            f"{i} % 2",
            f"{i} {self.pick(*RELATIONS)} 2",
            lambda: f"0 < {self.number(0)} <= {self.number(0)}",
            lambda: f"{i} > 1 {self.pick('and', 'or', 'and not')} {self.number(depth)}",
        )

    def view(self, keys):
        key, i = self.pick(*(self.slices() if self.rarely() else keys)), self.index()
        return self.pick(
            *(f"{vector}[{key}]" for vector in self.vectors),
            *(f"m[{i}, {key}]", f"m[{key}, {i}]", f"w[{i}][{key}]", f"w.T[{i}, {key}]"),
            f"cube[{i}, 0, {key}]",
        )

    def plane(self, keys):
        rows, columns = self.pick(*keys), self.pick(*keys)
        return self.pick(
            *[f"{matrix}[{rows}, {columns}]" for matrix in ("m", "m", "w", "w.T")],
            f"cube[{rows}, {self.pick('0', '1')}, {columns}]",
        )

    def array(self, keys, ndim=1, depth=2):
        """Return an expression with so many axes, whose extents are all those of some slices."""
        if depth == 0:
            return self.view(keys) if ndim == 1 else self.plane(keys)

        def part(axes=ndim):
            return self.array(keys, axes, self.random.randrange(depth))

        def operand():
            lower = [lambda: part(1), lambda: f"{part(1)}[:, None]"] if ndim == 2 else []
            return self.pick(part, part, lambda: self.number(0), *lower)

        key, operator = self.pick(*keys), self.pick(*"+ + - - * * / // %".split())
        reduction, axis = self.pick(*REDUCTIONS[:-2]), self.pick("0", "1", "-1")
        by_rank = {
            1: [
                lambda: f"{self.pick(*self.vectors)}[idx[{key}]]",
                lambda: f"m[idx[{key}], {self.pick(self.index, f'idx[{key}]')}]",
                lambda: f"{part(2)}.{reduction}(axis={axis})",
                lambda: self.pick(f"({part(2)} @ {part(1)})", f"np.dot({part(1)}, {part(2)})"),
                lambda: f"np.flip({part()})",
                lambda: f"np.linalg.norm({part(2)}, axis={axis})",
                lambda: f"np.sort({part()})",
                lambda: f"np.{self.pick('hstack', 'concatenate')}([{part()}, {part()}])[::2]",
                lambda: f"np.arange(n)[{key}]",
            ],
            2: [
                lambda: f"np.{self.pick('outer', 'add.outer')}({part(1)}, {part(1)})",
                lambda: self.pick(f"({part()} @ {part()})", f"np.dot({part()}, {part()})"),
                lambda: f"{part()}.T",
                lambda: f"np.{self.pick('triu', 'tril')}({part()}, {self.counter()} - 2)",
                lambda: f"np.vstack(({part()}, {part()}))[1::2]",
                lambda: self.pick(f"m[idx[{key}], {key}]", f"w[{key}, idx[{key}]]"),
                lambda: f"np.{reduction}(cube[{key}, :, {key}] * {self.bounded()}, axis=1)",
            ],
        }
        return self.pick(
            *[lambda: f"({part()} {operator} {operand()})"] * 6,
            *[lambda: f"({operand()} {operator} {part()})"] * 2,
            lambda: f"({part()} ** {self.pick('2', '2', '0.5', '3', '-1', '2.0', 'x')})",
            lambda: f"({part()} {self.pick(*RELATIONS)} {operand()})",
            lambda: f"np.{self.pick(*UNARY)}({part()})",
            lambda: f"np.{self.pick(*BINARY)}({part()}, {operand()})",
            lambda: f"np.where({part()} > {self.bounded()}, {operand()}, {operand()})",
            lambda: f"np.clip({part()}, {self.pick('0', '-1.5', 'None')}, 3)",
            lambda: f"{part()}.{self.pick('copy()', 'real', f'astype({self.pick(*CASTS)})')}",
            lambda: f"np.{self.pick('zeros', 'ones')}_like({part()})",
            lambda: f"np.roll({part()}, {self.pick('1', '-2', 'k')}, {self.pick('0', '-1')})",
            *by_rank[ndim],
        )

    def reduced(self, depth):
        keys, name = self.slices(), self.pick(*REDUCTIONS)

        def vector():
            return self.array(keys, 1, depth)

        return self.pick(
            lambda: f"{self.array(keys, self.pick(1, 1, 2), depth)}.{name}()",
            lambda: f"np.{name}({vector()})",
            lambda: self.pick(f"({vector()} @ {vector()})", f"np.dot({vector()}, {vector()})"),
            lambda: f"np.{self.pick('linalg.norm', 'count_nonzero')}({vector()})",
            lambda: f"{vector()}[{vector()} > 0].sum()",
            lambda: f"{self.array(keys, 2, depth)}.{self.pick(*FLATTENINGS)}.size",
        )

    def on_arrays(self):
        keys, whole = self.slices(), [":", "::-1"]
        sign, name = self.pick("=", "=", "+=", "-=", "*=", "/="), self.pick("u", "u", "v", "box.v")
        mask = f"{self.pick(*self.vectors)} > {self.bounded()}"
        line = self.pick(
            *[lambda: f"{self.view(keys)} {sign} {self.array(keys)}"] * 4,
            *[lambda: f"{self.plane(keys)} {sign} {self.array(keys, self.pick(1, 2, 2))}"] * 2,
            lambda: f"{self.pick(self.view(keys), self.plane(keys))} {sign} {self.number(1)}",
            *[lambda: f"{name} = {self.array(whole, 1, self.pick(0, 1, 2))}"] * 3,
            lambda: f"{self.pick(*self.vectors)} {sign} {self.array(whole)}",
            lambda: f"{self.pick('w', 'r', 'r')} = {self.array(whole, 2)}",
            lambda: f"{self.pick(*'amu')}[idx] {sign} {self.pick(self.array(whole), self.bounded)}",
            lambda: f"b[{mask}] {sign} {self.pick(f'a[{mask}]', self.bounded)}",
            lambda: f"{self.view(keys)} = {self.view(keys)} = {self.array(keys, 1, 1)}",
            lambda: (
                f"np.{self.pick(*BINARY)}({self.view(keys)}, {self.view(keys)}, {self.view(keys)})"
            ),
            lambda: f"{name} = np.{self.pick(*MAKERS)}{self.pick('', ', int', ', dtype=a.dtype')})",
            lambda: f"r = np.array([{self.number(1)}, {self.number(0)}])",
            lambda: f"a[:2] = {self.number(1)}, {self.number(0)}",
            lambda: f"r = np.{self.pick(*STACKS)}(({self.view(keys)}, {self.array(keys)}))",
            "a, u = u, a",
            "r = u",
        )
        if line.startswith("v =") and "v" not in self.vectors:
            self.vectors.append("v")
        return line

    def on_numbers(self):
        sign = self.pick("=", "=", "=", "+=", "+=", "-=", "/=")
        name = self.pick(*self.numbers, "z", "z")
        line = self.pick(
            *[lambda: f"{name} {sign if name in self.numbers else '='} {self.number()}"] * 5,
            *[lambda: f"{self.element()} {sign} {self.number()}"] * 4,
            lambda: f"{self.pick(*self.numbers, self.element)} *= {self.bounded()}",
            lambda: f"k = k * {self.pick('3', '1000003', '2**31')} + {self.counter()}",
            lambda: f"x, y = {self.pick('y', self.number(1))}, {self.number(1)}",
            lambda: "{0}, {1} = {1}, {0}".format(self.element(), self.element()),
            lambda: f"x, y = {self.pick('a[:2]', f'divmod({self.number(0)}, 3)')}",
            lambda: f"pair = {self.number(1)}, {self.pick('None', self.counter, 'a[1:]')}",
            lambda: f"log.append({self.pick(self.number(1), 'u.tolist()', 'repr(x)')})",
            lambda: self.call(lambda: self.number(0)),
            lambda: f"{self.pick(f'xs[{self.index()}]', 'grid[0][1]')} {sign} {self.number(1)}",
            lambda: f"log.append({self.pick('u', 'u[1:]', 'u * 2', '(k, a.copy())', 'xs')})",
        )
        if line.startswith("z =") and "z" not in self.numbers:
            self.numbers.append("z")
        return line

    def statement(self, depth):
        """Return the lines of a statement inside so many loops."""
        chance = self.random.random()
        if chance < 0.15 and depth < 3:
            return self.loop(depth)
        if chance < 0.3:
            jumps = ["break", "continue"] * bool(depth) + [
                f"return {self.number(1)}"
            ] * self.may_return
            body = (
                self.block(depth, 1) + [self.pick(*jumps)] * (bool(jumps) and self.pick(0, 0, 1))
                if jumps
                else self.block(depth, 1)
            )
            other = ["else:", *indented(self.block(depth, 1))] * self.pick(0, 1)
            return [f"if {self.test()}:", *indented(body), *other]
        if self.rarely():
            line = self.on_numbers()
            return self.pick(
                [
                    "try:",
                    f"    {line}",
                    "except (ArithmeticError, IndexError):",
                    f"    {self.pick('x = 0', 'continue' if depth else 'pass')}",
                ],
                [
                    "with np.errstate(all='ignore'):",
                    *indented(self.loop(depth) if depth < 2 else [line]),
                ],
                [f"assert {self.test()}, 'no'"],
                [
                    f"if {self.counter()} == 3:",
                    f"    {self.pick(*SURPRISES)}",
                ],
            )
        return [self.on_arrays() if self.random.random() < self.array_share else self.on_numbers()]

    def block(self, depth, most):
        count = self.random.randint(1, most)
        return [line for _ in range(count) for line in self.statement(depth)]

    def loop(self, depth):
        i, item, outer = "ijl"[depth] + "h" * self.is_helper, f"e{depth}", self.counter()
        header, *first = self.pick(
            *[[f"for {i} in range({self.pick(*RANGES).format(outer)}):"]] * 8,
            [f"for {i} in reversed(range(4)):"],
            [f"for {i} in {self.pick(*ITERABLES)}:"],
            [f"for {i}, {item} in enumerate({self.pick('a[:5]', 'm[1, :4]', 'reversed(b[:4])')}):"],
            [f"for {i}, {item} in zip(range(5), {self.pick('a', 'u', 'b * 2')}):"],
            [f"for {i}, (_, {item}) in enumerate(zip(m[:4], b), 1):"],
            [f"{i} = -1\nwhile {i} < 4:", f"{i} += 1"],
            [f"{i} = 0\nwhile True:", f"{i} += 1", f"if {i} > 4: break"],
        )
        numbers = [item] * (item in header)
        self.counters.append(i)
        self.numbers += numbers
        body = [*first, *self.block(depth + 1, 3 if depth == 0 and not self.is_helper else 2)]
        self.counters.pop()
        self.numbers = [name for name in self.numbers if name not in numbers]
        other = ["else:", f"    {self.on_numbers()}"] if self.random.random() < 0.1 else []
        return [*header.split("\n"), *indented(body), *other]

    def function(self, header, names):
        """Return a function that the loop calls. It sees the arrays as globals."""
        self.is_helper = self.may_return = True
        self.numbers, self.vectors, self.counters = ["p", "q", "box.t", "SCALE"], list(VECTORS), []
        body = [*names, "x, y, k, u, w, a = p, q, 3, UU, WW, AA", *self.block(0, 1)]
        return [header, *indented([*body, f"return {self.number(1)}"])]

    def program(self):
        """Return a module with a function `main`, or whose own statements are the loop."""
        self.may_return = is_function = self.random.random() < 0.75
        loop = self.loop(0)
        calls, lines = set(self.calls), ["SHIFT = lambda p, q=1: p + q"]
        if "helper" in calls:
            lines += self.function("def helper(p, q=2):", ["global SCALE, b, helper"])
        if "box.method" in calls:
            lines += self.function("def method(box, p, q=0.5):", ["global SCALE, b, helper"])
            lines += ["type(box).method = method"]
        if not is_function:
            return "\n".join([*lines, *loop, ""])
        guarded = [
            "global SCALE, helper",
            "try:",
            *indented(loop),
            "finally:",
            "    left.update(locals())",
        ]
        return "\n".join([*lines, f"def main({PARAMETERS}):", *indented(guarded), ""])


def indented(lines):
    return [f"    {line}" for line in lines]


def source_of(seed):
    return Generator(seed).program()


def arguments_of(seed, variant):
    """Return the data for a program. Its variants mostly differ in their values and sizes alone."""
    types = random.Random(f"{seed} {variant if seed % 8 == 0 else 0}")
    values = np.random.default_rng([seed, variant])
    n = int(values.choice([6, 7, 9, 13, 37]))
    usual, has_specials = types.choice(DTYPES), types.random() < 0.15

    def array(*shape):
        dtype = np.dtype(usual if types.random() < 0.75 else types.choice(DTYPES))
        data = values.normal(1, 4, shape) + 1j * values.normal(size=shape)
        if has_specials and dtype.kind in "fc":
            specials = [np.inf, np.nan, 0, float(np.finfo(dtype).max) / 2]
            data.flat[values.integers(data.size)] = values.choice(specials)
        if dtype.kind in "biu":
            largest = np.iinfo(dtype).max if has_specials and dtype.kind != "b" else 9
            return values.integers(
                -5 * (dtype.kind == "i"), largest, shape, dtype.char.replace("?", "b")
            ).astype(dtype)
        return (data if dtype.kind == "c" else data.real).astype(dtype)

    def number():
        return types.choice([float, float, int, np.dtype(usual).type])(values.integers(1, 9) / 2)

    a, m = array(n), array(n, n)
    return {
        "a": a,
        "b": types.choice([array(n), array(n), array(2 * n)[::2], a, a[::-1], m[0]]),
        "u": array(n),
        "m": m,
        "w": types.choice([array(n, n), array(n, n), array(n, n).T, m]),
        "cube": array(n, 2, n),
        "idx": values.integers(0, 5, n).astype(types.choice(WHOLE_DTYPES)),
        "v0": array(n),
        **{name: number() for name in ("x", "y", "t0", "SCALE")},
        "k": int(values.integers(0, 4)),
        "n": n,
        "xs": [number()] * 6,
        "grid": [[0.5, 1.5, 2.5], [3, 1, 2, 0]],
        "rng": np.random.default_rng(seed),
    }
