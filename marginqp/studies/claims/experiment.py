"""A statement, and the experiment that tests it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from marginqp.core.errors import InputError
from marginqp.studies.claims.trial import InconclusiveError, Trial

#: The topic of a claim that names none.
OTHER_CLAIMS = "Other claims"


class Finding:
    """Whether a claim held in one case. Return it in place of a bool to add numbers or a condition.

    Parameters
    ----------
    holds
        Whether the claim was true in this case.
    met
        Whether this case meets the claim's condition.
    **numbers
        Values for the report to show, under their names.
    """

    def __init__(self, holds: Any, met: Any = True, **numbers: Any) -> None:
        self.holds, self.met, self.numbers = bool(holds), bool(met), numbers


Experiment = Callable[[Trial], Any]


@dataclass(frozen=True)
class Claim:
    """A statement with the experiment that tests it. Make one with the decorator `claim`.

    Attributes
    ----------
    name
        The name of the experiment's function. A report is indexed by it.
    statement, condition, topic, correction
        As given to `claim`.
    experiment
        The function of a `Trial`.
    """

    name: str
    statement: str
    experiment: Experiment = field(repr=False)
    condition: str | None = None
    topic: str = OTHER_CLAIMS
    correction: "Claim | str | None" = None

    def findings(self, trial: Trial) -> list[Finding]:
        """What is found on one trial: nothing if the claim does not apply, or a solver was too inexact."""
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


def claim(
    statement: str,
    condition: str | None = None,
    *,
    topic: str = OTHER_CLAIMS,
    correction: Claim | str | None = None,
) -> Callable[[Experiment], Claim]:
    """Decorator that turns a function of a `Trial` into a claim for `run` to test.

    The function returns a bool or a `Finding`, or yields several, or returns None where the claim does not
    apply.

    Parameters
    ----------
    statement
        The claim in words.
    condition
        In words, the cases in which you expect it to hold: those whose findings have `met` true.
    topic
        The heading that the report puts it under.
    correction
        What is true instead. Another claim is tested on the same trials. Plain words must state the claim
        under its `condition`, and are tested on the cases that meet it. With no condition, plain words are
        shown as not tested.
    """
    if not isinstance(statement, str):
        raise InputError('A claim needs its statement in words. Write @claim("...").')
    if not isinstance(topic, str):
        raise InputError(f"topic must be a heading in words, not {type(topic).__name__}.")
    if not isinstance(correction, Claim | str | None):
        raise InputError(
            f"correction must be words or a claim, not {type(correction).__name__}. To test it, put "
            '@claim("...") above its function.'
        )
    return lambda experiment: Claim(experiment.__name__, statement, experiment, condition, topic, correction)


def close(a: Any, b: Any, tol: float = 1e-6) -> bool:
    """Whether two numbers or vectors agree to `tol`, relative to the larger. Use it for `==` on floats."""
    a, b = np.asarray(a, dtype=float), np.asarray(b, dtype=float)
    return bool(np.abs(a - b).max() <= tol * max(np.abs(a).max(), np.abs(b).max()))
