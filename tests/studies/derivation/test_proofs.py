"""`compare` proves what is the same, names what is not, and never proves what differs."""

# A case is easiest to read on one line.
# ruff: noqa: E501

import math

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import marginqp as mq
from marginqp.formulations import CATALOGUE, dual, hard_margin, hinge, soft_margin
from marginqp.studies.verification.symbolic import compare
from tests.support.generators import gaussians
from tests.support.one_liners import BALANCE, BOX, GAIN, USUAL, declared

from . import papers

PAIRS = [(name, f"{name}_dual") for name in CATALOGUE if f"{name}_dual" in CATALOGUE]
PAIRS = [pair for pair in PAIRS if CATALOGUE[pair[0]].kind != "multiclass"]
PAIRS += [("soft_margin", "dual"), ("hinge", "dual")]


@pytest.mark.parametrize(("primal", "written"), PAIRS)
def test_the_catalogue_is_proved(primal, written):
    primal, written = CATALOGUE[primal], CATALOGUE[written]
    assert compare(primal, written) == (True, [])
    assert compare(mq.derive(primal).dual, written) == (True, [])


def test_the_hard_margin_is_the_dual_with_no_cap():
    assert compare(mq.derive(hard_margin).dual, dual(C=math.inf)) == (True, [])
    assert compare(hard_margin, dual) == (False, ["the cap alpha <= C weights should not be there"])
    assert not compare(hard_margin, declared("Min(R / 2)", "m.margins >= s", ""))[0]


SLACK, PRICED = "m.margins >= 1 - xi, xi >= 0", "Min(R / 2 + C * s @ xi)"
RIGHT = [
    (soft_margin, GAIN, "0 <= a, a / C <= s, S(a[y > 0]) == S(a[y < 0])"),
    (soft_margin, "Max(C * S(a) - C**2 * G / 2)", f"a >= 0, a <= s, {BALANCE}"),
    (soft_margin, "Max(np.ones(n) @ a - 0.5 * cp.quad_form(a, cp.psd_wrap(np.outer(y, y) * (m.X @ m.X.T))))", USUAL),
    (soft_margin, "Max(S(a) - cp.sum_squares(m.X.T @ cp.multiply(y, a)) / 2)", USUAL),
    (soft_margin, "Max(y @ a - cp.sum_squares(m.X.T @ a) / 2)", "cp.multiply(y, a) >= 0, cp.multiply(y, a) <= C * s, S(a) == 0"),
    (soft_margin, "Min(cp.norm(m.w) ** 2 / 2 + C * s @ cp.maximum(0, 1 - cp.multiply(y, m.X @ m.w + m.b)))", ""),
    (soft_margin, PRICED, "xi >= cp.pos(1 - m.margins)"),
    ("squared_hinge", "Min(R / 2 + C * s @ cp.square(xi))", SLACK),
    ("squared_hinge", "Max(S(a) - cp.quad_form(a, cp.psd_wrap(np.outer(y, y) * (m.X @ m.X.T) + np.diag(1 / (2 * C * s)))) / 2)", f"a >= 0, {BALANCE}"),
    ("logistic", "Max(S(cp.entr(a) + cp.entr(C * s - a)) + (C * s) @ np.log(C * s) - G / 2)", USUAL),
    ("l1", "Max(S(a))", f"{USUAL}, cp.abs(m.combination(a)) <= 1"),
    ("maximin", "Min(cp.norm(m.combination(a)))", "a >= 0, S(a[y > 0]) == 0.5, S(a[y < 0]) == 0.5"),
    (papers.two_costs, GAIN, f"a >= 0, a <= np.where(y > 0, C_pos, C_neg), {BALANCE}", "C_pos=1.0, C_neg=1.0"),
    (papers.two_costs, GAIN, f"a >= 0, a[y == 1] <= C_pos, a[y == -1] <= C_neg, {BALANCE}", "C_pos=1.0, C_neg=1.0"),
    ("elastic_net", "Max(S(a) - cp.sum_squares(cp.pos(cp.abs(m.combination(a)) - l1_ratio)) / (2 - 2 * l1_ratio))", USUAL, "C=1.0, l1_ratio=0.5"),
]  # fmt: skip


@pytest.mark.parametrize("case", RIGHT, ids=range(len(RIGHT)))
def test_other_spellings_are_proved(case):
    assert compare(CATALOGUE.get(case[0], case[0]), declared(*case[1:])) == (True, [])


RIDGED, NU = f"a >= 0, {BALANCE}", f"a >= 0, a <= s / s.sum(), {BALANCE}"
SLIPS = [
    ("the cap on alpha is C weights / n, and should be C weights", "soft_margin", GAIN, f"a >= 0, a <= C * s / n, {BALANCE}"),
    ("the cap on alpha is weights / C, and should be C weights", "soft_margin", GAIN, f"a >= 0, a <= s / C, {BALANCE}"),
    ("the cap on alpha is 2 C weights, and should be C weights", "hinge", GAIN, f"a >= 0, a <= 2 * C * s, {BALANCE}"),
    ("the cap on alpha is weights, and should be C weights", "soft_margin", GAIN, f"a >= 0, a <= s, {BALANCE}"),
    ("the cap on alpha is weights / c, and should be c weights", "soft_margin", GAIN, f"a >= 0, a <= s / c, {BALANCE}", "c=1.0"),
    ("the cap alpha <= C weights is missing; it comes from the price of the slack xi", "soft_margin", GAIN, RIDGED),
    ("alpha >= 0 is missing; it comes from an inequality of the primal, whose multiplier is never negative", "soft_margin", GAIN, f"a <= C * s, {BALANCE}"),
    ("sum alpha y = 0 is missing; it comes from the free b", "soft_margin", GAIN, BOX),
    ("sum alpha = 0 lacks the labels y, and should be sum alpha y = 0", "soft_margin", GAIN, f"{BOX}, S(a) == 0"),
    ("sum alpha y >= 0 should be sum alpha y = 0", "soft_margin", GAIN, f"{BOX}, y @ a >= 0"),
    ("sum alpha = 1 should not be there", "soft_margin", GAIN, f"{USUAL}, S(a) == 1"),
    ("the quadratic term lacks its 1/2", "soft_margin", "Max(S(a) - G)", USUAL),
    ("the quadratic term is -|sum alpha y x|^2 / 4, and should be -|sum alpha y x|^2 / 2", "soft_margin", "Max(S(a) - G / 4)", USUAL),
    ("the quadratic term lacks the labels y: it is -|sum alpha x|^2 / 2, and should be -|sum alpha y x|^2 / 2", "soft_margin", "Max(S(a) - cp.sum_squares(m.X.T @ a) / 2)", USUAL),
    ("the linear term in alpha is missing: the objective should have sum alpha", "soft_margin", "Max(-G / 2)", USUAL),
    ("the linear term in alpha has the wrong sign: it is -sum alpha, and should be sum alpha", "soft_margin", "Max(-S(a) - G / 2)", USUAL),
    ("the linear term in alpha is sum alpha y, and should be sum alpha", "soft_margin", "Max(y @ a - G / 2)", USUAL),
    ("the objective is negated: it is minimised, and its negative should be maximised", "soft_margin", "Min(G / 2 - S(a))", USUAL),
    ("the whole objective is multiplied by 2", "soft_margin", "Max(2 * S(a) - G)", USUAL),
    ("the ridge on alpha is -(1/(2 C)) sum alpha^2 / weights, and should be -(1/(4 C)) sum alpha^2 / weights", "squared_hinge", "Max(S(a) - (1 / (2 * C * s)) @ cp.square(a) - G / 2)", RIDGED),
    ("the ridge on alpha is missing: the objective should have -(1/(4 C)) sum alpha^2 / weights", "squared_hinge", GAIN, RIDGED),
    ("the cap alpha <= C weights should not be there", "squared_hinge", "Max(S(a) - (1 / (4 * C * s)) @ cp.square(a) - G / 2)", USUAL),
    ("alpha >= 0 should not be there", "least_squares", "Max(S(a) - (1 / (2 * C * s)) @ cp.square(a) - G / 2)", RIDGED),
    ("the floor on alpha is -tau weights, and should be -C tau weights", "pinball", GAIN, f"a >= -tau * s, a <= C * s, {BALANCE}", "C=1.0, tau=0.5"),
    ("sum alpha = nu is missing; it comes from the free rho", "nu_svm", "Max(-G / 2)", NU, "nu=0.5"),
    ("sum alpha = 1 should be sum alpha = nu", "nu_svm", "Max(-G / 2)", f"{NU}, S(a) == 1", "nu=0.5"),
    ("|sum alpha y x| <= 1 should be |sum alpha y x|_inf <= 1", "l1", "Max(S(a))", f"{USUAL}, cp.norm(m.combination(a)) <= 1"),
    ("the curved term in alpha is sum sqrt(weights) sqrt(alpha), and should be 2 sum sqrt(weights) sqrt(alpha)", "dwd", "Max(np.sqrt(s) @ cp.sqrt(a) - cp.norm(m.combination(a)))", USUAL),
    ("w is negated", "soft_margin", PRICED, "m.margins <= -1 + xi, xi >= 0"),
    ("b is negated", "soft_margin", PRICED, "cp.multiply(y, m.X @ m.w - m.b) >= 1 - xi, xi >= 0"),
    ("xi >= 0 is missing", "soft_margin", PRICED, "m.margins >= 1 - xi"),
    ("the quadratic term lacks its 1/2", "soft_margin", "Min(R + C * s @ xi)", SLACK),
    ("the price of xi is (C/n) sum weights xi, and should be C sum weights xi", "hinge", "Min(R / 2 + C * s @ xi / n)", SLACK),
    ("y (w.x + b) >= 1 + xi should be y (w.x + b) >= 1 - xi", "soft_margin", PRICED, "m.margins >= 1 + xi, xi >= 0"),
    ("the square of b, b^2 / 2, should not be there", "soft_margin", "Min(R / 2 + cp.square(m.b) / 2 + C * s @ xi)", SLACK),
]  # fmt: skip


@pytest.mark.parametrize("case", SLIPS, ids=range(len(SLIPS)))
def test_a_slip_is_named(case):
    assert compare(CATALOGUE[case[1]], declared(*case[2:])) == (False, [case[0]])


def test_a_dual_with_no_weights_is_compared_without_them():
    def textbook(cap):
        return mq.formulation(
            lambda m, C=1.0: cp.Problem(
                cp.Maximize(cp.sum(m.alpha) - m.gram_form(m.alpha) / 2),
                [m.alpha >= 0, m.alpha <= cap(C, m), m.y @ m.alpha == 0],
            )
        )

    assert compare(soft_margin, textbook(lambda C, m: C)) == (True, [])
    assert compare(textbook(lambda C, m: C / m.n), soft_margin) == (
        False,
        ["the cap on alpha is C / n, and should be C"],
    )


@pytest.mark.parametrize(
    "cap",
    [
        "C if C < 1e6 else 1e6", "min(C, 1e6)", "np.minimum(C, 1e6)", "np.clip(C, 0, 1e6)", "round(C, 300)",
        "C if float(C) < 1e6 else 1", "C if math.log10(C) < 6 else 1", "C if math.log(C) < 60 else 1",
        "1 if math.isclose(C, 7) else C", "1 if C == 7 else C", "1 if C in {7: 0} else C", "1 if str(C) == '7' else C",
        "C * (1 + C // 1e6)", "C * (1 + int(C / 1e6))", "C if n < 1000 else 1", "C if len(y) < 1000 else 1",
        "C if m.d < 1000 else 1", "C if m.X.shape[0] < 1000 else 1", "C if a.size < 1000 else 1",
        "C if xi.shape[0] < 1000 else 1", "C * (1 + n // 1000)", "C if len(range(n)) < 1000 else 1",
        "C if np.ones(n).sum() < 1000 else 1", "C if y.sum() else 1", "C if s.max() < 50 else 1",
        "C if (s < 50).all() else 1", "C if abs(m.X).max() < 1e3 else 1", "C if m.sample.linear else 1",
        "C if m.intercept else 1", "C if math.isfinite(C) else 1", "C if (y > 0).sum() > 2 else 1",
        "2 * C if isinstance(C, float) else C",
        "C * (1 + 1e-12)", "C if len(m.per_row(y)) < 1000 else 1", "C if m.balanced(a)[0].args[0].size else 1",
    ],
)  # fmt: skip
def test_a_branch_that_the_test_values_do_not_take_means_no_proof(cap):
    mine = declared(
        GAIN, "a >= 0, a <= cap * s, *m.balanced(a)", "C: mq.PositiveOrInfinite = 1.0", f"cap = {cap}"
    )
    assert not compare(dual, mine)[0]


def test_both_sides_of_a_branch_that_is_followed_are_proved():
    def mine(cap, parameters="C=1.0"):
        return declared(GAIN, "a >= 0, a <= cap * s, *m.balanced(a)", parameters, f"cap = {cap}")

    assert compare(dual, mine("C if C > 0 and C < np.inf else math.inf")) == (True, [])
    assert compare(dual, mine("math.sqrt(C) ** 2 * len(y) / n")) == (True, [])
    assert compare(dual, mine("1 if C == math.inf else C")) == (
        False,
        ["with C=inf, the cap alpha <= weights should not be there"],
    )
    assert not compare(dual, mine("2 * C if doubled else C", "C=1.0, doubled=False"))[0]


def test_formulations_are_compared_at_their_own_settings():
    assert compare(soft_margin(C=2), dual(C=2)) == (True, [])
    assert compare(soft_margin(C=2), dual(C=3)) == (
        False,
        ["the cap on alpha is 3 weights, and should be 2 weights"],
    )
    assert not compare(soft_margin(), dual(intercept=False))[0]
    assert not compare(soft_margin(), dual(kernel=mq.RBF(1)))[0]
    assert not compare(soft_margin, lambda C: dual(C=C))[0]
    mine = declared("Max(S(a) - G / (4 * lam))", f"a >= 0, a <= lam * s, {BALANCE}", "lam=1.0")
    assert compare(hinge(lam=1), mine) == (False, ["the cap on alpha is lam weights, and should be weights"])


def test_verify_reports_the_proof_and_the_slip():
    def verified(family, other):
        return mq.verify(family, other, instances=1, C=[0.5])

    right, wrong = (verified(soft_margin, declared(gain, USUAL)) for gain in (GAIN, "Max(S(a) - G)"))
    assert right.passed and right.proved and not right.differences
    assert not wrong.passed and not wrong.proved and "the quadratic term lacks its 1/2" in wrong.differences
    loose = verified(soft_margin, declared(GAIN, f"{USUAL}, S(a) <= C * s.sum()"))
    assert loose.passed and not loose.proved and not loose.differences


#: For each part of a declaration, ways to write it. Those in one tuple are the same.
PRIMAL = [
    [("R / 2", "0.5 * cp.norm(m.w) ** 2"), ("R",), ("cp.norm1(m.w)",), ("R / 2 + cp.square(m.b)",)],
    [("C * s", "s * C**2 / C"), ("C * s / n",), ("C * s**2",), ("s",)],
    [("cp.pos(u)", "cp.maximum(u, 0)"), ("cp.square(cp.pos(u))",), ("cp.abs(u)",), ("cp.square(u)",)],
    [("1 - m.margins", "1 - cp.multiply(y, m.X @ m.w + m.b)"), ("2 - m.margins",), ("1 + m.margins",), ("1 - 2 * m.margins",)],
]  # fmt: skip
DUAL = [
    [("S(a)", "np.ones(n) @ a"), ("2 * S(a)",), ("s @ a",), ("S(a) - (1 / (4 * C * s)) @ cp.square(a)",)],
    [("G / 2", "cp.sum_squares(m.combination(a)) / 2"), ("G / 4",), ("G",), ("C * G / 2",)],
    [
        ("a >= 0, a <= C * s", "a / s <= C, -a <= 0"),
        ("a >= 0",),
        ("cp.abs(a) <= C * s",),
        ("a >= 0, a <= s",),
    ],
    [("y @ a == 0", "S(a[y > 0]) == S(a[y < 0])"), ("y @ a <= 0",), ("S(a) >= 0",)],
]


@st.composite
def problems(draw):
    """The soft margin or its dual, with up to two parts changed."""
    table = draw(st.sampled_from([PRIMAL, DUAL]))
    changed = draw(st.sets(st.integers(0, 3), max_size=2))
    parts = [
        draw(st.sampled_from(draw(st.sampled_from(ways)) if k in changed else ways[0]))
        for k, ways in enumerate(table)
    ]
    if table is PRIMAL:
        return declared(f"Min({parts[0]} + ({parts[1]}) @ {parts[2]})", before=f"u = {parts[3]}"), parts
    return declared(f"Max({parts[0]} - {parts[1]})", ", ".join(parts[2:])), parts


def test_what_is_proved_has_one_optimum_and_one_w():
    proved = []

    @settings(max_examples=60, deadline=None, derandomize=True, database=None)
    @given(problems(), problems(), st.integers(0, 1000))
    def holds(one, other, seed):
        proved.append(compare(one[0], other[0])[0])
        if not proved[-1]:
            return
        random, y = np.random.default_rng(seed), np.array([1, 1, 1, 1, 1, 1, -1, -1, -1])
        data = mq.Dataset(gaussians(y, 2, 0.3, random), y, random.uniform(0.3, 3, 9))
        C = random.uniform(1.5, 4)
        solved = [family(C=C).problem(data) for family, _ in (one, other)]
        assert solved[0].solve(cp.CLARABEL) == pytest.approx(solved[1].solve(cp.CLARABEL), rel=1e-6)
        planes = [problem.var_dict["w"].value for problem in solved if "w" in problem.var_dict]
        assert len(planes) < 2 or planes[0] == pytest.approx(planes[1], abs=1e-3)

    holds()
    assert 5 < sum(proved) < len(proved) - 5
