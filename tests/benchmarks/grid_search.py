"""A grid search on magic04 with MarginClassifier and with SVC, each at its defaults.

python -m tests.benchmarks.grid_search [--rows N] [--jobs N] [--repeats N] [--only NAME]
"""

import argparse
import statistics
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from marginqp.sklearn import MarginClassifier
from tests.support.cases import data_file

GRID = {"model__C": [1, 10, 100], "model__gamma": [0.03, 0.1, 0.3]}
MODELS = {"ours": MarginClassifier(), "svc": SVC(), "svc-2000MB": SVC(cache_size=2000)}


def scores(pipeline, X, y):
    return {"accuracy": pipeline.score(X, y), "status": pipeline[-1].fit_status_}


def search(model, X, y, jobs):
    pipeline = Pipeline([("scale", StandardScaler()), ("model", model)])
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    grid = GridSearchCV(
        pipeline, GRID, scoring=scores, refit="accuracy", cv=folds, n_jobs=jobs, error_score="raise"
    )
    began = time.perf_counter()
    grid.fit(X, y)
    return time.perf_counter() - began, grid


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="a random subset; all 19,020 by default")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--only", choices=MODELS, action="append")
    options = parser.parse_args()
    warnings.simplefilter("always", ConvergenceWarning)

    table = pd.read_csv(data_file("magic04.data"), header=None)
    table = table.iloc[np.random.default_rng(0).permutation(len(table))[: options.rows]]
    X, y = table.iloc[:, :-1].to_numpy(), table.iloc[:, -1].to_numpy()
    names = options.only or list(MODELS)
    for name in names:  # imports, compiled code and worker processes
        search(MODELS[name], X[:900], y[:900], options.jobs)
    runs = [
        {name: search(MODELS[name], X, y, options.jobs) for name in names} for _ in range(options.repeats)
    ]

    seconds = {name: statistics.median(run[name][0] for run in runs) for name in names}
    print(f"{len(y):,} rows, 9 settings, 3 folds and a refit, n_jobs={options.jobs}")
    for name, (_, grid) in runs[-1].items():
        unfinished = round(3 * grid.cv_results_["mean_test_status"].sum())
        best = f"accuracy {grid.best_score_:.5f} at {grid.best_params_}"
        print(f"{name:11} {seconds[name]:8.2f} s  {best}; fits not certified or converged: {unfinished}")
    if "ours" in seconds and len(seconds) > 1:
        fastest = min(value for name, value in seconds.items() if name != "ours")
        print(f"{fastest / seconds['ours']:.2f}x the faster SVC")


if __name__ == "__main__":
    main()
