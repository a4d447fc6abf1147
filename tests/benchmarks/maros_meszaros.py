"""`mq.InteriorPoint` beside PIQP and Clarabel on the Maros-Meszaros problems in $MARGINQP_DATA/qp.

python -m tests.benchmarks.maros_meszaros [--ranges]

Each solver runs through CVXPY at its defaults, and is timed without CVXPY's compiler. With `--ranges`, every
row is given as l <= A x <= u, equalities and bounds of 1e20 included.
"""

import sys
import time
import warnings
from contextlib import suppress

import cvxpy as cp
import numpy as np

import marginqp as mq
from tests.benchmarks.timing import seconds, table
from tests.support.maros_meszaros import optima, problem


def outcome(name, solver, as_ranges):
    """The seconds, and "solved", "wrong" (said optimal, and is off by over 1e-6) or "unsolved"."""
    given, optimum = problem(name, as_ranges), optima()[name]
    data, chain, inverse = given.get_problem_data(solver, solver_opts={})
    began = time.perf_counter()
    raw = chain.solve_via_data(given, data)
    spent = time.perf_counter() - began
    with suppress(cp.SolverError):
        given.unpack_results(raw, chain, inverse)
    if given.status != "optimal":
        return spent, "unsolved"
    return spent, "solved" if abs(given.value - optimum) <= 1e-6 * max(1, abs(optimum)) else "wrong"


def rows(as_ranges):
    for label, solver in {
        "InteriorPoint": mq.InteriorPoint(),
        "PIQP": "PIQP",
        "Clarabel": "CLARABEL",
    }.items():
        for name in ("DUALC5", "AUG3DCQP"):  # to load the compiled code
            outcome(name, solver, as_ranges)
        results = {name: outcome(name, solver, as_ranges) for name in optima()}
        times = [spent for spent, _ in results.values()]
        wrong, unsolved = ([n for n in results if results[n][1] == kind] for kind in ("wrong", "unsolved"))
        solved = f"{len(results) - len(wrong) - len(unsolved)} of {len(results)}"
        yield (
            label,
            solved,
            " ".join(wrong),
            " ".join(unsolved),
            seconds(sum(times)),
            seconds(np.exp(np.log(times).mean())),
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    table(
        ("solver", "solved", "optimal, but off by over 1e-6", "not optimal", "in all", "geometric mean"),
        rows("--ranges" in sys.argv),
    )
