"""Holds a user's stated dual against its declaration, since the audit of a statement takes it on trust."""

from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from marginqp.backends.auto import Auto
from marginqp.backends.base import Request
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.declare.formulation import Family, Formulation, Task
from marginqp.results.solution import Solution, Status

#: The relative distance between two certified brackets that shows two different problems.
_APART = 1e-7


def statement_holds(formulation: Formulation) -> bool:
    """Whether small instances confirm the statement. False if they cannot tell, and an error if it is wrong.

    It is decided once for each set of parameters.
    """
    family = formulation.family
    if family.trusted or isinstance(formulation, _OnTrial):
        return True
    parameters = tuple(formulation.parameters.items())
    try:
        hash(parameters)
    except TypeError:  # an array, which belongs to the user's rows or columns and to no instance of ours
        return False
    return _confirmed(family, family.statement, parameters, formulation.intercept)


class _OnTrial(Formulation):
    """Its statement is believed for the moment, to see what it leads to."""


@lru_cache(maxsize=4096)
def _confirmed(family: Family, _statement: Any, parameters: Any, intercept: bool) -> bool:
    from marginqp.solving.solve import run

    formulation = _OnTrial(**vars(family(**dict(parameters), intercept=intercept)))
    agreements = []
    for description, data in _instances().items():
        task = _task(formulation, data)
        if task is None:
            continue
        stated, declared = (run(t, Auto(), Request()) for t in (task, replace(task, structure=None)))
        if not (stated.status.certified and declared.status.certified):
            return False
        if not _agree(stated, declared):
            raise InputError(
                f"The dual that {formulation} states is not that of its declaration. On {data.n} "
                f"{description} points with weights, the declaration {_outcome(declared)} and the "
                f"statement {_outcome(stated)}. Correct or remove the function under @{family.name}.states."
            )
        agreements.append(stated.status == Status.OPTIMAL)
    return any(agreements)


def _task(formulation: Formulation, data: Dataset) -> Task | None:
    """None where there is no statement, or the declaration is written for data of another shape."""
    try:
        task = formulation.on(data)
        return task if task.structure is not None and task.lifted else None
    except (ValueError, IndexError):
        return None


@cache
def _instances() -> dict[str, Dataset]:
    """Unbalanced and weighted. Caps bind on the first at any C, and the hard margin solves the second."""
    random = np.random.default_rng(0)
    y = np.repeat([-1.0, 1.0], [13, 10])
    X, weights = random.normal(size=(len(y), 3)), random.uniform(0.5, 2.5, len(y))
    mixed = X + 0.6 * y[:, None] * [1, 1, 0]
    mixed[0], mixed[-1] = mixed[13:-1].mean(axis=0), mixed[1:13].mean(axis=0)  # each amid the other class
    return {
        "overlapping": Dataset(mixed, y, weights),
        "separable": Dataset((X + 2.5 * y[:, None]) / 4, y, weights),
    }


def _agree(stated: Solution, declared: Solution) -> bool:
    ours, theirs = stated.certificate, declared.certificate
    if stated.status != Status.OPTIMAL:  # maximin's cone program has the optimum 0 on inseparable data
        return declared.status != Status.OPTIMAL or theirs.lower <= ours.lower <= theirs.upper
    slack = _APART * max(abs(ours.lower), abs(ours.upper)) + 1e-20
    return ours.lower - slack <= theirs.upper and theirs.lower <= ours.upper + slack


def _outcome(solution: Solution) -> str:
    if solution.status == Status.OPTIMAL:
        return f"has the optimum {solution.objective:.9g}"
    return f"is {solution.status.replace('_', ' ')}"
