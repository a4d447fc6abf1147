"""The best evidence about a program that the limits allow."""

import time
from dataclasses import replace

import numpy as np

from marginqp.certify.exact.arithmetic import ONE, ZERO, Rational, Scaled, Sparse, public, rational
from marginqp.certify.exact.general.bounds import Evidence, bounds, box
from marginqp.certify.exact.general.hints import Hint, RoundedProgram, slope_and_curvature
from marginqp.certify.exact.general.pivoting import InfeasibleError, Pivoting
from marginqp.certify.exact.general.problem import ExactPoint, ProgramOnData, RationalTerm, combined
from marginqp.certify.exact.pivots import GaveUpError, UnboundedError
from marginqp.results.solution import Solution

#: With RBF, constraints are tightened by this, so that they hold for any kernel values within the balls.
_CUSHION = ONE / 2**72
#: An enclosure that cannot be exact is left alone once it is this narrow.
_NARROW = ONE / 10**12
#: The least time for a hint and for feasible multipliers, without which there is no enclosure.
_FINISHING_SECONDS = 10.0
#: A multiplier with less than the first share of room is at its bound, and one with over the second is not.
_AT_BOUND, _OFF_BOUND = 1e-11, 1e-3


def best_evidence(problem: ProgramOnData, solution: Solution, time_limit: float, pivot: bool) -> Evidence:
    """Starts from a floating-point hint, makes it feasible and, with `pivot`, goes on to the optimum."""
    program = problem.program
    floats, patience = RoundedProgram(program, solution), max(time_limit, _FINISHING_SECONDS)
    with np.errstate(all="ignore"):
        hint = floats.from_solution() if solution.status.certified or not pivot else None
        hint = hint or floats.solved(patience)
        near = None if hint else floats.nearest_to_feasible(patience)
    start, order = _start(
        floats, hint if near is None else Hint(near, floats.ridge * near, near[:0], near[:0])
    )
    terms, cost, columns = _pivoting_problem(problem, hint)

    def point(a: list[Rational], theta: list[Rational]) -> ExactPoint:
        if program.penalised:
            return ExactPoint(problem.direction(zip(a, terms, strict=True)), theta)
        count = len(program.cost)
        return ExactPoint(Scaled.of(dict(zip(columns, theta[count:], strict=True))), theta[:count])

    given = Evidence(point=hint and _given_point(problem, hint))
    pivoting = None
    try:
        pivoting = Pivoting(problem, terms, cost, start, patience)
        pivoting.make_feasible(order)
        given = replace(given, multipliers=pivoting.feasible)
        if not pivot or (not program.rational and _is_narrow(problem, given)):
            return given
        pivoting.time_limit, pivoting.deadline = time_limit, time.perf_counter() + time_limit
        a, theta = pivoting.optimum(order)
    except UnboundedError as unbounded:
        return replace(given, dual_ray=[unbounded.ray.get(k, ZERO) for k in range(len(terms))])
    except InfeasibleError as infeasible:
        ray = point([ZERO] * len(terms), infeasible.theta)
        # The constraints alone have a dual that 0 is feasible for, and decide whether the primal is.
        hard = [
            t._replace(lower=_constraint_end(t, t.lower), upper=_constraint_end(t, t.upper), ridge=ZERO)
            for t in terms
        ]
        try:
            pivoting = Pivoting(problem, hard, [ZERO] * len(cost), [ZERO] * len(terms), time_limit)
            return Evidence(point=point(*pivoting.optimum(order)), primal_ray=ray)
        except UnboundedError as unbounded:
            return Evidence(dual_ray=[unbounded.ray.get(k, ZERO) for k in range(len(terms))], primal_ray=ray)
        except GaveUpError as limit:
            return Evidence(primal_ray=ray, note=f"Feasibility is not decided: {limit}.")
    except GaveUpError as limit:
        reached = pivoting.feasible if pivoting else None
        note = f"No exact optimum: {limit}." if program.rational else ""
        return replace(given, multipliers=given.multipliers if program.smooth else reached, note=note)
    found = Evidence(a, point(a, theta))
    return found if program.rational else _better(problem, found, given)


def _constraint_end(term: RationalTerm, end: Rational | None) -> Rational | None:
    """An end of the term's box, once all but its constraint is taken away."""
    return None if end is None and not term.ridge else ZERO


def _is_narrow(problem: ProgramOnData, evidence: Evidence) -> bool:
    lower, upper = bounds(problem, evidence)
    if isinstance(lower, float) or isinstance(upper, float):  # infinite
        return False
    return upper - lower <= _NARROW * abs(upper)


def _better(problem: ProgramOnData, found: Evidence, given: Evidence) -> Evidence:
    """The better point on each side."""
    (lower, upper), (given_lower, given_upper) = (
        map(public, bounds(problem, each)) for each in (found, given)
    )
    return Evidence(
        (found if lower >= given_lower else given).multipliers,
        (found if upper <= given_upper else given).point,
    )


def _given_point(problem: ProgramOnData, hint: Hint) -> ExactPoint:
    w = {j: rational(hint.w[j]) for j in np.flatnonzero(hint.w).tolist()}
    return ExactPoint(Scaled.of(w), list(map(rational, hint.theta)))


def _start(floats: RoundedProgram, hint: Hint | None) -> tuple[list[Rational], list[int]]:
    """Multipliers in the box, exactly on the bounds that they stand for, and the terms by their room."""
    terms = floats.program.terms
    if hint is None:
        return [term.clipped(ZERO) for term in terms], list(range(len(terms)))
    a, slopes = hint.multipliers, hint.shortfalls - floats.ridge * hint.multipliers
    size = np.minimum(floats.upper - floats.lower, np.abs(a).max() or 1.0)
    room = np.minimum(a - floats.lower, floats.upper - a) / np.where(size > 0, size, 1.0)
    # By complementary slackness, the smaller of a multiplier's room and its slope stands for 0.
    relative_slope = np.abs(slopes) / (np.abs(floats.level).max() or np.abs(slopes).max() or 1.0)
    smooth = np.array([bool(term.curve) for term in terms])
    bound = np.where(smooth, room <= 0, (room <= np.minimum(relative_slope, _OFF_BOUND)) | (room < _AT_BOUND))
    start = []
    for term, value, fixed, low in zip(
        terms, a.tolist(), bound, a - floats.lower < floats.upper - a, strict=True
    ):
        lower, upper = box(term)
        start.append(
            (lower if low else upper)
            if fixed
            else term._replace(lower=lower, upper=upper).clipped(rational(value))
        )
    return start, np.argsort(np.where(bound, relative_slope, -room), kind="stable").tolist()


def _pivoting_problem(
    problem: ProgramOnData, hint: Hint | None
) -> tuple[list[RationalTerm], list[Rational], list[int]]:
    """The QP that the pivots solve, and the entries of w that have become scalars of it."""
    program, space = problem.program, problem.space
    shortfalls = np.zeros(len(program.terms)) if hint is None else hint.shortfalls
    terms = [
        _quadratic(term, s) if term.curve else term
        for term, s in zip(program.terms, shortfalls.tolist(), strict=True)
    ]
    if space.error:
        terms = list(map(_tightened, terms))
    if program.penalised:
        return terms, program.cost, []
    vectors: list[Sparse]
    if program.kernel.linear:
        vectors = [problem.direction([(ONE, term)]).rationals() for term in terms]
    else:  # w is a combination of the rows that the terms hold
        used = sorted({i for term in terms for i in term.rows})
        gram = {
            i: dict(zip(used, row, strict=True)) for i, row in zip(used, space.gram(used, used), strict=True)
        }
        vectors = [
            combined((value * space.unit, gram[i]) for i, value in term.rows.items()) for term in terms
        ]
    columns = sorted({j for vector in vectors for j in vector})
    place = {j: len(program.cost) + at for at, j in enumerate(columns)}
    flat = [
        term._replace(rows={}, features={}, scalars=term.scalars | {place[j]: x for j, x in vector.items()})
        for term, vector in zip(terms, vectors, strict=True)
    ]
    return flat, program.cost + [ZERO] * len(columns), columns


def _quadratic(term: RationalTerm, s: float) -> RationalTerm:
    """A curve's second-order model at s. One Newton step gives points that are exactly feasible."""
    slope, curvature = slope_and_curvature(term.curve, s)
    ridge = 1 / rational(np.float32(min(max(curvature * float(term.weight), 1e-30), 1e30)))
    level = term.level + rational(slope * float(term.weight * ridge) - s)
    return RationalTerm(level, term.rows, term.features, term.scalars, *box(term), ridge)


def _tightened(term: RationalTerm) -> RationalTerm:
    """An inequality on the scores, moved inward by the cushion. Any other term stays."""
    if term.ridge or not term.rows or (term.lower is None) == (term.upper is None):
        return term
    return term._replace(level=term.level + (_CUSHION if term.upper is None else -_CUSHION))
