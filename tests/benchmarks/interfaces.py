"""Each function, the estimator and each command, on small, large, sparse and wide data.

python -m tests.benchmarks.interfaces [functions] [commands] [first] [--cpu]

A cell is one run if that takes over 0.2 s, and otherwise the best of three. A peer's time is in brackets.
Commands include the start of Python. `marginqp compare` is timed by tests.benchmarks.harness.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from matplotlib.figure import Figure
from sklearn.datasets import dump_svmlight_file, load_digits, load_svmlight_file
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC, LinearSVC

import marginqp as mq
from marginqp.formulations import dual, hinge, l1, logistic, soft_margin
from marginqp.sklearn import MarginClassifier
from tests.benchmarks.timing import seconds, table

SHAPES = [
    ("dense", 20, 20),
    ("dense", 2000, 20),
    ("dense", 200_000, 20),
    ("sparse", 2000, 500),
    ("sparse", 200_000, 500),
    ("dense", 200, 5000),
]


def clock():
    """Wall time, or with --cpu that of this process and its children."""
    return time.process_time() + sum(os.times()[2:4]) if "--cpu" in sys.argv else time.perf_counter()


def timed(work, runs=3):
    times = []
    while len(times) < runs and sum(times) < 0.2:
        began = clock()
        work()
        times.append(clock() - began)
    return seconds(min(times))


class Case:
    """Heavy-tailed dense features, or ten of very uneven frequency in a row, with a noisy linear label."""

    def __init__(self, kind, n, d, folder):
        random = np.random.default_rng(5)
        self.name, self.n, self.sparse = f"{kind} {n:,} x {d:,}", n, kind == "sparse"
        if self.sparse:
            places = (
                np.arange(10 * n, dtype=np.int32) // 10,
                (d * random.random(10 * n) ** 2).astype(np.int32),
            )
            self.X = sp.csr_array((random.random(10 * n), places), shape=(n, d))
        else:
            self.X = random.standard_t(5, (n, d))
        score = self.X @ random.standard_normal(d)
        score = score / score.std() + 0.4 * random.standard_normal(n)
        self.y = np.where(score > np.median(score), 1, -1)
        self.data = mq.Dataset(self.X, self.y)
        self.stem = str(folder / f"{kind}-{n}-{d}")

    @cached_property
    def file(self):
        name = self.stem + (".svm" if self.sparse else ".csv")
        if self.sparse:
            dump_svmlight_file(self.X, self.y, name, zero_based=False)
        else:
            np.savetxt(name, np.c_[self.X, self.y], "%.6g", ",")
        return name

    @cached_property
    def solution(self):
        return certified(soft_margin(), self.data)


def certified(formulation, data):
    solution = mq.solve(formulation, data)
    assert solution.status == "optimal", solution.message
    return solution


def drawn(plot, result):
    plot(result, ax=Figure().subplots()).figure.savefig(io.BytesIO(), format="png")


def functions(case):
    """name -> (ours, a peer or None), for the work that suits this case."""
    X, y, data, solution, file = case.X, case.y, case.data, case.solution, case.file
    saved = case.stem + ".json"
    slow_peer = case.n > 2000 and not case.sparse  # tests.benchmarks times LinearSVC on such data
    work = {
        "`Dataset`": (lambda: mq.Dataset(X, y), None),
        "`read` (pandas, scikit-learn)": (
            lambda: mq.read(file),
            lambda: load_svmlight_file(file) if case.sparse else pd.read_csv(file, header=None),
        ),
        "`standardized`": (data.standardized, None),
        "`solve`, soft margin": (lambda: certified(soft_margin(), data), None),
        "`solve`, logistic": (lambda: certified(logistic(), data), None),
        "`MarginClassifier.fit`, linear (LinearSVC)": (
            lambda: MarginClassifier(kernel="linear").fit(X, y),
            None if slow_peer else lambda: LinearSVC(loss="hinge").fit(X, y),
        ),
        "`audit`, given w and b": (lambda: mq.audit(soft_margin(), data, w=solution.w, b=solution.b), None),
        "`audit`, given alpha": (lambda: mq.audit(soft_margin(), data, alpha=solution.alpha), None),
        "a solution as JSON": (lambda: json.dumps(solution.to_dict()), None),
        "`save` and `load`": (lambda: (mq.save(solution, saved), mq.load(saved)), None),
        "`predict`, from a file": (lambda: mq.predict(solution, file), None),
        "`plots.boundary`, to PNG": (lambda: drawn(mq.plots.boundary, solution), None),
        "`prove`": (lambda: mq.prove(solution), None),
    }
    if case.n <= 2000:
        work |= {
            "`solve`, L1": (lambda: certified(l1(), data), None),
            "`MarginClassifier.fit`, RBF (SVC)": (
                lambda: MarginClassifier().fit(X, y),
                lambda: SVC().fit(X, y),
            ),
            "`path`, 5 values of C": (lambda: mq.path(soft_margin, data, np.logspace(-2, 2, 5), cv=0), None),
        }
    if case.n <= 2000 and data.d <= 20:
        problem = soft_margin().problem(data)
        work |= {
            "`crosscheck`": (lambda: mq.crosscheck([soft_margin(), hinge(), dual()], data), None),
            "`InteriorPoint` (Clarabel)": (
                lambda: problem.solve(solver=mq.InteriorPoint()),
                lambda: problem.solve(solver="CLARABEL"),
            ),
            "`kkt`": (lambda: mq.kkt(problem), None),
            "`dualize`": (lambda: mq.dualize(problem), None),
        }
    if case.n <= 20:
        work["`worked`"] = (lambda: str(mq.worked(solution)), None)
    return work


def cell(ours, peer):
    return timed(ours) + (f" ({timed(peer)})" if peer else "")


def time_functions(cases, folder):
    for kind in ("dense", "sparse"):  # loads each route's compiled code
        for ours, _ in functions(Case(kind, 1000, 21 if kind == "dense" else 200, folder)).values():
            ours()
    columns = [{name: cell(*pair) for name, pair in functions(case).items()} for case in cases]
    rows = ([name, *(column.get(name, "") for column in columns)] for name in columns[0])
    table(["function (peer)", *(case.name for case in cases)], rows)
    digits = load_digits(return_X_y=True)
    fits = (
        [kernel, cell(lambda: ours.fit(*digits), lambda: peer.fit(*digits))]  # noqa: B023
        for kernel in ("linear", "rbf")
        for ours, peer in [(MarginClassifier(kernel=kernel), SVC(kernel=kernel))]
    )
    table(["kernel", "`MarginClassifier.fit` on the ten digits (SVC)"], fits)


def python(*words, **environment):
    command = [sys.executable, *map(str, words)]
    options = {"check": True, "capture_output": True, "timeout": 300, "env": os.environ | environment}
    return timed(lambda: subprocess.run(command, **options), runs=1)


def time_commands(cases, folder):
    small, medium, large = cases[:3]
    saved, proof = folder / "saved.json", folder / "proof.json"
    commands = [
        ("--help", None),
        ("check", None),
        ("claims", None),
        ("verify soft_margin dual", None),
        ("solve FILE --save-proof PROOF", small),
        ("recheck PROOF FILE", small),
        ("solve FILE --plot PICTURE", medium),
        ("path FILE", medium),
        ("solve FILE --json --save SOLUTION", large),
        ("predict SOLUTION FILE", large),
        ("audit SOLUTION FILE", large),
    ]

    def rows():
        yield "`import marginqp`", "", python("-c", "import marginqp")
        yield "`import marginqp.formulations`", "", python("-c", "import marginqp.formulations")
        for command, case in commands:
            files = {
                "FILE": case and case.file,
                "PROOF": proof,
                "SOLUTION": saved,
                "PICTURE": folder / "a.png",
            }
            words = (files.get(word, word) for word in command.split())
            yield f"`marginqp {command}`", case.name if case else "", python("-m", "marginqp", *words)

    table(["command", "data", "time"], rows())


def time_first_runs(cases, folder):
    """Each starts from an empty cache of compiled code."""

    def rows():
        for number, options in enumerate(("", "--kernel rbf", "-f l1")):
            words = "-m", "marginqp", "solve", cases[1].file, *options.split()
            took = python(*words, NUMBA_CACHE_DIR=str(folder / f"cache-{number}"))
            yield f"`{f'marginqp solve FILE {options}'.strip()}`", took

    table([f"on {cases[1].name}", "first run after install"], rows())


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)  # LinearSVC at its defaults stops early
    parts = {"functions": time_functions, "commands": time_commands, "first": time_first_runs}
    with tempfile.TemporaryDirectory() as name:
        cases = [Case(*shape, Path(name)) for shape in SHAPES]
        for part in [word for word in sys.argv if word in parts] or parts:
            parts[part](cases, Path(name))


if __name__ == "__main__":
    main()
