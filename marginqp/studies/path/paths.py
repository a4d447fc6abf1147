"""`path`: a certified solution for each value of one parameter."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from numbers import Real
from typing import Any, overload

import numpy as np

from marginqp.core.arrays import Vector
from marginqp.core.errors import InputError
from marginqp.core.progress import report
from marginqp.core.tables import Table, Tabular, jsonable
from marginqp.data.dataset import Dataset
from marginqp.data.kernels import Precomputed
from marginqp.data.kinds import Kind
from marginqp.declare.formulation import Family, Formulation, as_formulation
from marginqp.declare.parameters import Range
from marginqp.formulations import dual
from marginqp.results.solution import Solution, Status
from marginqp.solving.solve import solve
from marginqp.studies.path.asymmetry import asymmetry_of, may_be_asymmetric
from marginqp.studies.path.folds import DEFAULT_FOLDS, Folds, also_solves, fitted_in_batch

#: The hard margin is looked for during at least this many seconds, and otherwise as long as the path took.
_HARD_MARGIN_SECONDS = 5.0
_MOST_POINTS = 10_000
#: What `cv_error` is called in a table, and its format.
_ERRORS = {
    Kind.TWO_CLASS: ("CV error", ".2%"),
    Kind.MULTICLASS: ("CV error", ".2%"),
    Kind.REGRESSION: ("CV squared error", ".4g"),
    Kind.ONE_CLASS: ("CV outliers", ".2%"),
}


def grid(low: float = 1e-3, high: float = 1e3, points: int = 13) -> Vector:
    """Values of C, evenly spaced in the logarithm."""
    Range(0, np.inf).check("The least C", low)
    Range(low, np.inf, "[)").check("The largest C", high)
    Range(1, _MOST_POINTS, "[]").check("The number of points", points)
    return np.geomspace(low, high, points)


def path(
    formulation: Any,
    data: Dataset,
    C: Any = None,
    *,
    cv: Any = DEFAULT_FOLDS,
    scoring: Any = None,
    groups: Any = None,
    backend: Any = "auto",
    tol: float = 1e-8,
    time_limit: float | None = None,
    **parameters: Any,
) -> "Path":
    """Solve for each value of one parameter, and find the best by cross-validation.

    Each solve starts from the answer to the value below it, and has its own certificate.

    Parameters
    ----------
    formulation
        One from `marginqp.formulations`, or your own.
    data
        The rows to fit. Standardised data is standardised again on each fold's training rows.
    C
        The values of C to try, or one value if another parameter varies. If nothing is a list, the default is
        13 values from 1e-3 to 1e3.
    cv
        A number of folds, a scikit-learn splitter, or pairs of training and held-out rows. None or 0 for no
        cross-validation. A number gives seeded, stratified folds, and the number of rows gives leave-one-out.
        The folds are solved only when their results are asked for.
    scoring
        A scikit-learn scorer or its name, for `cv_score`. It then chooses `best_value`. For a quantile or
        an expectile the default is minus its own loss. Otherwise there is none, and `cv_error` chooses.
    groups
        Each row's group, for a splitter that takes them.
    backend, tol, time_limit
        As in `solve`, for each solve by itself.
    **parameters
        Passed to the formulation, such as `kernel="rbf"`. The one that is a list varies, as in
        `tau=[0, 0.5]`. It must be annotated as a number, or have no annotation and a number as its default.
        A list with one entry for each row is a single value, unless the parameter has a `Range`.

    Returns
    -------
    Path
        The solutions in the order of the values, and the results of cross-validation.

    Raises
    ------
    InputError
        If more than one parameter is a list, or `cv` or `scoring` cannot be used.
    """
    family = formulation if isinstance(formulation, Family) else as_formulation(formulation).family
    name, values, fixed = _varied(family, parameters, C, getattr(data, "n", 0))
    if not values:
        raise InputError(f"The path needs at least one value of {name}.")
    folds, scorer = Folds.of(cv, groups, data), None
    if scoring is not None:
        from marginqp.studies.path.scoring import as_scorer

        if folds is None:
            raise InputError("scoring needs folds. Give cv too, or drop scoring.")
        scorer = as_scorer(scoring)
    make = family if formulation is family else formulation.replace
    problems = [make(**fixed, **{name: value}) for value in values]
    if not all(isinstance(value, Real) for value in values):
        raise InputError(f"A path runs over numbers, and {name} is {values!r}. Use GridSearchCV.")
    options = {"backend": backend, "tol": tol, "time_limit": time_limit}
    solutions = dict(_ascending(problems, name, data, options))
    ordered = [solutions[k] for k in range(len(values))]
    asymmetry, *others = {asymmetry_of(solution) for solution in ordered}
    if scorer is None and asymmetry and not others and all(map(asymmetry.can_score, ordered)):
        scorer = asymmetry.score
    return Path(ordered, name, np.array(values, dtype=float), folds, scorer, options)


def _varied(family: Family, given: dict[str, Any], C: Any, n: int) -> tuple[str, list[Any], dict[str, Any]]:
    """The parameter that varies, its values, and the other parameters."""
    C_values = None if C is None else np.ravel(C if np.ndim(C) or np.isscalar(C) else list(C)).tolist()
    several = C_values is not None and len(C_values) != 1
    names = [name for name, value in given.items() if _is_sweep(family, name, value, n, several)]
    if len(names) + several > 1:
        raise InputError(
            f"A path varies one parameter, and {' and '.join(['C'] * several + names)} are lists. "
            "Give the others one value each, or use GridSearchCV."
        )
    if names:
        fixed = given | ({"C": C_values[0]} if C_values else {})
        return names[0], np.ravel(fixed.pop(names[0])).tolist(), fixed
    if "C" not in family.signature.parameters:
        others = list(family.signature.parameters)
        remedy = f"List the values of another, as in {others[0]}=[0.1, 0.5]." if others else "It has no path."
        raise InputError(f"{family.name} has no parameter C. {remedy}")
    return "C", grid().tolist() if C_values is None else C_values, given


def _is_sweep(family: Family, name: str, value: Any, n: int, C_varies: bool) -> bool:
    """Whether a value lists the numbers to try, and is not one vector, such as a cost for each row."""
    parameter = family.signature.parameters.get(name)
    if parameter is None or not (isinstance(value, list | tuple | range) or np.ndim(value) == 1):
        return False
    if name in family.ranges:
        return True
    if C_varies or len(value) == n:
        return len(value) != n and parameter.annotation in (float, int, "float", "int")
    if parameter.annotation is not parameter.empty:
        return parameter.annotation in (float, int, "float", "int", float | None, "float | None")
    return isinstance(parameter.default, Real) or "C" not in family.signature.parameters


def _ascending(
    problems: Sequence[Formulation],
    name: str,
    data: Dataset,
    options: dict[str, Any],
    label: str = "",
    whole: Sequence[Solution] = (),
    done: Collection[int] = (),
) -> Iterator[tuple[int, Solution]]:
    """Each problem's number and solution, from the least value up, but for those that are `done`.

    In leave-one-out, `whole` holds the answers on all the rows.
    """
    start = None
    for k in sorted(set(range(len(problems))) - set(done), key=lambda k: problems[k].parameters[name]):
        report(f"{label}{name} = {problems[k].parameters[name]:.3g}")
        if whole and whole[k].status == Status.OPTIMAL:
            start = whole[k]
            if also_solves(start, data):
                yield k, start
                continue
        solution = solve(problems[k], data, **options, start=start)
        if start is not None and not (solution.status.certified or solution.timed_out):
            solution = solve(problems[k], data, **options)  # an optimum of exactly 0 may need a cold start
        start = solution if solution.status == Status.OPTIMAL else start
        yield k, solution


def _errors(data: Dataset, rows: Any, scores: Vector) -> Vector:
    """For each row: its squared error in regression, and otherwise 1 if it is on the wrong side."""
    y = data.y[rows]
    if data.kind == Kind.MULTICLASS:
        return 1.0 * (scores.argmax(axis=1) != y)
    return (scores - y) ** 2 if data.kind == Kind.REGRESSION else 1.0 * ((scores > 0) != (y > 0))


@dataclass(frozen=True, eq=False, repr=False)
class Path(Sequence[Solution], Tabular):
    """What `path` returns: a sequence with one `Solution` for each value. Print it for a table."""

    #: In the order in which the values were given.
    solutions: Sequence[Solution]
    #: The name of the parameter that varies.
    parameter: str
    #: Its values.
    values: Vector
    folds: Folds | None
    scorer: Any
    options: dict[str, Any]

    @overload
    def __getitem__(self, index: int) -> Solution: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Solution]: ...

    def __getitem__(self, index: Any) -> Any:
        return self.solutions[index]

    def __len__(self) -> int:
        return len(self.solutions)

    @property
    def passed(self) -> bool:
        """Whether the solution for every value is certified."""
        return all(solution.status.certified for solution in self)

    @cached_property
    def _validated(self) -> tuple[Vector, Vector] | None:
        """The errors and the scores, from one pass over the folds."""
        data, problems = self[0].data, [solution.formulation for solution in self]
        kernel = problems[0].kernel
        points = kernel.matrix if isinstance(kernel, Precomputed) and kernel.matrix is not None else data.X
        (error, score), weight, count = np.zeros((2, len(self))), 0.0, 0
        for training, held_out in self.folds.split(data) if self.folds else ():
            unseen, weights = points[held_out], data.weights[held_out]
            weight, count = weight + weights.sum(), count + 1
            whole = self if np.count_nonzero(training.weights != data.weights) == 1 else ()
            known = {} if whole else fitted_in_batch(problems, training, self.options)
            alone = _ascending(
                problems, self.parameter, training, self.options, f"fold {count}, ", whole, known
            )
            # A score looks at the classifier alone, so the answer on all the rows can carry a fold's.
            batched = ((k, replace(self[k], status=Status.OPTIMAL, classifier=known[k])) for k in known)
            for k, solution in chain(batched, alone):
                if solution.status != Status.OPTIMAL or solution.classifier is None:
                    error[k] = score[k] = np.nan
                    continue
                error[k] += weights @ _errors(data, held_out, solution.decision_function(unseen))
                if self.scorer:
                    score[k] += self.scorer(solution, unseen, data.labels[held_out], weights)
        return (error / weight, score / count) if count else None

    @property
    def cv_error(self) -> Vector | None:
        """The weighted share of held-out rows misclassified or called outliers, or their mean squared error.

        NaN where a fold was not certified. None with no folds, or with a class of one row.
        """
        return None if self._validated is None else self._validated[0]

    @property
    def cv_score(self) -> Vector | None:
        """The mean of `scoring` over the folds, as in `cross_val_score`. None where there is no scorer."""
        return None if self.scorer is None or self._validated is None else self._validated[1]

    @cached_property
    def _needs_scoring(self) -> bool:
        if self.scorer is not None:
            return False
        return self[0].data.kind == Kind.ONE_CLASS or any(may_be_asymmetric(s, self.options) for s in self)

    @property
    def best_value(self) -> float | None:
        """The least value among those with the highest `cv_score`, or else the lowest `cv_error`.

        One class needs `scoring`, since calling nothing an outlier would always win. So does a path along
        which the quantile itself changes. Without it, this is None.
        """
        if self._needs_scoring:
            return None
        loss = self.cv_error if self.cv_score is None else -self.cv_score
        if loss is None or np.isnan(loss).all():
            return None
        least = np.nanmin(loss)
        return float(self.values[loss <= least + 1e-12 * abs(least)].min())

    @property
    def C(self) -> Vector:
        """`values`, on a path in C."""
        self._require_C("values")
        return self.values

    @property
    def best_C(self) -> float | None:
        """`best_value`, on a path in C."""
        self._require_C("best_value")
        return self.best_value

    def _require_C(self, instead: str) -> None:
        if self.parameter != "C":
            raise AttributeError(f"This path varies {self.parameter}, not C. Use {instead}.")

    @cached_property
    def _hard(self) -> Solution | None:
        """The hard margin that this path ends in, if its loss is the hinge."""
        if self.parameter != "C" or self[0].data.kind != Kind.TWO_CLASS:
            return None
        last = self[int(np.argmax(self.C))]
        composite, sample = last.composite, last.sample
        if composite is None or last.further_points or not composite.hinge or (composite.level != 1).any():
            return None
        caps = composite.loss.upper
        if not np.allclose(caps, self.C.max() * sample.weights, atol=0):
            return None
        if last.status == Status.OPTIMAL and (last.alpha[sample.rows] < caps).all():  # type: ignore[index]
            return last
        seconds = max(_HARD_MARGIN_SECONDS, sum(solution.seconds for solution in self))
        hard = dual(C=np.inf, kernel=last.formulation.kernel, intercept=composite.shift is not None)
        return solve(hard, last.data, tol=self.options["tol"], time_limit=seconds)

    @property
    def hard_C(self) -> float | None:
        """From this C on, the soft margin is the hard one. None if that never happens or was not found."""
        hard = self._hard
        if hard is None or hard.status != Status.OPTIMAL or hard.alpha is None:
            return None
        return float((hard.alpha[hard.sample.rows] / hard.sample.weights).max())

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {
                self.parameter: float(self.values[k]),
                "status": s.status,
                "objective": s.objective,
                "gap": s.certificate.gap,
                "margin": s.margin,
                "slack": None if s.slack is None else float(s.slack @ s.data.weights),
                "support": None if s.support is None else len(s.support),
                "cv_error": None if self.cv_error is None else float(self.cv_error[k]),
            }
            | ({} if self.cv_score is None else {"cv_score": float(self.cv_score[k])})
            for k, s in enumerate(self)
        ]

    def tables(self) -> list[Table]:
        kind, points = self[0].data.kind, self._rows()
        # By key: the title and the format.
        columns = {
            self.parameter: (self.parameter, ".4g"),
            "status": ("status", ""),
            "objective": ("objective", ""),
            "gap": ("gap", ".0e"),
        }
        if kind == Kind.TWO_CLASS:
            columns |= {"margin": ("margin", ".4g"), "slack": ("total slack", ".6g")}
        columns |= {"support": ("support vectors", ""), "cv_error": _ERRORS[kind]}
        if self.cv_score is not None:
            columns["cv_score"] = "CV score", ".4g"

        def cell(value: Any, form: str) -> Any:
            return format(value, form) if form and value is not None else value

        rows = [[cell(point[name], form) for name, (_, form) in columns.items()] for point in points]
        best = self.best_value
        notes = [] if best is None else [f"Best {self.parameter} by cross-validation (CV): {best:.4g}."]
        if self.folds and self._needs_scoring:
            reason = (
                "accepting every point would win" if kind == Kind.ONE_CLASS else "the loss is not symmetric"
            )
            notes.append(
                f"The CV error cannot choose {self.parameter}, as {reason}. Give a scoring to choose by."
            )
        if self.cv_score is not None:
            notes.append("The CV score is your scoring, or with none minus the mean loss. The highest wins.")
        if self.cv_error is not None and np.isnan(self.cv_error).any():
            notes.append("Where the CV error is nan, some fold had no certified classifier.")
        if self.hard_C is not None:
            notes.append(f"From C = {self.hard_C:.6g} on, the soft margin is the hard one.")
        elif self._hard is not None and self._hard.status == Status.NOT_SEPARABLE:
            notes.append("The data is not separable, so no C gives the hard margin.")
        elif self._hard is not None:
            notes.append("The hard margin was not certified in the time that the path took.")
        notes.append("Every point is certified." if self.passed else "Some points are NOT certified.")
        titles = [title for title, _ in columns.values()]
        return [Table(f"The path of {self[0].formulation.name}", titles, rows, notes)]

    def to_dict(self) -> dict[str, Any]:
        """The table and the best value, as plain values for JSON."""
        found = {
            "passed": self.passed,
            "parameter": self.parameter,
            "points": self._rows(),
            "best_value": self.best_value,
        }
        return jsonable(
            found | ({"best_C": self.best_C, "hard_C": self.hard_C} if self.parameter == "C" else {})
        )

    def __repr__(self) -> str:
        certified = sum(solution.status.certified for solution in self)
        span = f"{self.parameter} from {self.values.min():g} to {self.values.max():g}"
        return f"Path({self[0].formulation.name}, {span}, {certified} of {len(self)} certified)"
