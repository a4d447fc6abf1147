"""The fastest route first, and others while the certificate fails."""

from collections.abc import Iterator
from dataclasses import dataclass

from marginqp.backends.base import Backend, Request, guarded
from marginqp.backends.outside import CvxpyBackend
from marginqp.modeling.formulation import Task
from marginqp.results.candidate import Candidate


@dataclass(frozen=True)
class Auto(Backend):
    name = "auto"

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        for backend in (CvxpyBackend("clarabel"), CvxpyBackend("osqp")):
            yield from guarded(backend, task, request)
