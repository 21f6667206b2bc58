"""Samples of functions, and of the records that they return."""

import numpy as np
from released.samples.sample import ROWS, Sample, ramp

import arrayproto as ap
import arrayproto.array_api as xp
import arrayproto.numpy as drop_in
from arrayproto import plugins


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
