"""Where work goes. Only the speeds are made up, so that the tests do not depend on the machine."""

import pickle
from unittest import mock

import numpy as np
import pytest
from support import (
    DEVICES_READY,
    N,
    Restless,
    assert_same,
    elsewhere,
    moves_at_random,
    run_python,
    tuned,
)

import arrayproto as ap
from arrayproto.backends.auto import sites
from arrayproto.backends.auto.buffer import MovableBuffer
from arrayproto.backends.auto.calibration import Curve
from arrayproto.backends.auto.kernels import StepTiming
from arrayproto.backends.auto.sites import Site

THRESHOLD = {"cuda": "gpu_threshold", "distributed": "distributed_threshold"}


def kind(array):
    return ap.evaluate(array).device.partition(":")[0]


def from_size(size):
    return ap.AutoDeviceConfig(["cpu", elsewhere()], **{THRESHOLD[elsewhere()]: size})


@pytest.fixture
def moves():
    """Make the other device 20 times as quick and 5 times as slow to reach, and list transfers."""
    seen = []

    def seconds(site, work, amount, dtype=None):
        if site is sites.host():
            return amount * 1e-7
        return amount * (5e-7 if work in ("upload", "download") else 5e-9)

    def on(buffer, site, original=MovableBuffer.on):
        seen.extend(["up"] * (buffer.site is not site))
        return original(buffer, site)

    def on_host(buffer, original=MovableBuffer.on_host):
        seen.extend(["down"] * buffer.is_on_device)
        return original(buffer)

    with (
        tuned(DEVICES_READY),
        mock.patch.object(Site, "seconds", seconds),
        mock.patch.object(StepTiming, "note"),
        mock.patch.multiple(MovableBuffer, on=on, on_host=on_host),
    ):
        yield seen


def test_one_cheap_use_moves_nothing(moves):
    assert kind(Restless(np.ones(N)) + 1) == "cpu"
    assert moves == []


def test_costly_work_moves_at_once(moves):
    y = Restless(np.ones(N))
    for _ in range(8):
        y = np.tanh(y)
    assert kind(y) == elsewhere()
    x = Restless(np.ones((600, 600)))
    assert kind(x @ x) == elsewhere()
    assert_same(x @ x, np.full((600, 600), 600.0))


def test_repeated_use_moves_the_data_once_with_its_views(moves):
    u, plain = Restless(np.arange(N) % 7.0), np.arange(N) % 7.0
    view, places = u[::2], []
    for _ in range(30):
        for each in (u, plain):
            each[1:-1] = (each[2:] + each[:-2]) / 2
        places.append(kind(u))
    assert places[0] == "cpu"
    assert places[5:] == [elsewhere()] * 25
    assert (kind(view), u[5], moves) == (elsewhere(), plain[5], ["up"])
    assert_same(view, plain[::2])


def test_data_that_the_host_needs_at_each_step_does_not_bounce(moves):
    u = Restless(np.ones(N))
    for _ in range(30):
        u += 1
        np.array(u)
    assert moves == []


def test_data_comes_back_for_good_when_the_program_changes(moves):
    u = Restless(np.ones(N))
    for _ in range(30):
        u += 1
        ap.evaluate(u)
    for _ in range(30):
        u += 1
        np.asarray(u)[0] = 0
    assert moves[0] == "up"
    assert moves.count("up") <= 3
    assert (u[0], u[1]) == (0, 61)


def test_shared_memory_stays_put():
    plain = np.ones(N)
    x = ap.AutoDevice(plain, from_size(0), copy=False)
    x += 1
    plain[0] = 5
    assert (kind(x), plain[1], x.sum()) == ("cpu", 2, 2 * N + 3)
    y = x * 2
    exported = np.asarray(y)
    y += 1
    assert (kind(y), exported[1]) == ("cpu", 5)
    del exported
    y += 1
    assert (kind(y), y[1]) == (elsewhere(), 6)


@pytest.mark.parametrize("threshold", [10, 500_000])
def test_a_threshold_overrides_the_model(threshold):
    under, at = (ap.AutoDevice(np.ones(threshold + n), from_size(threshold)) for n in (-1, 0))
    assert (kind(under * 2), kind(at * 2)) == ("cpu", elsewhere())
    assert (kind(np.cumsum(under)), kind(np.cumsum(at))) == ("cpu", elsewhere())
    assert "the config sends it here" in ap.explain(at * 2)
    assert kind(pickle.loads(pickle.dumps(at)) * 2) == elsewhere()


def test_explain_gives_the_estimates_and_changes_nothing(moves):
    y = Restless(np.ones(N)) + 1
    for _ in range(20):
        *_, choice, cpu, other = ap.explain(y).splitlines()
    assert (choice, cpu) == ("cpu was chosen:", "  cpu: 480 ms to run")
    assert other.startswith(f"  {elsewhere()}")
    assert "24 ms to run, 2400 ms of transfers" in other
    assert kind(y) == "cpu"


def test_the_moving_target_really_moves():
    with tuned(DEVICES_READY), moves_at_random():
        x = Restless(np.ones(N))
        assert {kind(x + step) for step in range(20)} == {"cpu", elsewhere()}


@pytest.mark.parametrize("size", [5, N])
def test_an_explicit_type_wins_over_it(size):
    x = ap.AutoDevice(np.ones(size), from_size(N)) + 1
    for device in ap.devices():
        y = ap.wrap(np.ones(size), device)
        for result in (x + y, y + x, np.where(x > 0, x, y), np.concatenate([x, y])):
            assert type(result) is type(y)
        x += y
        assert type(x) is ap.AutoDevice
    assert x.min() == 2 + len(ap.devices())


def test_a_missing_device_is_passed_over():
    x = ap.AutoDevice(np.ones(N), ap.AutoDeviceConfig(["cuda:99"], gpu_threshold=0))
    assert (kind(x + 1), x.sum()) == ("cpu", N)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": ["gpu"]}, "unknown device 'gpu'; the choices are 'cpu', 'cuda'"),
        ({"devices": []}, "must list some of 'cpu'"),
        ({"gpu_threshold": -1}, "a number of elements"),
        ({"distributed_threshold": "5"}, "a number of elements"),
        ({"devices": ["cpu"], "gpu_threshold": 5}, "no effect"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        ap.AutoDeviceConfig(**options)


def test_speeds_are_measured_once_and_kept(tmp_path):
    source = """
        import sys, numpy as np, arrayproto as ap
        ap.config(cache_dir=sys.argv[1])
        print(ap.explain(ap.AutoDevice(np.ones(10**6), ap.AutoDeviceConfig(["cpu"])) + 1))
    """
    first = run_python(source, tmp_path)
    assert "ms to run" in first
    assert run_python(source, tmp_path) == first


def test_a_curve_joins_its_points_and_carries_on():
    curve = Curve([10, 20, 40], [2, 4, 9])
    assert [curve.at(amount) for amount in (1, 15, 40, 80)] == [2, 3, 9, 17]
