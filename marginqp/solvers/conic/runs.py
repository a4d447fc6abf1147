"""An interior-point method for any convex LP, QP or second-order cone program: the runs that it makes."""

from collections.abc import Iterator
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
#: How many times farther out the last run starts, for an optimum that the others did not reach.
_FAR_START = 1e6
#: What to try when the first run falls short. Without the embedding, a start must be as large as the optimum.
_RETRIES = (
    RunSettings(geometric=True),
    RunSettings(homogeneous=False),
    RunSettings(homogeneous=False, start_scale=_FAR_START, geometric=True),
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
#: The statuses after which another run may do better.
_UNSURE = ("failed", "inaccurate", "infeasible_inaccurate", "unbounded_inaccurate")
#: Those of a confirmed point. Costs that only fail to cancel by rounding were nearly always meant to cancel,
#: so the second keeps its point and is not pursued to a proof of `unbounded`.
_CONFIRMED = ("optimal", "optimal_if_rounded")
#: The runs on a screened program. The first is the quickest, and nearly always enough.
_SCREENED = (RunSettings(homogeneous=False, always_refine=False), RunSettings())
#: Screening narrows its band to this many hinges, and this many more for each variable of the core, as about
#: one hinge for each is at its kink at the optimum.
_IN_BAND = 50, 5
#: It keeps the hinges within this many half widths of the band, since its point is rough.
_KEPT_WIDTHS = 2.2
#: It gives way to the whole program after this many solves, or if it would keep more than this share.
_MOST_ROUNDS, _MOST_KEPT = 5, 0.6
#: It keeps a band that is wider by these factors after a solve that fails, and after one that hinges cross.
_WIDER_IF_FAILED, _WIDER_IF_CROSSED = 3, 1.5
#: The share of `tol` that it may spend on crossed hinges, and again on staying strictly feasible.
_SCREENING_SHARE = 0.1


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
    near, spare = distances < reach, _SCREENING_SHARE * limits.tol
    for _ in range(_MOST_ROUNDS):
        if limits.expired or steps >= limits.iterations:
            return ConicAnswer("limit", *hinges.whole(x, z, slopes, spare), steps, "screening")
        if len(kept := np.flatnonzero(near)) > _MOST_KEPT * count:
            break
        left = replace(limits, iterations=limits.iterations - steps)
        answer = _best_of(hinges.restricted(kept, active), left, *_SCREENED)
        steps += answer.iterations
        if answer.status == "limit":
            continue
        if not (answer.status == "optimal" or answer.error <= limits.enough):
            near |= distances < (reach := _WIDER_IF_FAILED * reach)
            continue
        x, z, multipliers = hinges.parts(answer.x, answer.z, len(kept))
        u, slopes = hinges.A @ x - hinges.levels, active.copy()
        slopes[kept] = np.minimum(multipliers / hinges.prices[kept], 1.0)
        missed = (np.maximum(u, 0.0) - active * u) * ~near
        point = hinges.whole(x, z, slopes, spare)
        if hinges.prices @ missed <= spare * abs(hinges.program.value(point[0])):
            structure = f"{answer.structure}, after screening kept {len(kept):,} of {count:,}"
            return ConicAnswer(answer.status, *point, steps, structure, answer.error)
        # A point that crosses very many went far astray, and says little about which are near.
        near |= distances < (reach := _WIDER_IF_CROSSED * reach)
        crossed = np.flatnonzero(missed)
        near[crossed[np.argsort(distances[crossed])[: len(kept)]]] = True
    return None


def _whole(program: ConicForm, limits: StoppingRule) -> ConicAnswer:
    first = RunSettings(always_refine=program.M.nnz <= _MOST_ALWAYS_REFINED)
    if limits.prover is None:
        answer = _or_infeasible(program, limits, _best_of(program, limits, first, *_RETRIES))
    else:
        # A witness that must be proved is safe to seek early, before the retries use up the steps.
        answer = _rebalanced(program, limits, _best_of(program, limits, first))
        answer = _best_of(program, limits, *_RETRIES, earlier=_or_infeasible(program, limits, answer))
        # A problem that misses narrowly gives no witness, but a small one can be settled in rationals.
        for status in ("infeasible", "unbounded"):
            if answer.status not in _UNSURE:
                break
            if (witness := limits.prover(program, status, [], limits.deadline)) is not None:
                answer = _with_witness(answer, status, witness)
    return _from_a_point(program, limits, answer) if answer.status.startswith("unbounded") else answer


def _or_infeasible(program: ConicForm, limits: StoppingRule, answer: ConicAnswer) -> ConicAnswer:
    """The objective spoils Farkas's vector, so after a failure that is sought once more without it."""
    if answer.status not in ("failed", "infeasible_inaccurate") or not (program.q.any() or program.P.nnz):
        return answer
    found = _best_of(_without_objective(program), _after(limits, answer), RunSettings(), _RETRIES[0])
    steps = answer.iterations + found.iterations
    return replace(found if found.status.startswith("infeasible") else answer, iterations=steps)


def _from_a_point(program: ConicForm, limits: StoppingRule, ray: ConicAnswer) -> ConicAnswer:
    """A ray shows that the objective has no bound only if there is a feasible point to start from."""
    bare = _without_objective(program)
    found = _whole(bare, _after(limits, ray))
    steps = ray.iterations + found.iterations
    if found.status not in ("optimal", "inaccurate"):
        return replace(found, iterations=steps)
    if limits.prover and program.h.any():
        # A feasible x is a ray (x, 1) of M x + s = t h along which t grows.
        size, M = len(program.q) + 1, sp.hstack([program.M, sp.csr_array(-program.h[:, None])], format="csr")
        rays = replace(bare, P=sp.csr_array((size, size)), q=np.append(bare.q, -1.0), M=M)
        if limits.prover(rays, "unbounded", [np.append(found.x, 1.0)], limits.deadline) is None:
            ray = replace(ray, status="unbounded_inaccurate")
    return replace(ray, iterations=steps)


def _rebalanced(program: ConicForm, limits: StoppingRule, answer: ConicAnswer) -> ConicAnswer:
    """Further runs with the rotated cones balanced at the last point, if one of them is optimal."""
    run, steps = answer, answer.iterations
    for _ in range(_MOST_BALANCINGS):
        if run.status not in ("failed", "inaccurate") or (found := balanced(program, run.x)) is None:
            break
        run = _run(
            found[0], replace(limits, iterations=limits.iterations - steps), RunSettings(geometric=True)
        )
        steps += run.iterations
        if run.status in _CONFIRMED:
            return replace(run, z=found[1] @ run.z, iterations=steps)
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
    elif answer.status not in _CONFIRMED:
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
    versions = _cancelling(program, answer, scaled)
    if (first := next(versions, None)) is None:
        return replace(answer, status="failed")
    if limits.prover is None:
        return answer
    guesses = [first, *versions]
    spread = np.unique(np.linspace(0, len(guesses) - 1, _MOST_GUESSES).astype(int))
    witness = limits.prover(program, answer.status, [guesses[k] for k in spread], limits.deadline)
    if witness is None:
        return replace(answer, status=f"{answer.status}_inaccurate")
    return _with_witness(answer, answer.status, witness)


def _with_witness(answer: ConicAnswer, status: str, witness: Vector) -> ConicAnswer:
    x, z = (answer.x, witness) if status == "infeasible" else (witness, answer.z)
    return replace(answer, status=status, x=x, z=z)


def _cancelling(program: ConicForm, answer: ConicAnswer, scaled: ConicAnswer) -> Iterator[Vector]:
    """The witness with ever more small entries dropped, wherever each sum cancels against its own terms.

    An optimum that is very far away also gives a vector whose sums are all small, but one of them is small
    only because its terms are.
    """
    M, infeasible = program.M.tocsr(), answer.status == "infeasible"
    witness, sizes = (answer.z, np.abs(scaled.z)) if infeasible else (answer.x, np.abs(scaled.x))
    sums = M.T if infeasible else sp.vstack([M[: program.inequalities.stop], sp.csr_array(program.P)], "csr")
    terms, rates = abs(sums), program.h if infeasible else program.q
    last = np.zeros(len(witness))
    for share in _DROPPED:
        kept = np.where(sizes > share * sizes.max(), witness, 0.0)
        if np.array_equal(kept, last):
            continue
        last = kept
        errors = sums @ kept
        if not infeasible:  # a ray may move away from an inequality
            errors[program.inequalities] = np.maximum(errors[program.inequalities], 0.0)
        if rates @ kept < 0 and (np.abs(errors) <= _CANCELLED * (terms @ np.abs(kept))).all():
            yield kept
