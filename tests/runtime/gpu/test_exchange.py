"""Memory shared with CuPy, PyTorch, JAX and Numba, in order even on their own streams."""

import os
from functools import partial

import numpy as np
import pytest
from support import N, assert_same, kernel_count

import arrayproto as ap

# Their own import warnings are not ours to fail on.
pytestmark = pytest.mark.filterwarnings("ignore")

SLOW_FILL = r"""
extern "C" __global__ void fill(double* x, double value) {
    for (long long start = clock64(); clock64() - start < 200000000;) {}
    x[blockIdx.x * blockDim.x + threadIdx.x] = value;
}
"""


def fill_slowly(cupy, array, value):
    """Start a write that takes about 0.1 s, on the current stream."""
    cupy.RawKernel(SLOW_FILL, "fill")((array.size // 256,), (256,), (array, np.float64(value)))


def slow_twos(gpu):
    """Return an array that our stream is still computing."""
    x = gpu(np.full((4096, 4096), 2.0))
    return x @ (x * 2.0**-13)


@pytest.mark.parametrize("take", ["asarray", "from_dlpack"])
def test_cupy_shares_our_memory(take, gpu, cupy):
    x = gpu(np.arange(N) * 1.0) + 1
    before, theirs = x * 2, getattr(cupy, take)(x[::-2])
    theirs[0] = -1
    during = x * 3
    x[1] = 5
    theirs[0] = -2
    assert (before[-1], during[-1], x[-1], theirs[-1].item()) == (2 * N, -3, -2, 5)
    x[1:] = x[:-1] * 1
    assert theirs[-1].item() == 1
    del x
    gpu(np.zeros(N))
    assert theirs[-1].item() == 1


def test_fusion_resumes_when_a_dlpack_consumer_lets_go(gpu, cupy):
    x = gpu(np.ones(N))
    theirs = cupy.from_dlpack(x)
    assert kernel_count(x + 1) == 0
    del theirs
    assert kernel_count(x + 1) == 1


@pytest.mark.parametrize("share", [partial(ap.GPUNdarray, copy=False), ap.from_dlpack])
def test_we_share_cupys_memory(share, gpu, cupy):
    theirs = cupy.arange(12.0).reshape(3, 4)
    x, copy = share(theirs.T[::-1]), gpu(theirs)
    doubled = x * 2
    x += 1
    theirs[0, 3] = 50
    assert (x[0, 0], doubled[0, 0], copy[0, 3], theirs[0, 0].item()) == (50, 6, 3, 1)


@pytest.mark.parametrize("take", ["asarray", "from_dlpack"])
def test_their_stream_waits_for_ours(take, gpu, cupy):
    for _ in range(2):  # the first round may wait for compilers instead
        with cupy.cuda.Stream(non_blocking=True):
            assert getattr(cupy, take)(slow_twos(gpu))[-1].copy().get()[-1] == 2


def test_our_stream_waits_for_theirs(gpu, cupy):
    for value in (1, 2):
        with cupy.cuda.Stream(non_blocking=True):
            theirs = cupy.zeros(1024)
            fill_slowly(cupy, theirs, value)
            x = gpu(theirs, copy=False)
            assert x.sum() == 1024 * value
            fill_slowly(cupy, theirs, 7)
            assert x.sum() == 1024 * 7
            ours = gpu(np.zeros(1024))
            fill_slowly(cupy, cupy.from_dlpack(ours), value)
        assert ours.sum() == 1024 * value


def test_torch(gpu, torch):
    for _ in range(2):
        with torch.cuda.stream(torch.cuda.Stream()):
            assert torch.from_dlpack(slow_twos(gpu))[-1, -1].item() == 2
            assert torch.as_tensor(slow_twos(gpu), device="cuda")[-1, -1].item() == 2
            tensor = torch.zeros(4, 6, device="cuda")
            torch.cuda._sleep(200_000_000)
            x = ap.from_dlpack(tensor.add_(1).T)
            x[1] += 2
            assert (type(x), x.sum(), tensor[0, 1].item()) == (gpu, 32, 3)


def test_jax(gpu):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX with CUDA")
    x = gpu(np.arange(N, dtype="f")) * 2
    theirs = jax.numpy.from_dlpack(x)
    assert theirs.unsafe_buffer_pointer() == x.__cuda_array_interface__["data"][0]
    assert_same(ap.from_dlpack(theirs + 1) - x, np.ones(N, "f"))


def test_numba(gpu, monkeypatch):
    pytest.importorskip("numba_cuda")
    monkeypatch.setattr(np, "row_stack", np.vstack, raising=False)  # it needs this to import
    from numba import cuda

    @cuda.jit
    def add_positions(x):
        x[cuda.grid(1)] += cuda.grid(1)

    x, stream = gpu(np.ones(1024)) * 2, cuda.stream()
    add_positions[4, 256, stream](x)
    theirs = cuda.to_device(np.ones(1024), stream)
    add_positions[4, 256, stream](theirs)
    assert_same(x - gpu(theirs, copy=False), np.ones(1024))


def test_a_users_own_kernel(gpu, cupy):
    kernel = cupy.ElementwiseKernel("T x", "T y", "y = x * x + 1", "lift")

    @ap.array_function
    def lift(x):
        raise NotImplementedError

    lift.register(gpu)(lambda x: gpu(kernel(cupy.from_dlpack(x))))
    assert_same(lift(gpu([1.0, 2.0]) + 1) * 2, np.array([10.0, 20.0]))


def test_what_cannot_be_shared(gpu, cupy):
    with pytest.raises(BufferError, match="read-only"):
        cupy.from_dlpack(np.broadcast_to(gpu([1]), 5))
    assert not hasattr(gpu(["text"]), "__cuda_array_interface__")
    assert cupy.asarray(gpu([])).shape == cupy.from_dlpack(gpu([])).shape == (0,)
