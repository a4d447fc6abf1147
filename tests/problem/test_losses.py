"""Each smooth loss of the table agrees with itself, and is read, solved, proved and derived."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
import sympy
from flint import arb, fmpq

import marginqp as mq
from marginqp.certify.exact.curves import EXACT_CURVES, ExactCurve, exact_curve
from marginqp.declare.curves import curve_at
from marginqp.problem.losses import CURVES, Curve, PositivePower
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.values import evaluated

RANDOM = np.random.default_rng(5)
LABELS = np.where(np.arange(16) < 9, 1, -1)
DATA = mq.Dataset(RANDOM.normal(size=(16, 3)) + 0.6 * LABELS[:, None], LABELS, RANDOM.integers(1, 3, 16))


@dataclass(frozen=True)
class PseudoHuberHinge(Curve):
    """sqrt(1 + max(0, s)^2), which the table lacks. It shows that a row is all that a new loss needs."""

    name = "pseudohuber"
    steepest = 1.0
    formulas = "Power(1 + Square(Largest(0, s)), 1/2)", "-Power(1 - Square(a), 1/2)"

    def in_cvxpy(self, cp, s):
        return cp.norm(cp.vstack([cp.pos(s), np.ones(s.shape)]), axis=0)

    def conjugate_in_cvxpy(self, cp, a):
        return -cp.sqrt(1 - cp.square(a))

    def value(self, s):
        return np.hypot(1, np.maximum(s, 0))

    def slope(self, s):
        return np.maximum(s, 0) / self.value(s)

    def curvature(self, s):
        return (s > 0) / self.value(s) ** 3

    def conjugate(self, a):
        return -np.sqrt((1 - a) * (1 + a))

    def inverse_slope(self, a):
        return -a / self.conjugate(a)


NEW = PseudoHuberHinge()
NEW_EXACTLY = ExactCurve(lambda s: arb(1 + max(s, 0) ** 2).sqrt(), lambda a: -arb(1 - a**2).sqrt(), fmpq(1))


@pytest.fixture(params=[*CURVES.values(), PositivePower(3.0), NEW], ids=lambda curve: curve.name)
def curve(request, monkeypatch):
    if request.param is NEW:
        monkeypatch.setitem(CURVES, NEW.name, NEW)
        monkeypatch.setitem(EXACT_CURVES, NEW.name, NEW_EXACTLY)
    return request.param


def svm_with(curve):
    @mq.formulation
    def smooth(m, C: mq.Positive = 0.7):
        loss = curve.in_cvxpy(cp, 1 - m.margins)
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))

    return smooth


def test_the_derivatives_and_the_conjugate_are_those_of_the_loss(curve):
    s, step = np.array([-2.0, -0.3, 0.1, 0.8, 3.0]), 1e-6
    for function, derivative in ((curve.value, curve.slope), (curve.slope, curve.curvature)):
        assert (function(s + step) - function(s - step)) / (2 * step) == pytest.approx(derivative(s))
    a = curve.slope(s)
    assert curve.value(s) + curve.conjugate(a) == pytest.approx(a * s)
    assert curve.inverse_slope(a[a > 0]) == pytest.approx(s[a > 0])
    with np.errstate(over="ignore"):
        least, most = curve.slope(np.array([-1e9, 1e9]))
    assert least == pytest.approx(0)
    assert most > 1e3 if curve.steepest == np.inf else most == pytest.approx(curve.steepest)


def test_it_is_the_same_loss_in_cvxpy_in_symbols_and_in_a_proof(curve):
    exact = exact_curve(curve.name if curve.name in CURVES else "power 3")
    assert float(exact.steepest or np.inf) == curve.steepest
    z = al.variable("z")
    names = {atom.__name__: atom for atom in al.Atom.__subclasses__()} | {"s": z, "a": z, "p": sympy.S(3)}
    slopes = np.array([0.1, 0.5, 0.8]) * min(curve.steepest, 3)
    for points, function, in_cvxpy, formula, exactly in (
        (np.array([-2.0, 0.1, 3.0]), curve.value, curve.in_cvxpy, curve.formulas[0], exact.value),
        (slopes, curve.conjugate, curve.conjugate_in_cvxpy, curve.formulas[1], exact.conjugate),
    ):
        expected = pytest.approx(function(points), rel=1e-12)
        assert in_cvxpy(cp, cp.Constant(points)).value == expected
        assert evaluated(sympy.sympify(formula, names), {z: points}) == expected
        assert [float(exactly(fmpq(*x.as_integer_ratio()))) for x in points.tolist()] == expected


@pytest.mark.parametrize("kernel", ["linear", mq.RBF(0.5)], ids=str)
def test_it_is_solved_as_a_composite_form_and_proved(curve, kernel):
    formulation = svm_with(curve)(kernel=kernel)
    solution = mq.solve(formulation, DATA)
    assert (solution.form, solution.status) == ("composite form", "optimal")
    optimum = formulation.problem(DATA).solve("CLARABEL")
    assert solution.objective == pytest.approx(optimum, rel=1e-6)
    proof = mq.prove(solution)
    assert [float(proof.lower), float(proof.upper)] == pytest.approx([optimum] * 2, rel=1e-6)


def test_its_dual_is_derived(curve):
    family = svm_with(curve)
    optima = [each().problem(DATA).solve("CLARABEL") for each in (family, mq.derive(family).dual)]
    assert optima[1] == pytest.approx(optima[0], rel=1e-6)


def test_a_loss_is_a_cone_program_without_its_row():
    assert svm_with(NEW)().on(DATA).form.startswith("cone program")


def test_a_tree_that_differs_is_not_taken_for_the_loss(monkeypatch):
    monkeypatch.setitem(CURVES, NEW.name, NEW)
    s, ones = cp.Variable(3), np.ones(3)
    assert curve_at(NEW.in_cvxpy(cp, s))[1] is s
    for rows, p in (([cp.pos(s), 2 * ones], 2), ([cp.maximum(s, 1), ones], 2), ([cp.pos(s), ones], 1)):
        assert curve_at(cp.norm(cp.vstack(rows), p, axis=0)) is None
    for rows in ([s, ones], [cp.pos(s), s], [cp.pos(s), ones, ones]):
        assert curve_at(cp.norm(cp.vstack(rows), axis=0)) is None
