"""`recheck`: whether a saved proof holds for some data."""

import copy
import json
import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from marginqp.certify.exact import checker, document
from marginqp.certify.exact.arithmetic import interval_text, public
from marginqp.certify.exact.checker import require
from marginqp.certify.exact.decimals import Numbers
from marginqp.certify.exact.general.bounds import bounds
from marginqp.certify.exact.general.problem import ProgramOnData, RationalProgram
from marginqp.certify.exact.textbook.bounds import dual_value, hulls_meet, primal_value
from marginqp.certify.exact.textbook.problem import TextbookOnData, TextbookProblem
from marginqp.core.errors import InputError, TooLargeError
from marginqp.core.tables import Table, Tabular
from marginqp.data.dataset import Dataset


@dataclass(frozen=True, repr=False)
class Recheck(Tabular):
    """What `recheck` returns. It is true if the proof holds.

    Attributes
    ----------
    passed : bool
        Whether the proof holds for the data.
    finding : str
        What the proof shows, or why it is rejected.
    problem : str
        The problem that the file states, if the proof holds. Check that it is the one you meant.
    checked_by : str
        Which checker was used.
    """

    passed: bool
    finding: str
    problem: str | None = None
    checked_by: str | None = None

    def __bool__(self) -> bool:
        return self.passed

    def tables(self) -> list[Table]:
        last = "shows" if self.passed else "because"
        rows = [("problem", self.problem), ("checked by", self.checked_by), (last, self.finding)]
        title = "The proof holds" if self.passed else "The proof is REJECTED"
        return [Table(title, (), [row for row in rows if row[1]])]

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __repr__(self) -> str:
        return f"Recheck({'holds' if self.passed else 'rejected'}: {self.finding})"


def recheck(proof: str | PathLike[str] | dict[str, Any], data: Dataset) -> Recheck:
    """Check a saved proof against the data. No solver runs.

    A proof in fractions goes to the stand-alone checker. One with the RBF kernel or a smooth loss is
    evaluated again in FLINT's ball arithmetic.

    Parameters
    ----------
    proof : path, dict or Proof
        A file written by `Proof.save`, the result of `Proof.to_dict`, or the proof itself.
    data : Dataset
        The data that the proof is about.

    Returns
    -------
    Recheck
        `passed` says whether the proof holds, and `finding` what it shows or why it is rejected. `problem` is
        the problem that the file states.

    Raises
    ------
    InputError
        If the file cannot be read, is not a proof, or comes from a later release.
    """
    if not isinstance(data, Dataset):
        raise InputError(f"The data must be a Dataset, not {type(data).__name__}. Use mq.Dataset or mq.read.")
    saved = _loaded(proof)
    if saved["version"] == 1 and any(each is not None for each in data.fractions):  # it had only the floats
        data = copy.copy(data)
        data.fractions = None, None
    try:
        sides = document.side_hash(data).get("side_sha256")
        require(saved.get("side_sha256", sides) == sides, "the proof is for other targets or side data")
        statement = document.statement_of(saved, data)
        if statement.rational:
            checker.check(saved, *document.checker_data(data))
        else:
            _check_with_balls(saved, statement, data)
        finding = _finding(saved)
    except TooLargeError:
        raise
    except ValueError as fault:
        return Recheck(False, str(fault))
    except (LookupError, TypeError, AttributeError, ArithmeticError) as fault:
        return Recheck(False, f"an entry is missing or malformed ({fault!r})")
    how = "the stand-alone checker, in fractions" if statement.rational else "FLINT, in ball arithmetic"
    return Recheck(True, finding, f"{statement}{', with 0.1 read as 1/10' * bool(saved.get('decimal'))}", how)


def _loaded(proof: Any) -> dict[str, Any]:
    remedy = "Give a file written by Proof.save or by solve --save-proof."
    if isinstance(proof, Tabular):
        proof = proof.to_dict()
    try:
        saved = proof if isinstance(proof, dict) else json.loads(Path(proof).read_bytes())
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"Cannot read the proof {proof}: {error}. {remedy}") from None
    if not isinstance(saved, dict) or saved.get("format") != checker.FORMAT:
        raise InputError(f"This is not a proof. {remedy}")
    if saved.get("version") not in (1, checker.VERSION):
        raise InputError(
            f"The proof has format version {saved.get('version')!r}, and this release reads up to version "
            f"{checker.VERSION}. Upgrade marginqp."
        )
    return saved


def _check_with_balls(
    saved: dict[str, Any], statement: TextbookProblem | RationalProgram, data: Dataset
) -> None:
    require(
        saved["data_sha256"] == checker.fingerprint(*document.checker_data(data)),
        "the proof is for other data",
    )
    numbers = Numbers(bool(saved.get("decimal")))
    if isinstance(statement, RationalProgram):
        general = ProgramOnData(statement, data, numbers)
        _check_claims(saved, statement, *bounds(general, document.evidence_of(general, saved)))
        return
    problem = TextbookOnData(statement, data, numbers)
    if "hull_weights" in saved:
        ray = document.dual_point_of(problem, saved["hull_weights"])
        whole = sum(map(abs, ray.values())) == 1 + problem.statement.intercept
        require(whole and hulls_meet(problem, ray), "the hull weights give no common point")
        return
    dual = dual_value(problem, document.dual_point_of(problem, saved["alpha"]))
    require(dual is not None, "alpha is not feasible")
    plane = document.plane_of(problem, saved)
    primal = plane and primal_value(problem, plane)
    require(plane is None or primal is not None, "the plane is not feasible")
    _check_claims(saved, statement, dual, math.inf if primal is None else primal)


def _check_claims(
    saved: dict[str, Any], statement: TextbookProblem | RationalProgram, dual: Any, primal: Any
) -> None:
    lower, upper = map(public, statement.objective.reported(dual, primal))
    require(checker.number(saved["lower"]) <= lower, "lower is too high")
    require(checker.number(saved["upper"]) >= upper, "upper is too low")
    require(not saved["exact"] or dual == primal, "the gap is not 0, so the optimum is not exact")


def _finding(saved: dict[str, Any]) -> str:
    if "hull_weights" in saved:
        return "the data is not separable"
    lower, upper = checker.number(saved["lower"]), checker.number(saved["upper"])
    if abs(lower) == math.inf and lower == upper:
        return f"there is no optimum: the value is {lower}"
    exact = ", and the saved point is exactly optimal" if saved["exact"] and upper < math.inf else ""
    return f"the optimum is {interval_text(lower, upper)}{exact}"
