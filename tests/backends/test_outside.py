"""How outside solvers are driven."""

import math
import signal
import subprocess
import sys
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from cvxpy.reductions.solvers.solving_chain import SolvingChain

import marginqp as mq
from marginqp.backends.settings import SETTINGS
from marginqp.certify.repair.least_change import least_change
from marginqp.declare.internals import Compiled, SolverSolution
from marginqp.formulations import dual, soft_margin
from marginqp.solving.solve import run
from tests.support.cases import assert_right, case_data, case_formulations
from tests.support.restated import hinge_form

_LONG_SOLVE = """
import signal, sys
import numpy as np, marginqp as mq
from marginqp.declare.internals import Compiled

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


@pytest.mark.parametrize("name", sorted(SETTINGS.keys() - {"marginqp"}))
def test_every_option_of_ours_is_taken_and_a_misspelt_one_is_not_ignored(name):
    settings, data = SETTINGS[name], case_data("two-points")
    ours = [*settings.for_accuracy(1e-9), *filter(None, [settings.pivot_limit])]
    assert not settings.forwarded or set(ours) <= set(settings.forwarded)
    assert mq.solve(dual(C=10), data, name, time_limit=settings.time_limit and 60).status == "optimal"
    if settings.forwarded:
        with pytest.raises(mq.InputError, match="would not pass 'tolerence'"):
            mq.CvxpyBackend(name, {"tolerence": 1e-3})
    else:
        solution = mq.solve(dual(C=10), data, mq.CvxpyBackend(name, {"tolerence": 1e-3}))
        assert (solution.status, f"{name} raised" in solution.message) == ("failed", True)


def test_the_shorter_of_two_time_limits_holds(monkeypatch):
    given, solve = [], Compiled.solve
    monkeypatch.setattr(Compiled, "solve", lambda self, o: given.append(o["time_limit"]) or solve(self, o))
    for own, asked in [(1000, 50), (50, 1000)]:
        backend = mq.CvxpyBackend("clarabel", {"time_limit": own})
        mq.solve(dual(C=10), case_data("two-points"), backend, time_limit=asked)
    assert 0 < max(given) <= 50


def test_an_option_that_cvxpy_reads_while_compiling_takes_effect(monkeypatch):
    quadratic, solve = [], Compiled.solve
    monkeypatch.setattr(
        Compiled, "solve", lambda self, o: quadratic.append("P" in self.data) or solve(self, o)
    )
    for options in ({}, {"use_quad_obj": False}):
        mq.solve(dual(C=10), case_data("two-points"), mq.CvxpyBackend("clarabel", options, as_shipped=True))
    assert quadratic == [True, False]


def test_the_repair_of_many_entangled_equations_needs_little_memory():
    random = np.random.default_rng(0)
    matrix = sp.hstack([sp.eye_array(3000), random.normal(size=(3000, 3))], format="csr")
    missing = random.normal(size=3000) * 1e-10
    tracemalloc.start()
    change = least_change(matrix, missing, np.ones(3003))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert matrix @ change == pytest.approx(missing, abs=1e-15)
    assert peak < 3000**2
