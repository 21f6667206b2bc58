"""What modules, optimisers and schedules keep track of, as in PyTorch."""

import numpy as np
import pytest
import torch

from arrayproto import nn, optim


def test_parts_are_found_in_any_nest_of_lists_and_dicts():
    model = nn.Module()
    model.gains = [nn.Parameter([1.0]), {"b": nn.Parameter([2.0])}]
    model.stages = [[nn.Linear(1, 1, bias=False)]]
    model.activation = model.gains[0] * 2
    keys = ["gains.0", "gains.1.b", "stages.0.0.weight"]
    assert list(model.state_dict()) == list(dict(model.named_parameters())) == keys


def test_a_parts_own_train_method_is_called():
    class Frozen(nn.Dropout):
        def train(self, mode=True):
            return super().train(False)

    assert [x.training for x in nn.Sequential(Frozen(), nn.ReLU()).train()] == [False, True]


def test_a_sequential_runs_layers_that_are_replaced_or_added_by_name():
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 5))
    model[-1] = nn.Linear(4, 2)
    model.head = nn.Linear(2, 1)
    assert model(np.ones((6, 3), "f")).shape == (6, 1)


def test_an_unknown_option_names_the_layer():
    with pytest.raises(TypeError, match=r"ReLU.*inplace"):
        nn.ReLU(inplace=True)


def test_bfloat16_tensors_load():
    model = nn.Linear(1, 1, bias=False)
    model.load_state_dict({"weight": torch.full((1, 1), 1.5, dtype=torch.bfloat16)})
    assert model.weight.item() == 1.5


def test_schedules_combine_and_respect_a_rate_set_by_hand():
    def rates(optimizer, space):
        schedules = [
            space.LinearLR(optimizer, 0.1),
            space.StepLR(optimizer, 2, 0.5),
            space.ExponentialLR(optimizer, 0.9),
            space.CosineAnnealingLR(optimizer, 6, 0.01),
        ]
        for step in range(15):
            yield optimizer.param_groups[0]["lr"]
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.3 if step == 3 else 1
            for schedule in schedules:
                schedule.step()

    ours = rates(optim.SGD([{"params": nn.Parameter([1.0])}], 1), optim)
    theirs = rates(torch.optim.SGD([torch.ones(1)], 1), torch.optim.lr_scheduler)
    assert list(ours) == pytest.approx(list(theirs), rel=1e-12)


def test_an_optimiser_of_ones_own_may_have_any_options():
    optimizer = optim.Optimizer([nn.Parameter([1.0])], lr=0.1, norm="l2", floor=-1, cap=None)
    assert optimizer.param_groups[0]["norm"] == "l2"
