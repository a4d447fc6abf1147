"""Block coordinate descent on the dual for many classes: each row's multipliers in turn, exactly.

One such update is a *turn*. Each round sweeps the rows that are not yet optimal or have a free multiplier,
and then checks them all. Free intercepts are the weights of a constant feature, whose penalty is centred anew
in each round.
"""

from collections.abc import Iterator

import numpy as np

from marginqp.core.arrays import Dense, Index, Vector, is_dense, row_storage
from marginqp.core.progress import report
from marginqp.problem.classes import ClassTables
from marginqp.solvers.classes import rows as class_rows
from marginqp.solvers.classes.newton import finishing_cost, rounds
from marginqp.solvers.classes.spaces import ClassFeatures, ClassIterate, ClassSpace, measured

#: With a kernel, the most rows whose Gram matrix is swept at once. The most rounds before Newton takes over.
_MOST_ROWS, _MOST_ROUNDS = 3000, 200
#: A round ends after this many turns for each row, or once the steps have shrunk to this share.
_TURNS, _SHRINKAGE = 8, 0.03
#: The relative gap for which the turns that are left are estimated.
_GOAL = 1e-9


def descent(
    problem: ClassTables, space: ClassSpace, diagonal: Vector, start: tuple[Dense, Vector]
) -> Iterator[ClassIterate]:
    """The point after each round, until no row can move. `diagonal` has each K(x, x)."""
    labels, limits, free_b = problem.labels, problem.limits, problem.b_penalty == 0
    a, b = start
    space.constant = (diagonal.mean() / 5 or 1.0) ** 0.5 if free_b else problem.b_penalty**-0.5
    squares, b, turns = diagonal + space.constant**2, b * free_b, 0
    squares = np.maximum(squares, 1e-16 * squares.max() or 1e-100)
    w = space.combination(class_rows.coefficients(a, labels))
    s = class_rows.shortfalls(problem.level, space.scores(w) + b, labels)
    while True:
        # How far a projected gradient step would move each row's shortfalls.
        scaled_limits = limits[0], limits[1] / squares[:, None], limits[2]
        stepped = class_rows.multipliers(a, s / squares[:, None], 1.0, scaled_limits)[0]
        violations = np.abs(stepped - a).max(axis=1) * squares
        rows = np.flatnonzero(violations)
        if space.width is None and len(rows) > _MOST_ROWS:
            rows = np.sort(np.argsort(-violations)[:_MOST_ROWS])
        limit = _TURNS * len(a) if turns else 3 * len(a), violations.max() * _SHRINKAGE
        before, a, intercepts = a, a.copy(), b + space.constant * w[-1]
        if isinstance(space, ClassFeatures):
            turns += _on_features(problem, space, rows, a, squares, w, intercepts, limit)
        else:
            turns += _on_kernel(problem, space.gram_of(rows), rows, a, squares, s, space.constant, limit)
            w = w + space.combination(class_rows.coefficients(a - before, labels))
        w[-1] = space.constant * class_rows.coefficients(a, labels).sum(axis=0)
        s = class_rows.shortfalls(problem.level, space.scores(w) + b, labels)
        point = measured(problem, space, a, w.copy(), b, s, 0.0, float(diagonal.mean()))
        point = point._replace(method="coordinate descent", steps=turns)
        report(f"coordinate descent, {turns:,} turns, gap {point.error:.0e}")
        yield point
        if not len(rows) and (point.b == b).all():
            return
        if free_b:
            b, s = point.b, class_rows.shortfalls(s, np.tile(point.b - b, (len(s), 1)), labels)


def descent_then_newton(
    problem: ClassTables, space: ClassSpace, diagonal: Vector, start: tuple[Dense, Vector], deadline: float
) -> Iterator[ClassIterate]:
    """Descent for as long as it promises to be done sooner than the method of multipliers would be."""
    k, earlier = problem.level.shape[1], list[ClassIterate]()
    # The cost of one turn, in the unit of `finishing_cost`.
    turn = 600 * k + (2 * k * space.cost / space.n if space.width else 10 * min(space.n, _MOST_ROWS))
    for point in descent(problem, space, diagonal, start):
        yield point
        earlier.append(point._replace(a=np.zeros(0), w=np.zeros(0)))
        # The turns that are left, if the gap goes on falling as in the second half of those so far.
        halfway = next(each for each in earlier if 2 * each.steps >= point.steps - _TURNS * space.n)
        progress, left = np.log(halfway.error / point.error), np.inf
        if progress > 0:
            left = (point.steps - halfway.steps) * np.log(point.error / _GOAL) / progress
        finish = finishing_cost(space, point.a, problem) / turn
        slow = point.steps > max(finish / 5, _TURNS * space.n) and left > finish
        overspent = point.steps > 3 * max(finish, _TURNS * space.n)
        if slow or overspent or len(earlier) > _MOST_ROUNDS:
            break
    yield from rounds(problem, space, float(diagonal.mean()), (point.a, point.b), deadline)


def _on_features(
    problem: ClassTables,
    space: ClassFeatures,
    rows: Index,
    a: Dense,
    squares: Vector,
    w: Dense,
    b: Vector,
    limit: tuple[float, float],
) -> int:
    """Updates a and w in place."""
    values, starts, columns = row_storage(space.X)
    weights = np.ascontiguousarray(w[:-1].T) if is_dense(space.X) else w[:-1]
    tables = problem.level, problem.labels, squares, *problem.limits
    turns = class_rows.sweeps(
        (values, starts, False), columns, (weights, b), rows, a, tables, space.constant**2, limit
    )
    if is_dense(space.X):
        w[:-1] = weights.T
    return turns


def _on_kernel(
    problem: ClassTables,
    gram: Dense,
    rows: Index,
    a: Dense,
    squares: Vector,
    s: Dense,
    constant: float,
    limit: tuple[float, float],
) -> int:
    """Updates a in place. The scores that are swept are the changes since s."""
    values, starts, _ = row_storage(np.ascontiguousarray(gram))
    own, k = a[rows], a.shape[1]
    tables = tuple(table[rows] for table in (s, problem.labels, squares, *problem.limits))
    weights = np.zeros((k, len(rows))), np.zeros(k)
    turns = class_rows.sweeps(
        (values, starts, True), None, weights, np.arange(len(rows)), own, tables, constant**2, limit
    )
    a[rows] = own
    return turns
