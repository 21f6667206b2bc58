"""Training: resumed, in parallel on real workers, in mixed precision, saved, and quantised."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from distributed import Client
from on_dask.conftest import start_cluster
from safetensors.numpy import load_file, save_file
from sklearn.datasets import load_digits
from support import N, assert_same, elsewhere, kernel_count, why_no_gpu

import arrayproto as ap
from arrayproto import nn, optim, training
from arrayproto.training import _collectives

DIGITS = load_digits()
IMAGES, LABELS = (DIGITS.images[:, None] / 16).astype("f"), DIGITS.target


@pytest.fixture(scope="module")
def client():
    with start_cluster() as cluster, Client(cluster, set_as_default=False) as connected:
        yield connected


def small_run(normalizes=True, seed=0, **options):
    nn.manual_seed(seed)
    layers = [nn.Conv2D(1, 5, 3), nn.BatchNorm(5) if normalizes else nn.Tanh(), nn.Dropout(0.1)]
    layers += [nn.MaxPool2D(2), nn.Flatten(), nn.Linear(45, 21), nn.GELU(), nn.Dropout(0.2)]
    model = nn.Sequential(*layers, nn.LayerNorm(21), nn.Linear(21, 10)).astype(float)
    optimizer = optim.AdamW(model.parameters(), 0.01, eps=1e-4)
    options |= {"scheduler": optim.StepLR(optimizer, 1, 0.7), "metrics": [training.accuracy]}
    trainer = training.Trainer(model, optimizer, nn.CrossEntropyLoss(), clip_norm=1, **options)
    data = training.ArrayDataset(IMAGES[:70].astype(float), LABELS[:70])
    return trainer, training.DataLoader(data, 13, shuffle=True, seed=seed)


def assert_same_run(got, want, tolerance=0.0):
    for key, value in want.model.state_dict().items():
        np.testing.assert_allclose(got.model.state_dict()[key], value, tolerance, tolerance)
    assert got.history.keys() == want.history.keys()
    for name, figures in want.history.items():
        assert got.history[name] == pytest.approx(figures, rel=tolerance, abs=0)


class Stop(training.Callback):
    def __init__(self, steps, action=None):
        self.steps, self.action = steps, action

    def on_batch_end(self, trainer, logs):
        self.steps -= 1
        if not self.steps:
            trainer.should_stop = self.action is None or self.action()


@pytest.mark.parametrize("steps", [4, 6])
def test_stopped_and_resumed_is_as_if_never_stopped(steps, tmp_path):
    whole, loader = small_run()
    whole.fit(loader, 3, [(IMAGES[:9], LABELS[:9])])
    first, loader = small_run(callbacks=[Stop(steps)])
    first.fit(loader, 3, [(IMAGES[:9], LABELS[:9])], checkpoint=tmp_path / "run")
    second, loader = small_run(seed=5)
    second.fit(loader, 3, [(IMAGES[:9], LABELS[:9])], checkpoint=tmp_path / "run")
    assert first.epoch < second.epoch == 3
    assert_same_run(second, whole)


@pytest.mark.parametrize("mode", ["DataParallel", "ModelParallel", "PipelineParallel"])
def test_parallel_training_matches_one_process(mode, client):
    runs = []
    for parallel in (None, getattr(training, mode)(client)):
        trainer, loader = small_run("Pipe" not in mode, parallel=parallel, accumulate=2)
        trainer.fit(loader, 2, loader)
        runs.append(trainer)
    assert_same_run(*runs, 1e-9)


def test_collectives(client):
    addresses = sorted(client.nthreads())

    def member(joins):
        if joins:
            return _collectives.Group("test", addresses).rank
        group = _collectives.GROUPS["test"]
        own = np.arange(5.0) * (group.rank + 1)
        return group.broadcast(own, 1), group.all_reduce(own), group.all_gather(group.rank)

    for joins in (True, False):
        results = client.gather(
            [client.submit(member, joins, workers=a, pure=False) for a in addresses]
        )
    for result in results:
        assert_same(result, (np.arange(5.0) * 2, np.arange(5.0) * 3, [0, 1]))


def test_an_error_on_one_worker_reaches_the_client(client):
    trainer, loader = small_run(parallel=training.PipelineParallel(client))
    with pytest.raises(ValueError, match="micro_batches=1"):
        trainer.fit(loader)


def test_a_lost_worker_fails_clearly_and_the_checkpoint_resumes(tmp_path):
    whole, loader = small_run()
    whole.fit(loader, 2)
    with start_cluster() as cluster, Client(cluster, set_as_default=False) as client:
        victim = next(iter(client.run(os.getpid).values()))
        kill = Stop(8, lambda: os.kill(victim, signal.SIGKILL))
        trainer, loader = small_run(parallel=training.DataParallel(client), callbacks=[kill])
        with pytest.raises(ap.ArrayProtoError, match="call fit again"):
            trainer.fit(loader, 2, checkpoint=tmp_path / "run")
        client.wait_for_workers(2, timeout=60)
        trainer.fit(loader, 2, checkpoint=tmp_path / "run")
    assert_same_run(trainer, whole, 1e-9)


def perceptron(epochs, device="cpu", model=None, **options):
    nn.manual_seed(0)
    model = model or nn.Sequential(nn.Flatten(), nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = optim.Adam(model.to_device(device).parameters(), 0.01)
    trainer = training.Trainer(model, optimizer, nn.CrossEntropyLoss(), **options)
    data = training.ArrayDataset(IMAGES[::2], LABELS[::2])
    trainer.fit(training.DataLoader(data, 100, True, 0), epochs, [(IMAGES[1::2], LABELS[1::2])])
    return trainer


def held_out(model):
    return training.accuracy(model(IMAGES[1::2]), LABELS[1::2])


@pytest.mark.parametrize("narrow", ["float16", "bfloat16"])
def test_mixed_precision_learns_and_lowers_a_scale_that_overflows(narrow):
    device = "cpu" if why_no_gpu() else "cuda"
    trainer = perceptron(0, device, mixed_precision=narrow)
    trainer.loss_scale *= 2**12 if narrow == "float16" else 1
    trainer.fit(training.DataLoader(training.ArrayDataset(IMAGES[::2], LABELS[::2]), 100), 9)
    assert held_out(trainer.model) > 0.9
    assert trainer.loss_scale < 2**26


def test_early_stopping_and_a_loss_that_is_not_finite():
    stopping = training.EarlyStopping("val_loss", 2, "max", restore_best=True)
    trainer = perceptron(9, callbacks=[stopping])
    assert trainer.epoch == 3
    figures = trainer.evaluate([(IMAGES[1::2], LABELS[1::2])])
    assert figures["loss"] == trainer.history["val_loss"][0]
    with pytest.raises(FloatingPointError, match="the loss is nan in epoch 4"):
        trainer.fit([(IMAGES[:2] * np.nan, LABELS[:2])])
    assert trainer.evaluate([(IMAGES[1::2], LABELS[1::2])]) == figures


def test_an_optimiser_follows_its_model_to_a_device():
    trainer = perceptron(1)
    trainer.model.to_device(elsewhere())
    trainer.fit([(IMAGES[:50], LABELS[:50])])
    assert trainer.optimizer.state[0]["exp_avg"].device.startswith(elsewhere())


def test_int8_takes_a_quarter_and_loses_under_a_point(tmp_path):
    model = perceptron(12).model
    small = ap.quantize(model)
    assert small[1].weight.nbytes * 4 == model[1].weight.nbytes
    assert held_out(small) > held_out(model) - 0.01 > 0.9
    aware = perceptron(2, model=ap.quantize(model, aware=True)).model.eval()
    assert not np.array_equal(aware[1].weight.detach(), model[1].weight.detach())
    ap.save(ap.quantize(aware), tmp_path / "int8")
    with ap.no_grad():
        np.testing.assert_allclose(
            ap.load(tmp_path / "int8", small)(IMAGES), aware(IMAGES), 0, 1e-4
        )


@pytest.mark.parametrize(("dtype", "axis"), [("int8", None), ("int8", 0), (np.int16, -1)])
def test_a_quantised_array_converts_inside_the_kernel(dtype, axis, rng):
    plain = rng.standard_normal((600, N // 600)).astype("f")
    q = ap.quantize(ap.wrap(plain, "cpu"), dtype, axis)
    assert (
        kernel_count(np.exp(q * 2).sum(axis=1)) == kernel_count(q @ ap.wrap(plain[0], "cpu")) == 1
    )
    assert (abs(q - plain) <= q.scale * 0.51).all()
    assert (q.dtype, q.storage_dtype, q[3].shape) == ("f", dtype, (500,))
    with pytest.raises(ValueError, match="read-only"):
        q += 1


def test_a_file_holds_views_and_structure_and_others_can_read_it(tmp_path):
    tree = {
        "a": [ap.wrap(np.arange(6).reshape(2, 3)).T, (1, 2.5, None)],
        3: np.array(2.0),
        "s": "x",
    }
    ap.save(tree, tmp_path / "tree")
    loaded = ap.load(tmp_path / "tree")
    assert (loaded["a"][0].tolist(), loaded["a"][1], loaded[3].shape) == (
        [[0, 3], [1, 4], [2, 5]],
        (1, 2.5, None),
        (),
    )
    ap.save(model := nn.Linear(3, 2), tmp_path / "model")
    assert_same(load_file(tmp_path / "model")["weight"], model.weight.detach())
    with pytest.raises(TypeError, match="cannot save the set at 'a'"):
        ap.save({"a": {1}}, tmp_path / "tree")
    assert sorted(os.listdir(tmp_path)) == ["model", "tree"]


def test_a_bad_file_is_named_and_changes_nothing(tmp_path):
    model, path = nn.Linear(3, 2), tmp_path / "bad.safetensors"
    before, weight = model.weight.detach().copy(), np.ones((2, 3), "f")
    for tensors, message in [
        ({"weight": weight}, "lacks 'bias'"),
        (
            {"weight": weight, "bias": np.ones(3, "f")},
            r"'bias' has the shape \(3,\), but must have \(2,\)",
        ),
        ({"weight": weight, "bias": weight[:, 0].copy(), "extra": weight}, "no use for 'extra'"),
    ]:
        save_file(tensors, path)
        with pytest.raises(ValueError, match=f"bad.safetensors does not fit.*{message}"):
            ap.load(path, model)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(ValueError, match=r"bad\.safetensors is cut short"):
        ap.load(path, model)
    save_file({}, path, {"arrayproto": "2"})
    with pytest.raises(ValueError, match="upgrade"):
        ap.load(path)
    assert_same(model.weight.detach(), before)


def test_a_kill_during_a_save_leaves_the_previous_file(tmp_path):
    ap.save({"x": np.zeros(3)}, tmp_path / "file")
    source = "import arrayproto as ap, numpy as np\nwhile True: ap.save(np.ones(2**24), 'file')"
    with subprocess.Popen([sys.executable, "-c", source], cwd=tmp_path) as process:
        deadline = time.monotonic() + 60
        while len(os.listdir(tmp_path)) < 2 and time.monotonic() < deadline:
            time.sleep(0.001)
        process.kill()
    loaded = ap.load(tmp_path / "file")
    assert loaded["x"].tolist() == [0, 0, 0] if isinstance(loaded, dict) else loaded.sum() == 2**24


def test_version_1_of_the_format_opens():
    trainer, loader = small_run(seed=5)
    ap.load(
        Path(__file__).with_name("version_1.safetensors"), {"trainer": trainer, "loader": loader}
    )
    assert (trainer.epoch, loader.seed, trainer.optimizer.state[0]["step"]) == (1, 0, 6)
    assert trainer.fit(loader)["loss"][1] < trainer.history["loss"][0]
