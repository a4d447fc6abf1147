"""Numbers and domains that are easy to misread, by the solver's reader and by that of proofs."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import marginqp as mq
from marginqp.formulations import hard_margin, pinball, squared_hinge

PAIR = mq.Dataset([[1.0], [-1.0]], [1, -1])
LARGE, SMALL = 2.0**40, 2.0**-14


def ridge(m, loss=0, constraints=()):
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + loss), list(constraints))


def test_a_sixth_power_keeps_the_domain_that_cvxpy_gives_it():
    sixth = mq.formulation(lambda m: ridge(m, 100 * m.weights @ cp.power(1 - m.margins, 6)))
    solution = mq.solve(sixth, mq.Dataset([[1.0], [3], [-1], [-3]], [1, 1, -1, -1]))
    assert solution.certificate.lower <= 1 / 18 + 200 * (2 / 3) ** 6 <= solution.certificate.upper
    with pytest.raises(mq.InputError, match="not negative"):
        mq.prove(solution)


@pytest.mark.parametrize(
    "constraint",
    [lambda s: s + SMALL + LARGE >= LARGE + 1, lambda s: 0.1 * (s + LARGE) >= 0.1 * LARGE + 0.125],
)
def test_constants_that_cancel_past_float64_are_refused(constraint):
    with pytest.raises(mq.InputError, match="was not read as CVXPY evaluates it"):
        mq.solve(mq.formulation(lambda m: ridge(m, 0, [constraint(m.margins)])), PAIR)


def test_factors_that_cancel_give_no_false_bound():
    @mq.formulation
    def cancelling(m):
        return ridge(m, 0, [LARGE * m.margins + SMALL * m.margins + m.margins - LARGE * m.margins >= 1])

    found = mq.solve(cancelling, PAIR).certificate
    assert found.lower <= 1 / (1 + Fraction(SMALL)) ** 2 / 2 <= found.upper


def test_integers_past_float64_are_proved_as_given():
    time = 1_700_000_000_000_000_000
    near, far = (mq.solve(hard_margin, mq.Dataset([[time + gap], [time]], [1, -1])) for gap in (100, 1000))
    assert near.status != "not_separable"
    assert mq.prove(far).lower == Fraction(1, 500_000)


def test_sparse_data_is_not_mistaken_for_a_fraction():
    doubled = mq.formulation(lambda m: ridge(m, 0, [cp.multiply(m.y, (2 * m.X) @ m.w + m.b) >= 2]))
    data = mq.Dataset(sp.csr_array(np.array([[1 / 3], [-1 / 3]])), [1, -1])
    assert mq.prove(mq.solve(doubled, data), decimal=False).lower == 1 / Fraction(1 / 3) ** 2 / 2


@pytest.mark.parametrize("family", [pinball, squared_hinge])
def test_a_proof_of_other_terms_shows_another_problem(family):
    data = mq.demo_data()
    proof = mq.prove(mq.solve(family, data))
    saved = proof.to_dict()
    stated = mq.recheck(saved, data).problem
    assert stated.split("hash ")[1][:16] in str(proof)
    for term in saved["problem"]["terms"]:
        term["level"] = "0"
    saved |= {"multipliers": {}, "point": {"w": {}, "theta": {}}, "lower": "0", "upper": "0"}
    edited = mq.recheck(saved, data)
    assert edited.passed and edited.problem != stated
