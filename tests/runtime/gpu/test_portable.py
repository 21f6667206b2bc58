"""OpenCL and WebGPU: what runs on the device, and that the rest is counted."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from runtime.gpu.families import FAMILIES, input_for
from support import N, assert_same, check, fallbacks, run_python, tuned

import arrayproto as ap
from arrayproto.backends.auto import sites
from arrayproto.jit.render.c import dialects
from arrayproto.runtime.gpu import launch, opencl, portable
from arrayproto.runtime.remote import made_up_address
from benchmarks.common.workloads import WORKLOADS


@pytest.fixture(params=["opencl", "webgpu"])
def kind(request):
    return request.param


@pytest.fixture
def on_device(kind, target):
    """Wrap an array for a device, where it is an error if any work falls back."""
    wrap, before = target(kind), fallbacks()
    with ap.config(fallback="raise"):
        yield wrap
    assert fallbacks() == before


@pytest.mark.parametrize("name", FAMILIES)
def test_family(name, on_device):
    program, shape, dtype, _ = FAMILIES[name]
    check(program, on_device, input_for(shape, dtype))


def test_indices_of_64_bits(on_device):
    with tuned({"WIDE_INDEX_SIZE": 0}):
        for name in ("split axes", "whole", "rolled"):
            program, shape, dtype, _ = FAMILIES[name]
            check(program, on_device, input_for(shape, dtype))
        check(np.matmul, on_device, input_for((70, 37), "f"), input_for((37, 67), "f"))


@pytest.mark.parametrize(
    "name", ["great_circle", "gelu", "layer_norm", "masked_rmse", "perceptron"]
)
def test_workload(name, on_device):
    program, make_inputs = WORKLOADS[name]
    inputs = make_inputs(1)
    inputs = [x[:100] if len(x) == len(inputs[0]) else x for x in inputs]
    with ap.profile() as profile:
        got = np.asarray(program(*map(on_device, inputs)))
    np.testing.assert_allclose(got, program(*inputs), 1e-4, 1e-4)
    assert {e.device for e in profile.events if e.kind == "kernel"} == {on_device([]).device}


@pytest.mark.parametrize("code", "?hfdD")
def test_products(code, on_device):
    def program(a, b):
        return a[0] @ b, a[:, ::-2, None] @ b, np.dot(a[0, 0], b), a[:2, None] @ b[None]

    check(program, on_device, input_for((3, 70, 37), code), input_for((37, 67), code))


def test_products_of_transposes_and_in_large_tiles(on_device, monkeypatch):
    monkeypatch.setattr(portable, "_BUSY_RESULTS", 0)
    check(lambda a, b: a.T @ b.T, on_device, input_for((33, 150), "e"), input_for((131, 33), "e"))


@pytest.mark.parametrize("shape", [(4, 20_000), (17, 20_000), (2, 17, 1024), (300, 3, 3)])
def test_long_and_tiny_products_keep_their_accuracy(shape, on_device):
    x = on_device(data := np.full(shape, 0.1, "f"))
    assert (x @ x.mT).dtype == "f"
    np.testing.assert_allclose(x @ x.mT, data.astype("d") @ data.mT, 1e-5)


@pytest.mark.parametrize("code", "?hF")
def test_products_in_parts(code, on_device):
    check(np.matmul, on_device, input_for((2, 19, 1100), code), input_for((1100, 17), code))


def test_more_operands_than_parameters_can_hold(on_device):
    def program(x):
        return sum(x[k:][:9, k:][:, :9, k:][..., :9] for k in range(32))

    check(program, on_device, input_for((41, 41, 41), "f"))


def test_what_a_device_lacks_is_counted_and_a_refused_write_is_kept(kind, target, monkeypatch):
    x = target(kind)(data := np.arange(N, dtype="f"))
    monkeypatch.setattr(x._backend.gpu, "largest_bytes", 2 * data.nbytes - 4)
    large, before = type(x)(expected := np.tile(data, 2)), fallbacks()
    with ap.config(fallback="raise"):
        large[1::2] += x
        with pytest.raises(ap.FallbackError, match="bytes in one piece"):
            ap.evaluate(large)
    expected[1::2] += data
    with ap.config(fallback="warn"), pytest.warns(ap.FallbackWarning, match="bytes in one piece"):
        assert_same(large[::-3], expected[::-3])
    assert fallbacks() == before + 1


def without_kernels(launcher):
    return launcher._replace(flat_kernels={}, recipes={})


def test_an_opencl_device_without_doubles_falls_back_instead_of_rounding(target, monkeypatch):
    wrap = target("opencl")
    gpu = (backend := wrap([])._backend).gpu
    monkeypatch.setattr(gpu, "lacks", {"double": "dD"})
    # Bypass the caches, or later tests would lack doubles too.
    monkeypatch.setattr(backend, "can_compute", gpu.has_loop)
    monkeypatch.setattr(backend, "launcher", backend.launcher and without_kernels(backend.launcher))
    monkeypatch.setattr(gpu, "_kernels", {})
    x, before = wrap(data := np.linspace(1, 2, 7, dtype="f")), fallbacks()
    assert x.mean() == data.mean()
    assert fallbacks() == before
    assert_same(x[::2].astype(float) / 3, data[::2].astype(float) / 3)
    assert fallbacks() > before


# What AMD's and NVIDIA's warps do by instruction, through shared memory.
def through_memory(language, value, dtype, distance):
    language.shared(dtype, "swapped", language.signature.constants["BLOCK"])
    own, wait = language.thread, language.barrier.rstrip(";")
    return f"({wait}, swapped[{own}] = {value}, {wait}, swapped[{own} ^ {distance}])"


@pytest.mark.parametrize("lanes", [32, 64])
@pytest.mark.parametrize("name", ["rows in a block", "few columns"])
def test_reductions_over_warps_of_either_size(name, lanes, target, monkeypatch):
    wrap, (program, shape, dtype, _) = target("opencl"), FAMILIES[name]
    monkeypatch.setattr(opencl, "OPENCL", dialects.OPENCL._replace(warp=lanes))
    monkeypatch.setattr(opencl.C, "from_partner", through_memory)
    monkeypatch.setattr(launch, "rendered", launch.rendered.__wrapped__)
    assert "partner" in ap.explain(program(wrap(input_for(shape, dtype))), source=True)
    check(program, wrap, input_for(shape, dtype))


def test_memory_is_reused_and_limited(target):
    total = target("opencl")([])._backend.gpu.memory_bytes
    config = ap.GPUConfig("opencl", memory_fraction=2**22 / total, async_ops=False)
    x = ap.GPUNdarray(np.zeros(N, "f"), config)
    for _ in range(20):
        x = ap.evaluate(x + 1)
    with pytest.raises(MemoryError, match="memory_fraction"):
        ap.evaluate(x + np.ones((4, 1), "f"))
    assert_same(x, np.full(N, 20, "f"))


def test_names_pickles_and_sharing(kind, on_device):
    x = ap.wrap([1.0, 2.0], kind)
    assert x.device == pickle.loads(pickle.dumps(x)).device == f"{kind}:0"
    assert x.device in ap.devices()
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 2]
    assert not hasattr(x, "__cuda_array_interface__")
    with pytest.raises(BufferError, match="cannot be shared"):
        np.from_dlpack(x)
    with pytest.raises(ap.DeviceMismatchError):
        x + ap.wrap([1.0], "cpu")
    with pytest.raises(ap.BackendUnavailableError, match="usable values of device_id are: 0"):
        ap.wrap([1], f"{kind}:99")


def test_threads(on_device):
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda n: np.asarray(on_device(np.full(999, n, "f")) + 1), range(40)))
    assert_same(np.array(got), np.repeat(np.arange(1, 41, dtype="f"), 999).reshape(40, -1))


def test_automatic_placement_takes_an_imitation_only_when_told_to(kind, target, monkeypatch):
    monkeypatch.setattr(sites, "_GPU_FILES", ["null"])
    assert not ((first := sites._gpus._first_real()) and first.is_software)
    is_software = target(kind)([])._backend.gpu.is_software
    with tuned({"BRIEF_SECONDS": 0, "CALIBRATION_SECONDS": 0}):
        x = ap.AutoDevice(np.ones(N, "f"), ap.AutoDeviceConfig(["cpu", kind])) + 1
        assert ("only imitates a GPU" in str(ap.explain(x))) == is_software
        default = ap.evaluate(ap.wrap(np.ones(N, "f")) + 1)
        assert not (is_software and default.device.startswith(kind))
    config = ap.AutoDeviceConfig(["cpu", kind], gpu_threshold=N)
    forced = ap.evaluate(ap.AutoDevice(np.ones(N, "f"), config) + 1)
    assert (forced.device, np.sort(forced)[0]) == (f"{kind}:0", 2)


def test_no_driver_is_started_where_there_is_no_hardware(kind, target):
    is_software = target(kind)([])._backend.gpu.is_software
    assert is_software or sites._may_have_a_gpu()
    source = """
        import sys
        from arrayproto.backends.auto import sites
        sites._GPU_FILES = ()
        sites.find(sites.ANY_GPU)
        print({"pyopencl", "wgpu"} & set(sys.modules))
    """
    assert run_python(source) == "set()\n"


def test_opencl_says_what_is_missing(tmp_path):
    source = """
        import sys, arrayproto as ap
        sys.modules.update(dict.fromkeys(sys.argv[1:]))
        try:
            ap.wrap([1], "opencl")
        except ap.BackendUnavailableError as error:
            print(error)
    """
    assert "arrayproto[opencl]" in run_python(source, "pyopencl")
    pytest.importorskip("pyopencl")
    no_drivers = {name: value for name, value in os.environ.items() if "OCL_ICD" not in name}
    assert "PoCL" in run_python(source, env=no_drivers | {"OCL_ICD_VENDORS": str(tmp_path)})


@pytest.mark.parametrize(
    ("before", "after"),
    [("x = ap.wrap([1.0], 'opencl')", "x.tolist()"), ("ap.devices()", "ap.wrap([1.0], 'opencl')")],
)
def test_opencl_after_a_fork_is_an_error_and_no_hang(before, after, target):
    target("opencl")
    source = f"""
        import os, arrayproto as ap
        {before}
        if not os.fork():
            try:
                {after}
            except ap.BackendUnavailableError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert "use 'spawn'" in run_python(source)


def test_arrays_still_know_their_overlap_after_many_allocations(target):
    wrap = target("opencl")
    for _ in range(2**16):
        made_up_address()
    x = wrap(np.arange(9.0))
    assert np.shares_memory(x, x[1:])
    assert not np.shares_memory(x, x.copy())
