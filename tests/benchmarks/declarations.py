"""Declarations beside the built-in ones: python -m tests.benchmarks.declarations [data ...] [name ...]"""

import sys
from functools import partial

import marginqp as mq
from marginqp import formulations
from tests.benchmarks.timing import race, seconds, table
from tests.support.declarations import OTHERS, RETYPED, monotone, own_logistic
from tests.support.generators import dense, sparse

DATA = {
    "dense": lambda: (*dense(20_000, 40, seed=12), None),
    "sparse": lambda: (*sparse(20_000, 2_000, seed=12), None),
    "rbf": lambda: (*dense(2_000, 36, seed=12), mq.RBF(1 / 36)),
}


def fit(formulation, X, y):
    return mq.solve(formulation, mq.Dataset(X, y), time_limit=3)


def rows(labels, names):
    for label in labels:
        X, y, kernel = DATA[label]()
        for family in [*RETYPED, *OTHERS * (label != "sparse")]:
            if (names and family.name not in names) or (kernel and family in (own_logistic, monotone)):
                continue
            built_in = formulations.lookup(RETYPED.get(family, "soft_margin"))
            fits = {"marginqp": family, "built-in": built_in}
            found = race({k: {"": partial(fit, f(kernel=kernel), X, y)} for k, f in fits.items()}, 5, pause=0)
            (own, solution, _), (known, *_) = found.values()
            yield (
                label,
                family.name,
                solution.status,
                seconds(own),
                built_in.name,
                seconds(known),
                f"{own / known:.2f}",
            )


if __name__ == "__main__":
    labels = [label for label in DATA if label in sys.argv] or list(DATA)
    columns = ["data", "declaration", "status", "time", "built-in", "its time", "ratio"]
    table(columns, rows(labels, [name for name in sys.argv[1:] if name not in DATA]))
