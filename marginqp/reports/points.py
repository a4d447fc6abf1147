"""The numbers of a worked table: of the exact optimum, of a given plane, or else the solver's own."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from marginqp.certify.exact.arithmetic import fraction, public, rational, root_text, short_text
from marginqp.certify.exact.decimals import Numbers, all_typed, given_points, given_weights
from marginqp.certify.exact.general.bounds import loss
from marginqp.certify.exact.general.problem import RationalProgram, RationalTerm
from marginqp.certify.exact.general.proof import GeneralProof
from marginqp.certify.exact.proof import CUT_SHORT, Proof, equation, vector_text
from marginqp.certify.exact.reading.declared import ExactReading
from marginqp.certify.exact.textbook.problem import TextbookProblem
from marginqp.core.arrays import dense
from marginqp.core.tables import brief
from marginqp.reports.typeset import ReportSentence, Typeset, named
from marginqp.results.solution import Solution
from marginqp.results.witness import READ_AS_DECIMALS

Number = Fraction | float
#: Points that were meant to be on the margin may miss it by this much as float64.
_ON_MARGIN = 1e-9
_EXACT = Typeset.of(CUT_SHORT, CUT_SHORT.replace("~", r"$\approx$"))


class WorkedRow(NamedTuple):
    """One row of positive weight. Numbers are Fractions in an exact table, but for the geometric margin."""

    row: int
    label: Any
    y: int
    functional_margin: Number
    #: None where w = 0.
    geometric_margin: float | None
    slack: Number | None
    alpha: Number
    role: str
    #: alpha (m - 1 + slack) and (C - alpha) slack, which complementary slackness makes 0. For any other loss,
    #: the first is loss(s) + conjugate(alpha) - alpha s.
    product: Number | None
    slack_product: Number | None
    #: s = level - m, and the price of it. None where the row has no one loss of its own.
    shortfall: Number | None
    loss: Number | None


class WorkedNumbers(NamedTuple):
    points: list[WorkedRow]
    exact: bool
    squared_norm: Any
    headlines: list[str]
    notes: list[str]


def laid_out(solution: Solution, declared: ExactReading, proof: Proof | None) -> WorkedNumbers:
    rows, numbers = solution.sample.rows.tolist(), declared.numbers
    if proof is not None:
        source: Any = proof
        layout = WorkedNumbers(
            [], True, proof.squared_norm, _headlines(proof), [_EXACT, *proof.reading_notes]
        )
        margins = [source.margins[row] for row in rows]
    else:
        source = solution
        layout, margins = _typed_plane(solution, numbers) or _in_floats(solution)
    alphas = [0.0 if source.alpha is None else source.alpha[row] for row in rows]
    if proof is None:
        typed = layout.exact and all_typed(alphas)
        alphas = [fraction(numbers.one(value)) if typed else float(value) for value in alphas]
    kind: Any = Fraction if layout.exact else float
    labels, near = solution.data.labels.tolist(), 0 if numbers.decimal else _ON_MARGIN
    for row, m, alpha, term in zip(rows, margins, alphas, _terms(solution, declared, proof), strict=True):
        slack = s = price = product = spare = None
        role = "right side" if m > 0 else "misclassified"
        if term is not None:
            s = kind(fraction(term.level)) - m
            on_margin = abs(s) <= near if layout.exact else row in source.on_margin or abs(s) <= _ON_MARGIN
            role = "on the margin" if on_margin else "outside" if s < 0 else "inside" if m > 0 else role
            slack, price = (
                max(kind(0), s),
                public(loss(term, rational(0 if on_margin and not layout.exact else s))),
            )
            price = price if layout.exact else float(price)
            if not isinstance(declared.problem, TextbookProblem):
                product, spare = price + fraction(term.ridge) * alpha**2 / 2 - alpha * s, kind(0)
            elif term.upper is None:
                product, spare = -alpha * s, kind(0)
            else:
                product, spare = alpha * (slack - s), (fraction(term.upper) - alpha) * slack
        geometric = math.copysign(math.sqrt(m * m / layout.squared_norm), m) if layout.squared_norm else None
        sign = int(solution.data.y[row])
        layout.points.append(
            WorkedRow(row, labels[row], sign, m, geometric, slack, alpha, role, product, spare, s, price)
        )
    return layout


def _headlines(proof: Proof) -> list[str]:
    own = [
        named(name, short_text(x))
        for name, x in proof.variables.items()
        if name != "b" and isinstance(x, Fraction)
    ]
    return [ReportSentence(proof.plane_text()), *own, ReportSentence(f"objective {proof.optimum_text()}")]


def _typed_plane(solution: Solution, numbers: Numbers) -> tuple[WorkedNumbers, list[Any]] | None:
    """A given plane and its margins, exactly, if it was typed in and not computed."""
    data, rows = solution.data, solution.sample.rows
    if solution.backend != "given" or solution.w is None or solution.b is None or data.scaling:
        return None
    if not all_typed(plane := np.append(solution.w, solution.b)):
        return None
    *w, b = map(fraction, map(rational, numbers.many(plane)))
    scores = numbers.many(dense(given_points(data)[rows])) @ numbers.many(solution.w)
    margins = [
        int(y) * (fraction(rational(score)) + b) for y, score in zip(data.y[rows], scores, strict=True)
    ]
    squared_norm = sum(value * value for value in w)
    width = f"margin {root_text(1 / Fraction(squared_norm))}" if squared_norm else "no margin, as w = 0"
    headline = ReportSentence(
        f"{equation('w', vector_text(tuple(w)))}, {equation('b', short_text(b))}, {width}"
    )
    notes = [_EXACT, *[READ_AS_DECIMALS] * numbers.mattered, *_verdict(solution)]
    return WorkedNumbers([], True, squared_norm, [headline], notes), margins


def _in_floats(solution: Solution) -> tuple[WorkedNumbers, list[Any]]:
    assert solution.margins is not None
    plane = "" if solution.w is None else f"w = {brief(solution.w)}, "
    headlines: list[str] = [
        ReportSentence(f"{plane}b = {solution.b:.6g}, margin {solution.margin or math.inf:.6g}")
    ]
    if solution.backend == "given":
        notes = ["These values are in floating point.", *_verdict(solution)]
    else:
        headlines.append(ReportSentence(f"objective {solution.objective:.10g}"))
        notes = [f"These are the solver's values, in floating point. {solution.certificate.summary()}"]
    squared_norm = (solution.margin or math.inf) ** -2
    return WorkedNumbers([], False, squared_norm, headlines, notes), solution.margins[
        solution.sample.rows
    ].tolist()


def _verdict(solution: Solution) -> list[str]:
    return ["Multipliers that were not given are the audit's.", solution.certificate.summary()]


def _terms(solution: Solution, declared: ExactReading, proof: Proof | None) -> list[RationalTerm | None]:
    """Each row's one loss, as a function of level - m."""
    problem, sample = declared.problem, solution.sample
    if isinstance(problem, TextbookProblem):
        weights = declared.numbers.many(given_weights(solution.data)[sample.rows])
        return [
            RationalTerm(rational(1), {}, {}, {}, rational(0), problem.C and problem.C * weight)
            for weight in weights
        ]
    held = np.bincount([i for term in problem.terms for i in term.rows], minlength=sample.n)
    levels = _levels(solution, problem, proof)
    found: list[RationalTerm | None] = [None] * sample.n
    for k, term in enumerate(problem.terms):
        if term.row is not None and held[term.row] == 1 and levels[k] is not None:
            found[term.row] = term._replace(level=levels[k])
    return found


def _levels(solution: Solution, program: RationalProgram, proof: Proof | None) -> list[Any]:
    """For each term of one row, the margin at which its shortfall is 0. A scalar such as rho may set it."""
    rows, composite = solution.sample.rows, solution.composite
    if isinstance(proof, GeneralProof):
        pairs = zip(program.terms, proof.shortfalls, strict=True)
        return [None if t.row is None else s + rational((proof.margins or ())[rows[t.row]]) for t, s in pairs]
    levels: list[Any] = []
    for term in program.terms:
        if term.row is None:
            levels.append(None)
        elif {j: x / term.rows[term.row] for j, x in term.scalars.items()} == program.intercept:
            levels.append(term.level)
        elif composite and composite.by_row and solution.terms and solution.backend != "given":
            levels.append(
                rational(solution.terms.shortfall[term.row] + np.asarray(solution.margins)[rows[term.row]])
            )
        else:
            levels.append(None)
    return levels
