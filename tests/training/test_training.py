"""The training loop, its data and its options."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import assert_same, elsewhere, why_no_gpu
from training.runs import IMAGES, LABELS, held_out, perceptron, small_run

import arrayproto as ap
from arrayproto import nn, optim, training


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


def weights(trainer):
    return [np.array(x) for x in trainer.model.state_dict().values()]


def linear_trainer(loss=None, **options):
    nn.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
    optimizer = optim.SGD(model[1].parameters(), 0.1)
    return training.Trainer(model, optimizer, loss or nn.MSELoss(), **options)


X, Y = np.linspace(-2, 2, 15, dtype="f").reshape(5, 3), np.ones((5, 2), "f")


def test_clipping_counts_only_what_the_optimiser_holds():
    (trainer := linear_trainer(clip_norm=0.1)).fit([(X, Y)], 3)
    by_hand = linear_trainer()
    for _ in range(3):
        by_hand.model.zero_grad()
        by_hand.loss(by_hand.model(X), Y).backward()
        optim.clip_grad_norm_(by_hand.model[1].parameters(), 0.1)
        by_hand.optimizer.step()
    assert_same(weights(trainer), weights(by_hand))
    assert trainer.model[0].weight.grad is None


def test_a_parameter_of_the_loss_is_unscaled_too():
    shift = nn.Parameter(np.zeros(1, "f"))
    trainer = linear_trainer(lambda x, _: (x * 1e-3 + shift).mean(), mixed_precision="float16")
    trainer.optimizer = optim.SGD([shift, *trainer.model.parameters()], 0.1)
    trainer.fit([(X, Y)])
    assert shift.item() == pytest.approx(-0.1)


def test_a_summed_loss_is_reported_for_each_sample():
    trainer = linear_trainer(nn.MSELoss("sum"))
    whole = trainer.evaluate([(X, Y)])
    assert trainer.evaluate([(X[:4], Y[:4]), (X[4:], Y[4:])]) == pytest.approx(whole)


def test_a_batch_that_is_refused_leaves_the_running_statistics():
    trainer, _ = small_run()
    before = weights(trainer)
    with pytest.raises(FloatingPointError):
        trainer.fit([(IMAGES[:2] * np.nan, LABELS[:2])])
    assert_same(weights(trainer), before)


def test_pytorchs_loader_and_pandas_feed_a_trainer():
    tensors = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    frames = training.ArrayDataset(pd.DataFrame(X), pd.DataFrame(Y))
    want = linear_trainer().fit([(X, Y)])
    assert linear_trainer().fit(torch.utils.data.DataLoader(tensors, 5)) == want
    assert linear_trainer().fit(training.DataLoader(frames, np.int64(5))) == want
    shuffled = training.ArrayDataset(pd.Series([7, 8, 9], [2, 0, 1]))
    assert next(iter(training.DataLoader(shuffled, 3)))[0].tolist() == [7, 8, 9]


def test_accuracy_takes_labels_or_chances():
    scores = np.eye(3)
    assert training.accuracy(scores, np.arange(3)) == training.accuracy(scores, scores) == 1


def of_another_model():
    trainer = linear_trainer()
    trainer.model = ap.quantize(trainer.model, aware=True)
    trainer.fit([(X, Y)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (of_another_model, "none of the model's parameters"),
        (lambda: linear_trainer().fit((X, Y)), "a batch must be a tuple"),
        (lambda: linear_trainer().fit(training.ArrayDataset(X, Y)), "DataLoader"),
        (lambda: linear_trainer().fit([(X, Y)], 2, iter([(X, Y)])), "gave no batch"),
        (lambda: list(training.DataLoader(X, 2)), "a sample must be a tuple"),
        (lambda: linear_trainer(metrics=[lambda *_: 0, lambda *_: 1]), "name of its own"),
        (lambda: linear_trainer(metrics={"loss": max}), "name of its own"),
        (lambda: linear_trainer(callbacks=[print]), "Callback"),
        (lambda: training.accuracy(np.eye(3), np.arange(3)[:, None]), "do not fit"),
        (lambda: training.accuracy(np.ones((3, 1)), np.ones(3)), "two classes"),
        (lambda: training.EarlyStopping("val_accuracy"), "mode"),
    ],
)
def test_a_mistake_is_not_passed_over(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
