"""Runs a declaration on numbers that remember their exact values.

`C * m.weights` is rounded by NumPy before CVXPY sees it. So the data and the parameters are given as arrays
that repeat each rational operation on an exact twin, and a `cp.Constant` made from one leads back to it.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from numbers import Integral, Rational, Real
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.certify.exact.arithmetic import ONE, rational
from marginqp.certify.exact.decimals import Numbers, all_typed, given_points, given_weights, is_typed
from marginqp.core.arrays import Matrix, entries, is_dense
from marginqp.core.errors import InputError
from marginqp.data.sample import Sample
from marginqp.declare.formulation import Formulation
from marginqp.declare.internals import CVXPY_LOCK, id_of_source
from marginqp.declare.model import Symbols

#: Python turns `1 / 3` into a float out of sight. One random float in ten million is as near to a fraction
#: whose numerator times denominator is below this.
_SIMPLE = 10**8
#: An array with more distinct values than this is not searched for such fractions.
_MOST_RECOGNISED = 16
#: The constants of two runs of a declaration are the same if they differ by no more than this share.
_SAME_CONSTANT = 1e-12

_RATIONAL: dict[Any, Any] = {
    **{each: each for each in (np.add, np.subtract, np.multiply, np.negative, np.positive, np.matmul)},
    **{each: each for each in (np.absolute, np.square, np.maximum, np.minimum)},
    np.divide: lambda a, b: a / (b * ONE),
    np.reciprocal: lambda a: ONE / a,
    np.power: np.frompyfunc(lambda a, b: (a * ONE) ** operator.index(int(b) if int(b) == b else b), 2, 1),
}
#: NumPy's functions that work on objects, with how many of their first arguments are numbers.
_FUNCTIONS: dict[Any, int] = {
    **dict.fromkeys((np.concatenate, np.hstack, np.vstack, np.stack, np.column_stack, np.diag, np.tile), 1),
    **dict.fromkeys((np.repeat, np.broadcast_to, np.atleast_1d, np.atleast_2d, np.diff, np.copy, np.sort), 1),
    **dict.fromkeys((np.dot, np.outer, np.append, np.kron), 2),
    **dict.fromkeys((np.where, np.clip), 3),
}


class ExactArray(np.ndarray):
    """Floats, with the exact values that they round. A scalar is an array with no dimensions."""

    owner: "ExactTrace"
    #: None where the floats stand for themselves.
    twin: Any = None
    #: The floats that the twin goes with. They differ after a write through a view.
    seen: Any = None

    def __array_finalize__(self, source: Any) -> None:
        self.owner = getattr(source, "owner", None)  # type: ignore[assignment]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if any(isinstance(each, cp.Expression) for each in inputs):
            return NotImplemented
        result = getattr(ufunc, method)(*map(_plain, inputs), **options)
        if ufunc in _RATIONAL:
            options.pop("dtype", None)
            exact = _RATIONAL[ufunc] if method == "__call__" else getattr(ufunc, method)
            result = self.owner.followed(result, lambda: exact(*map(self.owner.exact, inputs), **options))
        if out is None:
            return result
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function not in _FUNCTIONS:
            return super().__array_function__(function, types, args, options)
        count, trace = _FUNCTIONS[function], self.owner
        result = function(*map(_plain, args), **options)
        return trace.followed(
            result, lambda: function(*map(trace.exact, args[:count]), *args[count:], **options)
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        twin = self.owner.exact(self).copy()
        _plain(self)[key] = _plain(value)
        if np.isfinite(_plain(self)).all():
            twin[key] = self.owner.exact(value)[()]
            self.twin, self.seen = twin, _plain(self).copy()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(float(self))

    @property
    def intact(self) -> bool:
        return np.array_equal(self.seen, _plain(self))

    def _arranged(self, arrange: Callable[[Any], Any]) -> Any:
        if not self.intact:
            return arrange(_plain(self))
        return self.owner.traced(arrange(_plain(self)), None if self.twin is None else arrange(self.twin))

    def __getitem__(self, key: Any) -> Any:
        return self._arranged(lambda values: values[key])

    def reshape(self, *args: Any, **options: Any) -> Any:
        return self._arranged(lambda values: values.reshape(*args, **options))

    def transpose(self, *args: Any) -> Any:
        return self._arranged(lambda values: values.transpose(*args))

    def ravel(self, order: Any = "C") -> Any:
        return self._arranged(lambda values: values.ravel(order))

    def copy(self, order: Any = "C") -> Any:
        return self._arranged(lambda values: values.copy(order))

    def flatten(self, order: Any = "C") -> Any:
        return self.ravel(order).copy()

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        return np.dot(self, other)

    def mean(self, axis: Any = None, dtype: Any = None, out: Any = None, **options: Any) -> Any:
        total = self.sum(axis, **options)
        return total / (self.size // total.size)

    T = property(transpose)


class ExactCount(int):
    """A whole number, such as `m.n`, whose quotients are traced."""

    trace: "ExactTrace"

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        whole = ufunc is not np.divide and all(
            np.asarray(_plain(each)).dtype.kind in "biu" for each in inputs
        )
        given = [
            (int(x) if whole else self.trace.traced(x)) if isinstance(x, ExactCount) else x for x in inputs
        ]
        return getattr(ufunc, method)(*given, **options)

    def _combined(self, other: Any, operation: Callable[[Any, Any], Any]) -> Any:
        if isinstance(other, int) and isinstance(result := operation(int(self), int(other)), int):
            return self.trace.count(result)
        return operation(self.trace.traced(self), other) if isinstance(other, Real) else NotImplemented


for _name in ("add", "sub", "mul", "truediv"):
    _operation = getattr(operator, _name)
    setattr(ExactCount, f"__{_name}__", lambda a, b, on=_operation: a._combined(b, on))
    setattr(ExactCount, f"__r{_name}__", lambda a, b, on=_operation: a._combined(b, lambda x, z: on(z, x)))


def _holds_numbers(array: Any) -> bool:
    return array.dtype.kind == "f" or (array.dtype == object and all(isinstance(x, Real) for x in array.flat))


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, Fraction | ExactCount):
        return float(value) if isinstance(value, Fraction) else int(value)
    return value.view(np.ndarray) if isinstance(value, ExactArray) else value


class ExactTrace:
    """The exact values of the numbers in one run of a declaration."""

    def __init__(self, numbers: Numbers) -> None:
        self.numbers = numbers
        #: Every traced array, by its id.
        self._arrays: dict[int, ExactArray] = {}
        #: The first constant that looks computed, and that could not be followed.
        self.unfollowed: float | None = None
        #: Whether a constant that equals a simple fraction, such as 1 / 3, is read as that.
        self.recognises = True

    def traced(self, values: Any, twin: Any = None) -> ExactArray:
        given = np.asarray(_plain(values) if twin is not None or isinstance(values, ExactCount) else values)
        if twin is None and given.dtype == object:
            twin = self.numbers.many(given)
        # NumPy would skip one view when it names the base of another.
        array = np.asarray(given, dtype=float).view(ExactArray).view(ExactArray)
        array.seen, self._arrays[id(array)] = _plain(array).copy(), array
        array.owner, array.twin = self, None if twin is None else np.asarray(twin, dtype=object)
        return array

    def value_of(self, node: Any) -> Any:
        """The traced array that a constant was made from, or else its plain value."""
        source = self._arrays.get(id_of_source(node)) if isinstance(node, cp.Constant) else None
        return source if source is not None and np.array_equal(source.seen, node.value) else node.value

    def count(self, value: int) -> ExactCount:
        count = ExactCount(value)
        count.trace = self
        return count

    def parameter(self, value: Any) -> Any:
        if isinstance(value, Integral):
            return value if isinstance(value, bool) else self.count(int(value))
        if isinstance(value, list | tuple) and all(isinstance(each, Real) for each in value):
            return type(value)(each if isinstance(each, Integral) else self.parameter(each) for each in value)
        if isinstance(value, Real) or (isinstance(value, np.ndarray) and _holds_numbers(value)):
            return self.traced(value) if np.isfinite(np.asarray(value, dtype=float)).all() else value
        return value

    def followed(self, result: Any, exactly: Callable[[], Any]) -> Any:
        """The floats of an operation with its exact result, unless that is infinite or irrational."""
        try:
            return self.traced(result, exactly()) if np.isfinite(result).all() else result
        except (TypeError, ValueError, ArithmeticError):
            return result

    def exact(self, value: Any) -> Any:
        """An array of rationals, for an operand or for the value of a `cp.Constant`."""
        if isinstance(value, list | tuple):
            return [self.exact(each) for each in value]
        if isinstance(value, Rational):
            return np.asarray(rational(value), dtype=object)
        if isinstance(value, ExactArray) and value.intact:
            return self.numbers.many(_plain(value)) if value.twin is None else value.twin
        values = np.asarray(value)
        if values.dtype == object or all_typed(values := values.astype(float)):
            return self.numbers.many(values)
        distinct, places = np.unique(values, return_inverse=True)
        if self.recognises and len(distinct) <= _MOST_RECOGNISED:
            found = [self.numbers.one(v) if is_typed(v) else _simple(v) for v in distinct.tolist()]
            if all(each is not None for each in found):
                return np.array(found, dtype=object)[places.ravel()].reshape(values.shape)
        self.unfollowed = self.unfollowed or next(v for v in distinct.tolist() if not is_typed(v))
        return self.numbers.many(values)


def _simple(value: float) -> Any:
    near = Fraction(value).limit_denominator(_SIMPLE)
    return (
        rational(near) if float(near) == value and abs(near.numerator) * near.denominator < _SIMPLE else None
    )


class _TracedSymbols(Symbols):
    def __init__(self, sample: Sample, name: str, trace: ExactTrace) -> None:
        super().__init__(sample, name)
        self._trace, self.n, self.y = trace, trace.count(sample.n), trace.traced(sample.y)

    @cached_property
    def weights(self) -> Any:
        return self._trace.traced(given_weights(self.sample.data)[self.sample.rows])

    @cached_property
    def X(self) -> Matrix:
        if not is_dense(self._features):  # it cannot be traced, so a constant may be a copy of its entries
            self._trace.recognises = all_typed(self._features.data)
            return self._features
        return self._trace.traced(given_points(self.sample.data)[self.sample.rows])

    @cached_property
    def d(self) -> int:
        return self._trace.count(self.width)

    def of_rows(self) -> Symbols:
        return _TracedSymbols(self.sample.base, self.name, self._trace)

    def per_row(self, values: Any) -> Any:
        return self._trace.parameter(super().per_row(values))


def run(formulation: Formulation, sample: Sample, trace: ExactTrace) -> tuple[cp.Problem, Symbols, bool]:
    """The declared problem, its model, and whether its arithmetic was traced.

    Code that tells a float from an array may fail on traced numbers or take another branch, so the problem
    must match the one that plain numbers give.
    """
    parameters = {name: trace.parameter(value) for name, value in formulation.parameters.items()}
    plain_model, model = Symbols(sample, formulation.name), _TracedSymbols(sample, formulation.name, trace)
    with CVXPY_LOCK:
        plain = formulation.declare(plain_model)
        try:
            problem = replace(formulation, parameters=parameters).declare(model)
        except InputError:
            return plain, plain_model, False
    ours, theirs = ([each.objective, *each.constraints] for each in (problem, plain))
    if len(ours) == len(theirs) and all(map(_alike, ours, theirs)):
        return problem, model, True
    return plain, plain_model, False


def _alike(ours: Any, theirs: Any) -> bool:
    if type(ours) is not type(theirs) or len(ours.args) != len(theirs.args):
        return False
    if not isinstance(ours, cp.Constant):
        return all(map(_alike, ours.args, theirs.args))
    first, second = entries(ours.value), entries(theirs.value)
    return first.shape == second.shape and (
        np.array_equal(first, second) or np.allclose(first, second, rtol=_SAME_CONSTANT, atol=0)
    )
