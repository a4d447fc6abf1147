"""The JSON form of a proof. Numbers are fractions in text, and vectors map a position to its entry."""

import hashlib
import math
from typing import Any

from marginqp.certify.exact import checker
from marginqp.certify.exact.arithmetic import ZERO, Rational, Scaled, Sparse, rational
from marginqp.certify.exact.curves import EXACT_CURVES
from marginqp.certify.exact.decimals import given_points, given_weights
from marginqp.certify.exact.general.bounds import Evidence
from marginqp.certify.exact.general.problem import (
    ExactPoint,
    ProgramOnData,
    RationalProgram,
    RationalTerm,
    copies_of,
    stacked_rows,
)
from marginqp.certify.exact.objective import Objective
from marginqp.certify.exact.spaces import ExactKernel, as_rows, nonzeros
from marginqp.certify.exact.textbook.bounds import ExactPlane
from marginqp.certify.exact.textbook.problem import TextbookOnData, TextbookProblem
from marginqp.core.arrays import dense
from marginqp.data.dataset import Dataset
from marginqp.data.kinds import Kind


def checker_data(data: Dataset) -> tuple[list[dict[int, Any]], list[int], list[Any]]:
    """The points, labels and weights as the checker takes them."""
    values, columns, starts = nonzeros(given_points(data))
    return (
        as_rows(values.tolist(), columns, starts),
        (data.codes if data.kind == Kind.MULTICLASS else data.signs).astype(int).tolist(),
        given_weights(data).tolist(),
    )


def side_hash(data: Dataset) -> dict[str, str]:
    """Targets and side data are written into the terms, so the checker never reads them. This ties them."""
    arrays = {"": data.y} if data.kind == Kind.REGRESSION else {}
    text = repr(
        [(name, (dense(values)).tolist()) for name, values in sorted({**arrays, **data.extra}.items())]
    )
    return {"side_sha256": hashlib.sha256(text.encode()).hexdigest()} if arrays or data.extra else {}


def heading(
    problem: TextbookOnData | ProgramOnData, statement: TextbookProblem | RationalProgram
) -> dict[str, Any]:
    kernel, objective = statement.kernel, statement.objective
    settings: dict[str, Any] = {"name": kernel.name} | ({} if kernel.linear else {"gamma": str(kernel.gamma)})
    if kernel.name == "polynomial":
        settings |= {"coef0": str(kernel.coef0), "degree": kernel.degree}
    stated = {
        "scale": str(objective.scale),
        "constant": str(objective.constant),
        "maximin": objective.maximin,
    }
    stated |= {"norm": objective.norm, "kernel": settings}
    if isinstance(statement, TextbookProblem):
        C = "inf" if statement.C is None else str(statement.C)
        stated = {"loss": statement.loss, "C": C, "intercept": statement.intercept} | stated
    else:
        stated |= {"penalised": statement.penalised, "declares_dual": statement.declares_dual}
        if (copies := copies_of(problem.data)) > 1:
            stated |= {"classes": copies, "width": problem.data.d}
        stated |= {
            "cost": list(map(str, statement.cost)),
            "terms": [_term(problem, t) for t in statement.terms],
        }
    return {
        "format": checker.FORMAT,
        "version": checker.VERSION,
        "data_sha256": checker.fingerprint(*checker_data(problem.data)),
        **side_hash(problem.data),
        "decimal": problem.numbers.decimal,
        "problem": stated,
    }


def _texts(values: Sparse) -> dict[str, str]:
    return {str(at): str(values[at]) for at in sorted(values) if values[at]}


def _term(problem: TextbookOnData | ProgramOnData, term: RationalTerm) -> dict[str, Any]:
    vectors = {
        "rows": by_input_row(problem, term.rows),
        "features": _texts(term.features),
        "scalars": _texts(term.scalars),
    }
    saved = {"level": str(term.level)} | {name: vector for name, vector in vectors.items() if vector}
    if term.curve:
        return saved | {"curve": term.curve, "weight": str(term.weight)}
    lower, upper = (
        "-inf" if term.lower is None else str(term.lower),
        "inf" if term.upper is None else str(term.upper),
    )
    return saved | {"lower": lower, "upper": upper, "ridge": str(term.ridge)}


def general_points(problem: ProgramOnData, evidence: Evidence) -> dict[str, Any]:
    saved: dict[str, Any] = {}
    for name in ("multipliers", "dual_ray"):
        if (values := getattr(evidence, name)) is not None:
            saved[name] = _texts(dict(enumerate(values)))
    for name in ("point", "primal_ray"):
        if (point := getattr(evidence, name)) is not None:
            saved[name] = _normal(problem, problem.program.kernel, point.w) | {
                "theta": _texts(dict(enumerate(point.theta)))
            }
    return saved


def _normal(problem: TextbookOnData | ProgramOnData, kernel: ExactKernel, w: Scaled) -> dict[str, Any]:
    return (
        {"w": _texts(w.rationals())}
        if kernel.linear
        else {"coefficients": by_input_row(problem, w.rationals())}
    )


def by_input_row(problem: TextbookOnData | ProgramOnData, values: Sparse) -> dict[str, str]:
    return {str(problem.rows[i]): str(values[i]) for i in sorted(values)}


def points(problem: TextbookOnData, c: Sparse, plane: ExactPlane | None) -> dict[str, Any]:
    saved: dict[str, Any] = {"alpha": by_input_row(problem, {i: abs(value) for i, value in c.items()})}
    if plane is None:
        return saved
    return saved | _normal(problem, problem.statement.kernel, plane.direction) | {"b": str(plane.b)}


def statement_of(saved: dict[str, Any], data: Dataset) -> TextbookProblem | RationalProgram:
    stated, settings = saved["problem"], saved["problem"]["kernel"]
    name, degree = settings["name"], settings.get("degree", 1)
    kernel = ExactKernel(
        name, _number(settings.get("gamma", "1")), _number(settings.get("coef0", "0")), degree
    )
    checker.require(name in ("linear", "polynomial", "rbf") and type(degree) is int, "unknown kernel")
    scale, constant = _number(stated["scale"]), _number(stated.get("constant", "0"))
    objective = Objective(scale, constant, bool(stated["maximin"]), bool(stated.get("norm")))
    checker.require(scale and kernel.gamma > 0 <= kernel.coef0 and degree > 0, "the problem is not convex")
    if "terms" in stated:
        checker.require("hull_weights" not in saved, "only a hard margin has hull weights")
        shape = stated.get("classes", 1), stated.get("width", data.d)
        checker.require(shape == (copies_of(data), data.d), "the proof is for other data")
        position = _positions(data)
        terms = [_term_of(term, position) for term in stated["terms"]]
        cost = list(map(_number, stated["cost"]))
        checker.require(
            all(0 <= j < len(cost) for term in terms for j in term.scalars), "a scalar has no cost"
        )
        checker.require(
            kernel.linear or not any(term.features for term in terms), "a kernel has no coordinates"
        )
        return RationalProgram(
            terms, cost, bool(stated["penalised"]), kernel, objective, bool(stated["declares_dual"])
        )
    hard = math.inf == (C := checker.number(stated["C"]))
    checker.require(C > 0, "the problem is not convex")
    checker.require(stated["loss"] in (("hinge",) if hard else ("hinge", "logistic")), "unknown loss")
    checker.require(hard or not (objective.maximin or objective.norm), "maximin has no C")
    return TextbookProblem(
        None if hard else rational(C), kernel, bool(stated["intercept"]), stated["loss"], objective
    )


def _term_of(saved: dict[str, Any], position: dict[int, int]) -> RationalTerm:
    rows = {position[row]: value for row, value in _vector(saved.get("rows", {})).items()}
    term = RationalTerm(
        _number(saved["level"]), rows, _vector(saved.get("features", {})), _vector(saved.get("scalars", {}))
    )
    if curve := saved.get("curve"):
        known = curve in EXACT_CURVES or _number(curve.removeprefix("power ")) > 1
        checker.require(known and _number(saved["weight"]) > 0, "the problem is not convex")
        return term._replace(curve=curve, weight=_number(saved["weight"]))
    lower = None if saved["lower"] == "-inf" else _number(saved["lower"])
    upper = None if saved["upper"] == "inf" else _number(saved["upper"])
    checker.require(
        _number(saved["ridge"]) >= 0 and (lower is None or upper is None or lower <= upper),
        "the problem is not convex",
    )
    return term._replace(lower=lower, upper=upper, ridge=_number(saved["ridge"]))


def evidence_of(problem: ProgramOnData, saved: dict[str, Any]) -> Evidence:
    program = problem.program

    def listed(entries: dict[str, str], size: int) -> list[Rational]:
        values = _vector(entries)
        return [values.get(at, ZERO) for at in range(size)]

    found: dict[str, Any] = {
        name: listed(saved[name], len(program.terms)) for name in ("multipliers", "dual_ray") if name in saved
    }
    for name in saved.keys() & {"point", "primal_ray"}:
        w = _normal_of(problem.data, program.kernel, saved[name])
        found[name] = ExactPoint(w, listed(saved[name]["theta"], len(program.cost)))
    return Evidence(**found)


def dual_point_of(problem: TextbookOnData, entries: dict[str, str]) -> Sparse:
    return {i: problem.y[i] * value for i, value in _by_problem_row(problem.data, entries).items()}


def plane_of(problem: TextbookOnData, saved: dict[str, Any]) -> ExactPlane | None:
    if "b" not in saved:
        return None
    return ExactPlane(_normal_of(problem.data, problem.statement.kernel, saved), _number(saved["b"]))


def _normal_of(data: Dataset, kernel: ExactKernel, saved: dict[str, Any]) -> Scaled:
    return Scaled.of(_vector(saved["w"]) if kernel.linear else _by_problem_row(data, saved["coefficients"]))


def _positions(data: Dataset) -> dict[int, int]:
    return {row: i for i, row in enumerate(stacked_rows(data).tolist())}


def _by_problem_row(data: Dataset, entries: dict[str, str]) -> Sparse:
    position = _positions(data)
    return {position[row]: value for row, value in _vector(entries).items()}


def _vector(entries: dict[str, str]) -> Sparse:
    return {at: rational(value) for at, value in checker.vector(entries).items() if value}


def _number(text: str) -> Rational:
    return rational(checker.number(text))
