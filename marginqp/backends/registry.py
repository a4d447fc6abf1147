"""Backends by name."""

from collections.abc import Callable
from functools import cache
from typing import Any

import cvxpy as cp

from marginqp.backends.auto import Auto
from marginqp.backends.base import Backend
from marginqp.backends.ours.active_set import ActiveSet
from marginqp.backends.ours.interior_point import InteriorPointBackend
from marginqp.backends.ours.smo import SMO
from marginqp.backends.ours.subgradient import Subgradient
from marginqp.backends.outside import CvxpyBackend
from marginqp.core.errors import InputError
from marginqp.declare.internals import is_solver

OURS: dict[str, Callable[[], Backend]] = {
    "auto": Auto,
    "interior_point": InteriorPointBackend,
    "active_set": ActiveSet,
    "smo": SMO,
    "subgradient": Subgradient,
}


@cache
def _outside() -> tuple[str, ...]:
    return tuple(name.lower() for name in cp.installed_solvers())


def installed_backends() -> list[str]:
    """Every name that `backend=` accepts on this machine.

    Returns
    -------
    list of str
        `"auto"` and our own solvers, and then each solver that CVXPY finds installed.
    """
    return [*OURS, *_outside()]


def as_backend(given: Any) -> Backend:
    """A backend from its name, or from a CVXPY solver object."""
    if isinstance(given, Backend):
        return given
    if is_solver(given):
        return CvxpyBackend(given)
    name = given.lower().replace("-", "_") if isinstance(given, str) else None
    if name in OURS:
        return OURS[name]()
    if name not in _outside():
        raise InputError(
            f"Unknown backend {given!r}. The installed ones are {', '.join(installed_backends())}."
        )
    return CvxpyBackend(name)
