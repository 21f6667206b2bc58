"""Run the twelve programs, transfers and a matrix product on a GPU, beside every installed peer.

Each time runs from the call to the end of synchronisation, with the inputs already on the device.
"""

import argparse
import math
import os
import statistics
import sys
from importlib import import_module
from importlib.util import find_spec
from unittest import mock

import numpy as np

import arrayproto as ap
from arrayproto.common import limits
from arrayproto.runtime.gpu.cuda.backend import CudaBackend
from arrayproto.runtime.gpu.cuda.runtime import cupy
from benchmarks.backends.cpu import print_summary, print_table
from benchmarks.common import irregular_workloads, workloads
from benchmarks.common.measure import agrees, timed
from benchmarks.common.peers import GPU_PEERS, WORKLOADS

TIMED_CALLS = 51
GENERAL = {"DIRECT_SIZE": 0, "GPU_CHAIN_BYTES": math.inf}  # so that each step goes through `run`
REACHES_GPU = {
    "jax": lambda jax: jax.default_backend() == "gpu",
    "torch": lambda torch: torch.cuda.is_available(),
}


def median_seconds(run, *inputs, calls=TIMED_CALLS):
    """Return the median time of some calls, after half as many to warm up."""
    times = [timed(run, inputs) for _ in range(calls // 2 + calls)]
    return statistics.median(times[-calls:])


def device_seconds(launch, repeats=10):
    """Time launches that follow each other without a pause, by the device's own clock."""
    start, stop = cupy().cuda.Event(), cupy().cuda.Event()
    launch()
    start.record()
    for _ in range(repeats):
        launch()
    stop.record()
    stop.synchronize()
    return cupy().cuda.get_elapsed_time(start, stop) / 1e3 / repeats


def copy_bandwidth():
    """Return the bytes a second, read plus written, of the driver's own copy."""
    source = cupy().random.random(2**27)
    target = cupy().empty_like(source)
    seconds = device_seconds(lambda: target.data.copy_from_device_async(source.data, source.nbytes))
    return 2 * source.nbytes / seconds


def kernel_times(run, inputs):
    """Return the bytes and the seconds of each distinct kernel that a call runs."""
    kernels, run_step = {}, CudaBackend.run

    def timed_step(backend, step, arguments, overwrite):
        buffers = {slot: arguments[slot][0] for slot in step.memory_slots}
        seconds = device_seconds(lambda: run_step(backend, step, arguments, overwrite))
        kernels[step] = sum(step.traffic(buffers)), seconds
        return 0

    with mock.patch.object(CudaBackend, "run", timed_step), mock.patch.multiple(limits, **GENERAL):
        run(*inputs)
    return list(kernels.values())


def on_device(result):
    parts = result if isinstance(result, tuple) else (result,)
    return [cupy().asarray(x) if x.ndim else cupy().asarray(np.asarray(x.item())) for x in parts]


def measure(peer, name, plain, want, scale):
    run, convert = GPU_PEERS[peer][1](name)
    inputs = [convert(array) for array in plain]
    try:
        result = {"first": timed(run, inputs)}
    except NotImplementedError:
        return None
    result["warm"] = median_seconds(
        run, *inputs, calls=min(TIMED_CALLS, 3 + int(1 / timed(run, inputs)))
    )
    pairs = zip(on_device(run(*inputs)), want, strict=True)
    result["correct"] = all(agrees(*pair, scale) for pair in pairs)
    is_listed = peer == "arrayproto" and name in workloads.WORKLOADS
    return result | {"kernels": kernel_times(run, inputs) if is_listed else []}


def print_kernels(results, bandwidth):
    print("\n### Our kernels that move 10 MB or more\n")
    print("| | MB | ms | share of copy bandwidth |\n|---|--:|--:|--:|")
    for name, by_peer in results.items():
        for nbytes, seconds in by_peer["arrayproto"]["kernels"]:
            if nbytes >= 1e7:
                share = nbytes / seconds / bandwidth
                print(f"| {name} | {nbytes / 1e6:.0f} | {seconds * 1e3:.3f} | {share:.0%} |")


def print_library():
    def then_wait(function):
        return lambda *inputs: (function(*inputs), cupy().cuda.Device().synchronize())

    rng = np.random.default_rng(0)
    data, matrix = rng.random(2**25), rng.random((8192, 8192), "f")
    print("\n### Transfers and a matrix product, ms\n")
    print("| | arrayproto | cupy | ratio |\n|---|--:|--:|--:|")
    for label, ours, theirs, plain in [
        ("upload of 256 MiB", ap.GPUNdarray, cupy().asarray, None),
        ("download of 256 MiB", np.asarray, lambda x: x.get(), data),
        ("float32 product of 8192 x 8192", lambda x: x @ x, lambda x: x @ x, matrix),
    ]:
        inputs = (data, data) if plain is None else (ap.GPUNdarray(plain), cupy().asarray(plain))
        pairs = zip((ours, theirs), inputs, strict=True)
        our_time, their_time = (median_seconds(then_wait(f), x, calls=9) for f, x in pairs)
        cells = f"{our_time * 1e3:.1f} | {their_time * 1e3:.1f} | {their_time / our_time:.2f}"
        print(f"| {label} | {cells} |")


def is_usable(peer):
    module = GPU_PEERS[peer][0]
    return find_spec(module) and REACHES_GPU.get(module, bool)(import_module(module))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", nargs="+", choices=WORKLOADS)
    parser.add_argument("--irregular", action="store_true", help="run the fourteen, beside CuPy")
    parser.add_argument("--peers", nargs="+", choices=GPU_PEERS, default=list(GPU_PEERS))
    parser.add_argument("--scale", type=int, default=8, help="multiplies the size of the inputs")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        ap.GPUNdarray([])
    except ap.BackendUnavailableError as error:
        sys.exit(str(error))
    ap.config(fallback="raise", use_cache=False)
    wanted = dict.fromkeys(["arrayproto", *(["cupy"] if options.irregular else options.peers)])
    names = options.programs or (irregular_workloads if options.irregular else workloads).WORKLOADS
    peers = list(filter(is_usable, wanted))
    for peer in wanted.keys() - peers:
        print(f"{peer} is not installed with CUDA support", file=sys.stderr)

    bandwidth = copy_bandwidth()
    modules = ["numpy", *(GPU_PEERS[peer][0] for peer in peers)]
    print(", ".join(f"{name} {import_module(name).__version__}" for name in modules))
    card = cupy().cuda.runtime.getDeviceProperties(0)["name"].decode()
    print(f"{card}, copying at {bandwidth / 1e9:.0f} GB/s")
    results = {}
    for name in names:
        print(f"measuring {name}", file=sys.stderr)
        program, make_inputs = WORKLOADS[name]
        plain = make_inputs(options.scale)
        want = on_device(program(*plain))
        results[name] = {peer: measure(peer, name, plain, want, options.scale) for peer in peers}
    print_table("Warm call, ms", results, peers, lambda r: f"{r['warm'] * 1e3:.2f}")
    print_table(
        "First call, compiling, ms", results, peers[:1], lambda r: f"{r['first'] * 1e3:.0f}"
    )
    if not options.irregular:
        print_kernels(results, bandwidth)
        print_library()
    if not all(by_peer["arrayproto"]["correct"] for by_peer in results.values()):
        sys.exit("arrayproto gave a wrong result")
    print_summary(results, [(f"{peer}, warm", [peer], "warm") for peer in peers[1:]])


if __name__ == "__main__":
    main()
