"""The programs as the parallel loops that one would write for Numba, without fast-math."""

import math

import numpy as np
from numba import njit, prange

parallel = njit(parallel=True, error_model="numpy")


@parallel
def arithmetic(a, b, c):
    out = np.empty_like(a)
    for i in prange(a.size):
        out[i] = 2.0 * a[i] + 3.0 * b[i] - c[i] * a[i] / (1.0 + b[i] * b[i])
    return out


@njit(error_model="numpy")
def _normal_cdf(d):
    k = 1.0 / (1.0 + 0.2316419 * abs(d))
    high_terms = 1.781477937 + k * (-1.821255978 + k * 1.330274429)
    series = k * (0.319381530 + k * (-0.356563782 + k * high_terms))
    tail = 0.3989422804014327 * math.exp(-0.5 * d * d) * series
    return 1.0 - tail if d > 0 else tail


@parallel
def option_prices(spot, strike, years):
    call, put = np.empty_like(spot), np.empty_like(spot)
    for i in prange(spot.size):
        spread = 0.3 * math.sqrt(years[i])
        d1 = (math.log(spot[i] / strike[i]) + 0.065 * years[i]) / spread
        discounted = strike[i] * math.exp(-0.02 * years[i])
        call[i] = spot[i] * _normal_cdf(d1) - discounted * _normal_cdf(d1 - spread)
        put[i] = call[i] - spot[i] + discounted
    return call, put


@parallel
def great_circle(lat1, lon1, lat2, lon2):
    out = np.empty_like(lat1)
    for i in prange(out.size):
        across = math.cos(lat1[i]) * math.cos(lat2[i]) * math.sin((lon2[i] - lon1[i]) / 2) ** 2
        out[i] = 12742.0 * math.asin(math.sqrt(math.sin((lat2[i] - lat1[i]) / 2) ** 2 + across))
    return out


@parallel
def gelu(x):
    out = np.empty_like(x)
    half, one, scale, cubic = (
        np.float32(0.5),
        np.float32(1),
        np.float32(0.7978845608),
        np.float32(0.044715),
    )
    for i in prange(x.size):
        out[i] = half * x[i] * (one + math.tanh(scale * (x[i] + cubic * x[i] * x[i] * x[i])))
    return out


@parallel
def softmax(x):
    out = np.empty_like(x)
    for i in prange(len(x)):
        peak, total = x[i].max(), np.float32(0)
        for j in range(x.shape[1]):
            out[i, j] = math.exp(x[i, j] - peak)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total
    return out


@parallel
def layer_norm(x, gain, bias):
    out, width = np.empty_like(x), np.float32(x.shape[1])
    for i in prange(len(x)):
        mean, squares = x[i].sum() / width, np.float32(0)
        for j in range(x.shape[1]):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        deviation = np.sqrt(squares / width + np.float32(1e-5))
        for j in range(x.shape[1]):
            out[i, j] = (x[i, j] - mean) / deviation * gain[j] + bias[j]
    return out


@parallel
def masked_rmse(truth, guess):
    total, count = 0.0, 0
    for i in prange(truth.size):
        if not math.isnan(truth[i]):
            total += (truth[i] - guess[i]) ** 2
            count += 1
    return math.sqrt(total / count)


@parallel
def nearest_centre(points, centres):
    nearest = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        best = np.inf
        for j in range(len(centres)):
            distance = np.float32(0)
            for k in range(points.shape[1]):
                distance += (points[i, k] - centres[j, k]) * (points[i, k] - centres[j, k])
            if distance < best:
                best, nearest[i] = distance, j
    return nearest


@parallel
def gravity(x, y, z, mass):
    ax, ay, az = np.empty_like(x), np.empty_like(x), np.empty_like(x)
    for i in prange(x.size):
        sx = sy = sz = 0.0
        for j in range(x.size):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            r2 = dx * dx + dy * dy + dz * dz + 1e-3
            pull = mass[j] / (r2 * math.sqrt(r2))
            sx, sy, sz = sx + dx * pull, sy + dy * pull, sz + dz * pull
        ax[i], ay[i], az[i] = sx, sy, sz
    return ax, ay, az


@parallel
def heat(grid):
    old, new = grid.copy(), grid.copy()
    for _ in range(10):
        for i in prange(1, len(old) - 1):
            for j in range(1, old.shape[1] - 1):
                new[i, j] = 0.25 * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1])
        old, new = new, old
    return old
