import math
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import marginqp as mq
from marginqp.certify.exact.arithmetic import fraction
from marginqp.certify.exact.decimals import Numbers
from marginqp.formulations import dual, hard_margin, hinge, maximin, soft_margin
from tests.certify.exact.programs import unsolved

X = [[0.1, 2.5], [1.5, 3], [2, 2.2], [0.5, 0.5], [2.5, 0.3], [1.2, 1.1]]
TYPED = mq.Dataset(X, [1, 1, 1, -1, -1, -1])
MIDPOINT = np.array([[0.1, 0.2], [0.2, 0.5], [0.3, 0.8]])
#: Every multiplier is at its cap, so a proof shows the cap.
CAPPED = mq.Dataset([[0], [0], [0]], [1, -1, -1], [0.1, 0.7, 0.7])
SAYS = "0.1 is 1/10"


@pytest.mark.parametrize("layout", [np.array, sp.csr_array])
def test_decimals_mean_decimals(layout):
    solution = mq.solve(hard_margin(), TYPED.replace(X=layout(X)))
    proof, binary = mq.prove(solution), mq.prove(solution, decimal=False)
    assert proof.decimal and proof.w == (Fraction(60, 233), Fraction(380, 233))
    assert SAYS in str(proof) and SAYS in str(mq.worked(solution))
    assert binary.w[0].denominator > 10**30 and SAYS not in str(binary) + str(
        mq.worked(solution, decimal=False)
    )
    assert mq.recheck(proof, TYPED) and mq.recheck(binary, TYPED)
    assert not mq.recheck(proof.to_dict() | {"decimal": False}, TYPED)


@pytest.mark.parametrize("formulation", [soft_margin(C=1 / 3), dual(kernel=mq.Polynomial(2, 1 / 3))], ids=str)
def test_one_long_number_makes_all_float64(formulation):
    solution = mq.solve(formulation, TYPED)
    assert not mq.prove(solution).decimal and mq.prove(solution, decimal=True).decimal


@given(
    st.lists(
        st.floats(allow_nan=False, allow_infinity=False) | st.decimals(-99, 99, places=5).map(float),
        max_size=6,
    )
)
def test_floats_become_their_shortest_decimals(values):
    integers, unit = Numbers(True).integers(np.array(values))
    assert [fraction(unit) * whole for whole in integers] == [Fraction(repr(value)) for value in values]


def in_place(m, C):
    caps = C * m.weights
    caps[m.y > 0] /= 3
    return caps


@pytest.mark.parametrize("decimal", [True, False])
@pytest.mark.parametrize(
    ("caps", "first"),
    [
        (lambda m, C: C * m.weights, lambda C, k, total: C * k),
        (lambda m, C: C / 3 * m.weights / m.n, lambda C, k, total: C * k / 9),
        (lambda m, C: m.weights * (1 / (10 * m.n - 20)), lambda C, k, total: k / 10),
        (lambda m, C: (1 / 3) * m.weights, lambda C, k, total: k / 3),
        (lambda m, C: m.weights / m.weights.sum(), lambda C, k, total: k / total),
        (lambda m, C: m.weights / np.mean(m.weights) * C**2, lambda C, k, total: 3 * k / total * C**2),
        (lambda m, C: np.where(m.y > 0, C * 10 - 2, 5) * m.weights, lambda C, k, total: (C * 10 - 2) * k),
        (lambda m, C: min(C, 1) * m.weights[::-1][::-1], lambda C, k, total: C * k),
        (in_place, lambda C, k, total: C * k / 3),
    ],
)
def test_a_declarations_arithmetic_is_not_rounded(caps, first, decimal):
    @mq.formulation
    def own(m, C=0.3):
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + caps(m, C) @ cp.pos(1 - m.margins)))

    C, small, large = (Fraction(repr(value) if decimal else value) for value in (0.3, 0.1, 0.7))
    proof = mq.prove(unsolved(own(), CAPPED), decimal=decimal)
    assert proof.alpha[0] == first(C, small, small + 2 * large) and not proof.caveat


def test_a_write_through_a_plain_view_is_not_missed():
    @mq.formulation
    def own(m, C=0.5):
        caps = C * m.weights
        np.asarray(caps)[0] = 0.25
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + caps @ cp.pos(1 - m.margins)))

    assert mq.prove(unsolved(own(), CAPPED)).alpha[0] == Fraction(1, 4)


def test_what_cannot_be_traced_is_said():
    @mq.formulation
    def own(m, C=0.3, checked=False):
        price = math.sqrt(C) if not checked else C if isinstance(C, float) else 2 * C
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + price * cp.sum(cp.pos(1 - m.margins))))

    root, branch = (
        mq.prove(unsolved(own(checked=checked), CAPPED.replace(weights=[1, 1, 1])))
        for checked in (False, True)
    )
    assert (
        root.alpha[0] == Fraction(math.sqrt(0.3)) and repr(math.sqrt(0.3)) in root.caveat and not root.decimal
    )
    assert branch.alpha[0] == Fraction(3, 10) and "traced" in str(branch)


@pytest.mark.parametrize("decimal", [None, False])
def test_fractions_are_taken_as_they_are(decimal):
    third = Fraction(1, 3)
    data = mq.Dataset([[0], [third], [9]], [-1, 1, 1], [third, third, 0]).take([0, 1])
    assert mq.prove(mq.solve(hard_margin(), data), decimal=decimal).w == (6,)
    proof = mq.prove(mq.solve(hinge(lam=Fraction(7, 9)), data), decimal=decimal)
    assert proof.alpha == (Fraction(3, 14),) * 2 and mq.recheck(proof, data)
    proof = mq.prove(mq.solve(hard_margin(kernel=mq.Polynomial(1, third, 0)), data), decimal=decimal)
    assert proof.lower == 54 and mq.recheck(proof, data)


def test_fractions_that_round_alike_are_distinct():
    data = mq.Dataset([[Fraction(1, 3)], [Fraction(1, 3) + Fraction(1, 10**30)]], [-1, 1])
    solution = mq.solve(hard_margin(), data, time_limit=2)
    assert solution.status != "not_separable" and mq.prove(solution).w == (2 * 10**30,)


@pytest.mark.parametrize(
    "formulation", [hard_margin(), maximin(), dual(C=math.inf), hard_margin(kernel=mq.Polynomial(1))], ids=str
)
def test_a_decimal_midpoint_is_not_separable(formulation):
    solution = mq.solve(formulation, mq.Dataset(MIDPOINT, [1, -1, 1]))
    assert solution.status == "not_separable" and solution.witness.decimal and SAYS in str(solution)
    assert list(solution.witness.weights) == [0.5, 1, 0.5]
    assert mq.prove(solution).hull_weights == (0.5, 1, 0.5) and mq.prove(solution, decimal=False).separable


@pytest.mark.parametrize("offset", [1e3, 1e6, 1e9])
def test_a_certified_float64_optimum_comes_before_a_decimal_witness(offset, monkeypatch):
    data = mq.Dataset(np.round(MIDPOINT + offset, 1), [1, -1, 1])
    status = mq.solve(hard_margin(), data).status
    monkeypatch.setattr("marginqp.certify.separability.written_reading", lambda *_: None)
    in_float64 = mq.solve(hard_margin(), data).status
    assert status == (in_float64 if in_float64.certified else "not_separable")


def test_a_witness_for_the_float64_values_alone_does_not_claim_decimals():
    # In decimals the third point misses the others' hull by 1e-24, and in float64 it may be inside.
    seen = set()
    for k in range(1, 9):
        a = round(0.1 * k + 1e-12, 12)
        b, c = round(a + 1e-12, 12), round(a - 1e-12, 12)
        data = mq.Dataset([[0, 0], [b, a], [a, c], [0, 1]], [1, 1, -1, 1])
        solution = mq.solve(hard_margin(), data, time_limit=1)
        if solution.status == "not_separable":
            seen.add(solution.witness.decimal)
            assert mq.prove(solution, decimal=solution.witness.decimal).separable is False
    assert seen == {False}


def test_the_command_line(cli, tmp_path):
    file = tmp_path / "data.csv"
    np.savetxt(file, np.column_stack([X, TYPED.y]), "%g", ",")
    solve = "solve", file, "-f", "hard_margin"
    assert "w = (60/233, 380/233)" in cli(*solve, "--prove").out
    assert cli(*solve, "--prove", "--as-float64", "--json").json["proof"]["decimal"] is False
    assert cli(*solve, "--as-decimals").code == 2
