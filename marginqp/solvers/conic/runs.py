"""An interior-point method for any convex LP, QP or second-order cone program: the runs that it makes."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from marginqp.core.threads import own_threads
from marginqp.solvers.conic.central_path import CentralPath, RunSettings
from marginqp.solvers.conic.hinges import Hinges, find_hinges
from marginqp.solvers.conic.newton_systems import newton_system
from marginqp.solvers.conic.problem import ConicAnswer, ConicForm, StoppingRule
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
#: Entries of a witness below each share of the largest are tried as 0, and its sums must cancel this far.
_DROPPED, _CANCELLED = (0.0, *np.logspace(-15, -1, 15)), 1e-2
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
        return (hinges and _screened(hinges, limits)) or _whole(program, limits)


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
    answer = _best_of(program, limits, RunSettings(careful=program.M.nnz <= _MOST_ALWAYS_REFINED), *_RETRIES)
    if answer.status == "unbounded":  # a ray needs a point to start from
        feasible = _whole(replace(program, q=0 * program.q, offset=1.0), limits)
        return answer if feasible.status in ("optimal", "inaccurate") else feasible
    if answer.status == "failed" and (program.q.any() or program.P.nnz):
        # The objective spoils Farkas's vector, so that is sought once more without it.
        bare = replace(program, P=sp.csr_array(program.P.shape), q=0 * program.q, offset=1.0)
        left = replace(limits, iterations=limits.iterations - answer.iterations)
        if (found := _best_of(bare, left, RunSettings(), _RETRIES[0])).status == "infeasible":
            return replace(found, iterations=answer.iterations + found.iterations)
    return answer


def _best_of(program: ConicForm, limits: StoppingRule, *attempts: RunSettings) -> ConicAnswer:
    """The first run that is conclusive, or else the most accurate."""
    runs: list[ConicAnswer] = []
    for attempt in attempts:
        steps = sum(run.iterations for run in runs)
        runs.append(answer := _run(program, replace(limits, iterations=limits.iterations - steps), attempt))
        if answer.status not in ("failed", "inaccurate") or answer.error <= limits.enough:
            break
    nearest = min(runs, key=lambda run: run.error)
    # A rough answer outweighs a later witness, as a problem that is barely feasible has both.
    if answer.status == "failed" or (answer.status != "optimal" and nearest.status == "inaccurate"):
        answer = nearest
    elif answer.status == "limit":
        answer = replace(nearest, status="limit")
    return replace(answer, iterations=sum(run.iterations for run in runs))


def _run(program: ConicForm, limits: StoppingRule, attempt: RunSettings) -> ConicAnswer:
    try:
        problem = Equilibrated(program, limits.check, attempt.geometric)
    except TimeoutError:
        return ConicAnswer("limit", np.zeros(len(program.q)), np.zeros(len(program.h)))
    system = newton_system(problem.K, problem.block, problem.signs, problem.links, attempt == RunSettings())
    scaled = CentralPath(problem, system, limits, attempt).follow()
    answer = problem.unscaled(scaled)
    if answer.status in ("infeasible", "unbounded") and not _holds_by_terms(program, answer, scaled):
        return replace(answer, status="failed")
    return answer


def _holds_by_terms(program: ConicForm, answer: ConicAnswer, scaled: ConicAnswer) -> bool:
    """Whether each sum in a witness cancels on the scale of its own terms, once small entries are dropped.

    An optimum that is very far away also gives a vector whose sums are all small, but one of them is small
    only because its terms are.
    """
    M, infeasible = program.M.tocsr(), answer.status == "infeasible"
    witness, sizes = (answer.z, np.abs(scaled.z)) if infeasible else (answer.x, np.abs(scaled.x))
    sums = M.T if infeasible else sp.vstack([M[: program.inequalities.stop], sp.csr_array(program.P)], "csr")
    terms, rates = abs(sums), program.h if infeasible else program.q
    for share in _DROPPED:
        kept = np.where(sizes > share * sizes.max(), witness, 0.0)
        errors = sums @ kept
        if not infeasible:  # a ray may move away from an inequality
            errors[program.inequalities] = np.maximum(errors[program.inequalities], 0.0)
        if rates @ kept < 0 and (np.abs(errors) <= _CANCELLED * (terms @ np.abs(kept))).all():
            return True
    return False
