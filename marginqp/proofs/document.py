"""The JSON form of a proof. Numbers are fractions in text, and vectors map a position to its entry."""

from typing import Any

from marginqp.core.dataset import Dataset
from marginqp.core.kernels import RBF, Linear, Polynomial
from marginqp.proofs import checker
from marginqp.proofs.enclosure import Plane
from marginqp.proofs.numbers import Sparse, rational
from marginqp.proofs.problem import ExactProblem
from marginqp.proofs.spaces import as_rows, nonzeros


def plain(data: Dataset) -> tuple[list[dict[int, float]], list[int], list[float]]:
    """The points, labels and weights as the checker takes them."""
    values, columns, starts = nonzeros(data.X)
    return as_rows(values.tolist(), columns, starts), data.y.astype(int).tolist(), data.weights.tolist()


def heading(problem: ExactProblem) -> dict[str, Any]:
    statement, kernel = problem.statement, problem.statement.kernel
    settings: dict[str, Any] = {"name": type(kernel).__name__.lower()}
    if isinstance(kernel, Polynomial | RBF):
        settings["gamma"] = str(rational(kernel.gamma))
    if isinstance(kernel, Polynomial):
        settings |= {"coef0": str(rational(kernel.coef0)), "degree": kernel.degree}
    stated = {
        "loss": statement.loss,
        "C": "inf" if statement.C is None else str(statement.C),
        "scale": str(statement.scale),
        "maximin": statement.maximin,
        "intercept": statement.intercept,
        "kernel": settings,
    }
    digest = checker.fingerprint(*plain(problem.data))
    return {"format": checker.FORMAT, "version": checker.VERSION, "data_sha256": digest, "problem": stated}


def by_input_row(problem: ExactProblem, values: Sparse) -> dict[str, str]:
    return {str(problem.rows[i]): str(values[i]) for i in sorted(values)}


def points(problem: ExactProblem, c: Sparse, plane: Plane | None) -> dict[str, Any]:
    saved: dict[str, Any] = {"alpha": by_input_row(problem, {i: abs(value) for i, value in c.items()})}
    if plane is None:
        return saved
    direction = plane.direction.rationals()
    if isinstance(problem.statement.kernel, Linear):
        saved["w"] = {str(j): str(direction[j]) for j in sorted(direction)}
    else:
        saved["coefficients"] = by_input_row(problem, direction)
    return saved | {"b": str(plane.b)}
