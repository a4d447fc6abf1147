"""LIBSVM and LIBLINEAR as contenders, through scikit-learn."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC, LinearSVC

from marginqp.backends.base import Backend, Request
from marginqp.backends.settings import listed
from marginqp.core.arrays import Matrix, is_dense
from marginqp.core.errors import InputError
from marginqp.data.kernels import RBF, Polynomial
from marginqp.data.sample import Sample
from marginqp.declare.formulation import Task
from marginqp.results.candidate import Candidate
from marginqp.studies.comparison.contenders import (
    dense_vector,
    hinge_C,
    in_sample_coordinates,
    is_textbook,
    single_value,
    users_rows,
)

#: Neither library takes a time limit, so a driven run is bounded by its iterations.
_LIBSVM_ITERATIONS, _LIBLINEAR_ITERATIONS = 10**7, 100_000
#: A tolerance nearer to rounding than this may never be met.
_TIGHTEST_TOL = 1e-14


@dataclass(frozen=True)
class ScikitLearn(Backend):
    """As shipped, it gets the user's rows and its own defaults. Driven, it gets centred rows and `tol`."""

    #: The estimator's parameters that leave the problem as it is.
    tunable = ("tol", "max_iter")
    as_shipped: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if unknown := set(self.options) - set(self.tunable):
            raise InputError(f"{self.name} has no option {min(unknown)!r}. Use {', '.join(self.tunable)}.")

    @abstractmethod
    def estimator(self, task: Task) -> Any:
        """The estimator for this task at its default settings, or in words why there is none."""

    @abstractmethod
    def tightened(self, tol: float) -> list[dict[str, Any]]:
        """The settings to try in turn."""

    @abstractmethod
    def answer(self, model: Any, sample: Sample) -> tuple[Any, Any, Any]:
        """w, b and alpha."""

    def planned(self, task: Task, tol: float) -> Iterator[tuple[str, Any]]:
        """The route and the unfitted estimator of each attempt."""
        for settings in [{}] if self.as_shipped else self.tightened(tol):
            settings = {**settings, **self.options}
            route = f"{self.name} with {listed(settings)}" if settings else f"{self.name} at its defaults"
            yield route, self.estimator(task).set_params(**settings)

    def rows(self, task: Task) -> Matrix:
        sample = task.sample
        if sample.gram is not None:
            return sample.gram
        X = users_rows(sample) if self.as_shipped else sample.X.copy()
        if not is_dense(X):
            X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        return X

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        sample = task.sample
        if isinstance(why := self.estimator(task), str):
            yield self.declined(why)
            return
        for route, model in self.planned(task, request.tol):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                model.fit(self.rows(task), sample.y, sample_weight=sample.weights.copy())
            stopped = any(issubclass(warning.category, ConvergenceWarning) for warning in caught)
            w, b, alpha = self.answer(model, sample)
            point = in_sample_coordinates(sample, w, b, alpha)
            if not self.as_shipped:  # it was given the sample's own centred rows
                point["b"] = float(np.ravel(b)[0])
            claim = "user_limit" if stopped else "optimal"
            used = {name: getattr(model, name) for name in self.tunable}
            yield Candidate(claim, **point, route=route, options=used, iterations=int(np.max(model.n_iter_)))
            if stopped:
                return


@dataclass(frozen=True)
class Libsvm(ScikitLearn):
    name = "libsvm"
    tunable = ("tol", "max_iter", "shrinking", "cache_size")  # type: ignore[assignment]

    def estimator(self, task: Task) -> Any:
        C, sample = hinge_C(task), task.sample
        if C is None or math.inf == C or not sample.intercept:
            return "solves only the hinge-loss SVM with an intercept and a finite C."
        kernel = sample.kernel
        if sample.gram is not None:
            return SVC(C=C, kernel="precomputed")
        if isinstance(kernel, RBF):
            return SVC(C=C, kernel="rbf", gamma=kernel.gamma)
        if isinstance(kernel, Polynomial):
            return SVC(C=C, kernel="poly", degree=kernel.degree, gamma=kernel.gamma, coef0=kernel.coef0)
        return SVC(C=C, kernel="linear") if sample.linear else f"has no kernel {kernel!r}."

    def tightened(self, tol: float) -> list[dict[str, Any]]:
        return [
            {"tol": max(tol * factor, _TIGHTEST_TOL), "max_iter": _LIBSVM_ITERATIONS} for factor in (1, 1e-2)
        ]

    def answer(self, model: Any, sample: Sample) -> tuple[Any, Any, Any]:
        alpha = np.zeros(sample.n)
        alpha[model.support_] = np.abs(dense_vector(model.dual_coef_))
        return None, model.intercept_, alpha


@dataclass(frozen=True)
class Liblinear(ScikitLearn):
    name = "liblinear"

    def different_problem(self, task: Task) -> str:
        return "penalises the intercept" if task.sample.intercept else ""

    def estimator(self, task: Task) -> Any:
        sample, composite = task.sample, task.composite
        common = {"fit_intercept": sample.intercept, "random_state": 0}
        if not sample.linear:
            return "takes only the linear kernel."
        if (C := hinge_C(task)) is not None and math.isfinite(C):
            return LinearSVC(C=C, loss="hinge", **common)
        if composite is not None and is_textbook(task):
            loss = composite.loss
            if composite.logistic and (C := single_value(loss.upper / sample.weights)):
                return LogisticRegression(C=C, solver="liblinear", **common)
            squared_hinge = (loss.upper == math.inf) & (loss.lower == 0) & (composite.level == 1)
            if squared_hinge.all() and (ridge := single_value(loss.ridge * sample.weights)):
                return LinearSVC(C=1 / (2 * ridge), loss="squared_hinge", **common)
        return "takes only the hinge, squared hinge and logistic losses, with a finite C."

    def tightened(self, tol: float) -> list[dict[str, Any]]:
        # It gives no multipliers, so the audit cannot ask it for a second attempt.
        return [{"tol": tol / 10, "max_iter": _LIBLINEAR_ITERATIONS}]

    def answer(self, model: Any, sample: Sample) -> tuple[Any, Any, Any]:
        return model.coef_, model.intercept_, None
