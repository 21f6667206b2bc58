"""Samples of arrays and of their configurations."""

import dataclasses
from functools import partial

import numpy as np
from released.samples.sample import Sample, ramp

import arrayproto as ap
import arrayproto.array_api as xp


def use_array(x):
    before = [x.device, x.flags.f_contiguous, x.copy(), x == x]
    x[...] = np.flip(np.array(x))
    return [*before, x, getattr(x, "layout", None)]


def use_mixed(x):
    stored = [x.storage_dtype, x.nbytes, x.copy(), x @ x.T]
    x[0] = 0.1234567
    return [*stored, x, x.device]


def use_tracked(x):
    facts = [x.requires_grad, x.is_leaf, x.grad, x.detach()]
    (x * x).sum().backward()
    return [*facts, x.grad]


def use_quantized(q):
    return [q.codes, q.scale, q.storage_dtype, q.dequantize(), q @ ramp(3)]


def array(kind, *options, device=None):
    return Sample(lambda: kind(ramp(2, 3), *options), use_array, device)


def mixed(device, *options):
    config = ap.MixedPrecisionConfig(*options)
    return Sample(
        lambda: ap.MixedPrecisionArray(ap.wrap(ramp(2, 3), device), config), use_mixed, device
    )


def config(kind, fields, *values):
    def use(value):
        return [type(value), value == kind(*values), [getattr(value, f) for f in fields.split()]]

    # A field that is added later must have a value in an old pickle too.
    return Sample(partial(kind, *values), lambda value: use(dataclasses.replace(value)))


class Angles(ap.JITEnabledArray):
    pass


ARRAYS = {
    "JITEnabledArray": array(ap.JITEnabledArray, ap.JITConfig(threads=1, use_cache=False)),
    "AutoDevice": array(ap.AutoDevice, ap.AutoDeviceConfig(["cpu"])),
    "GPUNdarray": array(ap.GPUNdarray, ap.GPUConfig("opencl", async_ops=False), device="opencl"),
    "DistributedNdarray": array(ap.DistributedNdarray, ap.DistributedConfig("columns")),
    "MixedPrecisionArray": mixed("cpu"),
    "array-wasm": array(ap.JITEnabledArray, ap.JITConfig("wasm"), device="wasm"),
    "array-plugin": array(ap.wrap, "plain", device="plain"),
    "array-subclass": array(Angles),
    "array-transposed": Sample(lambda: ap.wrap(ramp(2, 3, dtype=complex), "cpu").T, use_array),
    "array-strings": Sample(lambda: ap.wrap(["a", "bc"], "cpu"), use_array),
    "array-no-axes": Sample(
        lambda: xp.sum(xp.arange(4, device="cpu")),
        lambda x: [isinstance(x, ap.JITEnabledArray), np.asarray(x), int(x + 1)],
    ),
    "mixed-bfloat16": mixed("auto", "bfloat16", "float64"),
    "mixed-distributed": mixed("distributed"),
    "tracked": Sample(lambda: ap.wrap(ramp(3), "cpu").requires_grad_(), use_tracked),
    "tracked-result": Sample(
        lambda: ap.wrap(ramp(3), "cpu").requires_grad_() * 2, lambda x: x.detach()
    ),
    "quantized": Sample(lambda: ap.quantize(ramp(2, 3)), use_quantized),
    "quantized-rows": Sample(lambda: ap.quantize(ramp(2, 3), "int16", 0), use_quantized),
    "JITConfig": config(ap.JITConfig, "backend threads use_cache", "wasm", 3, False),
    "AutoDeviceConfig": config(
        ap.AutoDeviceConfig,
        "devices gpu_threshold distributed_threshold mixed_precision",
        *(["cpu", "cuda:1", "distributed"], 10, 20, True),
    ),
    "GPUConfig": config(
        ap.GPUConfig,
        "backend device_id async_ops mixed_precision memory_fraction",
        *("cuda", 1, False, True, 0.5),
    ),
    "DistributedConfig": config(
        ap.DistributedConfig,
        "strategy chunks chunk_device client gather_limit",
        *("auto", (4, -1), "cuda", None, 1000),
    ),
    "MixedPrecisionConfig": config(
        ap.MixedPrecisionConfig, "storage compute rtol", "auto", "float32", 0.01
    ),
}
