"""Us beside the peers: python -m tests.benchmarks [section ...]"""

import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC, LinearSVC

import marginqp as mq
from marginqp.formulations import dual, hinge, logistic, soft_margin, squared_hinge
from tests.benchmarks import peers, workloads
from tests.benchmarks.timing import race, seconds, table, timed
from tests.benchmarks.workloads import load
from tests.support.generators import dense


def certified(formulation, X, y):
    solution = mq.solve(formulation, mq.Dataset(X, y))
    assert solution.status == "optimal", solution.message
    return solution


def true_gap(result, ours):
    """The peer's primal objective above the certified optimum, relative to it."""
    if result is ours:
        return ours.certificate.gap
    answer = {"w": result[0], "b": result[1]} if isinstance(result, tuple) else None
    if answer is None:
        alpha = np.zeros(ours.data.n)
        alpha[result.support_] = np.abs(sp.csr_array(result.dual_coef_).toarray()).ravel()
        answer = {"alpha": alpha, "b": result.intercept_}
    upper = mq.audit(ours.formulation, ours.data, **{"alpha": ours.alpha} | answer).upper
    return upper / ours.certificate.lower - 1


def against(cases, names, groups, **method):
    """A row for each (label, formulation, X, y, peers), with a ratio to each group's fastest peer."""
    ratios = {group: [] for group in groups}

    def rows():
        for label, formulation, X, y, rivals in cases:
            results = race({"marginqp": {"": partial(certified, formulation, X, y)}} | rivals, **method)
            ours, solution, _ = results["marginqp"]
            cells = {n: f"{seconds(t)} ({true_gap(r, solution):.0e})" for n, (t, r, _) in results.items()}
            row = [label, *(cells.get(name, "not run") for name in ("marginqp", *names))]
            for group in groups:
                times = [results[name][0] for name in group if name in results]
                ratios[group] += [min(times) / ours] if times else []
                row.append(f"{ratios[group][-1]:.1f}x" if times else "")
            yield row
        means = (f"**{statistics.geometric_mean(values):.1f}x**" for values in ratios.values())
        yield ["geometric mean", *[""] * (len(names) + 1), *means]

    table(["data", "marginqp", *names, *("vs " + ", ".join(group) for group in groups)], rows())


def linear_race(sets):
    cases = ((label, soft_margin(C=C), X, y, peers.linear_peers(X, y, C)) for label, X, y, C in sets)
    against(
        cases, ("Clarabel", "PIQP", "LinearSVC", "ReHLine"), [("Clarabel", "PIQP"), ("LinearSVC", "ReHLine")]
    )


def rbf_race(sets):
    cases = (
        (
            f"{label}, C = {C:g}, gamma = {gamma:.3g}",
            dual(C=C, kernel=mq.RBF(gamma)),
            X,
            y,
            peers.rbf_peers(X, y, C, gamma),
        )
        for label, X, y, C, gamma in sets
    )
    against(cases, ("LIBSVM", "oneDAL"), [("LIBSVM", "oneDAL")])


def linear():
    linear_race((name, *load(name), 1) for name in workloads.LINEAR)


def rbf():
    rbf_race((name, *load(name), *settings) for name, settings in workloads.RBF.items())


def wide():
    def svc(X, y):
        return {
            "SVC": {name: partial(SVC(kernel="linear").fit, M, y) for name, M in peers.layouts(X).items()}
        }

    sets = [(name, *load(name)) for name in workloads.WIDE] + [("dense 20 x 2", *dense(20, 2))]
    # After a pause the caches are cold, which shows in solves of a millisecond.
    for pause in (0.15, 0.0):
        cases = ((f"{name}, pause {pause:g} s", soft_margin(C=1), X, y, svc(X, y)) for name, X, y in sets)
        against(cases, ("SVC",), [("SVC",)], pause=pause, repeats=15)


def unseen():
    """Data that the solvers were not tuned on."""
    sets = workloads.unseen()
    linear_race((name, X, y, 1) for name, (X, y) in sets.items())
    rbf_race((name, X, y, 10, 1 / X.shape[1]) for name, (X, y) in sets.items())


def large():
    """The same, with more rows."""
    sets = workloads.large()
    linear_race((name, X, y, 1) for name, (X, y) in sets.items())
    rbf_race((name, X, y, 10, 1 / X.shape[1]) for name, (X, y) in sets.items())


def hard():
    """Kernel solves with many features, and with many rows inside the box."""
    sets = {"5,000 images of 784 pixels": workloads.images(), "20,000 x 16 in clusters": workloads.clusters()}
    rbf_race((name, X, y, 10, 1 / (X.shape[1] * X.var())) for name, (X, y) in sets.items())


def text():
    rivals = {
        hinge: partial(LinearSVC, loss="hinge"),
        squared_hinge: LinearSVC,
        logistic: partial(LogisticRegression, solver="liblinear"),
    }

    def rows():
        ratios = {family: [] for family in rivals}
        for name, (X, y) in workloads.texts().items():
            row = [name]
            for family, peer in rivals.items():
                fits = {"marginqp": partial(certified, family, X, y), "peer": partial(peer().fit, X, y)}
                ours, theirs = (time for time, *_ in race({n: {"": fit} for n, fit in fits.items()}).values())
                ratios[family].append(theirs / ours)
                row.append(f"{seconds(ours)}, {theirs / ours:.1f}x")
            yield row
        yield "geometric mean", *(f"**{statistics.geometric_mean(each):.1f}x**" for each in ratios.values())

    table(["data", *(family.name for family in rivals)], rows())


def cliffs():
    raw, scaled = load("spambase.data", raw=True), load("spambase.data")
    linear_race(("spambase unscaled, C = " + f"{C:g}", *raw, C) for C in (1e-4, 1, 1e4))
    settings = [(1e-4, 1 / 57), (1e4, 1 / 57), (1, 1e-7), (1e4, 1e-5), (1, 20), (100, 0.5)]
    rbf_race([*(("spambase", *scaled, *pair) for pair in settings), ("spambase unscaled", *raw, 1, 1 / 57)])


def path():
    grid = np.geomspace(1e-2, 1e2, 20)

    def ours(formulation, X, y):
        assert mq.path(formulation, mq.Dataset(X, y), C=grid).passed

    def rows():
        X, y = load("magic04.data")
        fits = {
            cache: partial(peers.kernel_svc, peers.one_dal(), X, y, gamma=0.1, cache=cache)
            for cache in (200, 2000)
        }
        yield row("magic04, RBF", partial(ours, dual(kernel=mq.RBF(0.1)), X, y), "oneDAL", fits)
        X, y = load("a9a")
        fits = {"sparse": partial(peers.linear_svc, X, y)}
        yield row("a9a, linear", partial(ours, soft_margin, X, y), "LinearSVC", fits)

    def row(label, own, peer, fits):
        sweeps = {name: lambda fit=fit: [fit(C=C) for C in grid] for name, fit in fits.items()}
        results = race({"marginqp": {"": own}, peer: sweeps}, repeats=2)
        mine, theirs = results["marginqp"][0], results[peer][0]
        return label, seconds(mine), f"{peer} {seconds(theirs)}", f"{theirs / mine:.1f}x"

    table(["20 values of C, 0.01 to 100", "marginqp", "fastest peer", "ratio"], rows())


def predict():
    (X, y), (test, _) = load("a9a"), load("a9a.t")
    test.resize(test.shape[0], X.shape[1])
    solution = certified(dual(C=1, kernel=mq.RBF(0.05)), X, y)
    models = {
        name: peers.kernel_svc(peers.one_dal(), M, y, 1, 0.05, 2000) for name, M in peers.layouts(X).items()
    }
    theirs = {name: partial(models[name].predict, M) for name, M in peers.layouts(test).items()}
    results = race({"marginqp": {"": partial(solution.predict, test)}, "oneDAL": theirs})
    table(["prediction", *results], [["a9a.t", *(seconds(result[0]) for result in results.values())]])


_SCALE = """
import re, sys, time, marginqp as mq
from marginqp.formulations import dual
from tests.support.generators import dense
n, d, kernel = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
mq.solve(dual(kernel=kernel), mq.Dataset(*dense(5000, d)))
X, y = dense(n, d)
times = []
for _ in range(3 if kernel == "linear" else 1):
    began = time.perf_counter()
    assert mq.solve(dual(kernel=kernel), mq.Dataset(X, y)).status == "optimal"
    times.append(time.perf_counter() - began)
# Not ru_maxrss, which a child inherits from its parent.
peak = int(re.search("VmHWM:.*?([0-9]+)", open("/proc/self/status").read())[1]) * 1024
print(sorted(times)[len(times) // 2], peak, X.nbytes)
"""


def scale():
    def rows():
        for n, d, kernel in ((100_000, 50, "linear"), (1_000_000, 50, "linear"), (100_000, 20, "rbf")):
            output = subprocess.check_output([sys.executable, "-c", _SCALE, str(n), str(d), kernel])
            took, peak, array = map(float, output.split())
            yield f"{kernel}, {n:,} x {d}", seconds(took), f"{peak / 1e6:.0f} MB", f"{array / 1e6:.0f} MB"

    table(["dense data", "time", "peak memory of the process", "the array"], rows())


def commands():
    def run(*arguments, **environment):
        command = [sys.executable, "-m", "marginqp", *arguments]
        return timed(
            lambda: subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
        )[0]

    def rows():
        with tempfile.TemporaryDirectory() as empty:
            yield "check, first run", seconds(run("check", NUMBA_CACHE_DIR=empty))
        for arguments in (["--help"], ["check"]):
            yield arguments[0], seconds(statistics.median(run(*arguments) for _ in range(5)))
        yield "check a9a", seconds(run("check", os.path.join(os.environ["MARGINQP_DATA"], "a9a")))

    table(["marginqp", "time"], rows())


SECTIONS = {
    f.__name__: f
    for f in (linear, rbf, wide, unseen, large, hard, text, cliffs, path, predict, scale, commands)
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
