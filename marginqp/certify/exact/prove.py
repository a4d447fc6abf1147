"""`prove`: from a solution to bounds with no rounding in them."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from marginqp.certify.exact import starts
from marginqp.certify.exact.arithmetic import ONE, ZERO, Scaled, Sparse, shortened
from marginqp.certify.exact.enclosure import best_plane, dual_value, hulls_meet, primal_value, shortfalls
from marginqp.certify.exact.general.classes import ClassProof
from marginqp.certify.exact.general.problem import OnData
from marginqp.certify.exact.general.proof import GeneralProof
from marginqp.certify.exact.general.search import best_evidence
from marginqp.certify.exact.pivoting import GaveUpError, TextbookPivoting, UnboundedError
from marginqp.certify.exact.problem import ExactProblem, TextbookProblem
from marginqp.certify.exact.proof import Proof
from marginqp.certify.exact.reading.declared import ExactReading, read
from marginqp.certify.exact.textbook_proof import TextbookEvidence, TextbookProof
from marginqp.core.errors import InputError, TooLargeError
from marginqp.data.kinds import Kind
from marginqp.declare.parameters import Range
from marginqp.results.solution import Solution, Status

#: Up to this many rows, pivots reach the optimum from nothing.
SMALL = 200
#: A solution with a wider gap says little about the active set.
_POOR_GAP = 1e-3
#: An enclosure that cannot be exact is left alone once it is this narrow, or if it has more rows than this.
_NARROW, _MOST_POLISHED = 1 - ONE / 10**12, 2000


def prove(
    solution: Solution, *, exact: bool | None = None, decimal: bool | None = None, time_limit: float = 10.0
) -> Proof:
    """Enclose the optimum of the solution's problem between fractions, and find it exactly if possible.

    The solution is only a hint. A poor one may give wide bounds, and cannot give false ones.

    Parameters
    ----------
    exact
        None tries for the exact optimum and falls back on the enclosure. True raises instead of falling
        back. False encloses the optimum from the solution's own point, and does not improve on it.
    decimal
        True reads 0.1 as 1/10, and False as its float64 value. None reads decimals if every number in the
        problem has at most 12 significant digits. Fractions are taken as they are.
    time_limit
        Seconds for the exact pivots. The enclosure is always finished.
    """
    Range(0, math.inf, "(]").check("time_limit", time_limit)
    return proved(solution, read(solution, decimal), exact, time_limit)


def proved(
    solution: Solution, declared: ExactReading, exact: bool | None = None, time_limit: float = 10.0
) -> Proof:
    statement, numbers = declared.problem, declared.numbers
    if not statement.kernel.name:
        raise InputError(
            f"Cannot prove with the kernel {solution.sample.kernel!r}: the bounds need one that is exactly "
            "positive semidefinite. Use the linear kernel, RBF, or a polynomial with coef0 >= 0."
        )
    if exact and not statement.rational:
        raise InputError(
            "With the RBF kernel or a smooth loss the optimum is not a fraction. Drop exact=True."
        )
    proof: Proof
    evidence = TextbookEvidence()
    if isinstance(statement, TextbookProblem):
        problem = ExactProblem(statement, solution.data, numbers)
        if exact is False and solution.status != Status.NOT_SEPARABLE:
            evidence = _from_solution(problem, solution)
        else:
            evidence = _best_evidence(problem, solution, time_limit, insist=bool(exact))
        proof = TextbookProof(problem, evidence)
    else:
        general = OnData(statement, solution.data, numbers)
        kind = ClassProof if general.copies > 1 else GeneralProof
        proof = kind(general, best_evidence(general, solution, time_limit, pivot=exact is not False))
        problem = ExactProblem(
            TextbookProblem(None, statement.kernel, solution.sample.intercept), solution.data, numbers
        )
    if exact and not proof.exact:
        raise TooLargeError(f"{proof.note} Drop exact=True for an enclosure.")
    proof.title, proof.caveat = str(solution.formulation), declared.caveat
    proof._decide = partial(_separable, problem, evidence, solution, time_limit)
    return proof


def _best_evidence(
    problem: ExactProblem, solution: Solution, time_limit: float, insist: bool
) -> TextbookEvidence:
    statement = problem.statement
    if statement.loss == "logistic":
        return _from_solution(problem, solution)
    good = solution.alpha is not None and solution.certificate.gap < _POOR_GAP
    if statement.hard and not good and hulls_meet(problem, clash := starts.contradiction(problem)):
        return TextbookEvidence(ray=clash)
    given = None if statement.rational else _from_solution(problem, solution)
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
        return given or replace(_from_solution(problem, solution), note=f"No exact optimum: {limit}.")
    if not statement.rational:  # the optimum of the rounded kernel, whose last digits mean nothing
        c = starts.dual_point(problem, {i: shortened(abs(value)) for i, value in c.items()})
    found = _enclosed(problem, c, problem.space.direction(Scaled.of(c)))
    return given if given and found.upper is None else found


def _rough_start(problem: ExactProblem, solution: Solution, time_limit: float) -> Sparse:
    if not problem.statement.hard:
        return {}
    if solution.status == Status.NOT_SEPARABLE:
        return starts.multipliers(problem, np.asarray(solution.witness))
    if problem.n > SMALL and solution.sample.linear:
        return starts.nearest_hull_points(problem, solution, time_limit)
    return {}


def _from_solution(problem: ExactProblem, solution: Solution) -> TextbookEvidence:
    c = starts.dual_point(problem, starts.multipliers(problem, solution.alpha))
    plane = starts.given_plane(problem, solution, c)
    if problem.statement.loss == "hinge":
        return _enclosed(problem, c, plane.direction)
    return _with_lower(problem, c, TextbookEvidence(plane=plane, upper=primal_value(problem, plane)))


def _enclosed(problem: ExactProblem, c: Sparse, direction: Scaled) -> TextbookEvidence:
    plane, upper = best_plane(problem, direction) or (None, None)
    return _with_lower(problem, c, TextbookEvidence(plane=plane, upper=upper))


def _with_lower(problem: ExactProblem, c: Sparse, evidence: TextbookEvidence) -> TextbookEvidence:
    lower = dual_value(problem, c)
    if lower is None or lower < 0:  # alpha = 0 is feasible, and better
        c, lower = {}, ZERO
    return replace(evidence, c=c, lower=lower)


def _separable(
    problem: ExactProblem, evidence: TextbookEvidence, solution: Solution, seconds: float
) -> bool | None:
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
    hard = ExactProblem(
        TextbookProblem(None, problem.statement.kernel, problem.statement.intercept),
        problem.data,
        problem.numbers,
    )
    try:
        decided = _best_evidence(hard, replace(solution, alpha=None), seconds, insist=True)
    except TooLargeError:
        return None
    return False if decided.ray is not None else True if decided.plane is not None else None
