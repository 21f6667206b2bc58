"""Train a small convolutional network on scikit-learn's digits, and plot its curves."""

import argparse

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import arrayproto as ap
from arrayproto import nn, optim
from arrayproto.training import ArrayDataset, DataLoader, Trainer, accuracy


def network():
    """Return a classifier of images of 8 by 8."""
    return nn.Sequential(
        *(nn.Conv2D(1, 16, 3, padding=1), nn.BatchNorm(16), nn.ReLU()),
        *(nn.Conv2D(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2D(2)),
        *(nn.Flatten(), nn.Dropout(0.25), nn.Linear(32 * 4 * 4, 10)),
    )


def plot(history, path):
    """Draw the loss and the accuracy of each epoch."""
    figure = Figure((9, 3.5), layout="constrained")
    epochs = np.arange(len(history["loss"])) + 1
    for axes, name in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        axes.plot(epochs, history[name], label="training")
        axes.plot(epochs, history[f"val_{name}"], label="held out")
        axes.set(xlabel="epoch", ylabel=name)
        axes.legend()
    figure.savefig(path)


def main():
    """Train on three quarters of the images, and report on the others."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    epochs, digits = parser.parse_args().epochs, load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    x, held_x, y, held_y = train_test_split(images, digits.target, random_state=0)

    nn.manual_seed(0)
    model = network()
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    schedule = optim.CosineAnnealingLR(optimizer, epochs)
    trainer = Trainer(
        model, optimizer, nn.CrossEntropyLoss(), metrics=[accuracy], scheduler=schedule
    )
    loader = DataLoader(ArrayDataset(x, y), batch_size=64, shuffle=True, seed=0)
    plot(trainer.fit(loader, epochs, val_loader=[(held_x, held_y)]), "digits.png")

    print("The curves are in digits.png.")
    for name, each in {"float32": model.eval(), "int8": ap.quantize(model)}.items():
        weights = sum(x.nbytes for x in each.state_dict().values() if x.ndim > 1)
        print(f"{name}: {accuracy(each(held_x), held_y):.2%} held out, {weights} bytes of weights")


if __name__ == "__main__":
    main()
