"""A solution point by point, as a student writes it out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any

from marginqp.certify.exact.arithmetic import root_text, short_text
from marginqp.certify.exact.decimals import given_points, given_weights, is_typed
from marginqp.certify.exact.proof import Proof
from marginqp.certify.exact.prove import proved
from marginqp.certify.exact.reading.declared import read
from marginqp.certify.exact.textbook.problem import TextbookProblem
from marginqp.certify.exact.textbook.search import SMALL
from marginqp.core.arrays import dense
from marginqp.core.errors import InputError, TooLargeError
from marginqp.core.files import write_atomically
from marginqp.core.tables import Table, Tabular, jsonable
from marginqp.data.kernels import Precomputed
from marginqp.reports.points import WorkedNumbers, WorkedRow, laid_out
from marginqp.reports.typeset import NumberText, ReportSentence, Typeset, latex, latex_document, markdown
from marginqp.results.solution import Solution

#: More digits, or more columns of features, would not fit across a page.
_DIGITS, _MOST_FEATURES = 4, 4
_SYMBOLS = {
    "functional": r"$m_i = y_i f(x_i)$",
    "geometric": r"$m_i/\|w\|$",
    "slack": r"$\xi_i$",
    "shortfall": r"$s_i$",
    "loss": r"$\ell_i(s_i)$",
    "alpha": r"$\alpha_i$",
    "a(m-1+xi)": r"$\alpha_i(m_i - 1 + \xi_i)$",
    "(C-a)xi": r"$(C - \alpha_i)\,\xi_i$",
    "gap": r"$\ell_i(s_i) + \ell_i^*(\alpha_i) - \alpha_i s_i$",
    "row": "$i$",
    "y": "$y_i$",
}
_PRODUCTS = Typeset.of(
    "The functional margin m is y f(x), and the geometric margin is m / |w|. In the products, a is alpha and "
    "xi the slack. At an optimum the products are 0.",
    r"$m_i$ is the functional margin, $m_i/\|w\|$ the geometric margin and $\xi_i$ the slack. At an optimum "
    "the products are $0$.",
)
_CAPS = Typeset.of("C stands for C times the row's weight.", "$C$ stands for $C$ times the row's weight.")
_GAPS = Typeset.of(
    "The shortfall is how far the margin is below its level. The gap is the row's part of the duality gap.",
    r"$s_i$ is how far the margin $m_i$ is below its level, $\ell_i$ is the row's loss and $\ell_i^*$ its "
    "conjugate. The last column is the row's part of the duality gap.",
)


@dataclass(frozen=True, repr=False)
class Worked(Tabular):
    """`points` is empty for data that is not separable, where the table shows the hulls' common point."""

    points: Sequence[WorkedRow]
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


def worked(solution: Solution, *, decimal: bool | None = None) -> Worked:
    """A solution point by point, as in a worked exercise. Use it to check one that was done by hand.

    Each row shows a point's margins, slack, multiplier and role, and the products that complementary
    slackness makes 0. The numbers are those of the exact optimum where that is rational, and otherwise the
    solver's. An answer that was given to `audit` is laid out as it stands.

    Parameters
    ----------
    solution
        From `solve`, or the `solution` of an `audit`. It needs two classes, and a loss with a kink.
    decimal
        Whether 0.1 is read as 1/10, as in `prove`.

    Returns
    -------
    Worked
        Print it, or use `to_markdown()`, `to_latex()` or `save(path)` for a .md or .tex file. `points` has
        the numbers of each row, and `exact` says whether they are exact.

    Raises
    ------
    TooLargeError
        If the data has too many rows for a table.
    """
    if isinstance(solution, Solution) and solution.sample.n > SMALL:
        raise TooLargeError(
            f"The data has {solution.sample.n:,} rows, and the limit for a worked table is {SMALL}. Take "
            "fewer, or read the solution's margins, slack and alpha."
        )
    declared = read(solution, decimal, "Cannot work through")
    solution.data.require_two_classes("A worked table")
    problem, given = declared.problem, solution.backend == "given"
    if problem.loss != "hinge" if isinstance(problem, TextbookProblem) else problem.smooth:
        raise InputError("A smooth loss has no slack and no support vectors. Work through soft_margin.")
    proof = proved(solution, declared) if problem.rational and not given else None
    proof = proof if proof and proof.exact else None
    title = f"{solution.formulation}, {'the given answer' if given else 'point by point'}"
    status = proof.status if proof else solution.status
    if status == "not_separable":
        return _hulls(solution, title, proof.hull_weights if proof else solution.witness, proof)
    if (proof or solution).margins is None:
        why = "determines no classifier" if status == "optimal" else f"is '{status}'"
        raise InputError(f"This problem {why}, so there are no margins to show. {solution.message}".strip())
    layout = laid_out(solution, declared, proof)
    columns = _columns(layout, problem)
    rows = [
        [*_given(solution, point.row), *(cell(point) for cell in columns.values())] for point in layout.points
    ]
    key = (
        [_PRODUCTS, *[_CAPS] * _weighted(solution)]
        if isinstance(problem, TextbookProblem)
        else [_GAPS] * ("gap" in columns)
    )
    notes = [*layout.headlines, *key, *layout.notes, *solution.sample.notes]
    return Worked(
        layout.points,
        layout.exact,
        Table(title, [*_given_names(solution), *map(_heading, columns)], rows, notes),
    )


def _heading(name: str) -> str:
    return Typeset.of(name, _SYMBOLS.get(name, name))


def _columns(layout: WorkedNumbers, problem: Any) -> dict[str, Callable[[WorkedRow], Any]]:
    def number(field: str) -> Callable[[WorkedRow], Any]:
        return lambda point: _text(getattr(point, field))

    columns = {
        "functional": number("functional_margin"),
        "geometric": lambda point: _geometric_text(point, layout.squared_norm),
    }
    middle = {"alpha": number("alpha"), "role": lambda point: point.role}
    if isinstance(problem, TextbookProblem):
        columns |= {"slack": number("slack"), **middle, "a(m-1+xi)": number("product")}
        return columns | ({} if problem.hard else {"(C-a)xi": number("slack_product")})
    if all(point.shortfall is None for point in layout.points):
        return columns | middle
    return columns | {
        "shortfall": number("shortfall"),
        "loss": number("loss"),
        **middle,
        "gap": number("product"),
    }


def _hulls(solution: Solution, title: str, weights: Any, proof: Proof | None) -> Worked:
    rows = [[*_given(solution, row), _text(weights[row])] for row in solution.sample.rows.tolist()]
    point = proof and proof.common_point
    where = (
        f", ({', '.join(short_text(x, _DIGITS) for x in point)})"
        if point and len(point) <= _MOST_FEATURES
        else ""
    )
    notes: list[str] = [
        ReportSentence(f"Not separable: with these weights, both classes average to one point{where}.")
    ]
    if not solution.sample.intercept:
        points = "standardised points" if solution.data.scaling else "points"
        notes = [f"Not separable through the origin: with these weights, the {points} times y add up to 0."]
    notes += proof.reading_notes if proof else []
    return Worked((), proof is not None, Table(title, [*_given_names(solution), "hull weight"], rows, notes))


def _features(solution: Solution) -> range:
    shown = solution.data.d <= _MOST_FEATURES and not isinstance(solution.sample.kernel, Precomputed)
    return range(solution.data.d if shown else 0)


def _weighted(solution: Solution) -> bool:
    return bool((solution.sample.weights != 1).any())


def _given_names(solution: Solution) -> list[str]:
    names = solution.data.feature_names
    features = [
        names[j] if names else Typeset.of(f"x{j + 1}", f"$x_{{i{j + 1}}}$") for j in _features(solution)
    ]
    return [
        _heading("row"),
        *features,
        *["weight"] * _weighted(solution),
        *["label"] * _labelled(solution),
        _heading("y"),
    ]


def _labelled(solution: Solution) -> bool:
    return solution.data.classes.tolist() != [-1, 1]


def _given(solution: Solution, row: int) -> list[str]:
    data = solution.data
    points = data.X if data.scaling else given_points(data)
    values = [dense(points[[row]])[0, j] for j in _features(solution)]
    values += [given_weights(data)[row]] * _weighted(solution)
    numbers = [_given_text(value) for value in (row, *values)]
    return [*numbers, *[str(data.labels[row])] * _labelled(solution), NumberText(f"{data.y[row]:+.0f}")]


def _given_text(value: float | Fraction) -> NumberText:
    """In full if it may have been typed, since 100000.1 and 100002.1 must not look alike."""
    if isinstance(value, Fraction):
        return NumberText(short_text(value, 12))
    return NumberText(f"{value:.12g}" if is_typed(value) else f"~{value:.{_DIGITS}g}")


def _text(value: Fraction | float | None) -> NumberText | None:
    return None if value is None else NumberText(short_text(value, _DIGITS))


def _geometric_text(point: WorkedRow, squared_norm: Any) -> str | None:
    m = point.functional_margin
    if point.geometric_margin is None:
        return None
    if isinstance(m, float):
        return _text(point.geometric_margin)
    size = root_text(m * m / squared_norm, _DIGITS)
    return NumberText(size if m >= 0 else "~-" + size[1:] if size[0] == "~" else "-" + size)
