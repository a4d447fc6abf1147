"""From an estimator's flat parameters to one formulation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.core.errors import InputError
from marginqp.data.dataset import PRECOMPUTE, Dataset
from marginqp.data.kernels import RBF, Kernel, Linear, Polynomial, Precomputed, as_kernel
from marginqp.data.kinds import Kind
from marginqp.declare.formulation import Family, Formulation, as_formulation
from marginqp.formulations import dual, lookup

#: SVC's defaults.
_KERNEL_DEFAULTS = {"degree": 3, "gamma": "scale", "coef0": 0.0}
#: Parameters of a formulation that an estimator may also have under the same name.
_SHORTHANDS = ("C", "epsilon", "nu")
_ESTIMATORS = {
    Kind.TWO_CLASS: "MarginClassifier",
    Kind.MULTICLASS: "MarginClassifier",
    Kind.REGRESSION: "MarginRegressor",
    Kind.ONE_CLASS: "MarginOutlierDetector",
}


def _family_and_values(model: Any) -> tuple[Family, dict[str, Any]]:
    """The estimator's family, and the values that the formulation and `formulation_params` give it."""
    given = lookup(model.formulation) if isinstance(model.formulation, str) else model.formulation
    if not isinstance(model.formulation_params, Mapping | None):
        raise InputError(f"formulation_params must be a dict, not {model.formulation_params!r}.")
    changes = dict(model.formulation_params or {})
    if isinstance(given, Family):
        return given, changes
    given = as_formulation(given)
    return given.family, {**given.parameters, "kernel": given.kernel, "intercept": given.intercept, **changes}


def _shorthands(model: Any) -> dict[str, Any]:
    return {name: value for name in _SHORTHANDS if (value := getattr(model, name, None)) is not None}


def own_parameters(model: Any) -> dict[str, Any]:
    """The formulation's parameters other than C, with their values; none while the settings are wrong."""
    try:
        family, values = _family_and_values(model)
    except InputError:
        return {}
    values |= _shorthands(model)
    return {
        name: values.get(name, None if parameter.default is parameter.empty else parameter.default)
        for name, parameter in family.signature.parameters.items()
        if name != "C"
    }


def configured(model: Any, d: int = 2, extra: Mapping[str, Any] | None = None) -> Formulation:
    """The problem that the estimator's parameters describe, for data with `d` features and `extra`."""
    family, values = _family_and_values(model)
    if _ESTIMATORS[family.kind] != _ESTIMATORS[model._kind]:
        raise InputError(
            f"{family.name} is for {family.kind.words}. Use {_ESTIMATORS[family.kind]}, or give "
            f"{type(model).__name__} a formulation such as {model._kind.example}."
        )
    for name, value in _shorthands(model).items():
        if name in (model.formulation_params or ()):
            raise InputError(
                f"{name} is given twice, as {name} and as formulation__{name}. Keep one of them."
            )
        values[name] = value
    if model.fit_intercept not in (True, False):
        raise InputError(f"fit_intercept must be True or False, not {model.fit_intercept!r}.")
    values["intercept"] = values.get("intercept", True) and model.fit_intercept
    given = values.get("kernel") if model.kernel is None else model.kernel
    if given is None:
        values["kernel"] = RBF(1)
        given = "rbf" if _takes_a_kernel(family(**values), d, extra or {}) else Linear()
    values["kernel"] = _kernel(model, given)
    return family(**values)


def _takes_a_kernel(formulation: Formulation, d: int, extra: Mapping[str, Any]) -> bool:
    """False for a declaration that needs the features themselves, as the L1 penalty does."""
    if formulation.family is dual:  # the default, whose whole fit may take less time than this trial
        return True
    y = None if formulation.kind == Kind.ONE_CLASS else [0, 1]
    ends = {name: values[[0, -1]] for name, values in extra.items()}
    try:
        formulation.on(Dataset(np.eye(2, d), y, kind=formulation.kind, extra=ends))
    except ValueError as error:  # any other fault is left for the real data to show
        return "cannot take a kernel" not in str(error)
    return True


def _kernel(model: Any, given: Any) -> Kernel:
    if isinstance(given, str) and given.lower() == "sigmoid":
        raise InputError("The sigmoid kernel is indefinite, so there is no convex problem. Use rbf or poly.")
    kernel = as_kernel(given)
    if isinstance(kernel, Precomputed) and kernel.matrix is not None:
        raise InputError(
            'A Gram matrix cannot follow the rows into folds. Pass it as X, with kernel="precomputed".'
        )
    if not isinstance(given, str):
        if unused := [name for name, value in _KERNEL_DEFAULTS.items() if getattr(model, name) != value]:
            raise InputError(
                f"{unused[0]} would have no effect, since the kernel is already {kernel!r}. "
                'Drop it, or name a kernel, as in kernel="rbf".'
            )
        return kernel
    if isinstance(kernel, Polynomial):
        return Polynomial(model.degree, model.gamma, model.coef0)
    return RBF(model.gamma) if isinstance(kernel, RBF) else kernel


def require_numbers(model: Any, X: Any) -> None:
    """SVC hands any objects to a callable kernel. Here they are refused, with the way round."""
    if not callable(model.kernel) or sp.issparse(X):
        return
    try:
        cells = np.asarray(X)
        numbers = cells.dtype.kind not in "SU" and (cells.dtype != object or cells.astype(float).ndim == 2)
    except (TypeError, ValueError):
        numbers = False
    if not numbers:
        raise InputError(f"X must be a table of numbers. {PRECOMPUTE}")


def is_logistic(formulation: Formulation) -> bool:
    """Whether the loss is the logistic one."""
    probe = formulation.replace(kernel=Linear()).on(Dataset([[-1.0], [1.0]], [0, 1]))
    return probe.composite is not None and probe.composite.logistic


def is_precomputed(model: Any) -> bool:
    """Whether X is a Gram matrix, whose columns cross-validation must split along with its rows."""
    kernel = getattr(model.formulation, "kernel", None) if model.kernel is None else model.kernel
    return isinstance(kernel, Precomputed) or (isinstance(kernel, str) and kernel.lower() == "precomputed")
