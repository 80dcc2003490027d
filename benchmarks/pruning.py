"""How much of a full grid's training it takes to end with its best setting, on three small tasks.

    python benchmarks/pruning.py [--runs 10] [TASK ...]

Each run has a seed of its own, for training and for the order of the jobs. Every setting is trained
once, which gives the curves. The sweeps are real, but their jobs print those curves again,
with a pause for each epoch, so that what a job does before it hears of a stop counts too.
"""

import argparse
import functools
import math
import os
import statistics
import tempfile
import time

import optuna
import small_tasks
from small_tasks import EPOCHS, GRIDS

from jupyter_gpujobs import grid, launch

PAUSE = 0.05  # seconds
FIRST_SEED = 100  # the defaults of stop_early were chosen on seeds 0 to 4
GRACE = 5  # epochs; the longest warm-up is 8


def printing(curves):
    def job(**setting):
        for epoch, loss in enumerate(curves[key(setting)]):
            time.sleep(PAUSE)
            print(f"Epoch {epoch + 1}, val_loss: {loss:.6e}")

    return job


def key(setting):
    return tuple(sorted(setting.items()))


def stop_early(task, curves, seed, **more):
    configs = grid(**GRIDS[task])
    more |= {"minimize": "val_loss", "stop_early": True, "base_seed": seed}
    sweep = launch(printing(curves), configs, **more).wait()
    return len(sweep.history()), key(sweep.best().config)


def optunas_defaults(task, curves, seed):
    """Its default sampler and pruner, until it has had as many trials as the grid has settings.

    Replayed in this process, so that it loses no epoch to a delay.
    """
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))

    def objective(trial):
        setting = {k: trial.suggest_categorical(k, axis) for k, axis in GRIDS[task].items()}
        for epoch, loss in enumerate(curves[key(setting)]):
            trial.report(loss, epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
        return loss

    study.optimize(objective, n_trials=len(curves))
    return sum(len(trial.intermediate_values) for trial in study.trials), key(study.best_params)


def within_noise(runs):
    """The settings whose mean final loss is within two deviations of the best mean.

    The deviation is that between seeds, pooled over the five best settings.
    """
    finals = {each: [curves[each][-1] for curves in runs] for each in runs[0]}
    means = {k: statistics.fmean(v) for k, v in finals.items() if all(map(math.isfinite, v))}
    best = sorted(means, key=means.get)[:5]
    noise = math.sqrt(statistics.fmean(statistics.variance(finals[each]) for each in best))
    return {each for each, mean in means.items() if mean <= means[best[0]] + 2 * noise}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("tasks", nargs="*", default=list(GRIDS))
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print("| Task | Method | Epochs, of the grid's | Most | Within noise |\n|---|---|---|---|---|")
    for task in arguments.tasks:
        settings, runs = grid(**GRIDS[task]), []
        for seed in range(FIRST_SEED, FIRST_SEED + arguments.runs):
            runs.append({key(each): small_tasks.curve(task, seed, **each) for each in settings})
        good = within_noise(runs)
        methods = {"`stop_early`": stop_early, "Optuna's defaults": optunas_defaults}
        if task == "warm-up":
            methods[f"`stop_early`, `grace={GRACE}`"] = functools.partial(stop_early, grace=GRACE)
        for name, method in methods.items():
            found = [method(task, curves, seed) for seed, curves in enumerate(runs)]
            shares = [epochs / EPOCHS / len(settings) for epochs, _ in found]
            hits = sum(winner in good for _, winner in found)
            figures = f"{statistics.fmean(shares):.0%} | {max(shares):.0%} | {hits} of {len(runs)}"
            print(f"| {task} ({len(good)} good) | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as store:
        os.environ |= {"GPUJOBS_DIR": store, "CUDA_VISIBLE_DEVICES": ""}  # one slot, on the CPU
        main()
