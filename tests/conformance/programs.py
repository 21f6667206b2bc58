"""Random programs: statements over a growing set of variables, run on plain and wrapped arrays.

Values are small integers and the operations on them round as IEEE 754 says, so whatever the order
of a sum, the results must be equal to NumPy's bit for bit.
"""

import random
import warnings

import numpy as np
from support import assert_same, is_on_host

import arrayproto as ap

DTYPES = ["f8", "f8", "f8", "f4", "f4", "i8", "i4", "i2", "i1", "u1", "u8", "?", "f2", "c16", "c8"]
EXTENTS = [1, 2, 3, 4, 7, 8, 16, 33, 40, 64, 70, 130]
UNARY = """-{} ~{} +{} np.isnan({}) np.logical_not({}) np.sign({}.real) np.abs({}.real)
    np.sqrt(np.abs({}.real)) np.floor({}.real) {}.real**2 {}.copy() {}.copy('F') np.conj({})
    np.zeros_like({}) np.full_like({},3) np.clip({}.real,1,5) np.modf({}.real)[1] np.diff({})
    {}.flatten()""".split()
BINARY = """{}+{} {}+{} {}-{} {}-{} {}*np.real({}) {}<{} {}=={} {}&{} {}^{} {}//{} {}%{} {}>>{}
    {}.real/np.real({}) np.maximum({},{}) np.fmin({},{}) np.logical_or({},{})""".split()
VIEWS = """{}.T {}[::-1] {}[1:] {}[:-1] {}[...,::2] {}[...,1:-1] {}[None] {}[...,None] {}[0]
    {}[...,-1] {}[:,None] {}.reshape(-1) {}.ravel() {}.reshape(2,-1) {}.ravel('K') {}.squeeze()
    np.swapaxes({},0,-1) {}.diagonal() np.flip({}) {}.real {}.imag {}[2:5] {}[:0]
    np.broadcast_to({0},(3,*{0}.shape))""".split()
OVERLAPS = """{0}[1:]={0}[:-1] {0}[:-1]={0}[1:]+1 {0}[1:-1]={0}[2:]-{0}[:-2] {0}[::-1]={0}
    {0}[...,1:]+={0}[...,:-1] {0}[1:-1,1:-1]={0}[2:,1:-1]+{0}[1:-1,:-2] {0}[...]={0}.T
    {0}-={0}[0] {0}-={0}.max(axis=-1,keepdims=True) {0}[...]=np.roll({0},1,0) {0}[::2]={0}[::-2]
    {0}[{0}>2]=1 {0}[1:-1]+={0}[2:]-{0}[:-2] {0}[0]=2 {0}.fill(1) {0}.sort()
    np.add.at({0},[0,0],1) {0}[[0,-1]]=4""".split()
GATHERS = """{0}[{1}] {0}[...,{1}] np.ravel({0})[{1}] {0}[{1},{1}] np.take({0},{1},mode='wrap')
    np.take_along_axis({2},{1},-1) np.searchsorted([0,1,1,4],{2}.real) np.sort({0}.real,0)
    np.interp({2}.real,[0,2,4],[1,5,3])""".split()
SCATTERS = """np.add.at({0},{1},1) np.maximum.at({0},(...,{1}),np.int8(3)) {0}[{1}]=2
    np.subtract.at(np.ravel({0})[:3],{1},{2}>0) {0}[{1},{1}]={2}>2""".split()
SELECTIONS = """{0}[{0}>1] ({0}*2)[{0}>0] {0}[{0}[...,0]>1] np.extract({0}>1,{0})
    np.nonzero({0})[-1].copy()
    np.argwhere({0}>2) np.compress(np.ravel({0}>1),{0}) np.bincount(np.ravel({0}>1)*2+1)
    np.bincount(np.ravel({0}>1),np.ravel({0}==3)) np.repeat({0},2,-1) np.tile({0},(2,1))""".split()
CHANNELS = """{0}[...,{1}]={0}[...,{2}]+1 {0}[...,{1}]=np.roll({0}[...,{1}],{2},0) {0}[{1}::3]=2
    {0}[{1}::2]+={0}[{1}::2] {0}[...,{1}::3]={0}[...,{2},None] {0}[{0}>1]={0}[{0}>1]*2""".split()
SCALARS = ["2", "3", "-1", "0", "0.5", "True", "np.float32(2)", "np.int8(3)", "1j"]
REDUCTIONS = ["sum", "sum", "sum", "max", "min", "any", "all", "argmax", "argmin", "mean"]


class Program:
    """Runs each new statement in two namespaces, whose variables must then be alike."""

    def __init__(self, seed, wrap, scale=1):
        self.random = random.Random(seed)
        self.data = np.random.default_rng(seed)
        self.wrap, self.can_share = wrap, is_on_host(wrap)
        self.plain, self.wrapped = {"np": np, "evaluate": id}, {"np": np, "evaluate": ap.evaluate}
        self.names, self.log = [], []
        self.shape = [self.random.choice(EXTENTS) for _ in range(self.random.randint(1, 3))]
        self.shape[0] *= scale
        while np.prod(self.shape) > 30_000 * scale:
            self.shape.pop()

    def run(self, length):
        kinds = [self.unary, self.binary, self.binary, self.binary, self.where, self.cast]
        kinds += [self.view, self.view, self.roll, self.reduce, self.reduce, self.centre, self.new]
        kinds += [self.assign, self.update, self.overlap, self.export, self.drop, self.drop]
        kinds += [self.evaluate, self.outer, self.gather, self.gather, self.scan]
        kinds += [self.scatter, self.select, self.channels]
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self.new()
                for _ in range(length):
                    self.random.choice(kinds)()
                for name in self.random.sample(self.names, len(self.names)):
                    self.log.append(f"compare {name}")
                    assert_same(self.wrapped[name], self.plain[name])
        except BaseException as error:
            error.add_note("\n".join(self.log))
            raise

    def execute(self, statement):
        self.log.append(statement)
        try:
            exec(statement, self.plain)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            try:
                exec(statement, self.wrapped)
            except type(error):
                self.log[-1] += f"  # {type(error).__name__}"
                return False
            raise AssertionError(f"NumPy raises {error!r}") from None
        exec(statement, self.wrapped)
        return True

    def define(self, expression):
        name = f"v{len(self.log)}"
        if not self.execute(f"{name} = {expression}"):
            return None
        want, got = self.plain[name], self.wrapped[name]
        if not isinstance(want, np.ndarray):
            assert_same(got, want)
            return None
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        assert got.flags.writeable == want.flags.writeable
        if want.size:
            moving = [axis for axis, extent in enumerate(want.shape) if extent > 1]
            assert [got.strides[a] for a in moving] == [want.strides[a] for a in moving]
        self.names.append(name)
        return name

    def pick(self, like=None):
        """Return a recent variable, one that broadcasts against `like` if that is given."""
        names = self.names[-6:] if self.random.random() < 0.7 else self.names
        if like is not None:
            if self.random.random() < 0.2:
                return self.random.choice(SCALARS)
            names = [name for name in names if self.fits(name, like)] or [like]
        return self.random.choice(names)

    def fits(self, one, other):
        try:
            shape = np.broadcast_shapes(self.plain[one].shape, self.plain[other].shape)
        except ValueError:
            return False
        return np.prod(shape) <= 8 * np.prod(self.shape) + 20_000

    def new(self):
        shape = [n if self.random.random() < 0.85 else 1 for n in self.shape]
        values = self.data.integers(-3, 8, shape).astype(self.random.choice(DTYPES))
        if values.dtype.kind == "f" and self.random.random() < 0.2:
            values[self.data.random(shape) < 0.02] = self.random.choice([np.nan, np.inf])
        values = values.copy(order=self.random.choice("CCCF"))
        name = f"v{len(self.log)}"
        how = self.random.choice(["copied"] * 4 + ["plain", "shared"]) if self.names else "copied"
        how = "copied" if how == "shared" and not self.can_share else how
        self.log.append(f"# {name}: {how} {values.dtype}{shape} {values.strides}")
        self.plain[name], twin = values, values.copy(order="K")
        self.wrapped[name] = self.wrap(twin, copy=how == "copied") if how != "plain" else twin
        self.names.append(name)
        if how == "shared":
            self.plain[name + "_owner"], self.wrapped[name + "_owner"] = values[...], twin
            self.names.append(name + "_owner")

    def unary(self):
        self.define(self.random.choice(UNARY).format(self.pick()))

    def binary(self):
        left = self.pick()
        self.define(self.random.choice(BINARY).format(left, self.pick(left)))

    def where(self):
        first = self.pick()
        self.define(f"np.where({first} > 1, {self.pick(first)}, {self.random.choice([first, 0])})")

    def cast(self):
        name, dtype = self.pick(), np.dtype(self.random.choice(DTYPES))
        values = self.plain[name].real
        is_defined = dtype.kind in "fcb" or values.dtype.kind != "f"
        if is_defined or ((values >= 0) & (values < 100)).all():
            self.define(f"{name}.astype('{dtype}')")

    def view(self):
        self.define(self.random.choice(VIEWS).format(self.pick()))

    def axes(self, name, several=True):
        ndim = self.plain[name].ndim
        choices = [None, 0, -1, -1, ndim // 2]
        return self.random.choice(choices + [(0, -1), tuple(range(1, ndim))] * several)

    def roll(self):
        name = self.pick()
        self.define(f"np.roll({name}, {self.random.randint(-40, 40)}, {self.axes(name)})")

    def outer(self):
        left, right = self.pick(), self.pick()
        if self.plain[left].size * self.plain[right].size < 20_000:
            self.define(f"np.subtract.outer({left}, {right})")

    def scan(self):
        name = self.pick()
        form = (
            "np.cumsum({}, {})" if self.can_sum_exactly(name) else "np.maximum.accumulate({}, {})"
        )
        self.define(form.format(name, self.random.choice([0, -1])))

    def gather(self):
        table, source = self.pick(), self.pick()
        if self.plain[table].size * self.plain[source].size < 2_000_000:
            index = f"({source} > 1) * 2 - ({source} == 0)"
            self.define(self.random.choice(GATHERS).format(table, index, source))

    def scatter(self):
        table, source = self.pick(), self.pick()
        # NumPy's `at` ignores that an array is read-only, and adds narrow floats one at a time.
        is_plain = self.plain[table].flags.writeable and self.plain[table].dtype.char not in "eF"
        fits = self.plain[table].size * self.plain[source].size < 2_000_000
        if is_plain and fits and self.can_sum_exactly(table):
            index = f"({source} > 1) * 2 - ({source} == 0)"
            self.execute(self.random.choice(SCATTERS).format(table, index, source))

    def select(self):
        if self.plain[name := self.pick()].size < 100_000:
            self.define(self.random.choice(SELECTIONS).format(name))

    def channels(self):
        name = self.pick()
        for _ in range(self.random.randint(1, 4)):
            numbers = self.random.randrange(3), self.random.randrange(3)
            self.execute(self.random.choice(CHANNELS).format(name, *numbers))

    def can_sum_exactly(self, name):
        values = self.plain[name]
        if values.dtype.kind in "biu":
            return np.abs(values.astype(float)).sum() < 2**50
        finite = values[np.isfinite(values)].astype(complex)
        room = 2 ** (np.finfo(values.dtype).nmant - 2)
        return (finite * 2 == np.round(finite * 2)).all() and np.abs(finite).sum() < room

    def reduction(self, name, keepdims):
        method = self.random.choice(REDUCTIONS)
        if method in ("sum", "mean") and not self.can_sum_exactly(name):
            method = "max"
        return f"{name}.{method}(axis={self.axes(name, 'arg' not in method)}, keepdims={keepdims})"

    def reduce(self):
        self.define(self.reduction(self.pick(), self.random.random() < 0.4))

    def centre(self):
        name = self.pick()
        self.define(f"{name} * 2 - {self.reduction(name, True)}")

    def can_write(self, target, value):
        """Casts of floats to integers that cannot hold them are undefined."""
        values = np.asarray(eval(value, self.plain)).real
        is_defined = self.plain[target].dtype.kind in "fcb" or values.dtype.kind != "f"
        return is_defined or ((values >= 0) & (values < 100)).all()

    def assign(self):
        target = self.pick()
        value = self.pick(target)
        # In one dimension, NumPy's own assignment misses some overlaps of unequal strides.
        is_sound = value in SCALARS or self.plain[target].ndim > 1
        if self.can_write(target, value):
            self.execute(f"{target}[...] = {value}" + ("" if is_sound else ".copy()"))

    def update(self):
        target = self.pick()
        value = self.pick(target)
        masked = f"np.add({value}, 1, out={target}, where={target} > 2)"
        forms = [f"{target} += {value}", f"{target} -= {value} + 1", f"{target} *= 2", masked]
        self.execute(self.random.choice(forms))

    def overlap(self):
        self.execute(self.random.choice(OVERLAPS).format(self.pick()))

    def export(self):
        function, name = self.random.choice(["asarray", "asarray", "array"]), self.pick()
        self.define(f"np.{function if self.can_share else 'array'}({name})")

    def drop(self):
        if len(self.names) > 1:
            name = self.random.choice(self.names[:-1])
            self.names.remove(name)
            self.execute(f"del {name}")

    def evaluate(self):
        self.execute(f"evaluate([{self.pick()}, {self.pick()}])")
