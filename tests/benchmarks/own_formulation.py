"""Cone programs and norm penalties, beside Clarabel and PIQP through CVXPY. Compilation counts.

python -m tests.benchmarks.own_formulation [--tuning] [--no-peers] [NAME ...]

Our settings were chosen on the data of `--tuning`. Without it, the data is of another kind.
"""

import sys

import cvxpy as cp
import numpy as np

import marginqp as mq
from marginqp.formulations import dwd, elastic_net, l1, robust
from tests.benchmarks.timing import race, seconds, table
from tests.support.generators import dense


@mq.formulation
def group_lasso(m, C=1.0):
    penalty = sum(cp.norm(m.w[k : k + 5]) for k in range(0, m.d, 5))
    return cp.Problem(cp.Minimize(penalty + C * m.weights @ cp.pos(1 - m.margins)))


#: name -> (formulation, shape, peers)
WORK = {
    "l1": (l1, (20_000, 50), ("CLARABEL", "PIQP")),
    "elastic_net": (elastic_net, (20_000, 50), ("CLARABEL", "PIQP")),
    "robust": (robust, (15_000, 40), ("CLARABEL",)),
    "group_lasso": (group_lasso, (15_000, 40), ("CLARABEL",)),
    "dwd": (dwd, (15_000, 40), ("CLARABEL",)),
}


def clusters(n, d):
    """Eight clusters with heavy tails and a few shared factors, three of them in the positive class."""
    random = np.random.default_rng(7)
    cluster = random.integers(8, size=n)
    X = random.standard_t(5, (n, d)) + random.normal(size=(n, 4)) @ random.normal(size=(4, d)) / 2
    X += 0.6 * random.normal(size=(8, d))[cluster]
    return (X - X.mean(axis=0)) / X.std(axis=0), np.where(cluster < 3, 1.0, -1.0)


def row(name, make_data, with_peers):
    family, shape, peers = WORK[name]
    X, y = make_data(*shape)

    def certified():
        solution = mq.solve(family(), mq.Dataset(X, y))
        assert solution.status == "optimal", solution.message
        return solution

    def plain(solver):
        return {"": lambda: family().problem(mq.Dataset(X, y)).solve(solver=solver)}

    results = race({"marginqp": {"": certified}} | {peer: plain(peer) for peer in peers * with_peers})
    ours, solution, _ = results.pop("marginqp")
    theirs = [
        f"{peer} {seconds(spent)} (off by {abs(value / solution.objective - 1):.0e})"
        for peer, (spent, value, _) in results.items()
    ]
    ratio = f"{min(result[0] for result in results.values()) / ours:.0f}x" if results else ""
    return name, "{:,} x {}".format(*shape), seconds(ours), ", ".join(theirs), ratio


if __name__ == "__main__":
    names = [word for word in sys.argv[1:] if word in WORK] or WORK
    source = dense if "--tuning" in sys.argv else clusters
    rows = (row(name, source, "--no-peers" not in sys.argv) for name in names)
    table(("formulation", "data", "certified", "peers", "vs the faster"), rows)
