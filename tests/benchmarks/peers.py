"""The peers, each as a list of its settings. A fit returns what is needed to find its true gap."""

import warnings
from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn.svm import SVC, LinearSVC

import marginqp as mq
from marginqp.formulations import soft_margin


def layouts(X):
    """The data as it came, and in the other layout where that could be faster."""
    if sp.issparse(X):
        return {"sparse": X} | ({"dense": X.toarray()} if X.shape[1] < 5000 else {})
    return {"dense": X}


def through_cvxpy(solver, X, y, C):
    problem = soft_margin(C=C).problem(mq.Dataset(X, y))
    problem.solve(solver=solver)
    return problem.var_dict["w"].value, float(problem.var_dict["b"].value)


def linear_svc(X, y, C):
    with warnings.catch_warnings(action="ignore"):
        model = LinearSVC(loss="hinge", C=C).fit(X, y)
    return model.coef_[0], model.intercept_[0]


def rehline(X, y, C):
    from rehline import ReHLine

    model = ReHLine(C=1.0)
    model._U, model._V = -(C * y)[None, :], np.full((1, len(y)), float(C))
    with warnings.catch_warnings(action="ignore"):
        model.fit(np.column_stack([X, np.ones(len(y))]))
    return model.coef_[:-1], model.coef_[-1]


def kernel_svc(kind, X, y, C, gamma, cache, tol=1e-6):
    return kind(C=C, gamma=gamma, tol=tol, cache_size=cache).fit(X, y)


def linear_peers(X, y, C):
    """name -> {setting: fit}"""
    given = layouts(X)
    peers = {
        "LinearSVC": {name: partial(linear_svc, M, y, C) for name, M in given.items()},
        "ReHLine": {"dense": partial(rehline, given["dense"], y, C)},
    }
    if len(y) <= 50_000:
        peers |= {
            name: {"as given": partial(through_cvxpy, name.upper(), X, y, C)} for name in ("Clarabel", "PIQP")
        }
    return peers


def one_dal():
    from sklearnex.svm import SVC

    return SVC


def rbf_peers(X, y, C, gamma):
    def settings(kind, tol=1e-6):
        return {
            f"{name}, {cache} MB": partial(kernel_svc, kind, M, y, C, gamma, cache, tol)
            for name, M in layouts(X).items()
            for cache in (200, 2000)
        }

    if len(y) > 30_000:  # LIBSVM takes a minute here even at its loose default, so it gets one setting
        libsvm = {"tol 1e-3": partial(kernel_svc, SVC, X, y, C, gamma, 2000, 1e-3)}
    else:
        libsvm = settings(SVC)
    return {"LIBSVM": libsvm, "oneDAL": settings(one_dal())}
