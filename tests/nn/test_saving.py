"""Files: what they hold, damage to them, and resuming from them."""

import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import assert_same
from training.runs import IMAGES, LABELS, Stop, assert_same_run, small_run

import arrayproto as ap
from arrayproto import nn, training


def test_a_file_holds_views_and_structure_and_others_can_read_it(tmp_path):
    tree = {
        "a": [ap.wrap(np.arange(6).reshape(2, 3)).T, (1, 2.5, None)],
        3: np.array(2.0),
        "s": "x",
    }
    ap.save(tree, tmp_path / "tree")
    loaded = ap.load(tmp_path / "tree")
    assert loaded["a"][0].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert (loaded["a"][1], loaded[3].shape) == ((1, 2.5, None), ())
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


def test_version_1_of_the_format_opens():
    trainer, loader = small_run(seed=5)
    path = Path(__file__).with_name("version_1.safetensors")
    ap.load(path, {"trainer": trainer, "loader": loader})
    assert (trainer.epoch, loader.seed, trainer.optimizer.state[0]["step"]) == (1, 0, 6)
    assert trainer.fit(loader)["loss"][1] < trainer.history["loss"][0]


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


def test_a_list_of_batches_resumes_from_the_last_whole_epoch(tmp_path):
    whole, loader = small_run()
    batches = list(loader)[:3]
    whole.fit(batches, 2)
    small_run(callbacks=[Stop(4)])[0].fit(batches, 2, checkpoint=tmp_path / "run")
    second, _ = small_run()
    second.fit(batches, 2, checkpoint=tmp_path / "run")
    assert_same_run(second, whole)


def test_early_stopping_survives_a_restart(tmp_path):
    def run(epochs, path):
        stopping = training.EarlyStopping("loss", 2, "max", restore_best=True)
        trainer, loader = small_run(callbacks=[stopping])
        trainer.fit(loader, epochs, checkpoint=tmp_path / path)
        return trainer

    whole = run(9, "whole")
    run(2, "parts")
    assert_same_run(run(9, "parts"), whole)
    assert_same_run(run(9, "parts"), whole)


class Counting:
    count = 0

    def step(self):
        self.count += 1

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def test_a_users_own_state_is_restored(tmp_path):
    for epochs in (1, 2):
        trainer, loader = small_run()
        trainer.scheduler = Counting()
        trainer.fit(loader, epochs, checkpoint=tmp_path / "run")
    ap.save(trainer.scheduler, tmp_path / "own")
    assert ap.load(tmp_path / "own", Counting()).count == 2


def test_a_file_has_the_usual_permissions_and_keeps_its_own(tmp_path):
    (usual := tmp_path / "usual").touch()
    ap.save([1], path := tmp_path / "file")
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640)
    before = path.stat().st_mode
    ap.save([2], path)
    assert path.stat().st_mode == before
