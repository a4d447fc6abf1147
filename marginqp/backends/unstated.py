"""The order in which `auto` tries backends on a formulation with no stated dual."""

from collections.abc import Iterator

from marginqp.backends.base import Backend, Request
from marginqp.backends.outside import CvxpyBackend
from marginqp.modeling.formulation import Task


def routes(task: Task, request: Request) -> Iterator[Backend]:
    yield from map(CvxpyBackend, ("clarabel", "highs", "scs"))
