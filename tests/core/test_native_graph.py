"""The compiled core records and launches just as the Python path does."""

import gc
import signal
import sys
import tracemalloc

import numpy as np
import pytest
from support import COMPILED, assert_same, our_python_in, tuned

import arrayproto as ap
from arrayproto.backends.interface.indexing import Indexing
from arrayproto.common import compiled
from arrayproto.core import pending
from arrayproto.core.handle import backend_of, storage_of, view_of
from arrayproto.jit.capture import outline
from arrayproto.jit.ir.nodes import walk
from arrayproto.protocol import call_ufunc

pytestmark = pytest.mark.skipif(not compiled.IS_ON, reason="needs the compiled core")

LOW = {"LAZY_SIZE": 8, "LAUNCH_SIZE": 8}
OPERANDS = """a; a.T; a[::-1]; a[1]; a[:, :1]; a.transpose(1, 2, 0); a * 2; (a + 1).T; (a * 2)[::-1]
    i; i.T; single[0]; flags; 2; -0.0; 1j; True; np.float32(3); np.int8(2)"""
OPERANDS = [operand.strip() for operand in OPERANDS.replace("\n", ";").split(";")]


def arrays(wrap):
    a = np.arange(1.0, 9**3 + 1).reshape(9, 9, 9)
    plain = {"a": a, "i": a.astype("i"), "single": a.astype("f"), "flags": a > 99}
    return {"np": np} | {name: wrap(array) for name, array in plain.items()}


def described(array):
    """Return all about an array's pending value, except which nodes its loads share."""

    def describe(node):
        layout = node.shape, node.strides, node.dtype, node.version, node.after
        if node.is_data:
            return node.place, layout
        return node.op, layout, repr(node.param), node.warns, list(map(describe, node.args))

    view = view_of(array)
    return view.strides, view.flags.num, describe(storage_of(array).value)


@pytest.mark.parametrize("ufunc", [np.multiply, np.less])
@pytest.mark.parametrize("left", OPERANDS[:13])
def test_it_records_what_python_would(left, ufunc):
    with tuned(LOW):
        names = arrays(ap.wrap)
        first = eval(left, names)
        for second in (eval(right, names) for right in OPERANDS):
            for inputs in ((first, second), (second, first)):
                in_python = call_ufunc(first, ufunc, inputs, {}, ufunc)
                assert described(ufunc(*inputs)) == described(in_python)


@pytest.mark.parametrize("key", [np.s_[1:], np.s_[:, ::2], np.s_[...]], ids=str)
def test_it_records_an_assignment_as_python_would(key):
    with tuned(LOW):
        results = []
        for assign in (ap.AutoDevice.__setitem__, Indexing.__setitem__):
            a = arrays(ap.wrap)["a"]
            assign(a, key, a[key] * 2)
            results.append((ap.explain(a[key] + a[key][::-1]), (a[key] + a[key][::-1]).tolist()))
    assert results[0] == results[1]


def test_it_walks_and_outlines_as_python_does():
    with tuned(LOW):
        a = arrays(ap.wrap)["a"]
        held = np.roll(a * 2, 1, 0)
        results = (held - a[0]).sum(axis=1) * a[1], held.T + a[0] + 2
    roots = [storage_of(result).value for result in results]
    assert outline(roots)[1] == outline.__wrapped__(roots)[1]
    assert walk(roots, roots[0].args) == walk.__wrapped__(roots, roots[0].args)


RECORDED = "a * a; 2.0 - a; np.exp(a); a[1:] * i[:-1] + 1; a.T + a; -(a * 2)[::-1]; a**2 > single"


@pytest.mark.parametrize("device", ["cpu", "auto"])
@pytest.mark.parametrize("expression", RECORDED.split("; "))
def test_recording_runs_none_of_our_python(expression, device):
    with tuned(LOW):
        names = arrays(lambda plain: ap.wrap(plain, device))
        program = eval(f"lambda: {expression}", names)
        program()
        assert our_python_in(program) == []


@pytest.mark.parametrize("freed", range(16))
def test_a_new_arrays_permit_outlasts_those_of_older_arrays(freed):
    def used():
        array = ap.wrap(np.ones(100), "cpu")
        array * 2
        return array

    with tuned(LOW):
        older = [used() for _ in range(40)]
        # Assigning to a storage revokes its permit, and leaves a gap among the others.
        storage_of(older[-1 - freed]).write_count += 0
        newer = [used() for _ in range(16)]
        assert our_python_in(lambda: [array * 2 for array in newer]) == []


@pytest.mark.parametrize("kind", [ap.JITEnabledArray, ap.AutoDevice])
@pytest.mark.parametrize("statement", ["ap.evaluate(a * 2 + i)", "a[1:] += i[1:]; ap.evaluate(a)"])
def test_a_warm_step_is_launched_by_the_core(statement, kind):
    config = ap.AutoDeviceConfig(["cpu"]) if kind is ap.AutoDevice else None
    with tuned(LOW | COMPILED):
        names, want = (
            arrays(wrap) | {"ap": ap} for wrap in (lambda plain: kind(plain, config), np.array)
        )
        for _ in range(3):
            called = our_python_in(lambda: exec(statement, names))
            exec(statement, want)
    assert [name for name in called if name.endswith(".run")] == ["Executable.run"]
    assert_same(names["a"], want["a"])


LOOPS = [
    *RECORDED.split("; "),
    "ap.evaluate(a * 2 + i)",
    "a[1:] += i[1:]; a[0] = a[1] * 0; a[0, 0, 0]",
    "a[1:] = a[:-1] * 0.5; a[...] = a[...]",
    "a + single[:, :2]",
    "i += 0.5",
]


@pytest.mark.parametrize("statement", LOOPS)
def test_nothing_leaks(statement):
    def after(repeats):
        for _ in range(repeats):
            try:
                exec(code, names)
            except (TypeError, ValueError):
                continue
        ap.evaluate(names["a"])
        gc.collect(1)
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        return list(map(sys.getrefcount, watched)), tracemalloc.get_traced_memory()[0]

    with tuned(LOW | COMPILED):
        names = arrays(lambda plain: ap.wrap(plain, "cpu")) | {"ap": ap}
        code, a, before = compile(statement, "", "exec"), names["a"], len(pending.STORAGES)
        watched = [a, view_of(a), storage_of(a), storage_of(a).buffer, backend_of(a), np.multiply]
        tracemalloc.start()
        try:
            (counts, memory), (later_counts, later_memory) = after(100), after(500)
        finally:
            tracemalloc.stop()
    assert later_counts == counts
    assert later_memory - memory < 12_000
    assert len(pending.STORAGES) <= before


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
def test_a_signal_is_handled_in_the_middle_of_a_long_kernel(monkeypatch):
    def interrupt(_, frame):
        if frame.f_code.co_qualname == "Executable.run" and frame.f_locals.get("arguments"):
            raise KeyboardInterrupt

    def read_until_interrupted():
        for _ in range(2000):
            results[:] = [np.sin(x) * 2]
            results[0][0]

    monkeypatch.setattr("arrayproto.runtime.cpu.threads._WORK_BETWEEN_SIGNALS", 1)
    plain, results = np.linspace(0, 1, 2_000_000), []
    x, previous = ap.wrap(plain, "cpu"), signal.signal(signal.SIGALRM, interrupt)
    with tuned(COMPILED):
        want = [np.array(np.sin(x) * 2) for _ in range(2)]
        signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)
        try:
            with pytest.raises(KeyboardInterrupt):
                read_until_interrupted()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous)
        assert_same(results[0], want[0])
