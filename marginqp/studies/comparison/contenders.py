"""A solver from one function."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from marginqp.backends.base import Backend, Request
from marginqp.core.arrays import Matrix, dense
from marginqp.core.errors import InputError
from marginqp.data.kinds import Kind
from marginqp.data.sample import Sample
from marginqp.declare.formulation import Task
from marginqp.results.candidate import Candidate

_ARGUMENTS = ("X", "y", "C", "weights", "K", "intercept", "tol", "time_limit")
_RESULTS = ("w", "b", "alpha", "status", "iterations")
#: A product such as C times a weight, divided by that weight again, is off by at most this share.
_ROUNDING = 1e-15


def hinge_C(task: Task) -> float | None:
    """C, if the task is the hinge-loss SVM in any of its forms. It is infinite for the hard margin."""
    composite = task.composite
    if composite is None or not is_textbook(task) or not composite.hinge or (composite.level != 1).any():
        return None
    return single_value(composite.loss.upper / task.sample.weights)


def is_textbook(task: Task) -> bool:
    """Whether each row has one loss of its margin, and there is an intercept exactly if one was asked for."""
    composite = task.composite if task.sample.data.kind == Kind.TWO_CLASS else None
    return composite is not None and composite.plain and len(composite.cost) == task.sample.intercept


def single_value(values: Any) -> float | None:
    """The one value that every row has, if there is one."""
    return float(values[0]) if np.allclose(values, values[0], rtol=_ROUNDING, atol=0) else None


def users_rows(sample: Sample) -> Matrix:
    """A copy of the rows of positive weight, as the problem is posed on them."""
    return sample.data.features[sample.rows]


def in_sample_coordinates(sample: Sample, w: Any, b: Any, alpha: Any) -> dict[str, Any]:
    """A candidate's fields, from an answer on `users_rows`."""
    w, alpha = (None if part is None else dense_vector(part) for part in (w, alpha))
    b = None if b is None else float(np.asarray(b, dtype=float).item())
    if b is not None and sample.linear and sample.origin.any():
        normal = w if w is not None or alpha is None else (alpha * sample.y) @ sample.X
        if normal is not None and normal.shape == sample.origin.shape:
            b = sample.user_intercept(-normal, b)
    return {"w": w if sample.linear else None, "b": b, "alpha": alpha}


def dense_vector(values: Any) -> Any:
    return np.array(dense(values) if hasattr(values, "toarray") else values, dtype=float).ravel()


@dataclass(frozen=True)
class Contender(Backend):
    """What `contender` returns."""

    function: Callable[..., Any]
    label: str
    takes: tuple[str, ...]
    hard_margin: bool
    sparse: bool
    different_problem: str

    @property
    def name(self) -> str:
        return self.label

    @property
    def as_shipped(self) -> bool:
        """With no tolerance to set, there is only one way to run it."""
        return "tol" not in self.takes

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        sample, C = task.sample, hinge_C(task)
        if why := self._why_declined(sample, C):
            yield self.declined(why)
            return
        arguments: dict[str, Callable[[], Any]] = {
            "X": lambda: users_rows(sample) if self.sparse else dense(users_rows(sample)),
            "y": sample.y.copy,
            "C": lambda: C,
            "weights": sample.weights.copy,
            "K": lambda: _users_gram(sample),
            "intercept": lambda: sample.intercept,
            "tol": lambda: request.tol,
            "time_limit": lambda: request.seconds_left,
        }
        answer = _as_mapping(self.function(**{name: arguments[name]() for name in self.takes}))
        yield Candidate(
            str(answer.get("status", "optimal")),
            **in_sample_coordinates(sample, answer.get("w"), answer.get("b"), answer.get("alpha")),
            iterations=None if answer.get("iterations") is None else int(answer["iterations"]),
            route=self.name,
            options={"tol": request.tol} if "tol" in self.takes else {},
            exact_zeros=False,
        )

    def _why_declined(self, sample: Sample, C: float | None) -> str:
        if C is None:
            return "solves only the hinge-loss SVM."
        if math.inf == C and not self.hard_margin:
            return "does not take the hard margin (hard_margin=True says that it does)."
        needs = {"K": not sample.linear, "weights": (sample.weights != 1).any()}
        needs["intercept"] = not sample.intercept
        lacking = [name for name, needed in needs.items() if needed and name not in self.takes]
        return f"has no parameter `{lacking[0]}`, which this problem needs." if lacking else ""


def _users_gram(sample: Sample) -> Any:
    if not sample.linear:
        return sample.gram_matrix().copy()
    X = users_rows(sample)
    return dense(X @ X.T)


def _as_mapping(answer: Any) -> Mapping[str, Any]:
    if isinstance(answer, tuple) and len(answer) in (2, 3):
        return dict(zip(_RESULTS, answer, strict=False))
    if isinstance(answer, Mapping) and set(answer) <= set(_RESULTS):
        return answer
    raise TypeError(
        f"it returned {answer!r:.60}. Return (w, b), (w, b, alpha), or a dict with keys from "
        f"{', '.join(_RESULTS)}."
    )


def contender(
    function: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    hard_margin: bool = False,
    sparse: bool = False,
    different_problem: str = "",
) -> Any:
    """Turn a function that trains a hinge-loss SVM into a backend, for `compare`, `conformance` or `solve`.

    Use it as a decorator, with or without options.

    Parameters
    ----------
    function
        It names the arguments that it needs, from `X`, `y` (of -1 and +1), `C`, `weights`, `K` (the Gram
        matrix), `intercept`, `tol` and `time_limit`. A problem that needs an argument which it lacks is
        declined. With `tol`, a comparison runs it once for each accuracy.

        It returns `(w, b)`, `(w, b, alpha)`, or a dict with any of `w`, `b`, `alpha`, `status` and
        `iterations`. With no `status`, it claims "optimal".
    name
        Its name in results. By default, the function's.
    hard_margin
        Whether it takes an infinite C.
    sparse
        Whether it takes a sparse X. Otherwise X is made dense.
    different_problem
        How its problem differs from the one that is graded, such as "penalises the intercept". Its claims
        are then never called false.

    Returns
    -------
    Backend
        It can still be called as the function.
    """
    if function is None:
        return partial(
            contender, name=name, hard_margin=hard_margin, sparse=sparse, different_problem=different_problem
        )
    if not callable(function):
        raise InputError(f"A contender is a function, not {function!r}. To name one, use name=.")
    label = name or str(getattr(function, "__name__", type(function).__name__))
    parameters = inspect.signature(function).parameters.values()
    for parameter in parameters:
        starred = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if parameter.name not in _ARGUMENTS and parameter.default is parameter.empty and not starred:
            raise InputError(
                f"The contender {label} has the parameter `{parameter.name}`, which nothing fills. "
                f"Give it a default, or choose from {', '.join(_ARGUMENTS)}."
            )
    takes = tuple(parameter.name for parameter in parameters if parameter.name in _ARGUMENTS)
    return Contender(function, label, takes, hard_margin, sparse, different_problem)
