"""An interior-point method for any convex LP, QP or second-order cone program: the runs that it makes."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import Vector
from marginqp.core.threads import own_threads
from marginqp.solvers.conic.central_path import CentralPath, RunSettings
from marginqp.solvers.conic.confirmation import confirmed
from marginqp.solvers.conic.hinges import Hinges, find_hinges
from marginqp.solvers.conic.newton_systems import NewtonSystem, newton_system
from marginqp.solvers.conic.problem import ConicAnswer, ConicForm, StoppingRule
from marginqp.solvers.conic.rotated import balanced
from marginqp.solvers.conic.saddle import Equilibrated
from marginqp.solvers.conic.smoothed_hinges import SmoothedHinges

#: A bound of 1e20 is no bound. This leaves room for the rounding in 1e20 less a constant.
_NO_BOUND = 0.999e20
#: With more entries than this, the products that refinement takes are put off until accuracy is lost.
_MOST_ALWAYS_REFINED = 30_000
#: What to try when the first run falls short. Without the embedding, a start must be as large as the optimum.
_RETRIES = (
    RunSettings(geometric=True),
    RunSettings(homogeneous=False),
    RunSettings(homogeneous=False, spread=1e6, geometric=True),
)
#: A run whose point is not confirmed goes on to these shares of `tol`, where fewer rows are in doubt.
_FINER = (1e-2, 1e-5)
#: An interior-point method leaves no exact 0, so entries of a witness below each of these shares of the
#: largest are tried as 0.
_DROPPED = (0.0, *np.logspace(-15, -1, 15))
#: Each sum in a witness must cancel to this share of its terms. That of a distant optimum does not cancel.
_CANCELLED = 1e-2
#: A proof costs about as much as a run, so it is tried from this many versions of a witness at most.
_MOST_GUESSES = 3
#: A rough point gives a rough balance, which the next run's point improves.
_MOST_BALANCINGS = 3
_UNSURE = ("failed", "inaccurate", "infeasible_inaccurate", "unbounded_inaccurate")
_SCREENED = (RunSettings(homogeneous=False, careful=False), RunSettings())
#: Screening narrows its band to this many hinges, and this many more for each variable of the core.
_IN_BAND = 50, 5
#: It keeps the hinges within this many half widths of the band.
_KEPT_WIDTHS = 2.2
#: It gives way to the whole program after this many solves, or if it would keep more than this share.
_MOST_ROUNDS, _MOST_KEPT = 5, 0.6


def solve_program(program: ConicForm, limits: StoppingRule, screening: bool = True) -> ConicAnswer:
    """The optimum, a witness that there is none, or else the best point that was found."""
    h, absent = program.h, np.zeros(len(program.h), dtype=bool)
    absent[program.inequalities] = h[program.inequalities] >= _NO_BOUND
    if (impossible := ~np.isfinite(h) & ~absent).any():
        return ConicAnswer("infeasible", np.zeros(len(program.q)), np.where(impossible, -np.sign(h), 0.0))
    if absent.any():
        answer = solve_program(
            replace(program, M=program.M.tocsr()[~absent], h=h[~absent]), limits, screening
        )
        z = np.zeros(len(h))
        z[~absent] = answer.z
        return replace(answer, z=z)
    with np.errstate(all="ignore"), own_threads():
        hinges = find_hinges(program) if screening and not limits.expired else None
        if hinges and (screened := _screened(hinges, replace(limits, prover=None))):
            if limits.prover is None or screened.status == "limit":
                return screened
            with suppress(TimeoutError):
                if sure := confirmed(*_set_up(program, limits, RunSettings()), screened, limits):
                    return sure
        return _whole(program, limits)


def _screened(hinges: Hinges, limits: StoppingRule) -> ConicAnswer | None:
    """Solve with only the hinges near their kinks, and bring back any that end on the wrong side of theirs.

    The others are replaced by lines that lie below them, so an optimum at which none has crossed is the
    program's own. None if screening does not get there.
    """
    count, order = hinges.A.shape
    smoothed = SmoothedHinges(hinges)
    try:
        smoothed.narrow_to(_IN_BAND[0] + _IN_BAND[1] * order, limits)
    except np.linalg.LinAlgError:
        return None
    x, z, slopes, steps = smoothed.x, smoothed.z, smoothed.slopes(), smoothed.steps
    distances, reach = smoothed.distances(smoothed.u), _KEPT_WIDTHS
    active = np.where(smoothed.u > 0, 1.0, 0.0)
    near = distances < reach
    for _ in range(_MOST_ROUNDS):
        if limits.expired or steps >= limits.iterations:
            return ConicAnswer("limit", *hinges.whole(x, z, slopes, limits.tol / 10), steps, "screening")
        if len(kept := np.flatnonzero(near)) > _MOST_KEPT * count:
            break
        left = replace(limits, iterations=limits.iterations - steps)
        answer = _best_of(hinges.restricted(kept, active), left, *_SCREENED)
        steps += answer.iterations
        if answer.status == "limit":
            continue
        if not (answer.status == "optimal" or answer.error <= limits.enough):
            near |= distances < (reach := 3 * reach)
            continue
        x, z, multipliers = hinges.parts(answer.x, answer.z, len(kept))
        u, slopes = hinges.A @ x - hinges.levels, active.copy()
        slopes[kept] = np.minimum(multipliers / hinges.prices[kept], 1.0)
        missed = (np.maximum(u, 0.0) - active * u) * ~near
        point = hinges.whole(x, z, slopes, limits.tol / 10)
        if hinges.prices @ missed <= limits.tol / 10 * abs(hinges.program.value(point[0])):
            structure = f"{answer.structure}, after screening kept {len(kept):,} of {count:,}"
            return ConicAnswer(answer.status, *point, steps, structure, answer.error)
        # A point that crosses very many went far astray, and says little about which are near.
        near |= distances < (reach := 1.5 * reach)
        crossed = np.flatnonzero(missed)
        near[crossed[np.argsort(distances[crossed])[: len(kept)]]] = True
    return None


def _whole(program: ConicForm, limits: StoppingRule) -> ConicAnswer:
    first = RunSettings(careful=program.M.nnz <= _MOST_ALWAYS_REFINED)
    answer = _best_of(program, limits, first)
    if answer.status in ("failed", "inaccurate") and limits.prover:
        answer = _rebalanced(program, limits, answer)
    if answer.status in ("failed", "infeasible_inaccurate") and (program.q.any() or program.P.nnz):
        # The objective spoils Farkas's vector, so that is sought once more without it.
        found = _best_of(_without_objective(program), _after(limits, answer), RunSettings(), _RETRIES[0])
        steps = answer.iterations + found.iterations
        answer = replace(found if found.status.startswith("infeasible") else answer, iterations=steps)
    answer = _best_of(program, limits, *_RETRIES, earlier=answer)
    if answer.status in _UNSURE and limits.prover:
        # A problem that misses narrowly gives no witness, but a small one can be settled in rationals.
        for status in ("infeasible", "unbounded"):
            if (witness := limits.prover(program, status, [], limits.deadline)) is not None:
                answer = _with_witness(answer, status, witness)
                break
    if answer.status.startswith("unbounded"):  # a ray needs a point to start from
        feasible = _whole(_without_objective(program), _after(limits, answer))
        if feasible.status == "inaccurate" and limits.prover:
            answer = replace(answer, status="unbounded_inaccurate")
        steps = answer.iterations + feasible.iterations
        return replace(answer if feasible.status in ("optimal", "inaccurate") else feasible, iterations=steps)
    return answer


def _rebalanced(program: ConicForm, limits: StoppingRule, answer: ConicAnswer) -> ConicAnswer:
    """Further runs with the rotated cones balanced at the last point, if one of them is optimal."""
    x, steps = answer.x, answer.iterations
    for _ in range(_MOST_BALANCINGS):
        if (found := balanced(program, x)) is None:
            break
        run = _run(found[0], replace(limits, iterations=limits.iterations - steps), RunSettings(geometric=True))
        x, steps = run.x, steps + run.iterations
        if run.status == "optimal":
            return replace(run, z=found[1] @ run.z, iterations=steps)
        if run.status not in ("failed", "inaccurate"):
            break
    return replace(answer, iterations=steps)


def _without_objective(program: ConicForm) -> ConicForm:
    """A constant of 1 gives the gap something to be relative to."""
    return replace(program, P=sp.csr_array(program.P.shape), q=0 * program.q, offset=1.0)


def _after(limits: StoppingRule, *runs: ConicAnswer) -> StoppingRule:
    return replace(limits, iterations=limits.iterations - sum(run.iterations for run in runs))


def _best_of(
    program: ConicForm, limits: StoppingRule, *attempts: RunSettings, earlier: ConicAnswer | None = None
) -> ConicAnswer:
    """The first run that is conclusive, or else the most accurate."""
    runs = [earlier] if earlier else []
    for attempt in attempts:
        if runs and (runs[-1].status not in _UNSURE or runs[-1].error <= limits.enough):
            break
        runs.append(_run(program, _after(limits, *runs), attempt))
    answer, nearest = runs[-1], min(runs, key=lambda run: run.error)
    if answer.status in ("infeasible", "unbounded"):
        # A rough answer outweighs a witness with no proof, as a problem that is barely feasible has both.
        answer = nearest if nearest.status == "inaccurate" and not limits.prover else answer
    elif answer.status != "optimal":
        unproved = [run for run in runs if run.status.endswith("_inaccurate")]
        if nearest.status == "inaccurate" or (answer.status == "failed" and not unproved):
            answer = nearest
        else:
            answer = unproved[0] if unproved else replace(nearest, status=answer.status)
    return replace(answer, iterations=sum(run.iterations for run in runs))


def _set_up(
    program: ConicForm, limits: StoppingRule, attempt: RunSettings
) -> tuple[Equilibrated, NewtonSystem]:
    problem = Equilibrated(program, limits.check, attempt.geometric)
    on_trial = attempt == RunSettings()
    return problem, newton_system(problem.K, problem.block, problem.signs, problem.links, on_trial)


def _run(program: ConicForm, limits: StoppingRule, attempt: RunSettings) -> ConicAnswer:
    answer = ConicAnswer("limit", np.zeros(len(program.q)), np.zeros(len(program.h)))
    try:
        problem, system = _set_up(program, limits, attempt)
        path = CentralPath(problem, system, limits, attempt)
        answer = problem.unscaled(scaled := path.follow(limits.tol))
        if answer.status in ("infeasible", "unbounded"):
            return _judged_witness(program, answer, scaled, limits)
        if limits.prover is None or answer.status in ("limit", "failed"):
            return answer
        for share in (*_FINER, None):
            if sure := confirmed(problem, system, answer, limits):
                return sure
            if answer.status != "optimal" or share is None:
                break
            answer = problem.unscaled(path.follow(share * limits.tol, answer.iterations))
    except TimeoutError:
        return replace(answer, status="limit")
    return replace(answer, status="limit" if answer.status == "limit" else "inaccurate")


def _judged_witness(
    program: ConicForm, answer: ConicAnswer, scaled: ConicAnswer, limits: StoppingRule
) -> ConicAnswer:
    if not (guesses := _cancelling(program, answer, scaled)):
        return replace(answer, status="failed")
    if limits.prover is None:
        return answer
    spread = np.unique(np.linspace(0, len(guesses) - 1, _MOST_GUESSES).astype(int))
    witness = limits.prover(program, answer.status, [guesses[k] for k in spread], limits.deadline)
    if witness is None:
        return replace(answer, status=f"{answer.status}_inaccurate")
    return _with_witness(answer, answer.status, witness)


def _with_witness(answer: ConicAnswer, status: str, witness: Vector) -> ConicAnswer:
    x, z = (answer.x, witness) if status == "infeasible" else (witness, answer.z)
    return replace(answer, status=status, x=x, z=z)


def _cancelling(program: ConicForm, answer: ConicAnswer, scaled: ConicAnswer) -> list[Vector]:
    """The witness with ever more small entries dropped, wherever each sum cancels against its own terms.

    An optimum that is very far away also gives a vector whose sums are all small, but one of them is small
    only because its terms are.
    """
    M, infeasible = program.M.tocsr(), answer.status == "infeasible"
    witness, sizes = (answer.z, np.abs(scaled.z)) if infeasible else (answer.x, np.abs(scaled.x))
    sums = M.T if infeasible else sp.vstack([M[: program.inequalities.stop], sp.csr_array(program.P)], "csr")
    terms, rates = abs(sums), program.h if infeasible else program.q
    found: list[Vector] = []
    for share in _DROPPED:
        kept = np.where(sizes > share * sizes.max(), witness, 0.0)
        if found and np.array_equal(kept, found[-1]):
            continue
        errors = sums @ kept
        if not infeasible:  # a ray may move away from an inequality
            errors[program.inequalities] = np.maximum(errors[program.inequalities], 0.0)
        if rates @ kept < 0 and (np.abs(errors) <= _CANCELLED * (terms @ np.abs(kept))).all():
            found.append(kept)
    return found
