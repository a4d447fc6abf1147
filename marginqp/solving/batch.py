"""Many small two-class problems on the rows of one data set, solved and audited as a batch.

They share the checks on the data and the reading of the declaration, and run in compiled code on all cores.
Whatever does not get its certificate here is left to `solve`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np

from marginqp.backends.base import Request
from marginqp.backends.plan import plan_batch
from marginqp.certify.composite import plain
from marginqp.certify.kernel.gaussian import small_gaussian_scores
from marginqp.certify.kernel.scores import kernel_diagonal_bound, kernel_scores
from marginqp.core.arrays import Dense, Index, Mask, Matrix, Vector, entries, is_dense
from marginqp.core.forks import forks_wait
from marginqp.core.progress import report
from marginqp.core.threads import in_turns
from marginqp.data.dataset import Dataset
from marginqp.data.kernels import RBF, Kernel, Linear
from marginqp.data.tiles import formula_of
from marginqp.declare.formulation import Formulation
from marginqp.declare.rowwise import RowWise, read_row_wise
from marginqp.solvers.batch import make_batch, solve_each

#: One compiled call takes about this many nanoseconds at most, so that Ctrl-C is heard.
_LONGEST_CALL = 2e7
#: And at least this many, or a thread would cost more than it saves.
_SHORTEST_CALL = 3e5
#: No problem here takes longer, so a time limit above this need not be watched.
_LONGEST_PROBLEM_SECONDS = 2.0
#: Sparse data with no more cells than this is made dense.
_FEW_CELLS = 200_000


@dataclass(frozen=True, eq=False)
class Problems:
    """Problem p has the rows `rows[edges[p]:edges[p + 1]]` of X. `y` and `weights` run beside `rows`."""

    X: Dense
    rows: Index
    edges: Index
    y: Vector
    weights: Vector
    extra: Mapping[str, Any]
    #: Problem p as a user's declaration must see it. None for a catalogue entry, which need not.
    dataset: Callable[[int], Dataset] | None


@dataclass(frozen=True, eq=False)
class Answers:
    """Where `certified`, f(x) = b + w.x, or with a kernel b + sum_i factors_i K(x, x_i)."""

    certified: Mask
    factors: Vector
    w: Dense
    b: Vector
    steps: Index
    certificates: plain.Certificates


def can_batch(formulation: Formulation, X: Matrix, request: Request) -> bool:
    """Whether a batch is possible, as far as can be told without the declaration. X must then be dense."""
    small = is_dense(X) or math.prod(X.shape) <= max(8 * X.nnz, _FEW_CELLS)
    in_time = request.seconds_left > _LONGEST_PROBLEM_SECONDS
    return formulation.intercept and formulation.kernel.known_valid and small and in_time


@forks_wait()
def solve_batch(formulations: Sequence[Formulation], problems: Problems, tol: float) -> list[Answers | None]:
    """Each formulation on each problem. Its kernel must be fitted.

    None for one that is not row-wise, or where the problems are too large.
    """
    sizes, pure = problems.edges[1:] - problems.edges[:-1], problems.dataset is None
    runs: list[_BatchSolve | None] = []
    tol = float(tol)  # compiled code takes no other kind of number
    for formulation in formulations:
        by_barrier, costs = plan_batch(sizes, problems.X.shape[1], isinstance(formulation.kernel, Linear))
        form = costs.any() and read_row_wise(formulation, problems.y, problems.weights, problems.extra, pure)
        runs.append(
            _BatchSolve(formulation, problems, form, by_barrier, _calls(costs), tol) if form else None
        )
    jobs = [partial(run.solve, some) for run in runs if run for some in run.calls]
    in_turns(lambda job: job(), jobs)
    with np.errstate(all="ignore"):
        return [run and run.answers() for run in runs]  # type: ignore[misc]


@dataclass(eq=False)
class _BatchSolve:
    """One formulation on all the problems."""

    formulation: Formulation
    problems: Problems
    form: RowWise
    by_barrier: Mask
    calls: list[slice]
    tol: float

    def __post_init__(self) -> None:
        count, self.losses = len(self.by_barrier), self.form.losses
        self.a, self.margins = np.zeros((2, len(self.problems.y)))
        self.w, self.audits = np.zeros((count, self.problems.X.shape[1])), np.zeros((count, plain.COLUMNS))
        self.b, self.steps = np.zeros(count), np.zeros(count, dtype=np.intp)

    @np.errstate(all="ignore")  # each thread has its own setting
    def solve(self, some: slice) -> None:
        """Solve and audit some of the problems."""
        problems, kernel, first = self.problems, self.formulation.kernel, self.problems.edges[some.start]
        own = slice(first, problems.edges[some.stop])
        edges = problems.edges[some.start : some.stop + 1] - first
        losses = np.ascontiguousarray(self.losses[:, own])
        points = problems.X.take(problems.rows[own], axis=0)
        points.flags.writeable = False
        y, w, b, formula = problems.y[own], self.w[some], self.b[some], formula_of(kernel)
        assert formula is not None
        batch = make_batch(edges, entries(points), y, losses, w, b, self.steps[some])
        solve_each(batch, formula, self.by_barrier[some], self.tol)
        scores, norms = _scores(kernel, points, edges, batch.beta, w)
        self.a[own] = batch.beta * y
        self.audits[some] = plain.judge(edges, y, losses, self.a[own], b, scores, norms, self.tol)
        self.margins[own] = scores[0]
        report(f"{some.stop:,} of {len(self.b):,} problems")

    def answers(self) -> Answers:
        problems, linear = self.problems, isinstance(self.formulation.kernel, Linear)
        worst = self.audits[:, plain.WORST].astype(np.intp)
        worst_rows = np.where(worst < 0, -1, problems.rows[problems.edges[:-1] + worst])
        certificates = plain.Certificates(
            self.audits, self.form.composite.scale, self.tol, linear, worst_rows
        )
        certified = certificates.passed()
        if certified.any():
            certified &= self._as_declared(certified)
        return Answers(certified, self.a * problems.y, self.w, self.b, self.steps, certificates)

    def _as_declared(self, passed: Mask) -> Any:
        """Whether the declaration itself agrees with the audits, at the answers."""
        problems, form, audits, a, margins = self.problems, self.form, self.audits, self.a, self.margins
        y, edges, norms = problems.y, problems.edges, audits[:, plain.SQUARED_NORM]
        objectives = audits[:, plain.DUAL if form.composite.declares_dual else plain.PRIMAL]
        if not passed.all():  # the others are taken at w = 0, b = 0 and a = 0
            kept = np.repeat(passed, np.diff(edges))
            a, margins = np.where(kept, a, 0.0), np.where(kept, margins, 0.0)
            norms = np.where(passed, norms, 0.0)
            at_zero = (
                0.0 if form.composite.declares_dual else np.add.reduceat(form.losses_at_zero, edges[:-1])
            )
            objectives = np.where(passed, objectives, at_zero)
        leaves = form.leaves(a, y, margins, float(norms.sum()))
        if problems.dataset is None:
            return form.agrees(leaves, float(objectives.sum()))
        agreed = np.zeros(len(passed), dtype=bool)
        for p in np.flatnonzero(passed).tolist():
            rows, share = slice(edges[p], edges[p + 1]), math.sqrt(norms[p] / norms.sum())
            problem, model = self.formulation.symbolic(problems.dataset(p))
            if (
                model.rule
                or model.sample.further
                or (twins := form.counterparts(problem, model, rows)) is None
            ):
                break
            own = {
                key: leaves[twin.id][rows] if twin.shape == y.shape else share * leaves[twin.id]
                for key, twin in twins.items()
            }
            agreed[p] = form.agrees(own, objectives[p], problem)
        return agreed


def _calls(costs: Vector) -> list[slice]:
    """Runs of the problems that have a cost, each for one compiled call."""
    # Threads wait for each other between calls, so a few milliseconds of work are only cut in two.
    most = min(max(costs.sum() / 8, min(costs.sum() / 2, 10 * _SHORTEST_CALL), _SHORTEST_CALL), _LONGEST_CALL)
    calls, first, spent = [], 0, 0.0
    for p, cost in enumerate([*costs.tolist(), 0.0]):
        if not cost or spent >= most:
            if p > first:
                calls.append(slice(first, p))
            first, spent = p if cost else p + 1, 0.0
        spent += cost
    return calls


def _scores(kernel: Kernel, points: Dense, edges: Index, factors: Vector, w: Dense) -> tuple[Dense, Dense]:
    scores, norms = np.empty((2, len(factors))), np.empty((len(w), 5))
    if isinstance(kernel, Linear):
        plain.linear_scores(edges, entries(points), factors, w, scores, norms)
        return scores, norms
    longest = 1.0
    if not (isinstance(kernel, RBF) and small_gaussian_scores(edges, points, kernel.gamma, factors, scores)):
        for first, stop in pairwise(edges):
            sample: Any = SimpleNamespace(
                kernel=kernel, X=points[first:stop], n=stop - first, gram=None, copies=1
            )
            scores[:, first:stop] = kernel_scores(sample, factors[first:stop])
            longest = max(longest, float(kernel_diagonal_bound(sample).max()))
    plain.kernel_norms(edges, factors, scores, longest, norms)
    return scores, norms
