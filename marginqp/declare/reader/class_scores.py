"""Whether a cone program for many classes scores its rows by X w + b, with the b of the model."""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.core.arrays import Dense, Matrix, Vector
from marginqp.core.errors import InputError
from marginqp.data.sample import Sample, shifted
from marginqp.data.stacked import Stacked
from marginqp.declare.internals import CVXPY_LOCK
from marginqp.declare.model import Symbols
from marginqp.declare.reader.translation import ROUNDING, Declare, affine_sums, entries_of, translation_of

#: A least-squares fit that is off by more than this share has missed, and not merely rounded.
_MISSED = 1e-6


class _ClassEvaluation:
    """The declaration on one sample, as the entries of its largest affine expressions."""

    def __init__(self, declare: Declare, rows: Sample) -> None:
        self.rows, self.model = rows, Symbols(Stacked(rows), "")
        with CVXPY_LOCK:
            problem = declare(self.model)
        self.variables, self.own = problem.variables(), self.model.own_variables(problem)
        self.sums = affine_sums(problem.objective.expr, problem.constraints)

    def at(self, w: Dense, b: Vector, others: dict[int, Any] | None = None) -> Vector:
        """Where the variables that are not given are 0."""
        model = self.model
        leaves = {each.id: np.zeros(each.shape) for each in self.variables}
        if self.rows.linear:
            leaves |= {model.w.id: w.T.ravel(), model.margins.id: (self.rows.X @ w).T.ravel()}
        if self.rows.intercept:
            leaves[model.view.offsets.id] = b
        leaves |= others or {}
        return entries_of(self.sums, leaves)


def scores_are_plain(declare: Declare, sample: Sample) -> bool:
    """False if the declaration changes the rows of `m.X` before it adds `m.b`, or adds its own intercepts."""
    rows, k, random = sample.base, sample.copies, np.random.default_rng(0)
    rows = rows.uncentred() if rows.linear else rows
    run, b = _ClassEvaluation(declare, rows), random.uniform(1, 2, k)
    zero = np.zeros((rows.data.d, k))
    origin = run.at(zero, 0 * b)

    # What adding b to the scores of the classes does to each entry.
    if not run.model.view.uses("X"):
        response = run.at(zero, 0 * b, {run.model.margins.id: np.repeat(b, rows.n)}) - origin
    else:
        sizes, step = translation_of(rows.X)
        if (moved := _on(declare, rows, shifted(2 * rows.X, -step), run)) is None:
            return False
        w = random.uniform(1, 2, zero.shape) / sizes[:, None]
        plain = run.at(w, b)
        # Each entry holds X through the scores, which are the same here, or does not hold X at all.
        same_scores, same_plane = moved.at(w / 2, b - step @ w / 2), moved.at(w, b)
        apart = np.minimum(np.abs(same_scores - plain), np.abs(same_plane - plain))
        if rows.intercept and (apart > ROUNDING * (np.abs(plain) + len(sizes))).any():
            return False
        w = np.outer(step / (step @ step), b)
        response = (moved.at(w, 0 * b) - origin) - 2 * (run.at(w, 0 * b) - origin)
        response[moved.at(w, 0 * b) == run.at(w, 0 * b)] = 0
    scored = np.abs(response) > ROUNDING * (1 + np.abs(origin))
    if not scored.any():
        return True

    # The declaration's own scalars must not be able to do the same.
    effects = [
        (run.at(zero, 0 * b, {each.id: unit.reshape(each.shape)}) - origin)[scored]
        for each in run.own
        if isinstance(each, cp.Variable) and each.size <= k and each is not run.model.view.offsets
        for unit in np.eye(each.size)
    ]
    if not effects:
        return True
    E, wanted = np.column_stack(effects), response[scored]
    return bool(np.abs(E @ np.linalg.lstsq(E, wanted)[0] - wanted).max() > _MISSED * np.abs(wanted).max())


def _on(declare: Declare, rows: Sample, X: Matrix, like: _ClassEvaluation) -> _ClassEvaluation | None:
    """None if the declaration branches on the data."""
    try:
        run = _ClassEvaluation(declare, replace(rows, X=X))
    except (InputError, ValueError):
        return None
    return run if [shape for _, shape in run.sums] == [shape for _, shape in like.sums] else None
