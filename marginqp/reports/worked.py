"""A solution point by point, as a student writes it out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from marginqp.certify.exact.arithmetic import fraction, root_text, short_text
from marginqp.certify.exact.problem import Statement
from marginqp.certify.exact.proof import CUT_SHORT, Proof
from marginqp.certify.exact.prove import SMALL, prove
from marginqp.core.arrays import dense
from marginqp.core.errors import InputError, TooLargeError
from marginqp.core.files import write_atomically
from marginqp.core.tables import Table, Tabular, brief, jsonable
from marginqp.data.kernels import Precomputed
from marginqp.reports.typeset import Formula, latex, latex_document, markdown
from marginqp.results.solution import Solution

Number = Fraction | float
_DIGITS, _MOST_FEATURES = 4, 4
#: Points that are on the margin in decimals may miss it by this much as float64.
_ON_MARGIN = 1e-9


class Point(NamedTuple):
    """One row of positive weight. Numbers are Fractions in an exact table, but for the geometric margin."""

    row: int
    label: Any
    y: int
    functional_margin: Number
    #: None where w = 0.
    geometric_margin: float | None
    slack: Number
    alpha: Number
    role: str
    #: alpha (m - 1 + slack) and (C - alpha) slack, which complementary slackness makes 0.
    product: Number
    slack_product: Number


@dataclass(frozen=True, repr=False)
class Worked(Tabular):
    """`points` is empty for data that is not separable, where the table shows the hulls' common point."""

    points: Sequence[Point]
    exact: bool
    table: Table

    def tables(self) -> list[Table]:
        return [self.table]

    def to_dict(self) -> dict[str, Any]:
        points = [
            {name: float(cell) if isinstance(cell, Fraction) else cell for name, cell in p._asdict().items()}
            for p in self.points
        ]
        return jsonable({"exact": self.exact, "points": points, **vars(self.table)})

    def to_markdown(self) -> str:
        return markdown(self.table)

    def to_latex(self, document: bool = False) -> str:
        """A `tabular` that needs no package, or a whole document whose table breaks across pages."""
        return latex_document(self.table) if document else latex(self.table)

    def save(self, path: str | PathLike[str]) -> None:
        """Write Markdown to a .md file, or a whole LaTeX document to a .tex file."""
        text = self.to_markdown() if checked_suffix(path) == ".md" else self.to_latex(document=True)
        with write_atomically(path) as scratch:
            scratch.write_text(text, encoding="utf-8")

    def __repr__(self) -> str:
        return f"Worked({len(self.table.rows)} points, {'exact' if self.exact else 'in floating point'})"


def checked_suffix(path: str | PathLike[str]) -> str:
    if (suffix := Path(path).suffix.lower()) not in (".md", ".tex"):
        raise InputError(f"Cannot tell the format of {path}. End the name in .md or .tex.")
    return suffix


def worked(solution: Solution) -> Worked:
    """A row for each point: its margins, slack, multiplier, role and complementary-slackness products.

    The table is the exact optimum of the solution's problem where that is rational, and otherwise the
    solution itself. It covers maximin, the hard and soft margins, the hinge and the dual, with any kernel.
    """
    statement = Statement.of(solution, "Cannot work through")
    if statement.loss != "hinge":
        raise InputError("The logistic loss has no slack and no support vectors. Work through soft_margin.")
    if solution.sample.n > SMALL:
        raise TooLargeError(
            f"The data has {solution.sample.n:,} rows, and the limit for a worked table is {SMALL}. Take "
            "fewer, or read the solution's margins, slack and alpha."
        )
    proof = prove(solution) if statement.provable and statement.rational else None
    proof = proof if proof and proof.exact else None
    title = f"{solution.formulation}, point by point"
    if (weights := proof.hull_weights if proof else solution.witness) is not None:
        return _hulls(solution, title, weights, proof)
    if proof is None and solution.margins is None:
        raise InputError(f"This solution is '{solution.status}' and has no point to show. {solution.message}")
    squared_norm: Any = proof.squared_norm if proof else (solution.margin or math.inf) ** -2
    points = _points(solution, statement, proof, squared_norm)
    names = ["functional", "geometric", "slack", "alpha", "role", "a(m-1+xi)"]
    names += [] if statement.hard else ["(C-a)xi"]
    rows = []
    for point in points:
        numbers = [_text(point.slack), _text(point.alpha), point.role, _text(point.product)]
        cells = [_text(point.functional_margin), _geometric_text(point, squared_norm), *numbers]
        rows.append(
            [*_given(solution, point.row), *cells, _text(point.slack_product)][
                : -1 if statement.hard else None
            ]
        )
    table = Table(
        title, [*_given_names(solution), *names], rows, _notes(solution, proof) + solution.sample.notes
    )
    return Worked(points, proof is not None, table)


def _points(solution: Solution, statement: Statement, proof: Proof | None, squared_norm: Any) -> list[Point]:
    data, points = solution.data, []
    source: Any = proof or solution
    kind: Any = Fraction if proof else float
    labels, C = data.labels.tolist(), statement.C and kind(fraction(statement.C))
    for row in solution.sample.rows.tolist():
        m, alpha = kind(source.margins[row]), kind(source.alpha[row])
        slack = max(kind(0), 1 - m)
        on_margin = abs(m - 1) <= _ON_MARGIN if proof else row in source.on_margin
        role = (
            "on the margin" if on_margin else "outside" if m > 1 else "inside" if m > 0 else "misclassified"
        )
        geometric = math.copysign(math.sqrt(m * m / squared_norm), m) if squared_norm else None
        spare = (C * kind(data.weights[row]) - alpha) * slack if C else kind(0)
        product = alpha * (m - 1 + (slack if C else 0))
        points.append(
            Point(row, labels[row], int(data.y[row]), m, geometric, slack, alpha, role, product, spare)
        )
    return points


def _notes(solution: Solution, proof: Proof | None) -> list[str]:
    key = "In the products, a is alpha, m the functional margin and xi the slack"
    key += "; C stands for C times the row's weight." if _weighted(solution) else "."
    if proof:
        return [proof.plane_text(), f"objective {proof.optimum_text()}", key, CUT_SHORT]
    plane = "" if solution.w is None else f"w = {brief(solution.w)}, "
    return [
        f"{plane}b = {solution.b:.6g}, margin {solution.margin:.6g}",
        f"objective {solution.objective:.10g}",
        key,
        f"These are the solver's values, in floating point. {solution.certificate.summary()}",
    ]


def _hulls(solution: Solution, title: str, weights: Any, proof: Proof | None) -> Worked:
    rows = [[*_given(solution, row), _text(weights[row])] for row in solution.sample.rows.tolist()]
    point = proof and proof.common_point
    where = f", ({', '.join(map(_text, point))})" if point and len(point) <= _MOST_FEATURES else ""
    notes = [f"Not separable: with these weights, both classes average to one point{where}."]
    if not solution.sample.intercept:
        points = "standardised points" if solution.data.scaling else "points"
        notes = [f"Not separable through the origin: with these weights, the {points} times y add up to 0."]
    return Worked((), proof is not None, Table(title, [*_given_names(solution), "hull weight"], rows, notes))


def _features(solution: Solution) -> range:
    shown = solution.data.d <= _MOST_FEATURES and not isinstance(solution.sample.kernel, Precomputed)
    return range(solution.data.d if shown else 0)


def _weighted(solution: Solution) -> bool:
    return bool((solution.sample.weights != 1).any())


def _given_names(solution: Solution) -> list[str]:
    names = solution.data.feature_names
    features = [names[j] if names else f"x{j + 1}" for j in _features(solution)]
    return ["row", *features, *["weight"] * _weighted(solution), *["label"] * _labelled(solution), "y"]


def _labelled(solution: Solution) -> bool:
    return solution.data.classes.tolist() != [-1, 1]


def _given(solution: Solution, row: int) -> list[str]:
    data = solution.data
    values = [dense(data.X[[row]])[0, j] for j in _features(solution)] + [data.weights[row]] * _weighted(
        solution
    )
    numbers = [_given_text(value) for value in (row, *values)]
    return [*numbers, *[str(data.labels[row])] * _labelled(solution), Formula(f"{data.y[row]:+.0f}")]


def _given_text(value: float) -> Formula:
    """In full if it may have been typed, since 100000.1 and 100002.1 must not look alike."""
    typed = float(f"{value:.12g}") == value
    return Formula(f"{value:.12g}" if typed else f"~{value:.{_DIGITS}g}")


def _text(value: Number) -> Formula:
    return Formula(short_text(value, _DIGITS))


def _geometric_text(point: Point, squared_norm: Any) -> str | None:
    m = point.functional_margin
    if point.geometric_margin is None:
        return None
    if isinstance(m, float):
        return _text(point.geometric_margin)
    size = root_text(m * m / squared_norm, _DIGITS)
    return Formula(size if m >= 0 else "~-" + size[1:] if size[0] == "~" else "-" + size)
