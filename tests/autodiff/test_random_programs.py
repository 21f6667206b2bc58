"""Random programs with views and writes agree with NumPy, and with finite differences."""

import random

import numpy as np
import pytest

import arrayproto as ap

SIDE = 4

# Each keeps the shape SIDE x SIDE.
VIEWS = "{}.T; {}[::-1]; {}[:, ::-1]; {}[None][0]; np.rot90({}); {}.reshape(2, -1).reshape(4, 4)"
VALUES = """np.sin({a}) * {b}; {a} / (2 + {b} ** 2); np.tanh({a} @ {b}); {a} - {b}.mean(0)
    {a}.copy(); np.cumsum({a}, 1) / 4; np.roll({a}, 1, 0) * {b}[0]; {a}[[0, 0, 3, 1]]
    np.zeros_like({a})"""
WRITES = """{a}[{k}] = np.cos({b}[{k}]); {a}[{k}] += {b}[{k}] / 2; {a}[{k}] *= np.sin({b})[{k}]
    {a}[{k}] = 0.5; {a}[{k}] = {b}[1, 2]; {a} -= {b}.T / 2; np.tanh({b}, out={a})
    {a}[1:] = {b}[:-1]
    np.add.at({a}, [1, 1, 2], {b}[:3] / 4); {a}[0][1:] *= np.cos({b}[1:, 1]); {a}[...] = {b}"""
KEYS = "0; 1:3; :, 2; ::2, 1:; -1, -1; [2, 0, 2]; [0, 1], [3, 3]; mask; mask[0]"


def options(text):
    return [each.strip() for each in text.replace("\n", ";").split(";")]


def program(seed):
    dice, names, lines = random.Random(seed), ["x", "y"], []
    for _ in range(10):
        a, b, kind = dice.choice(names), dice.choice(names), dice.random()
        if kind < 0.5:
            lines.append(
                dice.choice(options(WRITES)).format(a=a, b=b, k=dice.choice(options(KEYS)))
            )
            continue
        names.append(f"v{len(names)}")
        made = dice.choice(options(VIEWS if kind < 0.75 else VALUES))
        lines.append(f"{names[-1]} = {made.format(a, a=a, b=b)}")
    return "\n".join([*lines, f"result = [{', '.join(names)}]"])


def check_program(seed, wrap, rng, order):
    source, args = program(seed), rng.uniform(-1, 1, (2, SIDE, SIDE))

    def function(x, y):
        names = {"np": np, "x": x.copy(), "y": y.copy(), "mask": np.eye(SIDE) > np.eye(SIDE, k=1)}
        exec(source, names)
        return names["result"]

    got = ap.vjp(function, *map(wrap, args))[0]
    np.testing.assert_allclose(np.array(got), function(*args), 1e-12, 1e-12, err_msg=source)
    try:
        ap.check_grad(function, *map(wrap, args), order=order)
    except AssertionError as error:
        error.add_note(source)
        raise


@pytest.mark.parametrize("seed", range(12))
def test_programs(seed, wrap, rng):
    check_program(seed, wrap, rng, order=1 + (seed == 0))


def test_many_programs(rng):
    for seed in range(12, 200):
        check_program(seed, ap.JITEnabledArray, rng, order=1)
