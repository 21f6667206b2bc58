"""What users can pickle or save, as one table that both writes the fixtures and checks them.

A sample is a function that builds an object, and one that uses it. Using what a release has stored
must give the same as using what is built today. So add rows, but do not change those that are here.

To store what a new release writes, check that release out, and run this from the root::

    PYTHONPATH=tests python -c "from released.samples import write; write()"

That makes ``data/<version>``, which the tests find. Never write a folder again.
``python -c "from released.samples import report; report()"`` lists the names that the files need.
"""

import dataclasses
import importlib
import io
import pickle
import pickletools
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cloudpickle
import numpy as np

import arrayproto as ap
import arrayproto.array_api as xp
import arrayproto.numpy as drop_in
from arrayproto import nn, optim, plugins, training

DATA = Path(__file__).with_name("data")
PLUGIN = Path(__file__).with_name("plugin")  # On the path, it adds the device "plain".

PUBLIC_MODULES = ["arrayproto"] + [
    f"arrayproto.{name}"
    for name in """jit numpy numpy.fft numpy.random numpy.testing array_api array_api.fft
    array_api.linalg nn nn.functional optim training plugins ledger""".split()
]


class Sample(NamedTuple):
    build: Callable
    use: Callable
    device: str | None = None  # Some machines lack it.
    pickler: object = pickle

    def dumps(self):
        value, file = self.build(), io.BytesIO()
        pickler = self.pickler.Pickler(file, protocol=4)
        if isinstance(value, Exception):
            # Importing Dask makes errors pickle through tblib, with their tracebacks.
            pickler.dispatch_table = {}
        pickler.dump(value)
        return file.getvalue()


def ramp(*shape, dtype="float32"):
    """Return varied values that do not depend on any random generator."""
    return ((np.arange(np.prod(shape)) * 7 % 11 - 4.5) / 7).reshape(shape).astype(dtype)


def assert_alike(got, want):
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        for key in want:
            assert_alike(got[key], want[key])
    elif isinstance(want, list | tuple):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_alike(*pair)
    elif isinstance(want, ap.Array):
        assert type(got) is type(want)
        assert_alike(np.asarray(got.detach()), np.asarray(want.detach()))
    elif isinstance(want, np.ndarray | np.generic | float) and np.asarray(want).dtype.kind in "fc":
        assert (np.shape(got), np.result_type(got)) == (np.shape(want), np.result_type(want))
        # The stored values may come from another processor.
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-6)
    elif isinstance(want, np.ndarray):
        np.testing.assert_array_equal(got, want, strict=True)
    else:
        assert got == want


def check(name, stored):
    sample = SAMPLES[name]
    assert_alike(sample.use(pickle.loads(stored)), sample.use(sample.build()))


def names_in(stored):
    """Return each pair of one of our modules and a name in it that a pickle looks up."""
    found, memo, pushed = set(), [], []
    for opcode, argument, _ in pickletools.genops(stored):
        if opcode.name == "MEMOIZE":
            memo.append(pushed[-1])
        elif opcode.name in ("BINGET", "LONG_BINGET"):
            pushed.append(memo[argument])
        elif opcode.name != "FRAME":
            if opcode.name == "STACK_GLOBAL":
                found.add(tuple(pushed[-2:]))
            pushed.append(argument)
    return {pair for pair in found if pair[0].partition(".")[0] == "arrayproto"}


# Arrays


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


# Errors


def raised_by(action):
    with tempfile.TemporaryDirectory() as folder:
        try:
            action(Path(folder, "file"))
        except ap.ArrayProtoError as error:
            error.args = ("a message", *error.args[1:])  # The wording may change.
            return error
    raise AssertionError("nothing was raised")


def load_damaged(path):
    path.write_bytes(b"not a checkpoint")
    ap.load(path)


def use_error(error):
    return [type(error), error.args, getattr(error, "offset", None)]


ERRORS = {
    name: Sample(partial(getattr(ap, name), "a message"), use_error)
    for name in """ArrayProtoError BackendUnavailableError DeviceMismatchError FallbackError
    FallbackWarning GradientError PrecisionWarning""".split()
} | {
    name: Sample(partial(raised_by, action), use_error)
    for name, action in {
        "error-expression": lambda path: ap.jit.compile("a.b"),
        "error-checkpoint": load_damaged,
        "error-export": lambda path: ap.export_onnx(np.linalg.inv, np.eye(2), path),
    }.items()
}


# Learning


def filled(model):
    state = model.state_dict()
    floats = {key: abs(ramp(*x.shape)) for key, x in state.items() if x.dtype.kind == "f"}
    model.load_state_dict(state | floats)
    return model


def use_model(model, *inputs):
    nn.manual_seed(0)
    result = model(*inputs)
    result = result[0] if isinstance(result, tuple) else result
    parameters = dict(model.named_parameters())
    if parameters and result.requires_grad:
        (result * result).sum().backward()
    gradients = {name: x.grad for name, x in parameters.items()}
    return [type(model).__name__, model.training, result, gradients, model.state_dict()]


def layer(build, *inputs, **options):
    return Sample(lambda: filled(build()), lambda model: use_model(model, *inputs), **options)


def perceptron():
    return filled(nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)))


class Scaled(nn.Module):
    def __init__(self):
        self.inner, self.gain = [nn.Linear(3, 2)], nn.Parameter(ramp(2))
        self.register_buffer("shift", ramp(2))

    def forward(self, x):
        return self.inner[0](x) * self.gain + self.shift


def stepped(optimizer):
    optimizer.zero_grad()
    parameters = optimizer.param_groups[0]["params"]
    sum((x**4).sum() for x in parameters).backward()
    optimizer.step()
    return optimizer


def use_optimizer(optimizer):
    return [type(optimizer), stepped(optimizer).param_groups[0]["params"], optimizer.state]


def optimizer(kind, **options):
    return Sample(lambda: stepped(kind([nn.Parameter(ramp(3))], 0.1, **options)), use_optimizer)


def schedule(kind, *options):
    def build():
        made = kind(optim.SGD([nn.Parameter(ramp(3))], 0.1), *options)
        made.step()
        return made

    def use(made):
        rates = [made.step() or made.get_last_lr() for _ in range(4)]
        return [type(made), rates, made.optimizer.param_groups[0]["lr"]]

    return Sample(build, use)


def slower(epoch):
    return 1 / (1 + epoch)


def dataset():
    return training.ArrayDataset(ap.wrap(ramp(7, 3), "cpu"), np.arange(7) % 2)


def loader():
    return training.DataLoader(dataset(), 2, shuffle=True, seed=3, drop_last=True)


def used_loader():
    list(made := loader())
    return made


def trainer(epochs=1):
    model = perceptron()
    adam = optim.Adam(model.parameters(), 0.05, eps=1e-3)
    made = training.Trainer(
        model,
        adam,
        nn.CrossEntropyLoss(),
        metrics=[training.accuracy],
        callbacks=[training.EarlyStopping("loss", 5, restore_best=True)],
        scheduler=optim.StepLR(adam, 1, 0.5),
        clip_norm=1.0,
        progress=False,
    )
    made.fit(loader(), epochs)
    return made


def use_trainer(made):
    return [made.fit(loader()), made.epoch, made.model.state_dict()]


def use_callback(callback):
    made = trainer(0)
    made.callbacks, made.optimizer.param_groups[0]["lr"], made.scheduler = [callback], 0.0, None
    made.fit([dataset()[:]], 4)
    return [type(callback), made.epoch, made.should_stop]


def use_torch_layer(module):
    tensor = importlib.import_module("torch").ones(3, requires_grad=True)
    (result := module(tensor)).sum().backward()
    return [result.tolist(), tensor.grad.tolist()]


def in_main(base):
    """Return a subclass that cloudpickle stores whole. It has no methods, and so no bytecode."""
    return type("Own", (base,), {"__module__": "__main__"})


ROWS, IMAGES, WORDS = ramp(2, 3), ramp(2, 2, 4, 4), ramp(1, 3, 4)
ATTENTION = partial(nn.MultiHeadAttention, 4, 2, 0.25, batch_first=True)

LEARNING = {
    "Linear": layer(partial(nn.Linear, 3, 2), ROWS),
    "Conv2D": layer(partial(nn.Conv2D, 2, 2, 2, 2, 1, 2, 2), IMAGES),
    "MaxPool2D": layer(partial(nn.MaxPool2D, 2, 1, 1), IMAGES),
    "AvgPool2D": layer(partial(nn.AvgPool2D, 2, 1, 1), IMAGES),
    "BatchNorm": layer(partial(nn.BatchNorm, 2, 0.01, 0.3), IMAGES),
    "LayerNorm": layer(partial(nn.LayerNorm, 3, 0.01), ROWS),
    "Dropout": layer(partial(nn.Dropout, 0.25), IMAGES),
    "Embedding": layer(partial(nn.Embedding, 4, 2, 1), np.array([1, 3, 3])),
    "MultiHeadAttention": layer(ATTENTION, WORDS, WORDS, WORDS),
    "Flatten": layer(partial(nn.Flatten, 0, 2), IMAGES),
    "ReLU": layer(nn.ReLU, ROWS),
    "LeakyReLU": layer(partial(nn.LeakyReLU, 0.2), ROWS),
    "Sigmoid": layer(nn.Sigmoid, ROWS),
    "Tanh": layer(nn.Tanh, ROWS),
    "GELU": layer(partial(nn.GELU, "tanh"), ROWS),
    "Softmax": layer(partial(nn.Softmax, 0), ROWS),
    "MSELoss": layer(partial(nn.MSELoss, "sum"), ROWS, ROWS[::-1]),
    "CrossEntropyLoss": layer(
        partial(nn.CrossEntropyLoss, abs(ramp(3)), label_smoothing=0.1), ROWS, np.array([2, 0])
    ),
    "Sequential": layer(lambda: perceptron().eval(), ROWS),
    "Parameter": Sample(lambda: nn.Parameter(ramp(3)), use_tracked),
    "module-subclass": layer(Scaled, ROWS),
    "quantized-model": Sample(lambda: ap.quantize(perceptron()), lambda m: use_model(m, ROWS)),
    "quantized-aware": layer(lambda: ap.quantize(perceptron(), "int16", aware=True), ROWS),
    "quantized-attention": Sample(
        lambda: ap.quantize(filled(ATTENTION())), lambda m: use_model(m, WORDS, WORDS, WORDS)
    ),
    "cloudpickle-module": layer(
        lambda: in_main(nn.Sequential)(nn.Linear(3, 2)), ROWS, pickler=cloudpickle
    ),
    "cloudpickle-array": Sample(
        lambda: in_main(ap.JITEnabledArray)(ROWS),
        lambda x: [type(x).__name__, type(x).__bases__, np.asarray(x * 2)],
        pickler=cloudpickle,
    ),
    "SGD": optimizer(optim.SGD, momentum=0.9, weight_decay=0.1, nesterov=True),
    "Adam": optimizer(optim.Adam, betas=(0.8, 0.9), weight_decay=0.1),
    "AdamW": optimizer(optim.AdamW, weight_decay=0.1),
    "StepLR": schedule(optim.StepLR, 2, 0.5),
    "ExponentialLR": schedule(optim.ExponentialLR, 0.5),
    "LinearLR": schedule(optim.LinearLR, 0.5, 0.9, 3),
    "CosineAnnealingLR": schedule(optim.CosineAnnealingLR, 6, 0.01),
    "LambdaLR": schedule(optim.LambdaLR, slower),
    "ArrayDataset": Sample(dataset, lambda data: [len(data), data[2:4]]),
    "DataLoader": Sample(used_loader, lambda made: [list(made), made.state_dict()]),
    "Callback": Sample(training.Callback, use_callback),
    "EarlyStopping": Sample(partial(training.EarlyStopping, "loss", 2, "min", True), use_callback),
    "Trainer": Sample(trainer, use_trainer),
    "torch-layer": Sample(lambda: ap.torch_layer(np.cumsum), use_torch_layer),
}


# Functions and records


def call(build, *args, **options):
    return Sample(build, lambda function: function(*args, **options))


def index(name, key):
    return Sample(lambda: getattr(drop_in, name), lambda indexer: indexer[key])


def record(build, fields):
    return Sample(build, lambda made: [type(made), [getattr(made, f) for f in fields.split()]])


def use_shuffle(shuffle):
    shuffle(x := ap.wrap(ramp(4, 2), "cpu"))
    return sorted(x.tolist())


def event():
    with ap.profile() as profile:
        np.sort(ap.wrap(np.ones(10**6), "cpu"))
    # These fields would otherwise differ from run to run.
    fixed = {"start": 1.0, "duration": 0.5, "seconds": 0.25, "thread": 7, "name": "numpy.sort"}
    place = {"file": "script.py", "line": 3, "sources": {("script.py", 3): 1.0}, "nbytes": 8}
    return profile.events[-1]._replace(kind="fallback", **fixed, **place)


def registration():
    found = (r for r in ap.registered_functions() if r.function is np.exp)
    return next(r for r in found if r.array_type is ap.Array)._replace(fallbacks=2)


def explanation():
    return type(ap.explain(ap.wrap([1.0], "cpu")))("1 kernel\n<b>")


FLOAT = np.dtype("float32")
VALUES = plugins.Value("load", FLOAT, (), 0), plugins.Value(np.exp, FLOAT, (0,), 0)

OTHERS = {
    "expression": call(lambda: ap.jit.compile("sum(a * b + exp(c), axis=0)"), ROWS, 3, c=0.5),
    "accelerate-options": Sample(
        lambda: ap.accelerate(device="cpu"), lambda decorate: decorate(lambda x: x * 2)(ROWS)
    ),
    "method-bound": call(lambda: ap.wrap(ROWS, "cpu").sum, axis=0),
    "method-unbound": Sample(lambda: ap.Array.to_numpy, lambda method: method(ap.wrap(ROWS))),
    "drop-in-full": call(lambda: drop_in.full, 3, 2.5),
    "drop-in-linspace": call(lambda: drop_in.linspace, 0, 1, 3, device="cpu"),
    "drop-in-asarray": call(lambda: drop_in.asarray, [1, 2]),
    "drop-in-fftfreq": call(lambda: drop_in.fft.fftfreq, 4),
    "drop-in-normal": call(lambda: drop_in.random.normal, 3, 0, 2),
    "drop-in-shuffle": Sample(lambda: drop_in.random.shuffle, use_shuffle),
    "drop-in-r": index("r_", np.s_[1:3, 7]),
    "drop-in-mgrid": index("mgrid", np.s_[:2, :3]),
    # These two load as NumPy's own, so only their numbers are compared.
    "drop-in-generator": Sample(
        lambda: drop_in.random.default_rng(5), lambda rng: np.asarray(rng.random(3))
    ),
    "drop-in-random-state": Sample(
        lambda: drop_in.random.RandomState(5), lambda rng: np.asarray(rng.rand(3))
    ),
    "array-api-ones": call(lambda: xp.ones, 3, dtype=xp.int8),
    "array-api-finfo": record(lambda: xp.finfo(xp.float32), "bits eps max min dtype"),
    "array-api-info": Sample(xp.__array_namespace_info__, lambda info: info.default_dtypes()),
    "settings": record(ap.config, "threads device fallback use_cache cache_bytes pool_bytes"),
    "event": record(
        event, "kind name device start duration seconds nbytes file line sources thread"
    ),
    "registration": record(registration, "name function array_type kind fallbacks"),
    "explanation": Sample(explanation, lambda text: [str(text), repr(text), text._repr_html_()]),
    "Value": record(lambda: VALUES[1], "op dtype args param"),
    "Kernel": record(lambda: plugins.Kernel((False,), VALUES, ((1, 1),)), "reduced values stores"),
    "View": record(
        lambda: plugins.View(np.arange(8, dtype="uint8"), (1,), FLOAT, 4, (4,)),
        "memory shape dtype offset strides",
    ),
}

SAMPLES = ARRAYS | ERRORS | LEARNING | OTHERS


def public_objects():
    """Return by module and name the public classes and functions, but for NumPy's own."""
    numpys = [importlib.import_module(f"numpy{part}") for part in ("", ".fft", ".random")]
    numpys += [importlib.import_module("numpy.testing")]
    found = {}
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in sorted(getattr(module, "__all__", ())):
            value = getattr(module, name)
            if callable(value) and all(vars(m).get(name) is not value for m in numpys):
                found[module.__name__, name] = value
    return found


def by_reference():
    """Return those of the public objects that a pickle holds by name."""
    found = {}
    for key, value in public_objects().items():
        try:
            if pickle.loads(pickle.dumps(value)) is value:
                found[key] = value
        except (pickle.PicklingError, AttributeError):
            continue  # Most adapters of NumPy's functions do not pickle.
    return found


# Checkpoints


def loaded_into(blank):
    def load(path):
        ap.load(path, into := blank())
        return into

    return load


def blank_model():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))


def nested():
    narrow = ap.MixedPrecisionArray(ROWS)
    return {"x": ap.wrap(ROWS), "more": [np.arange(3), narrow, (1, 2.5, "text", None)], 3: True}


def plain(value):
    """Return what a checkpoint keeps of a value, which is not the device."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [type(value), *map(plain, value)]
    return np.asarray(value) if isinstance(value, ap.Array) else value


# Each has a sample, and the way to load its file.
CHECKPOINTS = {
    "array": (Sample(lambda: ap.wrap(ROWS), plain), ap.load),
    "nested": (Sample(nested, plain), ap.load),
    "quantized": (SAMPLES["quantized-rows"], ap.load),
    "model": (layer(perceptron, ROWS), loaded_into(blank_model)),
    "quantized-model": (
        SAMPLES["quantized-model"],
        loaded_into(lambda: ap.quantize(blank_model())),
    ),
    "run": (SAMPLES["Trainer"], loaded_into(partial(trainer, 0))),
}


def write():
    sys.path.append(str(PLUGIN))
    (folder := DATA / ap.__version__).mkdir()
    for name, sample in SAMPLES.items():
        (folder / f"{name}.pickle").write_bytes(sample.dumps())
    (folder / "by-reference.pickle").write_bytes(pickle.dumps(by_reference(), protocol=4))
    for name, (sample, _) in CHECKPOINTS.items():
        ap.save(sample.build(), folder / f"{name}.safetensors")


def stored_names():
    return sorted(
        {pair for path in DATA.glob("*/*.pickle") for pair in names_in(path.read_bytes())}
    )


def report():
    for module, name in stored_names():
        print(module, name)


def is_missing(name):
    """Return why a sample's device cannot be used here, if so."""
    try:
        ap.wrap([], SAMPLES[name].device or "cpu")
    except ap.BackendUnavailableError as error:
        return str(error)
    return None


def with_plugin(source):
    """Return code for a new interpreter, since plugins are looked for only once."""
    paths = [str(PLUGIN), str(PLUGIN.parents[1])]
    return f"import sys; sys.path += {paths}; from released.samples import *; {source}"
