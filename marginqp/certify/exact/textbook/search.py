"""The best evidence about a textbook problem that the limits allow."""

from dataclasses import replace

import numpy as np

from marginqp.certify.exact.arithmetic import ONE, ZERO, Scaled, Sparse, shortened
from marginqp.certify.exact.pivots import GaveUpError, UnboundedError
from marginqp.certify.exact.textbook import starts
from marginqp.certify.exact.textbook.bounds import (
    best_plane,
    dual_value,
    hulls_meet,
    primal_value,
    shortfalls,
)
from marginqp.certify.exact.textbook.pivoting import TextbookPivoting
from marginqp.certify.exact.textbook.problem import TextbookOnData, TextbookProblem
from marginqp.certify.exact.textbook.proof import TextbookEvidence
from marginqp.core.errors import TooLargeError
from marginqp.data.kinds import Kind
from marginqp.results.solution import Solution, Status

#: Up to this many rows, pivots reach the optimum from nothing.
SMALL = 200
#: A solution with a wider gap says little about the active set.
_POOR_GAP = 1e-3
#: An enclosure that cannot be exact is left alone once it is this narrow, or if it has more rows than this.
_NARROW, _MOST_POLISHED = 1 - ONE / 10**12, 2000


def best_textbook_evidence(
    problem: TextbookOnData, solution: Solution, time_limit: float, insist: bool
) -> TextbookEvidence:
    """The exact optimum or a ray, or else an enclosure. `insist` pivots however poor the solution."""
    statement = problem.statement
    if statement.loss == "logistic":
        return evidence_from_solution(problem, solution)
    good = solution.alpha is not None and solution.certificate.gap < _POOR_GAP
    if statement.hard and not good and hulls_meet(problem, clash := starts.contradiction(problem)):
        return TextbookEvidence(ray=clash)
    given = None if statement.rational else evidence_from_solution(problem, solution)
    if given and (problem.n > _MOST_POLISHED or (given.upper and given.lower > given.upper * _NARROW)):
        return given
    try:
        if not (good or insist or statement.hard or problem.n <= SMALL):
            raise GaveUpError(f"the solution is far from optimal, and there are over {SMALL} rows")
        start = starts.at_bounds(problem, solution) if good else _rough_start(problem, solution, time_limit)
        c = TextbookPivoting(problem, starts.dual_point(problem, start), time_limit).optimum()
    except UnboundedError as unbounded:
        ray = {i: value for i, value in unbounded.ray.items() if value}
        assert hulls_meet(problem, ray)
        return TextbookEvidence(ray=ray)
    except GaveUpError as limit:
        return given or replace(evidence_from_solution(problem, solution), note=f"No exact optimum: {limit}.")
    if not statement.rational:  # the optimum of the rounded kernel, whose last digits mean nothing
        c = starts.dual_point(problem, {i: shortened(abs(value)) for i, value in c.items()})
    found = _enclosed(problem, c, problem.space.direction(Scaled.of(c)))
    return given if given and found.upper is None else found


def _rough_start(problem: TextbookOnData, solution: Solution, time_limit: float) -> Sparse:
    if not problem.statement.hard:
        return {}
    if solution.status == Status.NOT_SEPARABLE:
        return starts.multipliers(problem, np.asarray(solution.witness))
    if problem.n > SMALL and solution.sample.linear:
        return starts.nearest_hull_points(problem, solution, time_limit)
    return {}


def evidence_from_solution(problem: TextbookOnData, solution: Solution) -> TextbookEvidence:
    """The enclosure that the solution's own point gives, once it is made feasible."""
    c = starts.dual_point(problem, starts.multipliers(problem, solution.alpha))
    plane = starts.given_plane(problem, solution, c)
    if problem.statement.loss == "hinge":
        return _enclosed(problem, c, plane.direction)
    return _with_lower(problem, c, TextbookEvidence(plane=plane, upper=primal_value(problem, plane)))


def _enclosed(problem: TextbookOnData, c: Sparse, direction: Scaled) -> TextbookEvidence:
    plane, upper = best_plane(problem, direction) or (None, None)
    return _with_lower(problem, c, TextbookEvidence(plane=plane, upper=upper))


def _with_lower(problem: TextbookOnData, c: Sparse, evidence: TextbookEvidence) -> TextbookEvidence:
    lower = dual_value(problem, c)
    if lower is None or lower < 0:  # alpha = 0 is feasible, and better
        c, lower = {}, ZERO
    return replace(evidence, c=c, lower=lower)


def is_separable(
    problem: TextbookOnData, evidence: TextbookEvidence, solution: Solution, seconds: float
) -> bool | None:
    """From the evidence if that shows it, and otherwise from the hard margin. None if a limit is reached."""
    if solution.data.kind != Kind.TWO_CLASS:
        return None
    if evidence.ray is not None:
        return False
    if evidence.plane is not None:
        short, denominator = shortfalls(problem, evidence.plane)
        if max(short) < denominator:
            return True
    if problem.space.error:  # RBF separates any distinct points
        return not starts.contradiction(problem)
    hard = TextbookOnData(
        TextbookProblem(None, problem.statement.kernel, problem.statement.intercept),
        problem.data,
        problem.numbers,
    )
    try:
        decided = best_textbook_evidence(hard, replace(solution, alpha=None), seconds, insist=True)
    except TooLargeError:
        return None
    if decided.ray is not None:
        return False
    return True if decided.plane is not None else None
