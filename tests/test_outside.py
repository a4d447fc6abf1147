"""How outside solvers are driven."""

import math
import signal
import subprocess
import sys

import cvxpy as cp
import pytest
from cvxpy.reductions.solvers.solving_chain import SolvingChain

import marginqp as mq
from marginqp.formulations import dual, soft_margin
from marginqp.modeling.internals import SolverSolution
from marginqp.solving.solve import run
from tests.cases import assert_right, case_data, case_formulations
from tests.restated import hinge_form

_LONG_SOLVE = """
import signal, sys
import numpy as np, marginqp as mq
from marginqp.modeling.internals import Compiled

signal.signal(signal.SIGINT, signal.default_int_handler)
solve = Compiled.solve
Compiled.solve = lambda *args: print(flush=True) or solve(*args)
random = np.random.default_rng(0)
data = mq.Dataset(random.normal(size=(500, 20)) * np.logspace(-3, 5, 20), random.normal(size=500) > 0)
backend = mq.CvxpyBackend(sys.argv[1], {"eps_abs": 1e-30, "eps_rel": 1e-30, sys.argv[2]: 10**9})
try:
    mq.solve(mq.formulations.soft_margin(C=1e4), data, backend, time_limit=20)
except KeyboardInterrupt:
    sys.exit(42)
"""


@pytest.mark.parametrize("backend", ["clarabel", "osqp", "scs", "highs"])
@pytest.mark.parametrize("name", ["micro-units", "mega-units"])
def test_extreme_units_are_certified_after_rescaling(name, backend):
    for formulation, objective in case_formulations(name):
        solution = mq.solve(formulation, case_data(name), backend)
        if solution.claimed_status != "unsupported":
            assert_right(name, solution, objective, accuracy=1e-4)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize("solver", [("osqp", "max_iter"), ("scs", "max_iters")])
def test_ctrl_c_reaches_the_caller(solver):
    with subprocess.Popen([sys.executable, "-c", _LONG_SOLVE, *solver], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(0.5)
        child.send_signal(signal.SIGINT)
        assert child.wait() == 42


def test_a_solver_that_keeps_running_out_of_steps_is_given_up():
    backend = mq.CvxpyBackend("highs", {"qp_iteration_limit": 3})
    assert len(mq.solve(dual(C=math.inf), case_data("cancer-raw-hard"), backend).route) == 2


def test_the_planned_attempts_are_those_that_are_made():
    backend, task = mq.CvxpyBackend("clarabel"), soft_margin(C=10).on(case_data("two-points"))
    route, problem, options = next(backend.planned(task, 1e-8))
    assert route == next(backend.attempts(task, mq.Request())).route
    assert problem.solve(solver="CLARABEL", **options) == pytest.approx(0.5)


def test_a_solver_that_fails_does_not_inherit_the_last_answer(monkeypatch):
    task = hinge_form().on(case_data("two-points"))
    assert run(task, mq.CvxpyBackend("clarabel"), mq.Request()).status == "optimal"
    failure = SolverSolution(cp.SOLVER_ERROR, None, {}, {}, {})
    monkeypatch.setattr(SolvingChain, "invert", lambda *_: failure)
    assert run(task, mq.CvxpyBackend("osqp"), mq.Request()).status == "failed"
