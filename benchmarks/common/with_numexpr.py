"""The elementwise programs, rewritten for numexpr."""

import numpy as np
from numexpr import evaluate


def arithmetic(a, b, c):
    return evaluate("2.0 * a + 3.0 * b - c * a / (1.0 + b * b)")


def _normal_cdf(d):
    k = evaluate("1.0 / (1.0 + 0.2316419 * abs(d))")
    series = (
        "k*(0.319381530 + k*(-0.356563782 + k*(1.781477937 + k*(-1.821255978 + k*1.330274429))))"
    )
    tail = evaluate(f"0.3989422804014327 * exp(-0.5 * d * d) * {series}", {"d": d, "k": k})
    return evaluate("where(d > 0, 1.0 - tail, tail)", {"d": d, "tail": tail})


def option_prices(spot, strike, years):
    names = {"spot": spot, "strike": strike, "years": years}
    names["d1"] = evaluate("(log(spot / strike) + 0.065 * years) / (0.3 * sqrt(years))", names)
    names["discounted"] = evaluate("strike * exp(-0.02 * years)", names)
    names["n1"] = _normal_cdf(names["d1"])
    names["n2"] = _normal_cdf(evaluate("d1 - 0.3 * sqrt(years)", names))
    names["call"] = evaluate("spot * n1 - discounted * n2", names)
    return names["call"], evaluate("call - spot + discounted", names)


def great_circle(lat1, lon1, lat2, lon2):
    h = "sin((lat2 - lat1) / 2) ** 2 + cos(lat1) * cos(lat2) * sin((lon2 - lon1) / 2) ** 2"
    return evaluate(f"12742.0 * arcsin(sqrt({h}))")


def gelu(x):
    half, scale, cubic = np.float32([0.5, 0.7978845608, 0.044715])
    names = {"x": x, "half": half, "scale": scale, "cubic": cubic}
    return evaluate("half * x * (1 + tanh(scale * (x + cubic * x * x * x)))", names)


def heat(grid):
    u = grid.copy()
    for _ in range(10):
        names = {"n": u[:-2, 1:-1], "s": u[2:, 1:-1], "w": u[1:-1, :-2], "e": u[1:-1, 2:]}
        u[1:-1, 1:-1] = evaluate("0.25 * (n + s + w + e)", names)
    return u
