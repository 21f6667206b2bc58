"""The scientific Python stack takes wrapped arrays, and where it can, keeps them wrapped."""

import io

import einops
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from PIL import Image
from support import assert_same, require_gpu, run_python

import arrayproto as ap
import arrayproto.array_api as xp

XARRAY = """
(a * 2 + np.sin(a)).mean("time"); a.std("x", ddof=1); a.sum(); a - a.max("y"); a.where(a > 0, 0)
a.groupby("season").mean(); a.groupby("season") - a.groupby("season").mean()
a.rolling(time=3).mean(); a.rolling(x=3, center=True, min_periods=1).max()
a.isel(x=xr.DataArray([0, 4, 2], dims="p"), y=xr.DataArray([1, 1, 3], dims="p"))
a.isel(x=[0, 2], y=[3, 1, 1]); a.sel(time=slice(2, 5)).T; xr.concat([a, a], "x"); a.diff("time")
a.coarsen(time=4).sum(); a.cumsum("x"); a.shift(x=1).fillna(0); a.weighted(abs(a)).mean("y")
xr.dot(a, a, dim="time"); a.stack(z=("x", "y")).argmax("z"); a.quantile(0.3, "time", skipna=False)
"""
PINT = """
(q * q / units.Quantity(2, "s")).to("km**2/h"); np.sqrt(q * q).sum(axis=0); q + q.to("cm")
np.where(q.m > 0, q, 0 * q); np.concatenate([q, q]).mean(axis=1); q[1:] - q[:-1]; q.T @ q
"""
EINOPS = """
einops.rearrange(x, "t (a b) y -> a y (t b)", a=2); einops.reduce(x, "(t k) x y -> t y", "max", k=3)
einops.repeat(x, "t x y -> t x y c", c=2); einops.einsum(x, x, "t x y, t x z -> y z")
einops.pack([x, x[0:, 0]], "t * y")[0]; einops.rearrange([x, x], "n t x y -> t (n x y)")
"""


def each(lines):
    return [text.strip() for text in lines.strip().replace("\n", ";").split(";")]


@pytest.fixture
def data(rng):
    return rng.standard_normal((12, 6, 4))


def assert_wrapped_and_close(got, want, wrap):
    assert isinstance(got, wrap) or not np.ndim(want)
    assert got.dtype == want.dtype
    np.testing.assert_allclose(np.asarray(got), want, 1e-12, 1e-12)


@pytest.mark.parametrize("text", each(XARRAY))
def test_xarray(text, wrap, data):
    labels = {"time": np.arange(12), "season": ("time", np.arange(12) % 4)}
    got, want = (
        eval(text, {"a": xr.DataArray(x, labels, ["time", "x", "y"]), "np": np, "xr": xr})
        for x in (wrap(data), data)
    )
    assert got.dims == want.dims
    assert_wrapped_and_close(got.data, want.data, wrap)


@pytest.fixture(scope="module")
def units():
    import pint

    return pint.UnitRegistry()


@pytest.mark.parametrize("text", each(PINT))
def test_pint(text, wrap, data, units):
    got, want = (
        eval(text, {"q": x * units.m, "np": np, "units": units}) for x in (wrap(data[0]), data[0])
    )
    assert got.units == want.units
    assert_wrapped_and_close(got.magnitude, want.magnitude, wrap)


@pytest.mark.parametrize("text", each(EINOPS))
def test_einops(text, wrap, data):
    got, want = (eval(text, {"x": x, "einops": einops}) for x in (wrap(data), data))
    assert_wrapped_and_close(got, want, wrap)


@pytest.mark.parametrize("order", ["einops, arrayproto", "arrayproto, einops"])
def test_einops_in_either_order_of_import(order):
    call = "einops.rearrange(arrayproto.wrap([[1, 2]]), 'a b -> (b a)')"
    assert run_python(f"import {order}; print(repr({call}))") == "AutoDevice([1, 2])\n"


def test_pandas_matplotlib_h5py_pillow_and_files(wrap, data, tmp_path):
    x, plain = wrap(data[0]), data[0]
    frame = pd.DataFrame(x, index=[5, 3, 1, 0, 2, 4])
    assert_same(frame.to_numpy(), plain)
    assert frame[0][x[:, 0] > 0].equals(frame[0][plain[:, 0] > 0])
    assert frame[x[:, 1] > 0].equals(frame[plain[:, 1] > 0])
    assert_same((pd.Series(x[0]) + x[1]).to_numpy(), plain[0] + plain[1])

    def drawn(values):
        axes, stream = Figure(figsize=(2, 2)).subplots(), io.BytesIO()
        axes.plot(values[:, 0], values[:, 1])
        axes.scatter(values[0], values[1], c=values[2])
        axes.contour(values)
        axes.imshow(values)
        axes.hist(values[0])
        axes.figure.savefig(stream, format="rgba")
        return stream.getvalue()

    assert drawn(x) == drawn(plain)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = x * 2
        file["x"][0] = x[1]
        assert_same(file["x"][wrap(np.arange(2))], np.stack([plain[1], plain[1] * 2]))
    np.save(tmp_path / "x.npy", x.T)
    assert_same(np.load(tmp_path / "x.npy"), plain.T)
    assert_same(np.asarray(Image.fromarray(x > 0)), plain > 0)


# SciPy reads its switch at import, so this needs a process of its own.
DISPATCHING = """
import os, sys, warnings
os.environ["SCIPY_ARRAY_API"] = "1"
import numpy as np, sklearn, xarray as xr, arrayproto as ap
from scipy import cluster, fft, signal, special, stats
from sklearn import decomposition, linear_model, metrics, model_selection, preprocessing

rng = np.random.default_rng(0)
X = rng.standard_normal((int(sys.argv[2]), 8)) * np.arange(1, 9)
y = X @ rng.standard_normal(8) + rng.standard_normal(len(X))
labels = (y > 0).astype(int) + (y > 9)
ap.config(fallback="allow")
sklearn.set_config(array_api_dispatch=True)

def results(X, y, labels):
    yield from (fft.rfft(X, axis=0), special.logsumexp(X, axis=1), special.softmax(X, axis=1))
    yield from (stats.zscore(X), stats.skew(X), stats.ttest_1samp(X, 0).pvalue, special.erf(X))
    yield from (cluster.vq.whiten(X), signal.fftconvolve(y, y[:9]))
    yield from (stats.ttest_ind(y, X[:, 0]).pvalue, stats.pearsonr(y, X[:, 0]).statistic)
    ridge = linear_model.Ridge(solver="svd").fit(X, y)
    yield from (ridge.coef_, ridge.predict(X))
    pca = decomposition.PCA(3, svd_solver="full").fit(X)
    yield from (pca.components_, pca.transform(X))
    logistic = linear_model.LogisticRegression(tol=1e-10, max_iter=500).fit(X, labels)
    yield from (logistic.coef_, logistic.predict_proba(X), logistic.predict(X))
    yield preprocessing.StandardScaler().fit_transform(X)
    yield model_selection.train_test_split(X, random_state=0)[0]
    points = xr.DataArray([0, 2], dims="p")
    yield xr.DataArray(X).isel(dim_0=points, dim_1=points).data
    assert ridge.score(X, y) > 0.9 and metrics.accuracy_score(labels, logistic.predict(X)) > 0.9

wrapped = [ap.wrap(each, sys.argv[1]) for each in (X, y, labels)]
for number, (got, want) in enumerate(zip(results(*wrapped), results(X, y, labels), strict=True)):
    assert isinstance(got, ap.Array), (number, type(got))
    np.testing.assert_allclose(np.asarray(got), want, 1e-4, 1e-4, err_msg=str(number))
"""


@pytest.mark.parametrize(
    ("device", "rows"), [("auto", 300), ("cpu", 20_000), ("distributed", 300), ("cuda", 3000)]
)
def test_scipy_and_scikit_learn_keep_data_wrapped_and_xarray_still_works(device, rows):
    if device == "cuda":
        require_gpu()
    run_python(DISPATCHING, device, rows)


def test_scipy_and_scikit_learn_accept_it_without_their_switch(data):
    from scipy import integrate, linalg
    from sklearn.linear_model import Ridge

    x, plain = ap.wrap(data[0]), data[0]
    assert_same(Ridge().fit(x, x[:, 0]).coef_, Ridge().fit(plain, plain[:, 0]).coef_)
    assert_same(linalg.expm(x[:4]), linalg.expm(plain[:4]))
    assert_same(integrate.simpson(x), integrate.simpson(plain))


def test_the_standards_namespace(wrap):
    x = wrap(np.array([[3.0, 1.0, 3.0], [2.0, 5.0, 0.5]]))
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is xp
    total = xp.sum(x)
    assert (total.shape, float(total)) == ((), 14.5)
    assert isinstance((1 - total / 2)[()], type(x))
    assert xp.argsort(x, descending=True).tolist() == [[0, 2, 1], [1, 0, 2]]
    assert xp.sort(x, axis=0, descending=True).tolist() == [[3, 5, 3], [2, 1, 0.5]]
    assert xp.asarray(x) is xp.asarray(x, device=x.device, copy=False) is x
    assert xp.zeros_like(x, device="cpu").device == "cpu"
    assert xp.linalg.eigvals(x[:, :2]).dtype == xp.complex128
    assert xp.clip(xp.astype(x, xp.int8), 2, 999).tolist() == [[3, 2, 3], [2, 5, 2]]
    assert float(xp.var(x[0], correction=1)) == pytest.approx(4 / 3)
    with pytest.raises(ValueError, match="needs a copy"):
        xp.reshape(x.T, (6,), copy=False)
    with pytest.raises(ValueError, match=r"2025\.12"):
        x.__array_namespace__(api_version="2019.01")


def test_the_inspection_api():
    info = xp.__array_namespace_info__()
    assert info.default_device() == xp.zeros(1).device
    assert [xp.ones(2, device=name).device for name in info.devices()] == ap.devices()
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    assert type(xp.finfo(xp.float32).eps) is float
    with ap.config(device="distributed"):
        assert info.default_device() == xp.asarray([1]).device == "distributed"


def test_masked_arrays_find_no_attribute_of_ours_to_mistake_for_the_values(wrap):
    x = wrap(np.linspace(-1, 1, 300_000)) * 2
    assert np.ma.getdata(x)[0] == -2
    assert np.ma.masked_less(x, 0).count() == 150_000
