"""AutoDevice and mixed precision on a real GPU."""

import os
import warnings
from unittest import mock

import numpy as np
import pytest
from support import DEVICES_READY, N, assert_same, tuned

import arrayproto as ap
from arrayproto.backends.auto import sites
from arrayproto.ops.cupy import stacks

ALWAYS_THERE = ap.AutoDeviceConfig(gpu_threshold=0)


def test_the_measured_model_sends_a_large_product_to_the_gpu(gpu):
    with tuned(DEVICES_READY):
        x = ap.wrap(np.ones((6000, 6000)))
        products = [x @ x for _ in range(2)]
    assert (products[-1].device, products[-1][3, 4]) == ("cuda:0", 6000)


def test_work_carries_on_in_main_memory_when_the_gpu_is_full(gpu):
    site, size = sites.find("cuda"), 2**24
    pool = site.backend.pool.blocks
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + 3 * 8 * size)
    try:
        arrays = [ap.AutoDevice(np.ones(size), ALWAYS_THERE)]
        for _ in range(5):
            arrays.append(ap.evaluate(arrays[-1] + 1))
        assert (arrays[1].device, arrays[-1].device) == ("cuda:0", "cpu")
        site._rests_until = 0
        assert np.sort(arrays[1])[-1] == 2
        site._rests_until = 0
        arrays[0][1:] += arrays[0][:-1] + arrays[-1][1:]
        assert [x[-1] for x in arrays] == [8, 2, 3, 4, 5, 6]
    finally:
        pool.set_limit(size=site.backend.pool.limit)
        site._rests_until = 0


def test_a_forked_child_has_the_data(gpu):
    x = ap.evaluate(ap.AutoDevice(np.ones(N), ALWAYS_THERE) + 1)
    assert x.device == "cuda:0"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        child = os.fork()
    if not child:
        try:
            os._exit(int((x + 1).sum() != 3 * N))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_the_flag_of_gpu_config(gpu):
    config, data = ap.GPUConfig(mixed_precision=True), np.full(N, 0.1, "f")
    x = ap.GPUNdarray(data, config)
    assert (x.device, x.storage_dtype, x.nbytes) == ("cuda:0", np.float16, 2 * N)
    assert_same(x * 3, data.astype("e").astype("f") * 3)
    assert type(ap.GPUNdarray([1], config)) is ap.GPUNdarray


@pytest.mark.parametrize("storage", ["float16", "bfloat16"])
@pytest.mark.parametrize("is_automatic", [False, True])
def test_tensor_cores_add_up_in_float32(gpu, storage, is_automatic):
    data = np.full((300, 4099), 5, "f")
    held = ap.AutoDevice(data, ALWAYS_THERE) if is_automatic else gpu(data)
    x = ap.MixedPrecisionArray(held, ap.MixedPrecisionConfig(storage))
    with mock.patch.object(stacks, "_described", wraps=stacks._described) as spy:
        assert_same(x @ x.T, np.full((300, 300), 25 * 4099, "f"))
    assert spy.call_count == 2  # once for each operand
