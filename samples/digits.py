"""Trains a classifier on handwritten digits twice from one seed: eagerly, and with each step as one graph.

The two runs must end with the same weights, bit for bit.
"""

import argparse
import sys
import time

import numpy as np
from sklearn.datasets import load_digits
from tqdm import trange

import oarlock as paddle
from oarlock import nn

BATCH, TRAINING_SIZE = 32, 1440


def load():
    """The training set and the held-out set, each as images and labels."""
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    images, labels = paddle.to_tensor(images[order] / 16, "float32"), paddle.to_tensor(labels[order])
    return (images[:TRAINING_SIZE], labels[:TRAINING_SIZE]), (images[TRAINING_SIZE:], labels[TRAINING_SIZE:])


def train(images, labels, epochs, captured):
    paddle.seed(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    schedule = paddle.optimizer.lr.CosineAnnealingDecay(0.01, epochs)
    optimizer = paddle.optimizer.Adam(schedule, parameters=model.parameters())

    def step(x, y):
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    if captured:
        step = paddle.jit.to_static(step, full_graph=True)

    with trange(epochs, desc="captured" if captured else "   eager", unit="epoch") as progress:
        for _ in progress:
            for batch in paddle.randperm(len(labels)).reshape([-1, BATCH]):
                loss = step(images[batch], labels[batch])
            schedule.step()
            progress.set_postfix(loss=f"{float(loss):.4f}", refresh=False)
    return model


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=25)
    parser.add_argument("--min-accuracy", type=float, default=0.95, help="fail below this held-out accuracy")
    options = parser.parse_args(argv)

    training, (images, labels) = load()
    weights, accuracies = [], []
    for mode in ("eager", "captured"):
        start = time.perf_counter()
        model = train(*training, options.epochs, captured=mode == "captured")
        seconds = time.perf_counter() - start
        accuracies.append(float((model(images).argmax(axis=1) == labels).astype("float32").mean()))
        weights.append([parameter.numpy().tobytes() for parameter in model.parameters()])
        print(f"{mode:>8}: held-out accuracy {accuracies[-1]:.1%} in {seconds:.2f} s, compilation included")

    identical = weights[0] == weights[1]
    print(f"final weights identical: {'yes' if identical else 'NO'}")
    return 0 if identical and min(accuracies) >= options.min_accuracy else 1


if __name__ == "__main__":
    sys.exit(main())
