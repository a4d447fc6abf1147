"""The fastest route first, and others while the certificate fails."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from marginqp.backends.base import Backend, Request, guarded
from marginqp.backends.classes import ManyClassSolver
from marginqp.backends.ours.active_set import ActiveSet
from marginqp.backends.ours.coordinate import CoordinateDescent
from marginqp.backends.ours.interior_point import InteriorPointBackend
from marginqp.backends.ours.newton import NewtonByKernel
from marginqp.backends.ours.smo import SMO
from marginqp.backends.outside import CvxpyBackend
from marginqp.backends.plan import MOST_ROWS_FOR_SMO, Method, ProblemClass, ProblemShape, plan
from marginqp.core.arrays import entries, is_dense
from marginqp.declare.formulation import Task
from marginqp.results.candidate import Candidate
from marginqp.solvers.products import used_columns

#: The columns that a sparse X uses are counted only if it has more than these, since that takes a pass.
_FEW_COLUMNS = 400
#: Any other method is an outside solver, by its name.
_OURS: dict[Method, Backend] = {
    Method.INTERIOR_POINT: InteriorPointBackend(),
    Method.ACTIVE_SET: ActiveSet(),
    Method.SMO: SMO(finish=True),
    Method.BRIEF_SMO: SMO(),
    Method.COORDINATE_DESCENT: CoordinateDescent(),
    Method.NEWTON_BY_KERNEL: NewtonByKernel(),
    Method.MANY_CLASSES: ManyClassSolver(),
}


@dataclass(frozen=True)
class Auto(Backend):
    name = "auto"

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        for method in plan(shape_of(task)):
            attempts = guarded(_OURS.get(method) or CvxpyBackend(method.value), task, request)
            yield from islice(attempts, 1 if method == Method.BRIEF_SMO else None)


def shape_of(task: Task) -> ProblemShape:
    sample, composite = task.sample, task.composite
    if task.reading and task.reading.tables:
        cells = entries(sample.base.X).size if sample.linear else sample.base.n**2
        return ProblemShape(
            form=ProblemClass.MANY_CLASSES, rows=sample.n, features=None, cells=cells * sample.copies
        )
    (n, d), sparse = sample.X.shape, sample.linear and not is_dense(sample.X)
    cells = entries(sample.X).size if sample.linear else n * n
    if sparse and d > _FEW_COLUMNS:
        d = int(np.count_nonzero(used_columns(sample.X.indices, d)))
    features = d if sample.linear else None
    if composite is None:
        program = task.conic.program
        if program.polyhedral:
            form = ProblemClass.QP if program.curvature.any() else ProblemClass.LP
        else:
            form = ProblemClass.SOCP if program.second_order else ProblemClass.CONIC
        return ProblemShape(form=form, rows=n, features=features, cells=cells, sparse=sparse)
    loss = composite.loss
    curved = loss.ridge[composite.holds_w].any() if not composite.by_row else loss.ridge.any()
    if composite.quadratic:
        form = ProblemClass.CURVED if curved else ProblemClass.KINKED
    else:
        form = ProblemClass.SMOOTH
    scaled_C = 0.0  # it takes a pass over the data, so it is found only where the plan reads it
    if (composite.size <= MOST_ROWS_FOR_SMO and sample.linear) or (curved and not sample.linear):
        largest = loss.slope(np.ones(composite.size))[loss.ridge > 0 if curved else slice(None)]
        scaled_C = float(np.abs(largest).max()) * float(sample.gram_diagonal().mean())
    return ProblemShape(
        form=form,
        rows=composite.size,
        features=features,
        cells=cells,
        sparse=sparse,
        hard=composite.hard,
        kinks=bool(form != ProblemClass.KINKED and loss.kinked.any()),
        scaled_C=scaled_C,
    )
