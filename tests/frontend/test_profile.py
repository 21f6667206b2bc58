"""The profiler, and how arrays and reports are shown."""

import io
import json
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage
from support import N, elsewhere, require_gpu, run_python

import arrayproto as ap
import arrayproto.numpy as drop_in
from arrayproto.common import hooks


def here():
    return sys._getframe(1).f_lineno


def of_kind(profile, kind):
    return [event for event in profile.events if event.kind == kind]


@pytest.fixture
def x():
    return ap.wrap(np.linspace(1, 2, N), "cpu")


def test_a_kernels_time_goes_to_the_lines_that_recorded_it(x):
    with ap.profile() as p:
        first = here()
        y = np.exp(x)
        z = y + 1
        ap.evaluate(z)
    (kernel,) = of_kind(p, "kernel")
    assert (kernel.name, kernel.device, kernel.nbytes) == ("exp, add", "cpu", 16 * N)
    assert (kernel.file, kernel.line) == (__file__, first + 3)
    assert kernel.sources == {(__file__, first + 1): 16 / 17, (__file__, first + 2): 1 / 17}
    assert 0 < kernel.seconds <= kernel.duration


def test_compiles_are_told_from_the_cache_and_from_the_kernel(tmp_path):
    program = """
        import sys, numpy as np, arrayproto as ap
        ap.config(cache_dir=sys.argv[1])
        x = ap.wrap(np.ones(2**23), "cpu")
        with ap.profile() as p:
            np.exp(np.sin(x)).sum()
        *compiles, kernel = [e for e in p.events if e.kind != "break"]
        assert kernel.seconds <= kernel.duration - sum(e.duration for e in compiles)
        print(*sorted({e.name for e in compiles if e.kind == "compile"}), sep="; ")
    """
    assert run_python(program, tmp_path) == "LLVM; loading LLVM\n"
    assert run_python(program, tmp_path) == "LLVM, from the cache; loading LLVM\n"


def test_library_calls_fallbacks_and_draws(x):
    with ap.profile() as p:
        matrix = x.reshape(600, -1)
        matrix @ matrix.T
        np.sort(x)
        x[[True] * N]
        drop_in.random.rand(N)
        small = ap.wrap([1.0, 2.0]) + 1
    assert [event.name for event in of_kind(p, "library")] == ["numpy.matmul", "numpy.random.rand"]
    assert [e.name for e in of_kind(p, "fallback")] == ["numpy.sort", "numpy.ndarray.__getitem__"]
    assert small.tolist() == [2, 3]


BREAKS = {
    "(x * 2).sum()": "the result is a scalar",
    "np.asarray(x * 2)": "it is converted to an ndarray",
    "(x * 2).tolist()": "its values are read",
    "(x * 2)[5]": "elements are picked out",
    "(x * 2)[:600, None] + x[:600]": "a small part of a pending array is used",
    "np.roots(x[:2]); np.sort(x * 2)": "numpy.sort runs in NumPy",
    "x * 2 + np.ones(N)": "an operand is memory that other code can write",
    "y = x * 2; x[0] = 1": "an input is about to be overwritten",
    "x += 1; x.sum()": "an array that was written is read",
    "x[1:] += 1; x[:-1] += 1": "another write follows",
    "y = x * 2; y[1:] = 0": "part of a pending array is written",
    "y = x * 2; y[[1]] = 0": "elements are assigned outside a kernel",
    "x[x > 1]": "a mask selects elements",
    "m = x > 1; np.asarray((x * 2)[m])": "the elements under a mask are needed",
    "np.nanmean(x)": "the count of values that are not NaN is checked",
    "for _ in range(200): x = x + 1": "the pending graph has reached its cap",
    "kept = [x + k for k in range(300)]": "too many results are pending",
    "ap.evaluate(x - x.mean(keepdims=True))": "a reduction that must finish before it is used",
    "m = x.reshape(500, -1) * 2; m @ m.T": "numpy.matmul reads it",
}


@pytest.mark.parametrize("statement", BREAKS)
def test_what_ends_fusion(statement, x):
    with ap.profile() as p:
        exec(statement, {"np": np, "ap": ap, "x": x, "N": N})
    assert any(event.name.startswith(BREAKS[statement]) for event in of_kind(p, "break")), p


def test_transfers_kernels_and_fallbacks_on_a_device():
    device, plain = elsewhere(), np.ones((600, 500))
    with ap.profile() as p, ap.config(fallback="allow"):
        x = ap.wrap(plain, device)
        np.cumsum(x * 2, axis=0)
        np.apply_along_axis(np.sum, 1, x)
    transfers = [(event.name, event.nbytes) for event in of_kind(p, "transfer")]
    assert transfers[0] == ("to the device", plain.nbytes)
    assert ("to the host", plain.nbytes) in transfers
    assert [(e.name, e.device) for e in of_kind(p, "library")] == [("numpy.cumsum", x.device)]
    assert (of_kind(p, "kernel")[0].name, of_kind(p, "kernel")[0].device) == ("multiply", x.device)
    assert [event.name for event in of_kind(p, "fallback")] == ["numpy.apply_along_axis"]


def test_a_gpus_kernel_is_timed_by_the_gpu():
    require_gpu()
    x = ap.evaluate(drop_in.ones(2**28, device="cuda"))
    with ap.profile() as p:
        x += 1
        ap.evaluate(x)
    (kernel,) = of_kind(p, "kernel")
    assert kernel.nbytes / 2e13 < kernel.seconds < kernel.duration  # a launch alone is far briefer


def test_the_tables_the_trace_and_the_log(x, tmp_path, capsys):
    log = io.StringIO()
    with ap.profile(log=log) as p:
        total = (x * x).sum()  # <b> is escaped
        assert "kernel on cpu: multiply, add.reduce" in log.getvalue()
    p.print_stats()
    text = capsys.readouterr().out
    for part in ("By operation", "multiply, add.reduce", "test_profile.py:", "is a scalar"):
        assert part in text
    assert "total = (x * x).sum()  # &lt;b&gt;" in p._repr_html_()
    p.export_chrome_trace(tmp_path / "trace.json")
    records = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(r["name"], r["ph"]) for r in records if r["cat"] != "compile"] == [
        ("the result is a scalar", "i"),
        ("multiply, add.reduce", "X"),
    ]
    assert records[-1]["dur"] > 0 < total
    with pytest.raises(TypeError, match="open text file"):
        ap.profile(log="trace.log")


def test_profiles_nest_and_leave_nothing_behind(x):
    with pytest.raises(ZeroDivisionError), ap.profile() as outer:  # noqa: PT012
        with ap.profile() as inner:
            x.sum()
        x.max()
        _ = 1 / 0
    x.min()
    assert (len(of_kind(inner, "kernel")), len(of_kind(outer, "kernel"))) == (1, 2)
    assert hooks.LISTENERS == []


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("shape", [(N,), (600, 500), (5, 300, 7, 20)])
def test_a_repr_fetches_only_what_it_prints(shape, narrow, rng):
    plain = rng.standard_normal(shape).astype("f").astype("d")
    x = ap.wrap(plain, elsewhere())
    x = ap.MixedPrecisionArray(x) if narrow else x
    with ap.profile() as p:
        texts = str(x), f"{x.T}", np.array2string(x, edgeitems=1), repr(x), x._repr_html_()
    assert texts[:3] == (str(plain), str(plain.T), np.array2string(plain, edgeitems=1))
    assert texts[3].startswith(type(x).__name__)
    assert 0 < sum(event.nbytes for event in of_kind(p, "transfer")) < plain.nbytes / 20


def test_jupyter_renders_arrays_and_explanations(x):
    from IPython.core.formatters import DisplayFormatter

    shown = DisplayFormatter().format
    assert "shape (300000,), float64, 2.4 MB on cpu" in shown(x)[0]["text/html"]
    assert "held as float32" in shown(ap.MixedPrecisionArray(x))[0]["text/html"]
    assert "&lt;script&gt;" in shown(ap.wrap(["<script>"]))[0]["text/html"]
    explanation = shown(ap.explain(x + 1))[0]
    assert explanation["text/html"].startswith("<pre><b>1 kernel")
    assert explanation["text/plain"].startswith("1 kernel")


def test_a_reason_names_its_operand():
    model, x = SimpleNamespace(F=np.ones(N), fields={"g": np.ones(N)}), ap.wrap(np.ones(N), "cpu")
    with ap.profile() as p:
        y = x * 2 + model.F[::-1]
        x[:] = model.fields["g"] * y
        exported = np.asarray(y)
        np.add(
            y,
            1,
        )
    assert exported[0] == 3
    assert [event.name for event in p.events if event.kind == "break" and "`" in event.name] == [
        "`model.F` is a plain ndarray: wrap it",
        "`model.fields['g']` is a plain ndarray: wrap it",
        "`y` shares its memory with an ndarray: free that, or use a copy",
    ]


def test_large_work_on_plain_ndarrays_is_reported_by_line():
    model, x = SimpleNamespace(F=np.ones(10 * N)), ap.wrap(np.ones(10 * N), "cpu")
    plain, small = model.F.copy(), np.ones(1000)
    with ap.profile() as p:
        for _ in range(10):
            np.sqrt(model.F).sum()
            plain += model.F
            np.sqrt(x).sum()
            np.sqrt(small).sum()
            ndimage.uniform_filter1d(plain, 3)
    rows = repr(p).partition("Large work on plain ndarrays\n")[2].splitlines()[1:]
    assert {tuple(re.split(r"  +", row.strip())[2:]) for row in rows} == {
        ("np.sqrt(model.F).sum()", "`model.F` is a plain ndarray: wrap it"),
        ("plain += model.F", "`plain` and `model.F` are plain ndarrays: wrap them"),
    }


def test_explain_says_why_nothing_is_pending():
    x, shared = ap.wrap(np.ones(N), "cpu"), np.ones(N)
    reasons = {
        "a plain ndarray": shared * 2,
        "has 3 elements": x[:3].copy() * 2,
        "scalar is computed at once": x.sum(),
        "wrap each large plain ndarray": x + shared,
        "shares this array's memory": ap.wrap(shared, "cpu", copy=False),
        "does not fuse": np.sort(x),
        "evaluate is called": ap.evaluate(x * 2),
        "kernels lack <U1": ap.wrap(["a"]),
    }
    assert [reason for reason, value in reasons.items() if reason not in ap.explain(value)] == []
