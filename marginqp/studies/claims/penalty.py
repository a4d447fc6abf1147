"""Claims about C, outliers, units and kernels."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from marginqp.formulations import dual, hinge, soft_margin
from marginqp.studies.claims.experiment import Finding, claim, close
from marginqp.studies.claims.trial import Trial, exactly

_on_c = partial(claim, topic="The price of slack, C")
_on_features = partial(claim, topic="Kernels and units")


def _same_as_lambda(t: Trial, lam: float) -> Finding:
    w = t.certified(hinge(lam=lam)).w
    return Finding(t.agrees(w, t.soft), lam=lam, w_by_lambda=w, w_by_C=t.soft.w)


@claim("C is 1 / (2 lambda), in sum of losses + lambda |w|^2")
def _c_is_one_over_lambda_corrected(t: Trial) -> Finding:
    return _same_as_lambda(t, 1 / (2 * t.C))


@_on_c(
    "C is the reciprocal of lambda, in sum of losses + lambda |w|^2",
    correction=_c_is_one_over_lambda_corrected,
)
def c_is_one_over_lambda(t: Trial) -> Finding:
    return _same_as_lambda(t, 1 / t.C)


@_on_c("lambda = 1 / (2 C)")
def lambda_is_one_over_two_c(t: Trial) -> Finding:
    return _same_as_lambda(t, 1 / (2 * t.C))


@_on_c(
    "A larger C narrows the margin",
    "it is meant weakly: |w| never falls, and the total slack never rises",
    correction="A larger C never widens the margin 1 / |w|, and never raises the total slack",
)
def larger_c_narrows(t: Trial) -> Iterator[Finding]:
    fits = t.soft, t.fit(4 * t.C)
    norms, slacks = [fit.squared_norm for fit in fits], [t.weights @ fit.slack for fit in fits]
    numbers = {"at_C": (t.C, 4 * t.C), "squared_norm": norms, "total_slack": slacks}
    yield Finding(norms[1] >= norms[0] and slacks[1] <= slacks[0], **numbers)
    yield Finding(norms[1] > norms[0], met=False, **numbers)


@claim("A larger C never raises the total slack, which is an upper bound on the training errors")
def _larger_c_errs_less_corrected(t: Trial) -> Iterator[Finding]:
    for C in (4 * t.C, 256 * t.C):
        fits = t.soft, t.fit(C)
        slacks, errors = [t.weights @ f.slack for f in fits], [t.weights @ (f.margins <= 0) for f in fits]
        bounded = errors[0] <= slacks[0] and errors[1] <= slacks[1]
        yield Finding(slacks[1] <= slacks[0] and bounded, at_C=(t.C, C), total_slack=slacks, errors=errors)


@_on_c("A larger C makes fewer training errors, or as many", correction=_larger_c_errs_less_corrected)
def larger_c_errs_less(t: Trial) -> Iterator[Finding]:
    for C in (4 * t.C, 256 * t.C):
        fits = t.soft, t.fit(C)
        # A count is compared only if every optimal b gives it.
        if all((abs(fit.margins) > fit.b - fit.b_interval[0]).all() for fit in fits):
            errors = [t.weights @ (fit.margins < 0) for fit in fits]
            yield Finding(errors[1] <= errors[0], at_C=(t.C, C), errors=errors)


@_on_c(
    "alpha <= C limits an outlier's influence",
    "influence means its multiplier, not its pull on w",
    correction="alpha <= C limits an outlier's multiplier, however far away the outlier is",
)
def outliers_are_limited(t: Trial) -> Iterator[Finding]:
    fit, data = t.soft, t.data
    for far in (5, 500, 50_000) if fit.squared_norm else ():
        outlier = data.X[0] - (far * fit.w / fit.squared_norm).astype(float)  # deep among the negatives
        spoilt = Trial([*data.X, outlier], [*data.y, 1], t.C, [*data.weights, 1]).soft
        yield Finding(spoilt.alpha[-1] <= t.C, its_alpha=spoilt.alpha[-1])
        survives = spoilt.w @ fit.w > 0
        yield Finding(survives, met=False, positive_added_at=outlier, w_before=fit.w, w_after=spoilt.w)


@_on_features(
    "Any kernel can replace the inner product, in the primal too",
    "its matrix is positive semidefinite",
    correction="Any positive semidefinite kernel can replace the inner product, in the primal too",
)
def kernels_are_inner_products(t: Trial) -> Iterator[Finding]:
    products = t.in_unit_cube @ t.in_unit_cube.T / t.d
    distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
    kernels = {"polynomial": (1 + products) ** 2, "RBF": np.exp(-distances), "tanh": np.tanh(products - 1)}
    for name, K in kernels.items():
        values, vectors = np.linalg.eigh(K)
        features, valid = vectors * np.sqrt(values.clip(0)), values[0] >= -1e-9 * abs(values).max()
        if not close(features @ features.T, K):
            yield Finding(False, valid, kernel=name, eigenvalue=values[0])
        elif name != "tanh":
            primal = t.changed(features).certified(soft_margin(t.C), "auto").objective
            by_kernel = t.certified(dual(t.C, kernel=K), "auto").objective
            yield Finding(close(primal, by_kernel), valid, kernel=name, primal=primal, dual=by_kernel)


@_on_features("The units of a feature that the fit uses change the fit")
def units_matter(t: Trial) -> Finding | None:
    if not t.soft.squared_norm:
        return None
    j = np.flatnonzero(t.soft.w)[0]
    for factor in (2.0**-4, 2.0**-40, 2.0**-160):  # where it alone can separate, only a large change shows
        units = np.where(np.arange(t.d) == j, factor, 1.0)
        w = t.changed(t.data.X * units).soft.w * exactly(units)
        if (w != t.soft.w).any():
            break
    return Finding((w != t.soft.w).any(), factor=factor, w_before=t.soft.w, after_in_the_old_units=w)
