"""Claims about slack, the hinge and the logistic loss."""

import math
import warnings
from collections.abc import Iterator
from fractions import Fraction
from functools import partial

import cvxpy as cp
import numpy as np
from scipy.optimize import linprog
from scipy.special import expit

from marginqp.core.arrays import Vector
from marginqp.formulations import logistic
from marginqp.studies.claims.experiment import Finding, claim, close
from marginqp.studies.claims.trial import InconclusiveError, Trial, status_of

_on_losses = partial(claim, topic="Slack and losses")


def _some_margins(t: Trial) -> Vector:
    return np.array([0.4, -3, -0.1, *t.margins(*t.plane)], dtype=float)


@_on_losses("The least slack that a point needs is its hinge loss, max(0, 1 - m)")
def least_slack_is_the_hinge(t: Trial) -> Finding:
    m = _some_margins(t)
    least = linprog(np.ones(len(m)), A_ub=-np.eye(len(m)), b_ub=m - 1, bounds=(0, None)).x
    return Finding(close(least, np.maximum(0, 1 - m)), margins=m[:3], least_slack=least[:3])


@_on_losses("Without slack >= 0, good points cancel bad ones, and unbalanced data is unbounded")
def slack_needs_its_sign(t: Trial) -> Finding | None:
    y, share = t.data.y, t.data.weights / t.data.weights.max()
    imbalance = t.y @ t.weights / t.weights.max()
    if 0 < abs(imbalance) < 1e-4:  # too slight a slope for a solver to see
        return None
    w, b, slack = cp.Variable(t.d), cp.Variable(), cp.Variable(t.n)
    rows = [(y[:, None] * t.in_unit_cube) @ w + y * b >= 1 - slack]
    status = status_of(cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + t.C * share @ slack), rows))
    if status not in ("optimal", "unbounded"):
        raise InconclusiveError
    return Finding((status == "unbounded") == (imbalance != 0), imbalance=t.y @ t.weights, status=status)


@_on_losses("The hinge loss bounds the 0-1 loss from above")
def hinge_bounds_errors(t: Trial) -> Finding:
    m = _some_margins(t)
    room = np.maximum(0, 1 - m) - (m <= 0)
    return Finding(room.min() >= 0, least_hinge_minus_error=room.min())


@_on_losses(
    "The logistic loss bounds the 0-1 loss from above",
    "the logarithm is in base 2",
    correction="The logistic loss in base 2, log2(1 + exp(-m)), bounds the 0-1 loss from above",
)
def logistic_bounds_errors(t: Trial) -> Iterator[Finding]:
    for m in _some_margins(t):
        for base in (math.e, 2):
            loss = np.logaddexp(0, -m) / np.log(base)
            yield Finding(loss >= (m <= 0), base == 2, base=base, m=m, loss=loss)


@_on_losses("The logistic gradient is -sigma(-m) y x, and never vanishes")
def logistic_gradient(t: Trial) -> Iterator[Finding]:
    X = np.column_stack([t.in_unit_cube, np.ones(t.n)])
    w = np.random.default_rng(0).normal(size=t.d + 1)
    for x, y in zip(X, t.data.y, strict=True):
        nudged = w + 1e-20j * np.eye(len(w))  # a complex step differentiates with no cancellation
        measured = np.log(1 + np.exp(-y * (nudged @ x))).imag / 1e-20
        formula = -expit(-y * (w @ x)) * y * x
        yield Finding(close(measured, formula) and measured.any(), measured=measured, formula=formula)


@_on_losses(
    "The hinge's gradient is 0 or -y x",
    "m is not 1",
    correction="The hinge's gradient is 0 where m > 1, and -y x where m < 1",
)
def hinge_gradient(t: Trial) -> Iterator[Finding]:
    for x, y, m in zip(t.X[:, 0], t.y, t.soft.margins, strict=True):
        step = (abs(m - 1) or Fraction(1)) / (2 + 2 * abs(x))  # along the first weight, short of the kink
        left, right = ((max(0, 1 - m - h * y * x) - max(0, 1 - m)) / h for h in (-step, step))
        yield Finding(
            left == right == (0 if m > 1 else -y * x), m != 1, m=m, slope_left=left, slope_right=right
        )


@_on_losses(
    "Logistic probabilities are calibrated, to within 0.01",
    "regularisation is weak (C = 1e6)",
    correction="Logistic probabilities are calibrated if the true log-odds are linear in x, there is "
    "plenty of data, and regularisation is weak",
)
def calibration(t: Trial) -> Iterator[Finding]:
    X = t.in_unit_cube
    true = expit((X - X.mean(axis=0)) @ np.full(t.d, 4 / t.d))
    # Each point with both labels, weighted by their true chances, is a sample with no noise.
    population = Trial(np.vstack([X, X]), np.repeat([1, -1], t.n), weights=np.append(true, 1 - true))
    for C in (1e6, 0.01):
        fitted = expit(population.certified(logistic(C), "auto").decision_function(X))
        worst = np.argmax(abs(fitted - true))
        yield Finding(
            abs(fitted - true)[worst] <= 0.01, C > 1, at_C=C, true=true[worst], fitted=fitted[worst]
        )


@_on_losses(
    "scikit-learn's LogisticRegression uses the same C",
    "its solver is not liblinear",
    correction="scikit-learn's LogisticRegression uses the same C, unless its solver is liblinear",
)
def same_c_as_scikit_learn(t: Trial) -> Iterator[Finding]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    X, y, weights = t.in_unit_cube, t.data.y, t.data.weights
    ours = t.changed(X).certified(logistic(t.C), "auto").objective
    for solver in ("newton-cholesky", "liblinear"):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = LogisticRegression(C=t.C, solver=solver, tol=1e-10, max_iter=1000).fit(X, y, weights)
        if not any(issubclass(warning.category, ConvergenceWarning) for warning in caught):
            loss = weights @ np.logaddexp(0, -y * model.decision_function(X))
            theirs = (model.coef_**2).sum() / 2 + t.C * loss
            yield Finding(
                close(ours, theirs), solver != "liblinear", solver=solver, its_objective=theirs, optimum=ours
            )
