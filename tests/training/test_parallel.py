"""Training on two real worker processes."""

import os
import signal

import numpy as np
import pytest
from support import assert_same
from training.runs import IMAGES, LABELS, Stop, assert_same_run, small_run

import arrayproto as ap
from arrayproto import nn, optim, training
from arrayproto.training import _collectives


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
        futures = [client.submit(member, joins, workers=a, pure=False) for a in addresses]
        results = client.gather(futures)
    for result in results:
        assert_same(result, (np.arange(5.0) * 2, np.arange(5.0) * 3, [0, 1]))


def test_an_error_on_one_worker_reaches_the_client(client):
    trainer, loader = small_run(parallel=training.PipelineParallel(client))
    with pytest.raises(ValueError, match="micro_batches=1"):
        trainer.fit(loader)


def test_a_lost_worker_fails_clearly_and_the_checkpoint_resumes(expendable_client, tmp_path):
    whole, loader = small_run()
    whole.fit(loader, 2)
    client = expendable_client
    victim = next(iter(client.run(os.getpid).values()))
    kill = Stop(8, lambda: os.kill(victim, signal.SIGKILL))
    trainer, loader = small_run(parallel=training.DataParallel(client), callbacks=[kill])
    with pytest.raises(ap.ArrayProtoError, match="call fit again"):
        trainer.fit(loader, 2, checkpoint=tmp_path / "run")
    client.wait_for_workers(2, timeout=60)
    trainer.fit(loader, 2, checkpoint=tmp_path / "run")
    assert_same_run(trainer, whole, 1e-9)


@pytest.mark.parametrize("mode", ["DataParallel", "ModelParallel", "PipelineParallel"])
def test_only_what_the_optimiser_holds_is_clipped_and_trained(mode, client):
    runs = []
    for parallel in (None, getattr(training, mode)(client)):
        trainer, loader = small_run(False, parallel=parallel)
        trainer.optimizer = optim.SGD(trainer.model[-2:].parameters(), 0.1)
        trainer.fit([next(iter(loader))] * 2)
        runs.append(trainer)
    assert_same_run(*runs, 1e-9)


def test_a_parameter_that_would_not_come_back_is_refused(client):
    trainer, loader = small_run(parallel=training.DataParallel(client))
    trainer.optimizer = optim.SGD([*trainer.model.parameters(), nn.Parameter([1.0])])
    with pytest.raises(ValueError, match="part of the model"):
        trainer.fit(loader)


@pytest.mark.parametrize("mode", ["DataParallel", "ModelParallel"])
def test_a_model_that_reads_its_weights_and_gives_two_outputs(mode, client):
    class Chances(nn.Linear):
        def forward(self, input):
            return nn.functional.softmax(super().forward(input))

    class Autoencoder(nn.Module):
        def __init__(self):
            self.encoder, self.head = nn.Linear(8, 4), Chances(4, 10)

        def forward(self, x):
            code = self.encoder(x)
            return self.head(code), code @ self.encoder.weight

    def loss(outputs, target):
        return nn.functional.cross_entropy(outputs[0], target) + np.square(outputs[1]).mean()

    runs, metrics = [], {"right": lambda outputs, target: training.accuracy(outputs[0], target)}
    for parallel in (None, getattr(training, mode)(client)):
        nn.manual_seed(0)
        model = Autoencoder().astype(float)
        optimizer = optim.SGD(model.parameters(), 0.1)
        runs.append(training.Trainer(model, optimizer, loss, metrics=metrics, parallel=parallel))
        runs[-1].fit([(IMAGES[:9, 0, 3].astype(float), LABELS[:9])])
    assert_same_run(*runs, 1e-9)


def test_ignored_labels_count_for_nothing(client):
    runs, labels = [], np.where(np.arange(8) < 3, -100, LABELS[:8])
    for parallel in (None, training.DataParallel(client)):
        trainer, _ = small_run(parallel=parallel)
        trainer.loss = nn.functional.cross_entropy
        trainer.fit([(IMAGES[:8].astype(float), labels)])
        runs.append(trainer)
    assert_same_run(*runs, 1e-9)
