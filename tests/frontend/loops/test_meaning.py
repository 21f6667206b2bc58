"""Each program leaves the same values, errors and warnings with its loops compiled as without."""

import textwrap
import warnings

import numpy as np
import pytest
from frontend.loops.differences import AT_ONCE, FILE, OPTIMISED, picture, place_of, with_sites
from support import tuned

import arrayproto as ap
from arrayproto.frontend.boundary.openers import OPENERS

PROGRAMS = {
    "an integer that outgrows 64 bits": """
        def f():
            p = 1
            for i in range(1, 40):
                p *= i
            return p
    """,
    "a wrapping scalar": """
        def f():
            t = np.int8(120)
            for i in range(20):
                t += 1
            return t
    """,
    "a bad index after writes": """
        a = np.zeros(5)
        def f():
            for i in range(9):
                a[i] = a[i - 7 * (i == 3) + 2] + 1
    """,
    "an error in an inlined call": """
        a = np.zeros(4)
        def put(a, i):
            a[0] += 1
            a[i] = 1 / (i - 3)
        def g(i):
            return put(a, i)
        def f():
            for i in range(4):
                g(i)
    """,
    "an unbound local": """
        def g(i):
            if i < 3:
                y = i
            return y
        def f():
            for i in range(5):
                x = g(i)
    """,
    "a variable that is never bound": """
        def f():
            for i in range(5):
                if i > 9:
                    x = i
            return x
    """,
    "a deleted variable": """
        def f():
            for i in range(5):
                x = i * 2.0
                del x
            return x
    """,
    "else, break and return": """
        def find(a, wanted):
            for i in range(len(a)):
                if a[i] == wanted:
                    break
                if a[i] < -wanted:
                    return "low"
            else:
                return "none"
            return i
        def f():
            return [find(np.array([0, 1, 2, -5, 9]), k) for k in (2, 3, 9, 7, 2, 3, 7)]
    """,
    "while with else": """
        def steps(n, most):
            count = 0
            while n != 1:
                n, count = n // 2 if n % 2 == 0 else 3 * n + 1, count + 1
                if count == most:
                    break
            else:
                count = -count
            return count
        def f():
            return [steps(n, 20) for n in range(1, 30)]
    """,
    "a closure that sees and changes the variables": """
        def f():
            total, seen = 0, []
            def note():
                nonlocal total
                seen.append((i, total))
                total += 100
            for i in range(6):
                total += i
                if i % 2:
                    note()
            return total, seen
    """,
    "closures made in the loop": """
        def f():
            made = []
            for i in range(4):
                x = i * 1.5
                made.append(lambda: x + i)
            x = -1
            return [g() for g in made]
    """,
    "a new closure for each call": """
        def scaled(k):
            def g(x, shift=k):
                return k * x + shift
            total = 0
            for i in range(5):
                total += g(i)
            return total
        def f():
            return [scaled(k) for k in (1, 2, 3, 0.5)]
    """,
    "a function that is replaced on the way": """
        def g(x):
            return x + 1
        def swap():
            globals()["g"] = lambda x: x * 2
        def f():
            x = 0
            for i in range(8):
                x = g(x)
                if i == 4:
                    swap()
            return x
    """,
    "a global that a call changes": """
        K = 1
        def bump():
            globals()["K"] += 0.5
        def f():
            x = 0
            for i in range(8):
                x += K
                if i % 3 == 1:
                    bump()
            return x
    """,
    "a shadowed builtin": """
        def f():
            x = 0
            for i in range(8):
                x += abs(i - 4)
                if i == 3:
                    globals()["abs"] = lambda v: 100
            return x
    """,
    "objects that are one": """
        class Body:
            __slots__ = "x", "v"
            def __init__(self):
                self.x, self.v = 1.0, np.ones(2)
            def push(self, other, dt=0.5):
                self.x += other.x * dt
                self.v -= other.v * self.x
        def run(p, q):
            for _ in range(4):
                p.push(q)
            return p.x, q.x, p.v, q.v
        def f():
            p = Body()
            return run(Body(), Body()), run(p, p), run(p, Body())
    """,
    "a property and a class attribute": """
        class Counter:
            STEP, reads = 2, 0
            @property
            def value(self):
                self.reads += 1
                return self.reads
        def f():
            c, total = Counter(), 0
            for i in range(5):
                total += Counter.STEP * c.STEP + i
                total += c.value
            return total, c.reads
    """,
    "an iterator that others hold": """
        def f():
            items, total = iter(range(12)), 0
            for i, x in enumerate(items):
                total += i * x
                if i == 3:
                    break
            for x, y in zip(items, items):
                total += x - y
                if x > 6:
                    break
            return total, list(items)
    """,
    "a generator's loop": """
        def sums(a):
            for row in a:
                total = 0.0
                for x in row:
                    total += x
                yield total
        def f():
            return list(sums(np.arange(12.0).reshape(3, 4)))
    """,
    "statements with blocks": """
        def f():
            total = 0
            for i in range(9):
                total += i
                try:
                    if 6 // (i - 2) > 4:
                        continue
                    if i == 7:
                        return total
                except ZeroDivisionError:
                    total -= 50
                finally:
                    total += 1000
                total *= 2
    """,
    "an array that becomes read-only": """
        a = np.zeros(6)
        def f():
            for i in range(6):
                a[i] = i
                if i == 3:
                    a.flags.writeable = False
    """,
    "an array that changes its shape": """
        def f():
            a, total = np.arange(12.0), 0
            for i in range(6):
                total += a[i % 2].sum() if i > 2 else a[i]
                if i == 2:
                    a = a.reshape(3, 4)
            return total
    """,
    "a row that is given a column": """
        def f():
            m = np.arange(25.0).reshape(5, 5)
            for i in range(5):
                m[i, :] = m[:, i]
                m[(i + 2) % 5, :] = m[:, i]
            return m
    """,
    "an error in an update in place": """
        a = np.array([1.0, 1e200, 3.0])
        def f():
            with np.errstate(over="raise"):
                for i in range(5):
                    a[:] = a * 1e50
    """,
    "an error that vanishes again": """
        def f():
            zero, seen = np.float64(0), 0
            for i in range(4):
                seen += 1 / (np.float64(1) / (zero * i)) < 1
            return seen
    """,
    "squares with the bits of pow": """
        def f():
            a = np.random.default_rng(0).normal(size=20_000)
            for i in range(len(a)):
                a[i] = a[i] ** 2
            return a
    """,
    "long sums": """
        def f():
            a = np.random.default_rng(0).normal(size=(40, 700)).astype("f")
            out = np.zeros((3, 4), "f")
            for i in range(4):
                out[0, i] = a[i:].sum()
                out[1, i] = (a[i] * a[i + 1]).sum() + a[:, i] @ a[:, i + 1]
                out[2, i] = (a * i).sum(axis=0)[i] + a[i].std()
            return out
    """,
    "a return with no value": """
        def check(a, good):
            for x in a:
                if x < 0:
                    return
            good.append(len(a))
        def f():
            good = []
            for n in (3, 4, -5, 6, -7, 8):
                check(np.arange(abs(n)) * n, good)
            return good
    """,
    "a StopIteration from the body": """
        def f():
            feed, total = iter(range(4)), 0
            for i in range(9):
                total += i
                total += next(feed)
    """,
    "an inner iterator that is dropped": """
        def f():
            log = []
            def items():
                try:
                    yield from range(5)
                finally:
                    log.append("closed")
            for k in range(4):
                for j in items():
                    if j == 2:
                        break
                log.append(k)
            return log
    """,
    "an object that is dropped": """
        def f():
            log = []
            thing = type("Thing", (), {"__del__": lambda self: log.append("freed")})()
            for i in range(6):
                if i == 3:
                    thing = None
                log.extend([i])
            return log
    """,
    "deep recursion": """
        def depth(n):
            total = 0
            for k in range(2):
                for i in range(20):
                    total += i
                if k and n:
                    total += depth(n - 1)
            return total
        def f():
            return depth(600)
    """,
    "an attribute that starts in its class": """
        class C:
            __slots__ = "__dict__", "slot"
            x = 0.0
        def f():
            c = C()
            for i in range(5):
                if i > 2:
                    c.x = c.x * 2.0
                if i > 9:
                    abs(C.slot)
            return repr(vars(c))
    """,
    "a count beyond a range": """
        def f():
            last = 0
            for i, x in enumerate(range(9), 2**62 - 5):
                last = x
            return last
    """,
    "lists": """
        def f():
            table, path, y = [[0] * 4 for _ in range(4)], [], np.ones(2)
            for i in range(1, 4):
                for j, weight in enumerate([1, 2.5, 3]):
                    table[i][j + 1] = max(table[i - 1][j] + weight, table[i][j])
                y = y * 2
                path.append(y)
                y += i
            queue = [1]
            for x in queue:
                if x < 40:
                    queue.append(2 * x)
            return table, path, path[-1] is y, queue
    """,
    "random numbers": """
        import random
        def f():
            random.seed(1), np.random.seed(2)
            rng, total = np.random.default_rng(3), 0
            globals()["a"] = seen = np.zeros(9)
            for i in range(9):
                total += random.random() * np.random.randint(5) + 1 / (rng.integers(3) + 0.5)
                total -= rng.normal(0, 5 - i) if np.random.rand() < 0.9 else rng.poisson(2)
                seen[i] = total
    """,
    "the parts of a complex array": """
        a = np.arange(6) * (1 + 2j)
        def f():
            for i in range(4):
                real, imaginary = a.real, (a * i).imag[1:]
                real[i] = 7
            return real, imaginary
    """,
    "complex products of reversed matrices": """
        a = np.random.default_rng(0).normal(size=(7, 14)).astype("f").view("F")
        def f():
            for i in range(3):
                a[:-1, :-1] -= a[:-1, -2::-1] * a[-2::-1, :-1]
                a[0, ::-1] *= np.flip(a[1] / abs(a[1]))
    """,
    "long masks and reversed copies": """
        a = np.arange(203.0)
        def f():
            found = []
            for i in range(1, 5):
                mask = (a % 97 > i) | (a < 70)
                b = a[mask]
                a[mask] = b[::-1].copy()
                a[::-1][mask] = i
                a[mask] += np.dot(np.flip(b[:-i]), b[i:]) % 50 + np.arange(len(b))
                found.append(b.sum())
            return found, b
    """,
    "errors in arithmetic on a choice of constants": """
        a = ~np.eye(9, dtype=bool)
        def f():
            for row in a:
                v = 2.0 / row
                v = np.float32(3e38) * np.where(row, np.float32(1), np.float32(2))
                v = 1.0 / np.sign(row * 3.0)
                v = np.reciprocal((row + 0).astype(float))
                v = 1e4 / row.astype(np.float16)
                v = 1j / row
    """,
    "exponents that NumPy may have a shortcut for": """
        a = np.linspace(0.3, 7.7, 5) * (1.1 + 0.7j)
        def f():
            found = []
            for exponent in np.arange(-2, 6) / 2:
                found.append(a.real.astype(np.float32) ** exponent)
                found.append(a ** 2.0)
            return found
    """,
    "complex products of one element": """
        a = np.random.default_rng(0).normal(size=(40, 2)).view("D")
        def f():
            for i in range(39):
                a[i : i + 1] = (a[i : i + 1] - 2.5) ** 2
                a[i] = a[i] * a[i + 1]
    """,
    "names that look like LLVM": """
        def f():
            label = 'x" \\n define i64 @kernel'
            for fuel in range(4):
                node0 = frame = fuel * 2.0 if label != "%run" else 0
            return node0, frame, label
    """,
}


def outcome(code):
    names = {"np": np, "__name__": "program"}
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            exec(code, names)
            result = names["f"]()
        except Exception as error:
            result = repr(error), str(place_of(error))
    return picture([result, names.get("a")]), [(str(w.message), w.lineno) for w in caught]


@pytest.mark.parametrize(
    "tuning", [{}, OPTIMISED, {"LOOP_FUEL": 0}], ids=["quick", "full", "stops"]
)
@pytest.mark.parametrize("name", PROGRAMS)
def test_as_in_the_interpreter(name, tuning):
    source = textwrap.dedent(PROGRAMS[name])
    expected = outcome(compile(source, FILE, "exec"))
    OPENERS.append(None)
    try:
        with tuned(AT_ONCE | tuning):
            code = with_sites(source)
            with ap.profile() as profile:
                assert outcome(code) == expected
            assert outcome(code) == outcome(code) == expected  # The compiled core enters these.
    finally:
        OPENERS.remove(None)
    assert "loop" in {event.kind for event in profile.events}
