"""What waits for what on CUDA: transfers, other streams, PyTorch's operators, and a second card."""

from contextlib import nullcontext

import numpy as np
import pytest
from support import N, assert_same, kernel_count

import arrayproto as ap
from arrayproto.core.handle import backend_of
from arrayproto.runtime.gpu.cuda import runtime

pytestmark = pytest.mark.filterwarnings("ignore")

LARGE = 2**22
SPIN = r"""
extern "C" __global__ void spin(volatile int* gate) {
    for (long long start = clock64(); !*gate && clock64() - start < 20000000000LL;) {}
}
"""


class Gate:
    """Holds up a stream until it is opened, or for ten seconds if a test waits by mistake."""

    def __init__(self, cupy):
        self._cupy, self._kernel = cupy, cupy.RawKernel(SPIN, "spin")
        self._memory = cupy.cuda.alloc_pinned_memory(4)
        self._flag = np.frombuffer(self._memory, np.int32, 1)
        self._flag[0] = 1

    def close(self, stream):
        self._flag[0] = 0
        with stream:
            self._kernel((1,), (1,), (np.uint64(self._memory.ptr),))
        self._passed = stream.record()

    def open(self):
        """Open it, and tell whether it has held until now."""
        has_held = not self._passed.done
        self._flag[0] = 1
        self._passed.synchronize()
        return has_held


def twice(cupy, stream, action, before=lambda: None):
    """Run an action behind a closed gate. The first time is without, to compile and allocate."""
    gate = Gate(cupy)
    before(), action(), before(), action()
    cupy.cuda.Device().synchronize()
    before()
    gate.close(stream)
    result = action()
    assert gate.open()
    return result


def test_a_download_does_not_wait_for_later_kernels(gpu, cupy):
    x, made = gpu(np.arange(2 * LARGE, dtype="f")), []
    got = twice(
        cupy,
        cupy.cuda.Stream.null,
        lambda: np.asarray(made.pop()),
        lambda: made.append(ap.evaluate(x + 1)),
    )
    assert_same(got, np.arange(2 * LARGE, dtype="f") + 1)


def test_a_download_waits_for_a_later_write(gpu, cupy):
    slow = gpu(np.ones((4096, 4096)))
    for write in (lambda y: y.fill(3), lambda y: np.copyto(y[::-1], y * 0 + 3)):
        y = ap.evaluate(gpu(np.zeros(2 * LARGE)) + 1)
        busy = slow @ slow @ slow
        write(y)
        assert (np.asarray(y) == 3).all()
        del busy


def test_an_upload_does_not_wait_for_earlier_kernels(gpu, cupy):
    data, slow = np.arange(LARGE, dtype=float), gpu(np.ones((4096, 4096)))

    def keep_busy():
        cupy.cuda.Device().synchronize()
        return slow @ slow @ slow

    assert_same(twice(cupy, cupy.cuda.Stream.null, lambda: gpu(data), keep_busy), data)


def test_an_upload_leaves_alone_freed_memory_that_a_kernel_still_reads(gpu):
    results = []
    for turn in range(6):
        x = gpu(np.full((2048, 2048), float(turn)))
        results.append(x @ x @ x @ x)
        del x
    assert [result[-1, -1] for result in results] == [turn**4 * 2048.0**3 for turn in range(6)]


def test_shared_memory_orders_the_streams_and_the_host_goes_on(gpu, cupy):
    theirs, stream = cupy.ones(N), cupy.cuda.Stream(non_blocking=True)
    x = gpu(theirs, copy=False)
    if backend_of(x).gpu.must_wait:
        pytest.skip("needs a driver for CUDA 12.5 or later")

    def take_turns():
        with stream:
            cupy.add(theirs, 1, out=theirs)
        x[...] *= 2
        with stream:
            return theirs + 0

    seen = twice(cupy, stream, take_turns)
    stream.synchronize()
    assert seen.min() == seen.max() == 22


def test_a_consumers_stream_waits_and_the_host_goes_on(gpu, cupy):
    x, stream = gpu(np.ones(N)), cupy.cuda.Stream(non_blocking=True)

    def hand_over():
        with stream:
            return cupy.from_dlpack(x + 1) * 2

    seen = twice(cupy, cupy.cuda.Stream.null, hand_over)
    stream.synchronize()
    assert seen.min() == seen.max() == 4


def test_an_operator_leaves_its_operand_unshared(gpu, torch):
    x = gpu(np.arange(-3.0, 3))
    before = x * 2
    assert x[0] == -3
    assert torch.nn.functional.relu(x, inplace=True) is x
    result = torch.exp(x)
    assert (kernel_count(x + 1), kernel_count(result + 1)) == (1, 1)
    assert (x[0], before[0], result[0]) == (0, -6, 1)
    for _ in range(2):  # The compiled core takes an operator from its second call on.
        assert torch.add(x, x, alpha=2)[-1] == 6
        assert torch.nn.functional.dropout(x, 0.0) is x
    x[1:] = x[:-1] + 1
    result += 1
    assert_same(torch.cat([x, torch.neg(result)[:1]]), np.array([0.0, 1, 1, 1, 1, 2, -2]))


def test_an_operator_that_fails_may_have_written(gpu, torch):
    def adds_one(tensor, fails):
        if torch.overrides.has_torch_function((tensor,)):
            return torch.overrides.handle_torch_function(adds_one, (tensor,), tensor, fails)
        tensor += 1
        if fails:
            raise ArithmeticError
        return tensor * 2

    x = gpu(np.zeros(4))
    for count, fails in enumerate([True, False, True]):  # The third call is the compiled core's.
        assert x[0] == count
        with pytest.raises(ArithmeticError) if fails else nullcontext():
            adds_one(x, fails)
    assert x[0] == 3


def test_an_operators_view_shares_the_memory(gpu, torch):
    x = gpu(np.zeros((2, 3)))
    for view in (torch.t(x), torch.detach(x), torch.split(x, 1)[0]):
        before = x + 0
        view += 1
        assert (x[0, 0] - before[0, 0], view[0, 0]) == (1, x[0, 0])


def test_an_operator_in_another_stream_is_in_order(gpu, torch):
    x = gpu(np.full((4096, 4096), 2.0))
    for _ in range(2):
        with torch.cuda.stream(torch.cuda.Stream()):
            assert (torch.neg(x @ (x * 2.0**-13)) + 1).max() == -1


@pytest.fixture
def second(gpu):
    if runtime.device_count() < 2:
        pytest.skip("needs two GPUs")
    return "cuda:1"


def test_work_on_one_card_is_finished_before_it_moves_to_the_other(second, gpu):
    x = gpu(np.full((4096, 4096), 2.0))
    there = (x @ (x * 2.0**-13)).to_device(second)
    there[1:] += there[:-1]
    back = (there @ (there * 0 + 2.0**-12)).to_device("cuda:0")
    assert (there.device, back.device, back[0, 0], back[-1, -1]) == (second, "cuda:0", 2, 4)


def test_two_cards_take_turns_whichever_is_current(second, gpu, cupy):
    arrays = [ap.wrap(np.zeros(LARGE + 1), name) for name in ("cuda:0", second)]
    for current in (0, 1):
        with cupy.cuda.Device(current):
            for x in arrays:
                x[:3] += 1
                x[-1] = x.sum() + x[x > 0].size
            assert cupy.cuda.runtime.getDevice() == current
    assert [np.asarray(x)[-1] for x in arrays] == [16, 16]
    with pytest.raises(ap.DeviceMismatchError):
        arrays[0] + arrays[1]
