"""Distributed arrays whose chunks are on a GPU."""

from functools import partial

import pytest
from conformance.programs import Program
from runtime.dask import test_functions as functions
from runtime.gpu.families import FAMILIES, input_for
from support import MANY_CHUNKS, assert_same, check, tuned

import arrayproto as ap


@pytest.fixture
def on_gpu(gpu):
    config = ap.DistributedConfig(chunk_device="cuda")
    with tuned(MANY_CHUNKS), ap.config(threads=3):
        yield partial(ap.DistributedNdarray, config=config)


@pytest.mark.parametrize("name", FAMILIES)
def test_family(name, on_gpu):
    program, shape, dtype, _ = FAMILIES[name]
    check(program, on_gpu, input_for(shape, dtype))


@pytest.mark.parametrize("line", functions.EXACT.strip().splitlines())
def test_functions(line, on_gpu):
    check(functions.expression(line), on_gpu, *functions.inputs("d"))


@pytest.mark.parametrize("seed", range(8))
def test_random_programs(seed, on_gpu):
    with ap.config(fallback="allow"):
        Program(seed, on_gpu).run(30)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_results_stay_on_the_workers_gpus(gpu):
    from distributed import Client, LocalCluster

    def kinds(dask_worker):
        return {type(value[0]).__name__ for k, value in dask_worker.data.items() if "fused" in k}

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        data = input_for((2000, 500), "d")
        u = ap.DistributedNdarray(data, ap.DistributedConfig(chunk_device="cuda"))
        for array in (u, data):
            for _ in range(3):
                array[1:-1] = array[2:] + array[:-2]
        assert_same((u, u.sum(axis=0)), (data, data.sum(axis=0)))
        assert set().union(*client.run(kinds).values()) == {"OnGpu"}
