"""Moving data to and from the GPU, its memory, and what falls back to the host."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import N, assert_same, kernel_count

import arrayproto as ap


def fallbacks(name):
    return sum(entry.fallbacks for entry in ap.registered_functions() if entry.name == name)


def test_devices(gpu):
    x = ap.wrap(np.arange(N), "cuda")
    assert (type(x), x.device) == (gpu, "cuda:0")
    assert x.device in ap.devices()
    assert x.to_device("cuda:0") is x
    back = (x * 2).to_device("cpu")
    assert type(back) is ap.JITEnabledArray
    assert_same((back + 1).to_device("cuda"), np.arange(N) * 2 + 1)


@pytest.mark.parametrize("size", [3, N])
@pytest.mark.parametrize(
    "statement",
    ["a + b", "a += b", "a[:] = b", "a[b]", "a @ b", "np.stack([a, b])", "np.where(a, a, b)"],
)
def test_two_devices_do_not_mix(statement, size, gpu):
    arrays = gpu(np.zeros(size, int)), ap.JITEnabledArray(np.zeros(size, int))
    for a, b in (arrays, arrays[::-1]):
        with ap.config(fallback="allow"), pytest.raises(ap.DeviceMismatchError, match="to_device"):
            exec(statement, {"np": np, "a": a, "b": b})


def test_results_inherit_the_configuration(gpu):
    config = ap.GPUConfig(async_ops=False, memory_fraction=0.5)
    result = pickle.loads(pickle.dumps(np.sort(gpu([2, 1], config) + gpu([1, 1]))))
    assert result.__reduce__()[1][1] == config
    assert_same(result, np.array([2, 3]))


@pytest.mark.parametrize("nbytes", [1, 2**22, 2**22 + 1, 50_000_017])
def test_transfers(nbytes, gpu, rng):
    data = rng.integers(0, 256, nbytes, "B")
    assert_same((gpu(data), gpu(data[::-1])[::3]), (data, data[::-3]))


def test_numpy_gets_a_copy(gpu):
    x = gpu(np.ones(3))
    assert_same(np.from_dlpack(x, device="cpu"), np.ones(3))
    with pytest.raises(ValueError, match="needs a copy"):
        np.asarray(x, copy=False)
    assert not hasattr(x, "ctypes")


def test_tiny_arrays_run_on_the_device_too(gpu):
    assert kernel_count(gpu([1.0]) * 2 + np.ones(1)) == 1


def test_a_fallback_is_counted_and_follows_the_setting(gpu):
    x, before = gpu(np.ones(N)), fallbacks("numpy.apply_along_axis")
    with pytest.raises(ap.FallbackError, match=r"numpy\.apply_along_axis cannot run on cuda:0"):
        np.apply_along_axis(np.negative, 0, x)
    with ap.config(fallback="warn"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(3):
            result = np.apply_along_axis(np.negative, 0, x)
        np.apply_along_axis(np.negative, 0, x[:9])
    assert [(w.category, w.filename) for w in caught] == [(ap.FallbackWarning, __file__)]
    assert (type(result), result[0], fallbacks("numpy.apply_along_axis")) == (gpu, -1, before + 5)


def test_a_fallback_writes_back_only_what_it_changed(gpu):
    def double(row):
        x[0, 3] += 1
        row *= 2
        return 0

    x = gpu(np.ones((2, 4)))
    with ap.config(fallback="allow"):
        np.apply_along_axis(double, 1, x[:, :2])
    assert_same(x, np.array([[2.0, 2, 1, 3], [2, 2, 1, 1]]))


def test_no_write_is_lost_in_a_view_on_the_host(gpu):
    x = gpu(np.ones((2, 2)))
    with pytest.raises(TypeError, match="no ndarray can view"):
        x.view(np.recarray)
    with pytest.raises(ValueError, match="read-only"):
        x.view("f8,f8")[0, 0]["f0"] = 5


def test_dtypes_that_the_device_lacks_are_counted(gpu):
    before = fallbacks("numpy.subtract")
    days = gpu(np.array([3, 9], "M8[D]"))
    assert_same((days - days[0]).astype(int) * 2, np.array([0, 12]))
    assert fallbacks("numpy.subtract") == before + 1


def test_errstate_raise_is_honoured(gpu):
    with ap.config(fallback="allow"), np.errstate(all="raise"), pytest.raises(FloatingPointError):
        1 / gpu([0.0])


def test_accelerate(gpu):
    @ap.accelerate(device="cuda")
    def step(u, rate):
        assert u.device == "cuda:0"
        u[1:] += rate[1:] * u[:-1]
        return u, u * 2

    u, rate = np.ones(N), np.full(N, 2.0)
    same, doubled = step(u, rate)
    assert (same is u, type(doubled), u[1], doubled[1]) == (True, np.ndarray, 3, 6)
    with ap.config(fallback="allow"), pytest.raises(ValueError, match="second name"):
        step(u[1:], u[:-1])


def test_async_ops(gpu):
    import cupy

    def is_done_on_return(config):
        x = gpu(np.ones((4096, 4096)), config)
        ap.evaluate(x @ x)
        x @ x
        return cupy.cuda.Stream.null.done

    assert is_done_on_return(ap.GPUConfig(async_ops=False))
    assert not is_done_on_return(ap.GPUConfig(async_ops=True))


def test_running_out_of_memory(gpu):
    import cupy

    config = ap.GPUConfig(memory_fraction=2**27 / cupy.cuda.runtime.memGetInfo()[1])
    x = gpu(np.ones(2**22), config)
    kept = [ap.evaluate(x + 1), ap.evaluate(x + 2)]
    pending = x[:, None] * np.ones(2)
    with pytest.raises(MemoryError, match=r"67,108,864 bytes on cuda:0: arrays hold 100,66"):
        ap.evaluate(pending)
    with pytest.raises(MemoryError, match="memory_fraction"):
        np.fft.fft(x)
    assert (x.sum(), kept[1].sum()) == (2**22, 3 * 2**22)
    del kept
    assert ap.evaluate(pending).sum() == 2**23


def test_memory_is_flat_over_many_iterations(gpu):
    u, w = gpu(np.ones((256, 256))), gpu(np.eye(256))
    blocks, held = u._backend.pool.blocks, []
    for step in range(10_000):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
        u = (u @ w) / u.max(axis=1, keepdims=True)
        if step % 1000 == 999:
            assert u.sum() == u.size
            held.append((blocks.used_bytes(), blocks.total_bytes()))
    assert all(used <= held[0][0] and total <= held[0][1] for used, total in held)


def test_threads(gpu):
    x = gpu(np.ones(2_000_000))
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda k: np.asarray(np.cumsum(x * k))[-1], range(16)))
    assert totals == [2e6 * k for k in range(16)]
