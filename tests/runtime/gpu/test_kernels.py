"""Every family of kernel on the device, and sizes that need 64-bit indices."""

import numpy as np
import pytest
from runtime.gpu.families import FAMILIES, input_for
from support import assert_same, check, kernel_count, tuned

import arrayproto as ap
from arrayproto.runtime.gpu.cuda.pool import CudaPool
from benchmarks.common.workloads import WORKLOADS


@pytest.fixture
def _exact_allocations(gpu, monkeypatch):
    """Give each buffer an allocation of its own, so that compute-sanitizer sees its bounds."""
    from cupy import cuda

    monkeypatch.setattr(
        CudaPool, "allocate", lambda _, size: cuda.MemoryPointer(cuda.Memory(size), 0)
    )


@pytest.mark.usefixtures("_exact_allocations")
@pytest.mark.parametrize("thresholds", [{}, {"WIDE_INDEX_SIZE": 0}], ids=["32 bits", "64 bits"])
@pytest.mark.parametrize("name", FAMILIES)
def test_family(name, thresholds, gpu):
    program, shape, dtype, _ = FAMILIES[name]
    with tuned(thresholds):
        check(program, gpu, input_for(shape, dtype))


@pytest.mark.usefixtures("_exact_allocations")
@pytest.mark.parametrize("start", range(4))
def test_every_alignment(start, gpu):
    def program(x):
        x[start:1001] += x[2000:3001][start:] * 2
        return x, x[start:].sum(), x[start:][:3000].reshape(-1, 12).max(axis=1)

    check(program, gpu, input_for(3004, "f"))


@pytest.mark.parametrize(
    "name", ["arithmetic", "option_prices", "gelu", "softmax", "layer_norm", "gravity"]
)
def test_one_kernel(name, gpu):
    program, make_inputs = WORKLOADS[name]
    result = program(*map(gpu, make_inputs(1)))
    assert kernel_count(result) == 1
    assert "__global__" in ap.explain(result, source=True)


def test_powers_and_logarithms_that_should_be_exact(gpu):
    whole = np.arange(-20.0, 23)
    check(lambda n: (10.0 ** n[20:], 2.0**n, n**5, np.exp2(n), np.log2(2.0**n)), gpu, whole)
    check(lambda n: (np.log10(10**n), np.cbrt(n * n * n)), gpu, whole[20:])
    single = gpu(whole[20:30].astype("f"))
    assert_same((np.log2(2**single), np.log10(10**single)), (single, single))


@pytest.mark.parametrize("code", "efdFD")
def test_transcendental_functions_are_within_a_few_ulp(code, gpu, rng):
    values = rng.uniform(-9, 9, (20_000, 2)) @ ([1, 1j] if code in "FD" else [1, 0])
    for ufunc in (np.exp, np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh):
        check(ufunc, gpu, values.astype(code), ulps=4)
    for ufunc in (np.log, np.sqrt):
        check(ufunc, gpu, (values + 9).astype(code), ulps=4)


def test_more_elements_than_32_bits_can_count(gpu):
    rows, columns = 2**16 + 3, 2**15 + 8
    row, column = np.arange(columns, dtype="B") % 100, np.arange(rows, dtype="B")[:, None] % 7
    x = ap.evaluate(gpu(row) + gpu(column))
    assert x.size > 2**31
    x[-1, -2] = 200
    flat, last_row = x.reshape(-1), row + column[-1]
    surplus, last_row[-2] = 200 - int(last_row[-2]), 200
    assert_same(x[-1], last_row)
    assert flat.argmax() == x.size - 2
    assert flat.sum() == int(row.sum()) * rows + int(column.sum()) * columns + surplus
    assert_same(x.max(axis=0)[-3:], np.maximum(row + 6, last_row)[-3:])
    assert_same(x.min(axis=1), column[:, 0])
    assert_same(ap.evaluate(flat[::-1] + 1)[:columns], last_row[::-1] + 1)
    assert_same(flat[[2**31 + 5, -2]], np.array([x[divmod(2**31 + 5, columns)], 200], "B"))
    flat[1:] = flat[:-1]
    assert_same(flat.to_numpy()[-columns + 1 :], last_row[:-1])
