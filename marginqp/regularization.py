"""The path in C."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

import numpy as np

from marginqp.core.arrays import Vector
from marginqp.core.errors import InputError
from marginqp.core.progress import report
from marginqp.core.tables import Table, Tabular, jsonable
from marginqp.data.dataset import Dataset
from marginqp.data.kernels import Precomputed
from marginqp.declare.formulation import Family, Formulation, as_formulation
from marginqp.declare.parameters import Range
from marginqp.formulations import dual
from marginqp.results.solution import Solution, Status
from marginqp.solving.solve import solve

#: The hard margin is looked for during at least this many seconds, and otherwise as long as the path took.
_HARD_MARGIN_SECONDS = 5.0
_MOST_POINTS = 10_000
_FOLDS = 5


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
    cv: int | None = _FOLDS,
    backend: Any = "auto",
    tol: float = 1e-8,
    time_limit: float | None = None,
    **parameters: Any,
) -> "Path":
    """Solve for each C, each from the answer to the one below it, and certify each.

    Parameters
    ----------
    formulation
        Any with a parameter C. `parameters`, such as `kernel=`, are passed to it.
    C
        By default 13 values from 1e-3 to 1e3.
    cv
        Folds for `cv_error`, which is computed only when asked for. None or 0 for no cross-validation.
    """
    family = formulation if isinstance(formulation, Family) else as_formulation(formulation).family
    if "C" not in family.signature.parameters:
        raise InputError(f"{family.name} has no parameter C, so it has no path. Use GridSearchCV.")
    values = (
        grid().tolist() if C is None else np.ravel(C if np.ndim(C) or np.isscalar(C) else list(C)).tolist()
    )
    if not values:
        raise InputError("The path needs at least one value of C.")
    if cv:
        Range(2, np.inf, "[)").check("cv", cv)
        if cv % 1:
            raise InputError(f"cv must be a whole number of folds, not {cv}.")
        if isinstance(data, Dataset) and cv > (rows := np.count_nonzero(data.weights)) and cv != _FOLDS:
            raise InputError(f"cv is {cv}, and there are {rows} rows. For leave-one-out, give cv={rows}.")
    make = family if formulation is family else formulation.replace
    problems = [make(**parameters, C=value) for value in values]
    options = {"backend": backend, "tol": tol, "time_limit": time_limit}
    solutions = dict(_ascending(problems, data, options))
    return Path(
        [solutions[k] for k in range(len(values))], np.array(values, dtype=float), int(cv or 0), options
    )


def _ascending(
    problems: Sequence[Formulation], data: Dataset, options: dict[str, Any], label: str = ""
) -> Iterator[tuple[int, Solution]]:
    start = None
    for k in sorted(range(len(problems)), key=lambda k: problems[k].parameters["C"]):
        report(f"{label}C = {problems[k].parameters['C']:.3g}")
        solution = solve(problems[k], data, **options, start=start)
        start = solution if solution.status == Status.OPTIMAL else start
        yield k, solution


@dataclass(frozen=True, eq=False, repr=False)
class Path(Sequence[Solution], Tabular):
    """One solution for each value of `C`, in the order given."""

    solutions: Sequence[Solution]
    C: Vector
    folds: int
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
        return all(solution.status.certified for solution in self)

    @cached_property
    def cv_error(self) -> Vector | None:
        """The weighted share of held-out rows misclassified, over seeded, stratified folds.

        NaN where a fold was not certified. None with no folds, or with a class of one row.
        """
        data, rows, folds = self[0].data, self[0].sample.rows, self.folds
        if not folds or min((data.y[rows] == sign).sum() for sign in (-1, 1)) < 2:
            return None
        order = np.random.default_rng(0).permutation(rows)
        order = order[np.argsort(data.y[order], kind="stable")]
        problems, wrong = [solution.formulation for solution in self], np.zeros(len(self))
        kernel = problems[0].kernel
        points = kernel.matrix if isinstance(kernel, Precomputed) and kernel.matrix is not None else data.X
        for fold in range(min(folds, len(rows))):  # the default's further folds would be empty
            held_out, weights = order[fold::folds], data.weights.copy()
            weights[held_out] = 0
            training, unseen = data.replace(weights=weights), points[held_out]
            for k, solution in _ascending(problems, training, self.options, f"fold {fold + 1} of {folds}, "):
                if solution.status != Status.OPTIMAL or solution.classifier is None:
                    wrong[k] = np.nan
                    continue
                missed = (solution.decision_function(unseen) > 0) != (data.y[held_out] > 0)
                wrong[k] += data.weights[held_out] @ missed
        return wrong / data.weights.sum()

    @property
    def best_C(self) -> float | None:
        """The least C among those with the lowest cross-validated error."""
        error = self.cv_error
        if error is None or np.isnan(error).all():
            return None
        return float(self.C[error <= np.nanmin(error) * (1 + 1e-12)].min())

    @cached_property
    def _hard(self) -> Solution | None:
        """The hard margin that this path ends in, if its loss is the hinge."""
        last = self[int(np.argmax(self.C))]
        composite, sample = last.composite, last.sample
        if composite is None or not composite.hinge or (composite.level != 1).any():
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
                "C": float(self.C[k]),
                "status": s.status,
                "objective": s.objective,
                "gap": s.certificate.gap,
                "margin": s.margin,
                "slack": None if s.slack is None else float(s.slack @ s.data.weights),
                "support": None if s.support is None else len(s.support),
                "cv_error": None if self.cv_error is None else float(self.cv_error[k]),
            }
            for k, s in enumerate(self)
        ]

    def tables(self) -> list[Table]:
        forms = {"C": ".4g", "gap": ".0e", "margin": ".4g", "slack": ".6g", "cv_error": ".2%"}
        rows = [
            [
                value if value is None or name not in forms else format(value, forms[name])
                for name, value in row.items()
            ]
            for row in self._rows()
        ]
        notes = [] if self.best_C is None else [f"Best C by cross-validation: {self.best_C:.4g}."]
        if self.hard_C is not None:
            notes.append(f"From C = {self.hard_C:.6g} on, the soft margin is the hard one.")
        elif self._hard is not None and self._hard.status == Status.NOT_SEPARABLE:
            notes.append("The data is not separable, so no C gives the hard margin.")
        elif self._hard is not None:
            notes.append("The hard margin was not certified in the time that the path took.")
        notes.append("Every point is certified." if self.passed else "Some points are NOT certified.")
        columns = ("C", "status", "objective", "gap", "margin", "total slack", "support", "CV error")
        return [Table(f"The path of {self[0].formulation.name}", columns, rows, notes)]

    def to_dict(self) -> dict[str, Any]:
        return jsonable(
            {"passed": self.passed, "points": self._rows(), "best_C": self.best_C, "hard_C": self.hard_C}
        )

    def __repr__(self) -> str:
        certified = sum(solution.status.certified for solution in self)
        span = f"C from {self.C.min():g} to {self.C.max():g}"
        return f"Path({self[0].formulation.name}, {span}, {certified} of {len(self)} certified)"
