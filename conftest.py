"""Fixtures for the tests and for the examples in docstrings and docs alike."""

import re
from importlib.util import find_spec

import numpy as np
import pytest

from arrayproto.jit.ir import signals
from arrayproto.protocol import OVERRIDES, ArrayFunction

OPTIONAL_PACKAGES = frozenset(
    """dask distributed zarr h5py pyopencl wgpu wasmtime torch torchvision jax ml_dtypes onnx
    onnxruntime safetensors xarray pint pandas einops sklearn skimage matplotlib IPython
    jupyter_client huggingface_hub fsspec s3fs moto aiohttp cloudpickle psutil""".split()
)


def _skip_for_what_is_missing(report, config):
    """Turn a failure into a skip if a package or the network is missing, here or in a child."""
    if not report.failed or "packages" in config.getoption("require", []):
        return report
    text = str(report.longrepr)
    names = (
        set(re.findall(r"(?:No module named '|UnavailableError: .* needs )(\w+)", text))
        & OPTIONAL_PACKAGES
    )
    missing = [name for name in sorted(names) if find_spec(name) is None]
    missing += ["the network"] * bool(re.search(r"URLError|ConnectError|name resolution", text))
    if missing:
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"needs {missing[0]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Skip a module that cannot be imported for lack of a package."""
    return _skip_for_what_is_missing((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Skip a test that has failed for lack of a package or the network."""
    return _skip_for_what_is_missing((yield), item.config)


@pytest.fixture(scope="session", autouse=True)
def _numpy_in_examples(doctest_namespace):
    """Let examples take ``np`` for granted, as NumPy's own do."""
    doctest_namespace["np"] = np


@pytest.fixture(scope="session", autouse=True)
def _late_errors():
    """Hide the suite's own filter, which would otherwise send every operation to NumPy."""
    may_match = signals.may_match_an_error
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            signals,
            "may_match_an_error",
            lambda m: m.pattern != ".*encountered in" and may_match(m),
        )
        yield


@pytest.fixture(autouse=True)
def _own_overrides():
    """Forget a test's overrides of NumPy, since the compiled core leaves those to Python."""
    before = set(OVERRIDES)
    yield
    for function in OVERRIDES.keys() - before:
        if not isinstance(function, ArrayFunction):
            del OVERRIDES[function]
