"""The JSON form of a proof. Numbers are fractions in text, and vectors map a position to its entry."""

import math
from typing import Any

from marginqp.certify.exact import checker
from marginqp.certify.exact.arithmetic import Scaled, Sparse, rational
from marginqp.certify.exact.enclosure import Plane
from marginqp.certify.exact.problem import ExactProblem, Statement
from marginqp.certify.exact.spaces import as_rows, nonzeros
from marginqp.data.dataset import Dataset
from marginqp.data.kernels import RBF, Kernel, Linear, Polynomial


def plain(data: Dataset) -> tuple[list[dict[int, float]], list[int], list[float]]:
    """The points, labels and weights as the checker takes them."""
    values, columns, starts = nonzeros(data.features)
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


def statement_of(saved: dict[str, Any]) -> Statement:
    stated, settings = saved["problem"], saved["problem"]["kernel"]
    C, scale = checker.number(stated["C"]), rational(checker.number(stated["scale"]))
    kernel: Kernel = Linear()
    if settings["name"] != "linear":
        checker.require(settings["name"] == "rbf" or settings["name"] == "polynomial", "unknown kernel")
        gamma, coef0 = (_float(settings.get(name, "0")) for name in ("gamma", "coef0"))
        kernel = RBF(gamma) if settings["name"] == "rbf" else Polynomial(settings["degree"], gamma, coef0)
    hard = math.inf == C
    checker.require(C > 0 and scale > 0 and kernel.known_valid, "the problem is not convex")
    checker.require(stated["loss"] in (("hinge",) if hard else ("hinge", "logistic")), "unknown loss")
    checker.require(not stated["maximin"] or (hard and scale == 1), "maximin has no C and no scale")
    intercept, maximin = bool(stated["intercept"]), bool(stated["maximin"])
    return Statement(None if hard else rational(C), kernel, intercept, stated["loss"], scale, maximin)


def dual_point_of(problem: ExactProblem, entries: dict[str, str]) -> Sparse:
    return {i: problem.y[i] * value for i, value in _by_problem_row(problem, entries).items()}


def plane_of(problem: ExactProblem, saved: dict[str, Any]) -> Plane | None:
    if "b" not in saved:
        return None
    if isinstance(problem.statement.kernel, Linear):
        direction = {j: rational(value) for j, value in checker.vector(saved["w"]).items()}
    else:
        direction = _by_problem_row(problem, saved["coefficients"])
    return Plane(Scaled.of(direction), rational(checker.number(saved["b"])))


def _by_problem_row(problem: ExactProblem, entries: dict[str, str]) -> Sparse:
    position = {row: i for i, row in enumerate(problem.rows.tolist())}
    return {position[row]: rational(value) for row, value in checker.vector(entries).items() if value}


def _float(text: str) -> float:
    value = checker.number(text)
    checker.require(float(value) == value, "a kernel's setting is not a float64")
    return float(value)
