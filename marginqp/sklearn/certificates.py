"""What a fit has proved, and what it says when it has proved nothing."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from marginqp.certify.composite.plain import Certificates
from marginqp.core.arrays import Index
from marginqp.core.tables import Table, jsonable
from marginqp.results.certificate import Certificate, Check
from marginqp.results.solution import Solution

#: All the pairs of six classes. With more, the table would fill a screen.
_PAIRS_SHOWN = 15


class FitError(ValueError):
    """A solve in `fit` gave nothing to predict with, as for a hard margin on classes that overlap.

    Attributes
    ----------
    solution : Solution
        The result of that solve, with its status and any witness.
    rows : ndarray of int
        The rows of X that it was solved on. Row k of `solution` is row `rows[k]` of X.
    """

    solution: Solution
    rows: Index


@dataclass(frozen=True, repr=False)
class PairCertificates(Certificate):
    """The certificate of a fit with one problem for each pair of classes.

    It has passed when every pair has. Its bounds are on the sum of the pairs' objectives, and each check is
    that of the pair where it is worst. Indexing and iterating give the entries of `parts`.

    Attributes
    ----------
    pairs : sequence of tuple
        The two labels of each problem, in the order of `intercept_`.
    parts : sequence of Certificate
        The certificate of each problem.
    """

    pairs: Sequence[tuple[Any, Any]] = field(kw_only=True)
    parts: Sequence[Certificate] = field(kw_only=True)

    @classmethod
    def of(cls, pairs: Sequence[tuple[Any, Any]], parts: Sequence[Certificate]) -> "PairCertificates":
        worst: dict[str, Check] = {}
        if isinstance(parts, Certificates):  # only those that hold a worst check need be made
            deciding, (lower, upper) = [parts[p] for p in set(parts.shares().argmax(axis=1))], parts.bounds()
        else:
            deciding, parts = list(parts), tuple(parts)
            lower, upper = sum(part.lower for part in parts), sum(part.upper for part in parts)
        for part in deciding:
            for name, check in part.checks.items():
                worst[name] = max(worst[name], check, key=_severity) if name in worst else check
        note = f"The bounds add up {len(parts)} pairs of classes. Each check shows its worst pair."
        return cls(lower, upper, worst, note, pairs=tuple(pairs), parts=parts)

    def __len__(self) -> int:
        return len(self.parts)

    def __iter__(self) -> Iterator[Certificate]:
        return iter(self.parts)

    def __getitem__(self, number: int) -> Certificate:
        return self.parts[number]

    def tables(self) -> list[Table]:
        ranked = sorted(zip(self.pairs, self.parts, strict=True), key=lambda item: item[1].passed)
        rows = [
            (*pair, part.upper, f"{part.gap:.1e}", "certified" if part.passed else "NOT CERTIFIED")
            for pair, part in ranked[:_PAIRS_SHOWN]
        ]
        notes = [f"{len(ranked) - len(rows):,} more are in .parts."] if len(ranked) > len(rows) else []
        columns = ("class", "against", "upper bound", "gap", "result")
        return [*super().tables(), Table("Pairs of classes", columns, rows, notes)]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | jsonable({"pairs": self.pairs, "parts": list(self.parts)})


def renumbered(certificate: Certificate, rows: Index) -> Certificate:
    """The certificate of a problem over some rows, naming them by their numbers in the whole."""
    checks = {
        name: replace(check, rows=tuple(int(rows[row]) for row in check.rows)) if check.rows else check
        for name, check in certificate.checks.items()
    }
    return replace(certificate, checks=checks)


def _severity(check: Check) -> tuple[bool, float]:
    return not check.passed, math.inf if math.isnan(check.relative) else check.relative
