"""Proxies: what a traced declaration is given in place of the model and of the functions that it calls."""

import functools
import inspect
import math
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import cvxpy as cp
import numpy as np
from sympy import S

from marginqp.declare.model import Symbols
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import COLUMNS, ROWS
from marginqp.studies.derivation.arrays import ArraySymbols
from marginqp.studies.derivation.traced import CLASS_IDENTITY, Tape, Traced, TracedCount


class TracedModel:
    """The model, with each of its arrays and sizes traced."""

    def __init__(self, model: Symbols, tape: Tape, arrays: ArraySymbols) -> None:
        self._model, self._tape, self.extra = model, tape, arrays

    def scores_at(self, points: Any) -> cp.Expression:
        return self._model.scores_at(self._points(points))

    def combination_at(self, points: Any, c: Any) -> cp.Expression:
        return self._model.combination_at(self._points(points), c)

    def features_at(self, points: Any) -> Any:
        value = points.value if isinstance(points, Traced) else points
        return self.extra.points(points, self._model.features_at(value))

    def _points(self, points: Any) -> Any:
        if al.CLASS in self._tape.sizes:
            self._tape.refusals.append("it has m.scores_at, which is derived for two classes only")
        else:
            self.features_at(points)
        return points.value if isinstance(points, Traced) else points

    def __getattr__(self, name: str) -> Any:
        return self._traced(name, getattr(self._model, name))

    def per_row(self, values: Any) -> Any:
        return values if isinstance(values, Traced) else self._model.per_row(values)

    def w_is_multiplier(self, times: Any = 1.0) -> None:
        """It changes nothing in the problem. The classifiers are compared on numbers."""

    no_classifier = w_is_multiplier

    def predicts(self, **rule: Any) -> None:
        """It changes nothing in the problem. The run on plain numbers records it."""

    def _traced(self, name: str, value: Any) -> Any:
        known = {"X": al.X, "y": al.Y, "weights": al.WEIGHTS, "n": al.SIZES[ROWS], "d": al.SIZES[COLUMNS]}
        known["targets"] = al.TARGETS
        if al.CLASS in self._tape.sizes:
            known |= {"y": al.LABEL, "k": al.SIZES[al.CLASS], "indicator": al.OWN}
        if name in known:
            return self._tape.traced(value, known[name])
        if not (
            isinstance(value, cp.Expression)
            or name in ("kind", "intercept", "balanced", "gram_form", "combination")
        ):
            self._tape.doubts.append(f"it reads m.{name}, which cannot be followed")
        return value


def on_traced_classes(declare: Callable[..., Any], tape: Tape, arrays: ArraySymbols) -> Callable[..., Any]:
    """The declaration for many classes, as one that traces the model that it is given."""

    @functools.wraps(declare)
    def traced(view: Any, /, **parameters: Any) -> Any:
        tape.traced(view.indicator, al.OWN)  # however the declaration comes by them
        tape.traced(1 - view.indicator, al.NOT_OWN)
        tape.traced(view.indicator.size, al.SIZES[ROWS] * al.SIZES[al.CLASS])  # for cp.mean
        return declare(TracedModel(view, tape, arrays), **parameters)

    return traced


def _filled(size: Any, value: Any) -> Any:
    if not isinstance(size, TracedCount) or size.formula not in al.SIZES.values():
        return np.full(size, value)
    return size.tape.traced(np.ones(size.value), S.One) * value


def _identity(size: Any) -> Any:
    if size.formula == al.SIZES[al.CLASS]:
        return size.tape.traced(np.eye(size.value), CLASS_IDENTITY)
    return np.diag(_filled(size, 1.0))


def _numbers(size: Any) -> Any:
    if size.formula == al.SIZES[al.CLASS]:
        return size.tape.traced(np.arange(size.value), al.NUMBER)
    return np.arange(size)


#: What a declaration is given in place of functions that would ask for a plain value.
_PROXIES: dict[Any, Callable[..., Any]] = {
    len: lambda item: item.shape[0],
    np.ones: lambda size: _filled(size, 1.0),
    np.zeros: lambda size: _filled(size, 0.0),
    np.full: _filled,
    np.eye: _identity,
    np.arange: _numbers,
    np.asarray: lambda item: item,
    np.array: lambda item: item,
    **{getattr(math, name): getattr(np, name) for name in ("sqrt", "log", "exp", "isfinite", "isinf")},
}


def _with_plain_shape(function: Callable[..., Any]) -> Callable[..., Any]:
    """A shape such as (m.n, m.k) needs no formula, since each size tells its own axis."""

    def plain(arg: Any) -> Any:
        if type(arg) is not tuple:
            return arg
        return tuple(k.value if isinstance(k, Traced) and k.formula in al.SIZES.values() else k for k in arg)

    return lambda *args, **options: function(*map(plain, args), **{k: plain(v) for k, v in options.items()})


def _proxy(item: Any, many: bool) -> Any:
    if item is math or item is np or (many and item is cp):
        return _TracedModule(item, many)
    if many and any(item is function for function in (cp.Variable, cp.reshape, np.ones, np.zeros)):
        return _with_plain_shape(_proxy(item, False))
    if not any(item is function for function in _PROXIES):
        return item

    def call(*args: Any, **options: Any) -> Any:
        followed = args and isinstance(args[0], Traced) and len(args) == 1 + (item is np.full) and not options
        return _PROXIES[item](*args) if followed else item(*args, **options)

    return call


class _TracedModule:
    def __init__(self, module: ModuleType, many: bool) -> None:
        self._module, self._many = module, many

    def __getattr__(self, name: str) -> Any:
        return _proxy(getattr(self._module, name), self._many)


def with_proxies(function: Callable[..., Any], arrays: ArraySymbols) -> Any:
    """A copy whose globals hold the proxies. No module is changed, so other threads see nothing."""
    many = al.CLASS in arrays.tape.sizes
    scope = {name: _proxy(item, many) for name, item in {"len": len, **function.__globals__}.items()}
    for name in function.__code__.co_names:
        if isinstance(item := function.__globals__.get(name), FunctionType) and scope[name] is item:
            scope[name] = arrays.helper(name, item)
    copy = FunctionType(
        function.__code__, scope, function.__name__, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return copy
