"""A derived dual has its primal's classifier, and what is said of classifiers and proofs is true."""

# A case is easiest to read on one line.
# ruff: noqa: E501

import cvxpy as cp
import numpy as np
import pytest

import marginqp as mq
from marginqp.formulations import dual, logistic, soft_margin
from marginqp.studies.derivation import recovery
from marginqp.studies.verification.symbolic import compare
from tests.support.generators import gaussians
from tests.support.one_liners import BALANCE, GAIN, USUAL, declared

from .papers import box_robust, tube

LABELS = np.where(np.arange(24) < 13, 1, -1)
DATA = mq.Dataset(gaussians(LABELS, 4, 0.6, 5), LABELS)
MOVED = mq.Dataset(DATA.X + 4, DATA.y)
HINGE = "S(cp.pos(1 - m.margins))"
SCALAR = "r = cp.Variable(name='r')"
PRIMALS = {
    "cross-entropy": declared("Min(R / 2 + C * S(cp.logistic(f) - cp.multiply((y + 1) / 2, f)))", before="f = m.X @ m.w + m.b"),
    "lasso": declared("Min(lam * cp.norm1(m.w) + cp.mean(cp.logistic(-m.margins)))", "", "lam=0.05"),
    "nu": declared("Min(lam * R - 0.8 * r + cp.mean(xi))", "m.margins >= r - xi, xi >= 0", "lam=0.1", SCALAR),
    "level": declared("Min(R + S(cp.pos(t - m.margins)))", "", "t=2.0"),
    "floor on b": declared(f"Min(R / 2 + C * {HINGE})", "m.b >= 1"),
    "b near 1": declared(f"Min(R / 2 + C * {HINGE} + cp.square(m.b - 1))"),
    "w near 1": declared(f"Min(cp.sum_squares(m.w - 1) + C * {HINGE})"),
    "flipped": declared("Min(R / 2 + C * S(cp.pos(1 + m.margins)))"),
    "one class": declared("Min(R - r + 2 * S(cp.pos(r - m.X @ m.w)) / n)", before=SCALAR),
    "tube": tube,
    "box": box_robust,
}  # fmt: skip


@pytest.mark.parametrize("name", PRIMALS)
def test_the_derived_dual_has_the_primals_classifier(name):
    primal, derived = (mq.solve(f(), MOVED) for f in (PRIMALS[name], mq.derive(PRIMALS[name]).dual))
    assert derived.status == "optimal" and np.linalg.norm(primal.w) > 0.1
    assert derived.w == pytest.approx(primal.w, abs=1e-3)
    assert derived.b == pytest.approx(primal.b, abs=5e-3)


def test_the_stated_scale_holds_with_a_kernel():
    family = PRIMALS["nu"]
    primal, derived = (mq.solve(f(kernel=mq.RBF(0.5)), DATA) for f in (family, mq.derive(family).dual))
    assert derived.margins == pytest.approx(primal.margins, abs=1e-4)


def test_a_textbook_dual_needs_no_word_on_w():
    assert not any("m.w_is" in mq.derive(family).source for family in (soft_margin, logistic))


def test_a_dual_whose_classifier_fails_the_check_has_none(monkeypatch):
    monkeypatch.setattr(recovery, "_conventional", lambda *_: True)
    solution = mq.solve(mq.derive(PRIMALS["level"]).dual(), DATA)
    assert solution.objective == pytest.approx(mq.solve(PRIMALS["level"](), DATA).objective)
    assert solution.w is None and "Solve the primal" in solution.message


@pytest.mark.parametrize("extra", ["", ", cp.norm(a, 3) <= 100"], ids=["composite form", "cone program"])
def test_a_dual_may_say_what_w_is(extra):
    def solved(times):
        return mq.solve(declared(GAIN, USUAL + extra, before=f"m.w_is_multiplier({times})")(), MOVED)

    usual, stated = mq.solve(dual(), MOVED), solved(-2)
    assert (stated.composite is None) == bool(extra)
    assert [*stated.w, stated.b] == pytest.approx([*(-2 * usual.w), -2 * usual.b], abs=1e-3)
    for times in ("0", "math.nan", "a"):
        with pytest.raises(mq.InputError, match="one finite number"):
            solved(times)


def hinge_of(score):
    return declared(f"Min(R / 2 + C * S(cp.pos(1 - cp.multiply(y, {score}))))", before=SCALAR)


SIGNED = "Max(y @ a - cp.sum_squares(m.X.T @ a) / 2)", "cp.multiply(y, a) >= 0, cp.multiply(y, a) <= C * s"


@pytest.mark.parametrize(
    ("family", "ending"),
    [
        (hinge_of("m.X @ m.w - m.b"), "x_i.x - b"),
        (hinge_of("m.X @ m.w - r"), "x_i.x - r"),
        (hinge_of("m.X @ m.w + 2 * r"), "x_i.x + 2 r"),
        (PRIMALS["one class"], "x_i.x - r"),
        (PRIMALS["nu"], "K(x_i, x) + b"),
        (declared(SIGNED[0], f"{SIGNED[1]}, S(a) == 0"), "x_i.x - rho"),
    ],
)
def test_the_decision_function_has_the_intercept_that_the_scores_have(family, ending):
    assert mq.derive(family).to_dict()["steps"][5]["text"].strip().endswith(ending)


def with_own_variables(sign):
    @mq.formulation
    def own(m, C=1.0):
        w, b = cp.Variable(m.d, name="w"), cp.Variable(name="b")
        loss = cp.sum(cp.pos(1 - sign * cp.multiply(m.y, m.X @ w + b)))
        return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + C * loss))

    return own


def test_where_no_classifier_can_be_compared():
    right, flipped = (mq.verify(soft_margin, with_own_variables(k), instances=1, C=[2]) for k in (1, -1))
    assert right.passed and "no classifier" in right.summary()
    assert not flipped.passed and flipped.same_classifier is False and "w is negated" in flipped.summary()
    report = mq.crosscheck([soft_margin(), with_own_variables(-1)()], DATA, ["clarabel"])
    assert report.summary().startswith("The optima agree, but no classifier was compared for own")


def test_a_proof_states_the_signs_that_it_assumed():
    def verified(parameters):
        primal = declared("Min(R / 2 + C * s @ cp.maximum(u, -tau * u))", "", parameters, "u = 1 - m.margins")
        other = declared(GAIN, f"a >= -cp.abs(tau) * C * s, a <= C * s, {BALANCE}", parameters)
        return mq.verify(primal, other, instances=1, C=[2], tau=[0.5])

    guessed, stated = verified("C=1.0, tau=0.5"), verified("C=1.0, tau: mq.Positive = 0.5")
    assert guessed.proved and guessed.to_dict()["assumed"] == ["tau > 0"]
    assert "on all data, for tau > 0." in " ".join(str(guessed).split())
    assert stated.proved and not stated.assumed


def test_a_slip_is_named_in_the_users_own_multipliers():
    assert compare(soft_margin, declared(*SIGNED))[1] == [
        "sum alpha = 0 is missing; it comes from the free b"
    ]
    primal = declared(f"Min(lam * R + {HINGE})", "", "lam=0.1")
    scaled = declared("Max(2 * lam * (S(a) - G / 2))", f"a >= 0, a <= 1 / lam, {BALANCE}", "lam=0.1")
    assert mq.verify(primal, scaled, instances=1).differences == ["the cap on alpha is 1 / lam, and should be 1 / (2 lam)"]  # fmt: skip


def test_a_slip_behind_an_option_names_the_option():
    parameters = "C=1.0, ridge=None"
    primal = declared(f"Min(R / 2 + C * {HINGE} + (0 if ridge is None else ridge * m.b**2))", "", parameters)
    (sentence,) = compare(primal, declared(GAIN, f"a >= 0, a <= C, {BALANCE}", parameters))[1][:1]
    assert sentence.startswith("with a number for ridge, the ridge on alpha is missing")


def test_a_wide_tube_keeps_its_classifier():
    @mq.formulation(kind="regression")
    def wide(m, C: mq.Positive = 1.0):
        excess = cp.pos(cp.abs(m.targets - m.scores) - 8)
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * cp.sum_squares(excess)))

    data = mq.Dataset([[0], [1], [2]], [0, 40, 70], kind="regression")
    assert mq.solve(mq.derive(wide).dual(), data).w == pytest.approx(mq.solve(wide(), data).w, rel=1e-4)
