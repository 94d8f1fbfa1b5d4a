"""Trains a small convolutional net with batch normalisation on handwritten digits, each step as one graph."""

import argparse
import sys

import numpy as np
from sklearn.datasets import load_digits
from tqdm import trange

import oarlock as paddle
from oarlock import nn

BATCH, TRAINING_SIZE = 32, 1440


def block(inputs, outputs):
    convolution = nn.Conv2D(inputs, outputs, 3, padding=1, bias_attr=False)
    return nn.Sequential(convolution, nn.BatchNorm2D(outputs), nn.ReLU(), nn.MaxPool2D(2))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--min-accuracy", type=float, default=0.95, help="fail below this held-out accuracy")
    parser.add_argument("--eager", action="store_true", help="train without to_static")
    options = parser.parse_args(argv)

    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    images = paddle.to_tensor(images[order].reshape(-1, 1, 8, 8) / 16, "float32")
    labels = paddle.to_tensor(labels[order])

    paddle.seed(0)
    model = nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Dropout(0.1), nn.Linear(128, 10))
    schedule = paddle.optimizer.lr.CosineAnnealingDecay(0.05, options.epochs)
    optimizer = paddle.optimizer.Momentum(schedule, parameters=model.parameters(), weight_decay=1e-4)

    def step(x, y):
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()

    if not options.eager:
        step = paddle.jit.to_static(step, full_graph=True)

    for _ in trange(options.epochs, unit="epoch"):
        for batch in paddle.randperm(TRAINING_SIZE).reshape([-1, BATCH]):
            step(images[batch], labels[batch])
        schedule.step()

    model.eval()
    guesses = model(images[TRAINING_SIZE:]).argmax(axis=1)
    accuracy = float((guesses == labels[TRAINING_SIZE:]).astype("float32").mean())
    print(f"held-out accuracy {accuracy:.1%}")
    return 0 if accuracy >= options.min_accuracy else 1


if __name__ == "__main__":
    sys.exit(main())
