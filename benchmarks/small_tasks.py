"""Three small training tasks for pruning.py, each with a grid of 54 settings."""

import functools
import math

import numpy
from sklearn import datasets

EPOCHS, BATCH = 30, 64
WIDTH = [8, 32, 128]
GRIDS = {
    "digits": {
        "lr": [1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 1e-1],
        "width": WIDTH,
        "decay": [0, 1e-3, 1e-1],
    },
    "regression": {
        "lr": [1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 1e-1],
        "width": WIDTH,
        "decay": [0, 1e-3, 1e-1],
    },
    # SGD with a cosine schedule. The highest rates win, and survive only after a warm-up.
    "warm-up": {
        "lr": [3e-3, 1e-2, 3e-2, 0.1, 0.2, 0.4],
        "width": WIDTH,
        "warm_up": [0, 3, 8],
    },
}


@functools.cache
def _data(task):
    if task == "digits":
        x, labels = datasets.load_digits(return_X_y=True)
        order = numpy.random.default_rng(0).permutation(len(x))
        return x[order] / 16, numpy.eye(10)[labels[order]]
    if task == "regression":
        x, y = datasets.make_friedman1(1800, noise=0.5, random_state=0)
    else:
        x, y = datasets.make_friedman3(1800, noise=0.02, random_state=0)
    return (x - x.mean(0)) / x.std(0), ((y - y.mean()) / y.std())[:, None]


def curve(task, seed, lr, width, decay=0.0, warm_up=None):
    """The held-out loss of a one-layer MLP after each epoch."""
    (x, y), random = _data(task), numpy.random.default_rng(seed)
    shapes = [(x.shape[1], width), (1, width), (width, y.shape[1]), (1, y.shape[1])]
    weights = [random.normal(0, (rows > 1) / math.sqrt(rows), (rows, n)) for rows, n in shapes]
    first, second = ([numpy.zeros(shape) for shape in shapes] for _ in range(2))

    def forward(inputs):
        hidden = numpy.maximum(inputs @ weights[0] + weights[1], 0)
        out = hidden @ weights[2] + weights[3]
        if task == "digits":
            out = numpy.exp(out - out.max(1, keepdims=True))
            out /= out.sum(1, keepdims=True)
        return hidden, out

    losses, step = [], 0
    with numpy.errstate(all="ignore"):
        for _ in range(EPOCHS):
            for rows in random.permutation(1280).reshape(-1, BATCH):
                hidden, out = forward(x[rows])
                error = (out - y[rows]) / BATCH
                back = (error @ weights[2].T) * (hidden > 0)
                gradients = x[rows].T @ back, back.sum(0), hidden.T @ error, error.sum(0)
                step += 1
                for w, m, v, gradient in zip(weights, first, second, gradients, strict=True):
                    if warm_up is None:  # AdamW
                        m += 0.1 * (gradient - m)
                        v += 0.001 * (gradient**2 - v)
                        scale = numpy.sqrt(v / (1 - 0.999**step)) + 1e-8
                        w -= lr * (m / (1 - 0.9**step) / scale + decay * w)
                    else:
                        m += gradient - 0.1 * m
                        w -= lr * _schedule(step * BATCH / 1280, warm_up) * m
            out, truth = forward(x[1280:])[1], y[1280:]
            wrong = (
                -numpy.log((out * truth).sum(1) + 1e-12) if task == "digits" else (out - truth) ** 2
            )
            losses.append(float(wrong.mean()))
    return losses


def _schedule(epoch, warm_up):
    if epoch < warm_up:
        return epoch / warm_up
    return (1 + math.cos(math.pi * (epoch - warm_up) / (EPOCHS - warm_up))) / 2
