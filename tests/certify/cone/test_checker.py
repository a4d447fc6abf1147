"""The checker gives no false bound, whatever the repair hands it."""

import math
from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import marginqp as mq
from marginqp.certify.cone.bounds import PrimalBounds
from marginqp.certify.cone.enclosure import ConeProposal, Stage
from marginqp.certify.cone.membership import in_cones
from marginqp.certify.cone.problem import Problem
from marginqp.certify.cone_audit import optimum
from marginqp.certify.repair.feasibility import Repair
from marginqp.core.balls import Ball, BallMatrix
from marginqp.core.definite import least_eigenvalue
from marginqp.declare.conic import cones
from marginqp.declare.conic.program import ConeProgram
from tests.sweeps import cone as cone_sweep

NUMBERS = st.floats(-1e150, 1e150) | st.floats(-4, 4) | st.integers(-3, 3).map(float)


def exact(values):
    return np.vectorize(Fraction, otypes=[object])(values)


def holds(ball, values):
    return np.all(np.abs(exact(ball.mid) - values) <= exact(ball.rad)) and np.all(
        (exact(ball.lower) <= values) & (values <= exact(ball.upper))
    )


@given(arrays(float, (3, 3, 3), elements=NUMBERS))
def test_balls_hold_the_exact_result(numbers):
    (A, B, (u, v, w)), (a, b, (x, y, z)) = numbers, exact(numbers)
    u, v, w = map(Ball.exact, (u, v, w))
    assert holds(u * v + w, x * y + z) and holds(u.dot(v), x @ y)
    product = BallMatrix.exact(A) @ BallMatrix.exact(B)
    assert holds(product.dense(), a @ b) and holds(BallMatrix.exact(A).times(u, v), a @ x + y)
    if np.abs(numbers).max() < 1e50:
        assert holds(product.times(u * v), a @ b @ (x * y)) and holds(
            (product @ product).dense(), a @ b @ a @ b
        )
    if np.abs(total := (u + v).mid).min() > 1e-100:
        assert holds((u + v).reciprocal(), 1 / (x + y)), total


def test_what_is_exact_keeps_a_radius_of_0():
    assert not BallMatrix.exact(np.array([[0.1, -0.1]])).times(Ball.exact([0.3, 0.3])).magnitude.any()


@pytest.mark.parametrize("layout", [np.array, sp.csr_array])
def test_the_least_eigenvalue_is_bounded_below(layout):
    for least in (0.5, 1e-6, 2.0**-36):
        assert least / 200 < least_eigenvalue(layout([[1, least - 1], [least - 1, 1]])) <= least
    assert least_eigenvalue(layout([[1.0, 1], [1, 1]])) == least_eigenvalue(layout([[1.0, 3], [3, 1]])) == 0


@pytest.mark.parametrize(
    ("cone", "boundary", "entry"),
    [
        (cones.NonNegativeCone(), [0.0], 0),
        (cones.SecondOrderCone(), [5.0, 3, -4], 0),
        (cones.ExponentialCone(), [0.0, 2, 2], 2),
        (cones.PowerCone(np.array([0.25])), [16.0, 1, -2], 0),
        (cones.SemidefiniteCone(), [1.0, 2, 2, 4], 0),
    ],
)
def test_a_ball_that_leaves_its_cone_by_one_unit_is_refused(cone, boundary, entry):
    table, point = [(cone, np.arange(len(boundary))[None])], np.array(boundary)
    step = np.eye(len(point))[entry]
    assert in_cones(Ball.exact(point + 1e-9 * step), table)
    assert not in_cones(Ball.exact(np.nextafter(point, point - step)), table)
    assert not in_cones(Ball(point + 1e-9 * step, 2e-9 * step), table)
    assert not in_cones(Ball.exact(point * np.nan), table)


def test_equations_that_contradict_each_other_have_no_enclosure():
    x = cp.Variable(2)
    equations = [cp.sum(x) == 1, cp.sum(x) == math.nextafter(1, 2)]
    checker = PrimalBounds(Problem.of(ConeProgram(cp.Problem(cp.Minimize(0), equations))))
    both, first, second, ones = np.arange(2), np.array([0]), np.array([1]), np.ones(2)
    for stages in (
        [],
        [Stage(both, both, ones)],
        [Stage(both, both, None)],
        [Stage(first, first, ones[:1]), Stage(second, second, ones[:1])],
    ):
        assert checker.bound(ConeProposal(ones / 2, 0 * ones, stages)) == math.inf
    for combination in ([[1.0, 0]], [[0, 1.0]]):
        redundant = second, sp.csr_array(combination)
        assert (
            checker.bound(ConeProposal(ones / 2, 0 * ones, [Stage(first, both, ones)], redundant)) == math.inf
        )


def _no_repair(_self, draft, *_, **__):
    return draft


def _overshoot(by_newton):
    return lambda self, *args, **options: replace(d := by_newton(self, *args, **options), v=d.v * (1 - 1e-9))


def _spoiled(change):
    return lambda proposals: lambda *args: map(change, proposals(*args))


BUGS = {
    "no repair": (Repair, "by_newton", lambda _: _no_repair),
    "overshoot": (Repair, "by_newton", _overshoot),
    "no stages": (optimum, "proposals", _spoiled(lambda p: replace(p, stages=[]))),
    "stages reversed": (optimum, "proposals", _spoiled(lambda p: replace(p, stages=p.stages[::-1]))),
    "wrong tail": (optimum, "proposals", _spoiled(lambda p: replace(p, tail=1e-6 * p.head))),
    "wrong point": (optimum, "proposals", _spoiled(lambda p: replace(p, head=1.01 * p.head))),
}


@pytest.mark.parametrize("bug", BUGS)
@cone_sweep.as_cone_programs()
def test_a_bug_in_the_repair_gives_no_false_bound(bug, monkeypatch):
    """The optimum comes from the reference. The bug must cost some certificates, or it shows nothing."""
    owner, name, spoil = BUGS[bug]
    cases = [cone_sweep.instance(seed) for seed in (0, 1, 4, 12, 19, 23, 45, 72)]
    monkeypatch.setattr(owner, name, spoil(getattr(owner, name)))
    monkeypatch.setattr(Repair, "interior", lambda *_: None)
    statuses = set()
    for data, _, declared in cases:
        for formulation, outcome in declared:
            first = mq.CvxpyBackend("clarabel").attempts
            backend = type(
                "Once", (mq.Backend,), {"name": "once", "attempts": lambda _, *a, f=first: [next(f(*a))]}
            )
            solution = mq.solve(formulation, data, backend())
            minimises = isinstance(formulation.replace(kernel=None).problem(data).objective, cp.Minimize)
            objective = solution.objective if solution.status == "optimal" else None
            assert cone_sweep.fault(solution.certificate, outcome, minimises, objective, 1.01e-8) is None
            statuses.add(solution.status)
    assert "inaccurate" in statuses
