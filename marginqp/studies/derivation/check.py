"""Test a derivation on numbers. Clarabel solves both declarations as written."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.backends.auto import Auto
from marginqp.backends.base import Request
from marginqp.backends.outside import CvxpyBackend
from marginqp.core.arrays import Vector, dense
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.data.kernels import Linear
from marginqp.data.kinds import Kind
from marginqp.data.sample import Sample
from marginqp.data.stacked import as_written
from marginqp.declare.formulation import Family
from marginqp.declare.internals import CVXPY_LOCK, Compiled
from marginqp.declare.model import Model
from marginqp.results.solution import Status
from marginqp.solving.solve import run
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.arrays import DrawnSideData
from marginqp.studies.derivation.classes.reading import parameter_values
from marginqp.studies.derivation.intercept import intercept
from marginqp.studies.derivation.lagrange import Duality
from marginqp.studies.derivation.tracing import SymbolicParameter, Trace, data_values, trial_data
from marginqp.studies.derivation.values import evaluated, placed

#: The sizes of the test data. They all differ, so that an array on the wrong axis does not fit.
_ROWS, _COLUMNS = 12, 3
_SIZES = dict(zip(al.ROWS + al.COLUMNS + al.OTHERS, (_ROWS, _COLUMNS, 8, 9, 10, 7, 11), strict=True))
_SIZES[al.CLASS] = 4
#: Clarabel's optima are good to about 1e-8, and its points to the square root of that.
_OPTIMA_APART, _POINTS_APART = 1e-6, 2e-3
#: How far apart the classes are in each data set. They overlap and are separable in turn, since a problem may
#: have an optimum in only one of the two cases.
_DISTANCES = 0.5, 3.0, 1.0, 4.0, 0.2, 5.0
#: The tests stop once this many optima, or classifiers, have agreed.
_ENOUGH_OPTIMA, _ENOUGH_CLASSIFIERS = 3, 2
#: A wide tube holds all of the small targets, and then w = 0 shows nothing.
_UNITS_OF_TARGETS = (1.0, 100.0)


@dataclass(frozen=True)
class Checked:
    instances: int
    #: The largest relative difference between the two optima.
    gap: float


def check(family: Family, derived: Family, traced: Trace, duality: Duality) -> Checked:
    """Raises `Underivable` unless the optima agree and w is what its formula gives."""
    gaps = []
    for data, parameters in _instances(traced):
        one, model = _solved(family(**parameters, intercept=traced.intercept), data)
        try:
            other, _ = _solved(derived(**parameters, intercept=traced.intercept), data)
        except InputError as error:
            raise al.Underivable(f"CVXPY does not take the derived problem ({error})") from None
        if one.status == other.status == cp.OPTIMAL:
            # The solver's own values, since rounding may put its point a last digit outside a domain.
            value, found_value = float(one.solution.opt_val), float(other.solution.opt_val)
            gaps.append(abs(value - found_value) / max(1.0, abs(value)))
            if not gaps[-1] <= _OPTIMA_APART:
                raise al.Underivable(
                    f"its optimum on test data is {value:.8g}, and the derived one {found_value:.8g}"
                )
            _check_w(duality, traced, data, parameters, model, other)
        elif {one.status, other.status} in ({cp.OPTIMAL, cp.INFEASIBLE}, {cp.OPTIMAL, cp.UNBOUNDED}):
            raise al.Underivable(
                f"on test data it is {one.status}, and the derived problem is {other.status}"
            )
        if len(gaps) == _ENOUGH_OPTIMA:
            break
    if not gaps:
        raise al.Underivable("it has no optimum on any test data, so a derivation could not be checked")
    return Checked(len(gaps), max(gaps))


def has_classifier_of(family: Family, derived: Family, traced: Trace) -> bool:
    """Whether solving the derived dual, as a user would, gives a w and a b that are optimal in the primal."""
    if (b := intercept(traced.statement)) is None:
        return False
    agreed = 0
    drawn = traced if al.WEIGHTS in traced.statement.names else traced.unweighted()
    units = _UNITS_OF_TARGETS if traced.kind == Kind.REGRESSION else (1.0,)
    for data, parameters in (instance for unit in units for instance in _instances(drawn, unit)):
        primal, model = _solved(family(**parameters, intercept=traced.intercept), data)
        if primal.status != cp.OPTIMAL:
            continue
        try:
            task = derived(**parameters, intercept=traced.intercept).on(data)
        except InputError:  # one that has an intercept of its own refuses intercept=False, as its primal does
            return not traced.intercept
        # Clarabel comes first, since our own solvers may have to be compiled.
        solved = (
            run(task, each, Request(_OPTIMA_APART, None)) for each in (CvxpyBackend("clarabel"), Auto())
        )
        if (plane := _plane(traced, primal, model, b, _values(traced, data, parameters))) is None:
            return False
        for solution in solved:
            # A plane that is optimal in the primal is so whether or not the dual's answer was certified.
            w = None if solution.b is None else solution.w
            if w is not None and _is_optimal(primal, plane, np.append(w.T, np.asarray(solution.b))):
                agreed += bool(np.linalg.norm(w) > _POINTS_APART)
                break
            if solution.status == Status.OPTIMAL:
                return False
        if agreed == _ENOUGH_CLASSIFIERS:
            break
    return agreed > 0


def _plane(traced: Trace, primal: cp.Problem, model: Model, b: al.Expr, values: Any) -> cp.Expression | None:
    """The primal's w and b, end to end. None for many classes with a w of the declaration's own."""
    if model.view:
        offsets = model.view.offsets if b != 0 else np.zeros(model.view.k)
        return cp.hstack([model.w, offsets]) if model.uses("w") else None
    shared = [model.leaf(name) for name in ("w", "offset", "alpha")]
    leaves = [*(v for v in shared if isinstance(v, cp.Variable)), *model.own_variables(primal)]
    variables = dict(zip(traced.statement.order, leaves, strict=True))
    offset = sum(float(np.sum(evaluated(f, values))) * variables[u] for u, f in al.split(b).items())
    return cp.hstack([cp.vec(variables[traced.statement.w], "F"), cp.vec(offset + cp.Constant(0), "F")])


def _is_optimal(primal: cp.Problem, plane: cp.Expression, given: Vector) -> bool:
    """The primal has been solved, but it may have other optimal planes than the one that was found."""
    allowed = _POINTS_APART * max(1.0, float(np.linalg.norm(given)))
    if np.linalg.norm(plane.value - given) <= allowed:
        return True
    best = float(primal.solution.opt_val)
    with CVXPY_LOCK:
        near = cp.Problem(primal.objective, [*primal.constraints, cp.norm(plane - given) <= allowed])
    with np.errstate(all="ignore"):
        Compiled.of(near, cp.CLARABEL).solve({})
    if near.status != cp.OPTIMAL:
        return False
    return abs(float(near.solution.opt_val) - best) <= _OPTIMA_APART * max(1.0, abs(best))


def _values(traced: Trace, data: Dataset, parameters: dict[str, Any]) -> dict[al.Name, Any]:
    values = data_values(data)
    given = {name: np.squeeze(value)[()] for name, value in values.items()}
    given |= {s.symbol: parameters[k] for k, s in traced.settings.items() if isinstance(s, SymbolicParameter)}
    if data.kind == Kind.MULTICLASS:
        given |= {al.LABEL: data.y.astype(int), al.OWN: given[al.OWN].T}
    for name in traced.arrays:
        given[name] = _array(name.source, given, data)
    for name in given.keys() - values.keys():
        values |= parameter_values(name, given[name], data)
        values |= {al.SIZES[axis]: k for axis, k in zip(name.layout, np.shape(given[name]), strict=True)}
    return values


def _array(source: Any, known: dict[al.Name, Any], data: Dataset) -> Any:
    inputs = [known[each] if isinstance(each, al.Name) else each for each in source.inputs]
    if source.function is None:
        return data.extra[source.key] if source.key is not None else inputs[0]
    count = len(inputs) - len(source.keywords)
    return dense(source.function(*inputs[:count], **dict(zip(source.keywords, inputs[count:], strict=True))))


def _instances(traced: Trace, unit: float = 1.0) -> Iterator[tuple[Dataset, dict[str, Any]]]:
    """Test data and parameters, for which the declaration takes the branch that was traced."""
    random = np.random.default_rng(0)
    for distance in _DISTANCES:
        y = np.where(np.arange(_ROWS) < 7, 1.0, -1.0)
        X = random.normal(size=(_ROWS, _COLUMNS)) + distance * y[:, None] * random.uniform(0.5, 1, _COLUMNS)
        if traced.kind == Kind.MULTICLASS:
            y = np.arange(_ROWS) ** 2 // 7 % _SIZES[al.CLASS]  # classes of unequal sizes
            X = random.normal(size=X.shape) + distance * random.normal(size=X.shape)[y]
        weights = random.uniform(0.5, 2, _ROWS) if traced.reads_weights else None
        parameters = {
            k: s.drawn(random, _SIZES) if isinstance(s, SymbolicParameter) else s
            for k, s in traced.settings.items()
        }
        side = DrawnSideData(traced.side, random, _SIZES)
        keys = [name.source.key for name in traced.arrays if name.source and name.source.key is not None]
        data = trial_data(
            traced.kind, X, y if unit == 1 else unit * y, weights, {key: side[key] for key in keys}
        )
        if all(_holds(condition, _values(traced, data, parameters)) for condition in traced.conditions):
            yield data, parameters


def _holds(condition: Any, values: dict[Any, Any]) -> bool:
    return bool(condition.func(*(float(np.sum(evaluated(side, values))) for side in condition.args)))


def _solved(formulation: Any, data: Dataset) -> tuple[Any, Model]:
    model = Model(as_written(Sample.of(data, Linear(), formulation.intercept)))
    with CVXPY_LOCK:
        problem = formulation.declare(model)
    with np.errstate(all="ignore"):
        Compiled.of(problem, cp.CLARABEL).solve({})
    return problem, model


def _check_w(
    duality: Duality, traced: Trace, data: Dataset, parameters: dict[str, Any], model: Model, dual: cp.Problem
) -> None:
    formula = duality.formulas.get(duality.primal.w)
    if formula is None or not model.uses("w") or duality.primal.w.name != "w":  # type: ignore[union-attr]
        return
    values = _values(traced, data, parameters)
    solved = {variable.name(): variable.value for variable in dual.variables()}
    for unknown in duality.dual.variables:
        value = solved[unknown.name if unknown.name in solved else "alpha"]
        shape = [values[al.SIZES[axis]] for axis in unknown.layout]
        values[unknown] = placed(np.reshape(value, shape, order="F"), unknown.layout)
    if formula.atoms(al.Name) <= set(values):
        with np.errstate(all="ignore"):
            w = np.ravel(evaluated(formula, values))
        if np.linalg.norm(w - model.w.value) > _POINTS_APART * max(1.0, float(np.linalg.norm(w))):
            raise al.Underivable("on test data the formula for w does not give the primal's w")
