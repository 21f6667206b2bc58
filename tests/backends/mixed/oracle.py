"""Mixed precision in plain NumPy: wide ndarrays, rounded on wrapping, on writes and in products."""

import ml_dtypes
import numpy as np
from conformance.programs import Program

import arrayproto as ap

# Storage and compute types.
PAIRS = [
    *(("float16", "float32"), ("bfloat16", "float32"), ("float32", "float64")),
    *(("float16", "float64"), ("bfloat16", "float64")),
]


def rounded(values, storage):
    values = np.asarray(values)
    with np.errstate(all="ignore"):
        if storage == "bfloat16":
            return _to_eight_digits(values).astype(ml_dtypes.bfloat16).astype(values.dtype)
        return values.astype(storage).astype(values.dtype)


def _to_eight_digits(values):
    """Round once, as some versions of ml_dtypes do not from float64."""
    exact = values.astype("d")
    step = np.ldexp(1.0, np.maximum(np.frexp(exact)[1], -125) - 8)
    return np.rint(exact / step) * step


def mixed(wrap, data, storage, compute=None):
    return ap.MixedPrecisionArray(wrap(data), ap.MixedPrecisionConfig(storage, compute))


class MixedProgram(Program):
    """A random program whose wrapped floats are narrow. The plain ones are rounded after writes."""

    def __init__(self, seed, wrap, scale=1):
        super().__init__(seed, wrap, scale)
        self.can_share = False
        self.narrow = []  # the plain arrays that own narrow memory, with their storage type

    def new(self):
        if self.names and self.random.random() < 0.3:
            return super().new()
        storage, compute = self.random.choice(PAIRS)
        shape = [n if self.random.random() < 0.85 else 1 for n in self.shape]
        values = self.data.integers(-3, 8, shape) / self.random.choice([1, 1, 7])
        values = values.astype(compute, order=self.random.choice("CCCF"))
        name = f"v{len(self.log)}"
        self.log.append(f"# {name}: {storage} as {compute}{shape} {values.strides}")
        self.plain[name] = rounded(values, storage).copy("K")
        self.wrapped[name] = mixed(self.wrap, values, storage)
        self.narrow.append((self.plain[name], storage))
        self.names.append(name)
        return None

    def storage_of(self, array):
        return next((s for owner, s in self.narrow if np.may_share_memory(owner, array)), None)

    def define(self, expression):
        source = self.plain.get(expression.partition(".")[0])
        storage = None if source is None else self.storage_of(source)
        name = super().define(expression)
        if name is not None:
            array = self.plain[name]
            is_copy = any(
                f".{word}(" in expression for word in ("copy", "flatten", "ravel", "reshape")
            )
            if storage and is_copy and array.size:
                self.narrow.append((array, storage))
            if held_as := self.storage_of(array):
                assert self.wrapped[name].storage_dtype.name == held_as
        return name

    def execute(self, statement):
        has_run = super().execute(statement)
        for owner, storage in self.narrow:
            owner[...] = rounded(owner, storage)
        return has_run
