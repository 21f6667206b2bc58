"""What a user is told when the GPU that they ask for cannot be had."""

import os

import pytest
from support import run_python

import arrayproto as ap

ATTEMPTS = """
    import arrayproto as ap
    assert "cuda:0" not in ap.devices()
    for attempt in (
        lambda: ap.GPUNdarray([1]),
        lambda: ap.wrap([1], "cuda"),
        lambda: ap.wrap([1]).to_device("cuda:0"),
        lambda: ap.accelerate(device="cuda"),
    ):
        try:
            attempt()
        except ap.BackendUnavailableError as error:
            print(error)
"""


def test_without_cupy():
    messages = run_python("\n    import sys; sys.modules['cupy'] = None" + ATTEMPTS).splitlines()
    assert len(messages) == 4
    assert all("CuPy, which is not installed" in m and "arrayproto[cuda13]" in m for m in messages)


def test_without_a_device():
    pytest.importorskip("cupy", reason="needs CuPy, from the extra nvrtc, cuda12 or cuda13")
    messages = run_python(ATTEMPTS, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}).splitlines()
    assert len(messages) == 4
    assert all("no usable GPU and driver" in m and "arrayproto[cuda13]" in m for m in messages)


def test_a_wrong_device_id(gpu):
    with pytest.raises(ap.BackendUnavailableError, match=r"no CUDA device 99; .* are: 0"):
        gpu([1], ap.GPUConfig(device_id=99))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"backend": "glide"}, ap.BackendUnavailableError),
        ({"device_id": -1}, ap.BackendUnavailableError),
        ({"device_id": "0"}, TypeError),
        ({"async_ops": "no"}, TypeError),
        ({"mixed_precision": "yes"}, TypeError),
        ({"memory_fraction": 0}, ValueError),
        ({"memory_fraction": 90}, ValueError),
        ({"memory_fraction": float("nan")}, ValueError),
    ],
    ids=str,
)
def test_bad_options_are_refused(options, error):
    with pytest.raises(error, match=r"must be|there is no"):
        ap.GPUConfig(**options)


@pytest.mark.parametrize("name", ["cuda:", "cuda:x", "cuda:-1", "CUDA", "cuda:0:0"])
def test_bad_device_names(name):
    with pytest.raises(ValueError, match="unknown device"):
        ap.wrap([1], name)
