"""From what a user names as backends to the solvers of a comparison."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from marginqp.backends.base import Backend
from marginqp.backends.options import configured, sweeps
from marginqp.backends.outside import CvxpyBackend
from marginqp.backends.registry import OURS, as_backend, installed_backends
from marginqp.backends.settings import SETTINGS, listed
from marginqp.core.errors import InputError
from marginqp.declare.internals import is_solver
from marginqp.formulations import load_file
from marginqp.solving.cvxpy_solver import InteriorPoint
from marginqp.studies.comparison.contenders import contender
from marginqp.studies.comparison.grid import Solver, as_list, distinct
from marginqp.studies.comparison.rows import AS_SHIPPED, DRIVEN

_SCIKIT_LEARN = ("libsvm", "liblinear")


def named_solvers(given: Any, modes: Any, on_matrices: bool) -> dict[tuple[str, str], Solver]:
    """Each backend in each of the modes that it has. An object runs only as it was configured."""
    modes = {str(mode).replace("_", " ").replace("-", " ") for mode in as_list(modes)}
    if not modes or modes - {AS_SHIPPED, DRIVEN}:
        raise InputError(f"modes must be '{AS_SHIPPED}', '{DRIVEN}' or both, not {sorted(modes)}.")
    names = [*installed_backends(), *_SCIKIT_LEARN]
    if given is None:
        given = _usual(on_matrices)
    entries = []
    for key, item in given.items() if isinstance(given, Mapping) else (("", each) for each in as_list(given)):
        choices: list[Any] = sweeps(item, names) if isinstance(item, str) else [(item, {})]
        if isinstance(item, InteriorPoint):  # so that its rows name its options, and driving keeps them
            choices = [(InteriorPoint(), item.chosen)]
        for choice, options in choices:
            backend = as_contender(choice)
            name = getattr(backend, "label", backend.name) + (f":{listed(options, ':')}" if options else "")
            if on_matrices and isinstance(choice, str) and backend.name in ("auto", "interior_point"):
                backend = CvxpyBackend(InteriorPoint())
            backend = configured(backend, options)
            fixed = isinstance(choice, Backend | type) or ".py:" in str(choice)
            if fixed or not (isinstance(backend, CvxpyBackend) or backend.name in _SCIKIT_LEARN):
                variants = {mode_of(backend): Solver(backend)}
            else:
                shipped = replace(backend, as_shipped=True)  # type: ignore[type-var]
                both = {AS_SHIPPED: Solver(shipped), DRIVEN: Solver(backend, shipped)}
                variants = {mode: solver for mode, solver in both.items() if mode in modes}
            if key != "":  # the user's own name for it
                name = key if len(choices) == 1 else f"{key} {name}"
            entries.append((name, variants))
    return {(name, mode): solver for name, each in distinct(entries).items() for mode, solver in each.items()}


def _usual(on_matrices: bool) -> list[str]:
    """The backends that run when none is named. The subgradient rule reaches none of the usual accuracies."""
    names = installed_backends()
    if on_matrices:
        return [name for name in names if name == "interior_point" or name not in OURS]
    return [*(name for name in names if name in (*OURS, *SETTINGS) and name != "subgradient"), *_SCIKIT_LEARN]


def mode_of(backend: Backend) -> str:
    return AS_SHIPPED if getattr(backend, "as_shipped", False) else DRIVEN


def as_contender(given: Any) -> Backend:
    """Anything that `solve` takes as a backend, "libsvm", "liblinear", a function, or "FILE.py:name"."""
    if isinstance(given, str) and ".py:" in given:
        path, _, name = given.rpartition(":")
        if (given := getattr(load_file(path), name, None)) is None:
            raise InputError(f"{path} defines no {name!r}. Name a contender or a backend in it.")
    if isinstance(given, str) and given.lower() in _SCIKIT_LEARN:
        from marginqp.studies.comparison.libsvm import Liblinear, Libsvm

        return Libsvm() if given.lower() == "libsvm" else Liblinear()
    if isinstance(given, type) and issubclass(given, Backend):
        given = given()
    if callable(given) and not isinstance(given, Backend) and not is_solver(given):
        return contender(given)
    try:
        return as_backend(given)
    except InputError as error:
        raise InputError(f"{error} A comparison also takes {' and '.join(_SCIKIT_LEARN)}.") from None
