"""A statement, and the experiment that tests it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from marginqp.core.errors import InputError
from marginqp.studies.claims.trial import InconclusiveError, Trial


class Finding:
    """Whether the claim held in one case, with the numbers that show it.

    `met` says whether the case meets the claim's condition.
    """

    def __init__(self, holds: Any, met: Any = True, **numbers: Any) -> None:
        self.holds, self.met, self.numbers = bool(holds), bool(met), numbers


Experiment = Callable[[Trial], Any]


@dataclass(frozen=True)
class Claim:
    name: str
    statement: str
    experiment: Experiment = field(repr=False)
    condition: str | None = None

    def findings(self, trial: Trial) -> list[Finding]:
        """Empty where the claim does not apply, or a solver was too inexact to tell."""
        try:
            result = self.experiment(trial)
            several = isinstance(result, Iterable) and not isinstance(result, str)
            results = list(result) if several else [] if result is None else [result]
        except InconclusiveError:
            return []
        for found in results:
            if not isinstance(found, Finding | bool | np.bool_):
                raise InputError(f"{self.name} gave a {type(found).__name__}, not a bool or a Finding.")
        return [found if isinstance(found, Finding) else Finding(found) for found in results]


def claim(statement: str, condition: str | None = None) -> Callable[[Experiment], Claim]:
    """Decorator for a function of a `Trial`.

    It returns a bool or a `Finding`, or yields several, or returns None where the claim does not apply.
    `condition` names, in words, the cases whose findings have `met` true.
    """
    if not isinstance(statement, str):
        raise InputError('A claim needs its statement in words. Write @claim("...").')
    return lambda experiment: Claim(experiment.__name__, statement, experiment, condition)


def close(a: Any, b: Any, tol: float = 1e-6) -> bool:
    """Whether two numbers or vectors agree to `tol`, relative to the larger."""
    a, b = np.asarray(a, dtype=float), np.asarray(b, dtype=float)
    return bool(np.abs(a - b).max() <= tol * max(np.abs(a).max(), np.abs(b).max()))
