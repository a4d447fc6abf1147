"""From claims and trials to verdicts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from marginqp.core.errors import InputError
from marginqp.core.progress import report
from marginqp.core.user_code import described
from marginqp.data.dataset import Dataset
from marginqp.formulations import load_file
from marginqp.studies.claims import classroom, geometry, losses, optimality, penalty
from marginqp.studies.claims.experiment import Claim, Finding
from marginqp.studies.claims.trial import Trial
from marginqp.studies.claims.trials import from_data, generated, smallest
from marginqp.studies.claims.verdicts import Report, Result, Verdict

_FindingsByTrial = Sequence[tuple[Trial, list[Finding]]]


def claims_in(namespace: Mapping[str, Any]) -> list[Claim]:
    """All but the corrections, which are tested with the claims that they correct."""
    found = [value for value in namespace.values() if isinstance(value, Claim)]
    return [claim for claim in found if not any(claim is other.correction for other in found)]


#: The claims that courses make, by name.
BUILT_IN = {
    claim.name: claim
    for module in (geometry, optimality, losses, penalty, classroom)
    for claim in claims_in(vars(module))
}


def from_file(path: str | Path) -> list[Claim]:
    """The claims that a Python file defines or imports, to pass to `run`. The file is run."""
    if not (found := claims_in(vars(load_file(path)))):
        raise InputError(f'{path} has no claim. Put @mq.claims.claim("...") above a function of a trial.')
    return found


def run(data: Dataset | None = None, claims: Iterable[Claim | str] | None = None, seed: int = 0) -> Report:
    """Test what courses say about SVMs by experiment, with a counterexample for each claim that fails.

    Parameters
    ----------
    data
        A `Dataset` with two classes, which is tried at C = 1/32, 1 and 8. Of a large one, 100 rows and 40
        columns are used. By default, small data sets are generated.
    claims
        Your own claims, or names from `BUILT_IN`. All the built-in ones by default.
    seed
        Draws the generated data, or the rows that are taken from a large data set.

    Returns
    -------
    Report
        A `Result` for each claim. Print it to see them by topic.
    """
    if data is not None and not isinstance(data, Dataset):
        raise InputError(f"The data must be a Dataset, not {type(data).__name__}. Use mq.Dataset or mq.read.")
    if data is not None:
        data.require_two_classes("A test of claims")
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"seed must be a whole number from 0 up, not {seed!r}.")
    given = [claims] if isinstance(claims, Claim | str) else BUILT_IN if claims is None else claims
    chosen = [_claim(claim) for claim in given]
    trials = generated(seed) if data is None else from_data(data, seed)
    source = f"{len(trials)} generated data sets"
    if data is not None:
        prices = ", ".join(f"{trial.C:g}" for trial in trials)
        source = f"{trials[0].n} of {data.n:,} rows and {trials[0].d} of {data.d:,} columns, at C = {prices}"
    trials.sort(key=lambda trial: (trial.n, trial.d))
    return Report([_tested(claim, trials) for claim in chosen], source)


def _claim(given: Any) -> Claim:
    if isinstance(given, Claim):
        return given
    if not isinstance(given, str):
        raise InputError(f'Expected a claim, not {type(given).__name__}. Mark it with @claim("...").')
    if given not in BUILT_IN:
        raise InputError(f"Unknown claim {given!r}. Choose from {', '.join(BUILT_IN)}.")
    return BUILT_IN[given]


def _tested(claim: Claim, trials: Sequence[Trial]) -> Result:
    report(f"Testing the claim {claim.name}")
    try:
        tested = [(trial, findings) for trial in trials if (findings := claim.findings(trial))]
        return replace(_judged(claim, tested), correction=_correction(claim, trials, tested))
    except Exception as error:  # a user's experiment may raise anything, and the others should still run
        file = getattr(getattr(claim.experiment, "__code__", None), "co_filename", "")
        return Result(claim, Verdict.ERROR, numbers={"error": described(error, file)})


def _correction(claim: Claim, trials: Sequence[Trial], tested: _FindingsByTrial) -> Result | None:
    if claim.correction is None:
        return None
    if isinstance(claim.correction, Claim):
        return _tested(replace(claim.correction, topic=claim.topic), trials)

    def meeting_condition(findings: list[Finding]) -> list[Finding]:
        return [found for found in findings if found.met and claim.condition]

    corrected = Claim(
        claim.name, claim.correction, lambda t: meeting_condition(claim.findings(t)), topic=claim.topic
    )
    return _judged(corrected, [(t, met) for t, findings in tested if (met := meeting_condition(findings))])


def _judged(claim: Claim, tested: _FindingsByTrial) -> Result:
    everything = [found for _, findings in tested for found in findings]
    if not tested:
        return Result(claim, Verdict.UNTESTED)
    if all(found.holds for found in everything):
        return Result(claim, Verdict.HOLDS, len(everything), 0, everything[-1].numbers)
    within = [found.holds for found in everything if found.met] if claim.condition else []
    verdict = Verdict.CONDITIONAL if within and all(within) else Verdict.FALSE

    def against(findings: list[Finding]) -> list[Finding]:
        """If the condition does not save the claim, the counterexample has to meet it."""
        return [found for found in findings if not found.holds and (found.met or all(within))]

    def fails(trial: Trial) -> bool:
        try:
            return bool(against(claim.findings(trial)))
        except (ArithmeticError, LookupError, ValueError):  # too small for this experiment
            return False

    first, findings = next(pair for pair in tested if against(pair[1]))
    example = smallest(first, fails)
    failures = sum(not found.holds for found in everything)
    numbers = against(findings if example is first else claim.findings(example))[0].numbers
    return Result(
        claim, verdict, len(everything), failures, numbers, example, bool(within) or not claim.condition
    )
