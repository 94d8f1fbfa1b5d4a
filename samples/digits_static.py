"""Trains a digit classifier twice from one seed: eagerly, and as a static program that an executor runs.

Every loss must be the same in the two runs, bit for bit.
"""

import argparse
import sys
import time

import numpy as np
from sklearn.datasets import load_digits

import oarlock as paddle
from oarlock import nn, static

BATCH, TRAINING_SIZE = 64, 1440  # the last batch of an epoch is smaller


def load():
    """The training batches, and the held-out images and labels."""
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    images, labels = (images[order] / 16).astype("float32"), labels[order]
    cuts = [slice(at, min(at + BATCH, TRAINING_SIZE)) for at in range(0, TRAINING_SIZE, BATCH)]
    return [(images[cut], labels[cut]) for cut in cuts], images[TRAINING_SIZE:], labels[TRAINING_SIZE:]


def build(epochs):
    paddle.seed(0)
    model = nn.Sequential(
        nn.Linear(64, 128), nn.BatchNorm1D(128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10)
    )
    schedule = paddle.optimizer.lr.CosineAnnealingDecay(0.01, epochs)
    clip = nn.ClipGradByGlobalNorm(1.0)
    return model, schedule, paddle.optimizer.Adam(schedule, parameters=model.parameters(), grad_clip=clip)


def train_eagerly(batches, held_out, epochs):
    model, schedule, optimizer = build(epochs)
    losses = []
    for _ in range(epochs):
        for images, labels in batches:
            loss = nn.functional.cross_entropy(model(paddle.to_tensor(images)), paddle.to_tensor(labels))
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            losses.append(loss.numpy())
        schedule.step()
    return losses, model.eval()(paddle.to_tensor(held_out)).numpy()


def train_statically(batches, held_out, epochs):
    main, startup = static.Program(), static.Program()
    paddle.enable_static()
    with static.program_guard(main, startup):
        model, schedule, optimizer = build(epochs)
        scores = model(static.data("images", [None, 64], "float32"))
        loss = nn.functional.cross_entropy(scores, static.data("labels", [None], "int64"))
        test = main.clone(for_test=True)
        optimizer.minimize(loss)
    paddle.disable_static()

    executor, losses = static.Executor(), []
    executor.run(startup)
    for _ in range(epochs):
        for images, labels in batches:
            losses += executor.run(main, {"images": images, "labels": labels}, [loss])
        schedule.step()
    return losses, executor.run(test, {"images": held_out}, [scores])[0]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=25)
    parser.add_argument("--min-accuracy", type=float, default=0.95, help="fail below this held-out accuracy")
    options = parser.parse_args(argv)

    batches, images, labels = load()
    histories, accuracies = [], []
    for mode, train in (("eager", train_eagerly), ("static", train_statically)):
        start = time.perf_counter()
        losses, scores = train(batches, images, options.epochs)
        seconds = time.perf_counter() - start
        histories.append(np.array(losses).tobytes() + scores.tobytes())
        accuracies.append((scores.argmax(axis=1) == labels).mean())
        print(
            f"{mode:>6}: last loss {losses[-1]:.6f}, held-out accuracy {accuracies[-1]:.1%} in {seconds:.2f} s"
        )

    identical = histories[0] == histories[1]
    print(f"all {len(losses)} losses and the held-out scores identical: {'yes' if identical else 'NO'}")
    return 0 if identical and min(accuracies) >= options.min_accuracy else 1


if __name__ == "__main__":
    sys.exit(main())
