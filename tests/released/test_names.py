"""The public names of each release are still there, and take the calls that they took."""

import io
import json
from importlib import import_module

import numpy as np
import pytest
from released.public import PUBLIC_MODULES
from released.stored import DATA
from released.surface import accepts, broken
from support import run_python

import arrayproto as ap
import arrayproto.numpy as drop_in

RECORDS = {p.parent.name: json.loads(p.read_text()) for p in sorted(DATA.glob("*/names.json"))}
FIRST = RECORDS["0.1.0"]


@pytest.mark.parametrize("version", RECORDS)
def test_the_names_and_signatures_are_kept(version):
    record = RECORDS[version]
    assert [problem for name in record for problem in broken(name, record)] == []


@pytest.mark.parametrize(
    ("new", "old", "is_compatible"),
    [
        ("(a, b=1, c=2, *, d=3)", "(a, b=1)", True),
        ("(x, b=1)", "(a, /, *, b)", True),
        ("(*rest, b=1, **more)", "(*args, **options)", True),
        ("(a)", "(a, b=1)", False),
        ("(a, b=2)", "(a, b=1)", False),
        ("(a, b)", "(a, b=1)", False),
        ("(a, *, b=1)", "(a, b=1)", False),
        ("(a, /)", "(a)", False),
        ("(b, a)", "(a, b)", False),
        ("(a, *, b)", "(a)", False),
        ("(a=1, *args)", "(*args)", False),
        ("(a)", "(a, **options)", False),
    ],
)
def test_what_counts_as_compatible(new, old, is_compatible):
    assert accepts(new, old) is is_compatible


def test_a_tracked_array_is_an_array():
    assert isinstance(ap.wrap([1.0]).requires_grad_(), ap.Array)


def test_a_bare_import_reaches_what_it_did():
    source = """
        import arrayproto as ap
        print(*dir(ap))
        print(ap.jit.compile("a + 1")(1), ap.nn.Linear.__name__, ap.nn.functional.relu.__name__)
        print(ap.plugins.Target.__name__, type(ap.__version__).__name__)
        exec("from arrayproto import *", names := {})
        print(*names)
        from arrayproto.jit import compile
        assert compile is ap.jit.compile
    """
    listed, first, second, starred = run_python(source).splitlines()
    top = {name.partition(".")[2] for name in FIRST if name.count(".") == 1}
    assert top | {"nn", "plugins", "__version__"} <= set(listed.split())
    assert (first, second) == ("2 Linear relu", "Target str")
    assert top <= set(starred.split())


def test_the_settings_are_read_from_the_environment(tmp_path, monkeypatch):
    settings = {"device": "cpu", "threads": 3, "pool_bytes": 5, "use_cache": False}
    settings |= {"cache_dir": tmp_path, "cache_bytes": 7, "fallback": "raise"}
    for name, value in settings.items():
        monkeypatch.setenv(f"ARRAYPROTO_{name.upper()}", str(value))
    source = f"import arrayproto as ap\nfor n in {list(settings)}: print(getattr(ap.config(), n))"
    assert run_python(source).splitlines() == list(map(str, settings.values()))


@pytest.mark.parametrize("name", [m for m in PUBLIC_MODULES if m.startswith("arrayproto.numpy")])
def test_the_drop_in_has_all_of_numpys_names(name):
    ours, numpys = import_module(name), import_module(name.partition(".")[2])
    assert set(numpys.__all__) <= set(ours.__all__) & set(dir(ours))
    assert [key for key in numpys.__all__ if not hasattr(ours, key)] == []


@pytest.mark.parametrize("name", ["linalg", "ma", "polynomial", "lib.stride_tricks", "typing"])
def test_numpys_other_modules_import_through_the_drop_in(name):
    assert import_module(f"arrayproto.numpy.{name}") is import_module(f"numpy.{name}")


def saved(folder, write):
    write(path := folder / "x.npy", np.arange(4.0))
    return [path]


# The makers are grouped by the arguments that they take.
CALLS = {
    """empty zeros ones eye identity tri arange diag_indices tril_indices triu_indices bartlett
    blackman hamming hanning ndarray fft.fftfreq fft.rfftfreq random.rand random.randn
    random.random random.random_sample random.ranf random.sample random.permutation
    random.standard_cauchy random.standard_exponential random.standard_normal""": [3],
    """empty_like zeros_like ones_like copy diag diagflat tril triu vander meshgrid indices array
    asarray asanyarray ascontiguousarray asfortranarray asarray_chkfinite require
    random.dirichlet""": [[1, 2]],
    """full kaiser random.chisquare random.choice random.exponential random.pareto random.poisson
    random.power random.rayleigh random.standard_gamma random.standard_t random.weibull
    random.zipf""": [3, 2],
    """linspace logspace geomspace random.beta random.f random.gamma random.gumbel random.laplace
    random.logistic random.lognormal random.noncentral_chisquare random.normal random.randint
    random.uniform random.vonmises random.wald""": [1, 2, 3],
    "random.binomial random.negative_binomial": [3, 0.5, 2],
    "random.geometric random.logseries": [0.5, 2],
    "random.hypergeometric random.noncentral_f random.triangular": [1, 2, 3, 2],
    "random.multinomial": [3, [0.5, 0.5]],
    "random.multivariate_normal": [[0], [[1]]],
    "full_like": [[1, 2], 3],
    "fromfunction": [np.add, (2, 2)],
    "fromiter": [range(3), int],
    "mask_indices": [3, np.triu],
    "loadtxt genfromtxt": [["1 2"]],
    "fromstring": ["1 2", float, -1],
    "frombuffer": [bytes(16)],
    "from_dlpack": [np.ones(2)],
    "load": lambda folder: saved(folder, np.save),
    "fromfile": lambda folder: saved(folder, lambda path, x: x.tofile(path)),
}
MAKERS = {name: args for names, args in CALLS.items() for name in names.split()}


@pytest.mark.parametrize("name", MAKERS)
def test_a_maker_gives_wrapped_arrays(name, tmp_path):
    module, _, short = f"arrayproto.numpy.{name}".rpartition(".")
    args = MAKERS[name](tmp_path) if callable(MAKERS[name]) else MAKERS[name]
    made = getattr(import_module(module), short)(
        *args, **{"sep": " "} if name == "fromstring" else {}
    )
    assert isinstance(made[0] if isinstance(made, tuple | list) else made, ap.Array)


def test_the_other_ways_of_the_drop_in_give_wrapped_arrays():
    made = [drop_in.r_[1:3], drop_in.c_[1:3], drop_in.mgrid[:3], drop_in.ogrid[:3]]
    rngs = drop_in.random.Generator(np.random.PCG64(0)), drop_in.random.RandomState(0)
    made += [rng.random(2) for rng in (*rngs, drop_in.random.default_rng(0))]
    np.savez(file := io.BytesIO(), x=np.ones(2))
    with drop_in.load(io.BytesIO(file.getvalue())) as archive:
        made.append(archive["x"])
    assert [isinstance(x, ap.Array) and isinstance(x, drop_in.ndarray) for x in made] == [True] * 8
