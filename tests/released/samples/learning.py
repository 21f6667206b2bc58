"""Samples of layers, optimisers, schedules and training runs."""

import importlib
from functools import partial

import cloudpickle
import numpy as np
from released.samples.arrays import use_tracked
from released.samples.sample import IMAGES, ROWS, WORDS, Sample, ramp

import arrayproto as ap
from arrayproto import nn, optim, training


def filled(model):
    state = model.state_dict()
    floats = {key: abs(ramp(*x.shape)) for key, x in state.items() if x.dtype.kind == "f"}
    model.load_state_dict(state | floats)
    return model


def use_model(model, *inputs):
    nn.manual_seed(0)
    result = model(*inputs)
    result = result[0] if isinstance(result, tuple) else result
    parameters = dict(model.named_parameters())
    if parameters and result.requires_grad:
        (result * result).sum().backward()
    gradients = {name: x.grad for name, x in parameters.items()}
    return [type(model).__name__, model.training, result, gradients, model.state_dict()]


def layer(build, *inputs, **options):
    return Sample(lambda: filled(build()), lambda model: use_model(model, *inputs), **options)


def perceptron():
    return filled(nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)))


class Scaled(nn.Module):
    def __init__(self):
        self.inner, self.gain = [nn.Linear(3, 2)], nn.Parameter(ramp(2))
        self.register_buffer("shift", ramp(2))

    def forward(self, x):
        return self.inner[0](x) * self.gain + self.shift


def stepped(optimizer):
    optimizer.zero_grad()
    parameters = optimizer.param_groups[0]["params"]
    sum((x**4).sum() for x in parameters).backward()
    optimizer.step()
    return optimizer


def use_optimizer(optimizer):
    return [type(optimizer), stepped(optimizer).param_groups[0]["params"], optimizer.state]


def optimizer(kind, **options):
    return Sample(lambda: stepped(kind([nn.Parameter(ramp(3))], 0.1, **options)), use_optimizer)


def schedule(kind, *options):
    def build():
        made = kind(optim.SGD([nn.Parameter(ramp(3))], 0.1), *options)
        made.step()
        return made

    def use(made):
        rates = [made.step() or made.get_last_lr() for _ in range(4)]
        return [type(made), rates, made.optimizer.param_groups[0]["lr"]]

    return Sample(build, use)


def slower(epoch):
    return 1 / (1 + epoch)


def dataset():
    return training.ArrayDataset(ap.wrap(ramp(7, 3), "cpu"), np.arange(7) % 2)


def loader():
    return training.DataLoader(dataset(), 2, shuffle=True, seed=3, drop_last=True)


def used_loader():
    list(made := loader())
    return made


def trainer(epochs=1):
    model = perceptron()
    adam = optim.Adam(model.parameters(), 0.05, eps=1e-3)
    made = training.Trainer(
        model,
        adam,
        nn.CrossEntropyLoss(),
        metrics=[training.accuracy],
        callbacks=[training.EarlyStopping("loss", 5, restore_best=True)],
        scheduler=optim.StepLR(adam, 1, 0.5),
        clip_norm=1.0,
        progress=False,
    )
    made.fit(loader(), epochs)
    return made


def use_trainer(made):
    return [made.fit(loader()), made.epoch, made.model.state_dict()]


def use_callback(callback):
    made = trainer(0)
    made.callbacks, made.optimizer.param_groups[0]["lr"], made.scheduler = [callback], 0.0, None
    made.fit([dataset()[:]], 4)
    return [type(callback), made.epoch, made.should_stop]


def use_torch_layer(module):
    tensor = importlib.import_module("torch").ones(3, requires_grad=True)
    (result := module(tensor)).sum().backward()
    return [result.tolist(), tensor.grad.tolist()]


def in_main(base):
    """Return a subclass that cloudpickle stores whole. It has no methods, and so no bytecode."""
    return type("Own", (base,), {"__module__": "__main__"})


ATTENTION = partial(nn.MultiHeadAttention, 4, 2, 0.25, batch_first=True)

LEARNING = {
    "Linear": layer(partial(nn.Linear, 3, 2), ROWS),
    "Conv2D": layer(partial(nn.Conv2D, 2, 2, 2, 2, 1, 2, 2), IMAGES),
    "MaxPool2D": layer(partial(nn.MaxPool2D, 2, 1, 1), IMAGES),
    "AvgPool2D": layer(partial(nn.AvgPool2D, 2, 1, 1), IMAGES),
    "BatchNorm": layer(partial(nn.BatchNorm, 2, 0.01, 0.3), IMAGES),
    "LayerNorm": layer(partial(nn.LayerNorm, 3, 0.01), ROWS),
    "Dropout": layer(partial(nn.Dropout, 0.25), IMAGES),
    "Embedding": layer(partial(nn.Embedding, 4, 2, 1), np.array([1, 3, 3])),
    "MultiHeadAttention": layer(ATTENTION, WORDS, WORDS, WORDS),
    "Flatten": layer(partial(nn.Flatten, 0, 2), IMAGES),
    "ReLU": layer(nn.ReLU, ROWS),
    "LeakyReLU": layer(partial(nn.LeakyReLU, 0.2), ROWS),
    "Sigmoid": layer(nn.Sigmoid, ROWS),
    "Tanh": layer(nn.Tanh, ROWS),
    "GELU": layer(partial(nn.GELU, "tanh"), ROWS),
    "Softmax": layer(partial(nn.Softmax, 0), ROWS),
    "MSELoss": layer(partial(nn.MSELoss, "sum"), ROWS, ROWS[::-1]),
    "CrossEntropyLoss": layer(
        partial(nn.CrossEntropyLoss, abs(ramp(3)), label_smoothing=0.1), ROWS, np.array([2, 0])
    ),
    "Sequential": layer(lambda: perceptron().eval(), ROWS),
    "Parameter": Sample(lambda: nn.Parameter(ramp(3)), use_tracked),
    "module-subclass": layer(Scaled, ROWS),
    "quantized-model": Sample(lambda: ap.quantize(perceptron()), lambda m: use_model(m, ROWS)),
    "quantized-aware": layer(lambda: ap.quantize(perceptron(), "int16", aware=True), ROWS),
    "quantized-attention": Sample(
        lambda: ap.quantize(filled(ATTENTION())), lambda m: use_model(m, WORDS, WORDS, WORDS)
    ),
    "cloudpickle-module": layer(
        lambda: in_main(nn.Sequential)(nn.Linear(3, 2)), ROWS, pickler=cloudpickle
    ),
    "cloudpickle-array": Sample(
        lambda: in_main(ap.JITEnabledArray)(ROWS),
        lambda x: [type(x).__name__, type(x).__bases__, np.asarray(x * 2)],
        pickler=cloudpickle,
    ),
    "SGD": optimizer(optim.SGD, momentum=0.9, weight_decay=0.1, nesterov=True),
    "Adam": optimizer(optim.Adam, betas=(0.8, 0.9), weight_decay=0.1),
    "AdamW": optimizer(optim.AdamW, weight_decay=0.1),
    "StepLR": schedule(optim.StepLR, 2, 0.5),
    "ExponentialLR": schedule(optim.ExponentialLR, 0.5),
    "LinearLR": schedule(optim.LinearLR, 0.5, 0.9, 3),
    "CosineAnnealingLR": schedule(optim.CosineAnnealingLR, 6, 0.01),
    "LambdaLR": schedule(optim.LambdaLR, slower),
    "ArrayDataset": Sample(dataset, lambda data: [len(data), data[2:4]]),
    "DataLoader": Sample(used_loader, lambda made: [list(made), made.state_dict()]),
    "Callback": Sample(training.Callback, use_callback),
    "EarlyStopping": Sample(partial(training.EarlyStopping, "loss", 2, "min", True), use_callback),
    "Trainer": Sample(trainer, use_trainer),
    "torch-layer": Sample(lambda: ap.torch_layer(np.cumsum), use_torch_layer),
}
