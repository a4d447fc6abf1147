"""The three verdicts of `kkt`."""

from collections import Counter

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import marginqp as mq
from tests.support import problems
from tests.sweeps import ordinary
from tests.sweeps.ordinary import solve

pytestmark = pytest.mark.filterwarnings("ignore:.*(is being approximated|dimension greater than 2)")


@pytest.mark.parametrize(
    "makers", [ordinary.from_cvxpy(), ordinary.from_gallery(0)], ids=["cvxpy", "gallery"]
)
def test_ordinary_problems(makers):
    counts = Counter()
    for make in makers.values():
        counts.update(
            (kind, certificate.verdict) for kind, _, certificate in ordinary.graded(make, ["CLARABEL"])
        )
    assert counts["accurate", "refuted"] == counts["spoiled", "certified"] == 0
    assert counts["accurate", "undecided"] <= 0.03 * counts["accurate", "certified"]
    assert min(counts["accurate", "certified"], counts["spoiled", "refuted"]) >= len(makers) / 2


def test_a_slight_slope_along_a_long_edge_is_not_discarded():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(1 + x[0] - (1 + 4e-7) * x[1]), [x[0] >= x[1], x[1] >= 0, x[1] <= 2e6])
    if solve(problem, "OSQP").value < 0.5:
        x.value = np.zeros(2)
    certificate = mq.kkt(problem)
    assert certificate.verdict == "refuted"
    assert certificate.lower == pytest.approx(0.2, abs=1e-5)


@pytest.mark.parametrize("least", [5, 0])
def test_terms_that_cancel_do_not_excuse_a_gap(least):
    x = cp.Variable(value=1e4 + 5)
    problem = cp.Problem(cp.Minimize(x**2 - 2e4 * x + 1e8 + least))
    certificate = mq.kkt(problem)
    assert certificate.verdict == "refuted"
    assert (certificate.lower, certificate.upper) == pytest.approx((least, least + 25), abs=1e-6)
    assert certificate.gap > 0.8
    x.value = 1e4
    assert mq.kkt(problem).verdict == "certified"


def rows_of_zeros():
    x = cp.Variable(3)
    return cp.Problem(cp.Minimize(cp.sum(x)), [x[0] >= 1, x[1] + 2 * x[2] == 0, x >= 0])


def inpainting():
    random, U = np.random.default_rng(0), cp.Variable((20, 20))
    known, picture = random.random((20, 20)) < 0.7, np.kron(random.random((4, 4)), np.ones((5, 5)))
    return cp.Problem(cp.Minimize(cp.tv(U)), [cp.multiply(known, U) == known * picture])


@pytest.mark.parametrize("make", [rows_of_zeros, inpainting])
def test_terms_that_are_all_0_raise_no_alarm(make):
    certificate = mq.kkt(solve(make(), "CLARABEL"))
    assert certificate.verdict == "certified"
    assert not certificate.failures
    assert all(part.passed for part in (*certificate.constraints, *certificate.variables))


def test_small_degenerate_linear_programs():
    """Whole numbers make ties, redundant rows and feasible sets with no interior."""
    verdicts = Counter()
    for seed in range(40):
        random, x = np.random.default_rng(seed), cp.Variable(4)
        A, inner = random.integers(-2, 3, (6, 4)), random.integers(0, 2, 4)
        limits = [A[:4] @ x <= A[:4] @ inner + random.integers(0, 2, 4), A[4:] @ x == A[4:] @ inner, x >= 0]
        problem = solve(cp.Problem(cp.Minimize(random.integers(-1, 4, 4) @ x), limits), "CLARABEL")
        verdicts[mq.kkt(problem).verdict] += 1
    assert verdicts == {"certified": 40}


def test_a_large_entry_does_not_excuse_a_violation_in_a_small_one():
    x = cp.Variable(2, value=np.array([1e9, -0.5]))
    assert mq.kkt(cp.Problem(cp.Minimize(x[0]), [x >= [1e9, 0]])).verdict == "refuted"


def test_an_entry_in_small_units_is_held_to_its_own_size():
    x = cp.Variable(2, value=np.array([1.0, 0.5e-8]))
    assert (
        mq.kkt(cp.Problem(cp.Minimize(x[0]), [x[0] >= 1, np.array([-1, 1e8]) @ x >= 0])).verdict == "refuted"
    )


def test_a_large_network_with_a_redundant_equation():
    random, nodes = np.random.default_rng(0), 1200
    tails = np.tile(np.arange(nodes), 3)
    heads = np.append((tails[:nodes] + 1) % nodes, random.integers(0, nodes, 2 * nodes))
    incidence, flow = (
        (sp.eye_array(nodes, format="csr")[tails] - sp.eye_array(nodes, format="csr")[heads]).T,
        cp.Variable(3 * nodes),
    )
    limits = [incidence @ flow == np.resize([1, -1], nodes)]
    assert mq.kkt(solve(cp.Problem(cp.Minimize(cp.sum_squares(flow)), limits), "CLARABEL")).passed


def test_a_point_of_a_problem_with_no_optimum_is_refuted():
    x = cp.Variable(value=1.0)
    certificate = mq.kkt(cp.Problem(cp.Minimize(x), [x >= 1, x <= 1 - 1e-12]))
    assert (certificate.verdict, certificate.lower) == ("refuted", np.inf)
    assert len(certificate.witness.multipliers) == 2


def test_totals_that_disagree_by_rounding_refute_nothing():
    x = cp.Variable(3)
    problem = cp.Problem(
        cp.Minimize(cp.sum_squares(x)), [x[0] + x[1] == 0.1, x[2] == 0.2, cp.sum(x) == 0.1 + 0.2]
    )
    certificate = mq.kkt(solve(problem, "CLARABEL"))
    assert (certificate.verdict, certificate.upper) == ("undecided", np.inf)
    assert "only by the rounding in its data" in certificate.summary()


def test_what_cannot_be_shown_is_undecided():
    """The two discs touch at one point, so no ball around it is feasible."""
    x = cp.Variable(2, value=np.array([0.6, 0.8]))
    certificate = mq.kkt(cp.Problem(cp.Minimize(x[0]), [cp.norm(x) <= 1, cp.norm(x - [3, 4]) <= 4]))
    assert (certificate.verdict, certificate.passed, certificate.upper) == ("undecided", False, np.inf)
    assert "no point that meets every constraint exactly" in certificate.summary()
    assert certificate.to_dict()["verdict"] == "undecided"


def test_wrong_multipliers_do_not_refute_a_right_point():
    problem = solve(problems.linear_program(), "CLARABEL")
    problem.constraints[0].dual_variables[0].value *= 2
    certificate = mq.kkt(problem)
    assert certificate.verdict == "undecided"
    assert "the point is optimal" in certificate.summary()
    assert certificate.gap < 1e-6


def test_a_false_claim_of_infeasibility_is_refuted():
    x, floor = cp.Variable(), cp.Parameter(value=2.0)
    problem = solve(cp.Problem(cp.Minimize(x), [x <= 1, x >= floor]), "CLARABEL")
    assert mq.kkt(problem).verdict == "certified"
    floor.value = 1.0
    certificate = mq.kkt(problem)
    assert (certificate.verdict, certificate.upper) == ("refuted", 1)
