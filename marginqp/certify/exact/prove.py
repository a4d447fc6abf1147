"""`prove`: from a solution to bounds with no rounding in them."""

import math
from functools import partial

from marginqp.certify.exact.general.classes import ClassProof
from marginqp.certify.exact.general.problem import ProgramOnData
from marginqp.certify.exact.general.proof import GeneralProof
from marginqp.certify.exact.general.search import best_evidence
from marginqp.certify.exact.proof import Proof
from marginqp.certify.exact.reading.declared import ExactReading, read
from marginqp.certify.exact.textbook.problem import TextbookOnData, TextbookProblem
from marginqp.certify.exact.textbook.proof import TextbookEvidence, TextbookProof
from marginqp.certify.exact.textbook.search import (
    best_textbook_evidence,
    evidence_from_solution,
    is_separable,
)
from marginqp.core.errors import InputError, TooLargeError
from marginqp.declare.parameters import Range
from marginqp.results.solution import Solution, Status


def prove(
    solution: Solution, *, exact: bool | None = None, decimal: bool | None = None, time_limit: float = 10.0
) -> Proof:
    """Bound the optimum of a solution's problem between fractions, and find it exactly if possible.

    Use it for the exact answer to a small problem, or for a proof that someone else can recheck. The solution
    is only a starting point. A poor one may give wide bounds, and cannot give false ones.

    Parameters
    ----------
    solution : Solution
        The result of `solve`, at any status.
    exact : bool, optional
        None tries for the exact optimum, and falls back on an enclosure. True raises instead of falling
        back, and searches however poor the solution is. False encloses the optimum from the solution's own
        point, and does not improve on it.
    decimal : bool, optional
        True reads each float as the shortest decimal that rounds to it, so that 0.1 is 1/10. False reads its
        float64 value. None reads decimals if every number in the problem has at most 12 significant digits.
        Fractions are taken as they are.
    time_limit : float
        Seconds for the exact search. The enclosure is always finished.

    Returns
    -------
    Proof

    Raises
    ------
    InputError
        If the problem or its kernel is not covered, or if `exact` is true and the optimum is not a fraction.
    TooLargeError
        If the data is past a limit, or if `exact` is true and a limit stops the search.
    """
    Range(0, math.inf, "(]").check("time_limit", time_limit)
    return proved(solution, read(solution, decimal), exact, time_limit)


def proved(
    solution: Solution, declared: ExactReading, exact: bool | None = None, time_limit: float = 10.0
) -> Proof:
    """`prove`, for a declaration that has been read already."""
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
        problem = TextbookOnData(statement, solution.data, numbers)
        if exact is False and solution.status != Status.NOT_SEPARABLE:
            evidence = evidence_from_solution(problem, solution)
        else:
            evidence = best_textbook_evidence(problem, solution, time_limit, insist=bool(exact))
        proof = TextbookProof(problem, evidence)
    else:
        general = ProgramOnData(statement, solution.data, numbers)
        kind = ClassProof if general.copies > 1 else GeneralProof
        proof = kind(general, best_evidence(general, solution, time_limit, pivot=exact is not False))
        problem = TextbookOnData(
            TextbookProblem(None, statement.kernel, solution.sample.intercept), solution.data, numbers
        )
    if exact and not proof.exact:
        raise TooLargeError(f"{proof.note} Drop exact=True for an enclosure.")
    proof.title, proof.caveat = str(solution.formulation), declared.caveat
    proof._decide = partial(is_separable, problem, evidence, solution, time_limit)
    return proof
