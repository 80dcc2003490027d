"""The training steps that a pruned study needs to reach a full grid's best accuracy, on digits.

    python benchmarks/pruning.py [--seeds 5]

Every search draws from the same 60 configs, and for one seed a config always trains the same way,
so the grid's best can be reached. Jobs run one at a time. Steps are counted from the jobs' reports,
so those that a pruned job makes before it hears of it count too.
"""

import argparse
import collections
import functools
import itertools
import math
import os
import statistics
import tempfile

import optuna
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from jupyter_gpujobs import grid, launch, launch_study, report

AXES = {
    "lr": [1e-4, 1e-3, 3e-3, 1e-2, 1e-1],
    "width": [8, 16, 64, 128],
    "alpha": [1e-4, 1e-2, 1.0],
}
EPOCHS, BATCH = 30, 32
MOST_TRIALS = 120
NEAR = 0.005  # two of the 540 held-out images are within this
ONE_THREAD = {"env": {"OMP_NUM_THREADS": 1}}

images, labels = load_digits(return_X_y=True)
X, X_held, y, y_held = train_test_split(images / 16, labels, test_size=0.3, random_state=0)
STEPS_PER_EPOCH = math.ceil(len(X) / BATCH)


def train(lr, width, alpha, run):
    model = MLPClassifier(
        (width,), learning_rate_init=lr, alpha=alpha, batch_size=BATCH, random_state=run
    )
    for _ in range(EPOCHS):
        model.partial_fit(X, y, classes=range(10))
        accuracy = model.score(X_held, y_held)
        report(accuracy=accuracy)
    return accuracy


def run_study(function, target, seed):
    """Each trial's epochs and final accuracy (0 if it was pruned), until one reaches `target`."""
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=optuna.pruners.MedianPruner(),
    )

    def space(trial):  # by position, so that the sampler knows which values are neighbours
        return {
            name: axis[trial.suggest_int(name, 0, len(axis) - 1)] for name, axis in AXES.items()
        }

    sweep = launch_study(
        function, study, space, MOST_TRIALS, metric="accuracy", wait=False, **ONE_THREAD
    )
    reached = (
        job for job in sweep.as_completed() if job.status == "done" and job.result() >= target
    )
    winner = next(reached, None)
    sweep.cancel()
    epochs = collections.Counter(sweep.wait().history().job)
    jobs = sweep[: winner.index + 1] if winner else sweep
    return [(epochs[job.index], job.result() if job.status == "done" else 0) for job in jobs]


def steps_to(target, trials):
    """Up to the end of the first trial that finished that well; infinite if none did."""
    spent = itertools.accumulate(epochs * STEPS_PER_EPOCH for epochs, _ in trials)
    return next(
        (n for n, (_, final) in zip(spent, trials, strict=True) if final >= target), math.inf
    )


def shuffled_grid_steps(target, accuracies):
    """The mean over all orders, for a grid that is stopped by somebody who knows the target."""
    good = sum(accuracy >= target for accuracy in accuracies)
    return (len(accuracies) + 1) / (good + 1) * EPOCHS * STEPS_PER_EPOCH


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    titles = ["Seed", "Grid's best", "Study's best", "Full grid"]
    titles += [
        f"{who} to {goal}" for goal in ("best", "near") for who in ("Study", "Shuffled grid")
    ]
    print(f"| {' | '.join(titles)} |\n|{'---|' * len(titles)}")
    rows = []
    for seed in seeds:
        function = functools.partial(train, run=seed)
        sweep = launch(function, grid(**AXES), **ONE_THREAD)
        accuracies = sweep.results()
        best, row = max(accuracies), [len(sweep.history()) * STEPS_PER_EPOCH]
        trials = run_study(function, best, seed)
        for target in (best, best - NEAR):
            row += [steps_to(target, trials), shuffled_grid_steps(target, accuracies)]
        rows.append(row)
        found = max(final for _, final in trials)
        print(f"| {seed} | {best:.2%} | {found:.2%} | {cells(row)} |", flush=True)
    print(f"| Median | | | {cells(map(statistics.median, zip(*rows, strict=True)))} |")


def cells(steps):
    return " | ".join("not reached" if each == math.inf else f"{each:,.0f}" for each in steps)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as store:
        os.environ |= {"GPUJOBS_DIR": store, "CUDA_VISIBLE_DEVICES": ""}  # one slot, on the CPU
        main()
