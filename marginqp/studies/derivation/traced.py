"""Numbers and arrays that keep the formula, in symbols, of each result computed from them.

They are not floats or arrays, so nothing can read one unseen. CVXPY may, and the formula of its constant is
then found by value. Any other reader could branch on the value, which is recorded as a doubt.
"""

import copy
import math
import numbers
import operator
import sys
from collections.abc import Callable, Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import sympy
from sympy import S

from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import COLUMNS, ROWS, Expr, Name, X, Y
from marginqp.studies.derivation.values import number

#: Entry (i, k) of X X' and of the identity. In an n x n matrix, a name that ends in ' belongs to row k.
GRAM, IDENTITY = Name("gram", "data", ROWS), Name("identity", "data", ROWS)
#: The layout of a k x k parameter, such as a matrix of costs. Only its rows at m.y can be followed.
BY_CLASSES = al.CLASS * 2
CLASS_IDENTITY = Name("identity", "data", BY_CLASSES)
#: The modules that stand between the declaration and a traced value.
_TRACERS = (__name__, f"{__package__}.proxies")

_COMPARISONS = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_COMPARISONS |= {"eq": "equal", "ne": "not_equal"}
_ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"}
_ARITHMETIC |= {"matmul": "matmul", "floordiv": "floor_divide", "mod": "remainder"}
_IN_SYMBOLS: dict[Any, Callable[..., Expr]] = {
    **{
        getattr(np, _ARITHMETIC[name]): getattr(operator, name)
        for name in ("add", "sub", "mul", "truediv", "pow")
    },
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.sqrt: sympy.sqrt,
    np.log: sympy.log,
    np.exp: sympy.exp,
    np.square: lambda e: e**2,
    np.reciprocal: lambda e: 1 / e,
}
_RELATIONS = {getattr(np, ufunc): getattr(operator, name) for name, ufunc in _COMPARISONS.items()}


class Tape:
    """What one run of a declaration computed from the data and the parameters."""

    def __init__(self, y: Any, sizes: Mapping[str, int]) -> None:
        self.y, self.d = y, sizes[COLUMNS]
        self.sizes = {ROWS: len(y), COLUMNS: self.d}
        self._formulas: dict[Any, Expr] = {}
        #: The branches that were taken, as relations between symbols.
        self.conditions: list[Expr] = []
        #: Why the derivation may not hold for other data or parameters. They are shown with it.
        self.doubts: list[str] = []
        #: The parameters that were compared with infinity, and those whose sign is only their default's.
        self.tested_finite: set[str] = set()
        self.guessed: set[Name] = set()
        #: Why nothing can be derived. Test values for side data are not like the user's, so a doubt about
        #: them is a refusal.
        self.refusals: list[str] = []
        #: Each call of the user's code, with its local names that held a traced value at the end.
        self.calls: set[tuple[Any, frozenset[str]]] = set()
        self.traced(len(y), al.SIZES[ROWS])  # for cp.mean
        for axis in sizes.keys() - self.sizes.keys():
            self.add_axis(axis, sizes[axis])

    def add_axis(self, axis: str, size: int) -> None:
        self.sizes[axis] = size
        self.traced(size, al.SIZES[axis])
        self.guessed.add(al.SIZES[axis])  # there may be no pairs at all

    def state(self) -> "Tape":
        saved = copy.copy(self)
        vars(saved).update({name: copy.copy(value) for name, value in vars(self).items()})
        return saved

    def restore(self, state: "Tape") -> None:
        vars(self).update(vars(state))

    def faults(self) -> int:
        return len(self.doubts) + len(self.refusals)

    def traced(self, value: Any, formula: Expr) -> "Traced":
        if any(name.over == BY_CLASSES for name in formula.atoms(Name)):
            if not isinstance(formula, Name):
                self.refusals.append("it computes with a k x k matrix. Take its rows first, as in cost[m.y]")
            return Traced(self, value, formula)
        known = self._formulas.setdefault(_key(value), formula) if formula.free_symbols else formula
        # Two formulas with one value at random data are one formula, unless a function is hidden in them.
        if known != formula and any(
            name.role == "computed" for e in (known, formula) for name in al.arrays_in(e)
        ):
            self.refusals.append(f"on test data {formula} cannot be told from {known}")
        if np.ndim(value):
            return Traced(self, value, formula)
        kind = TracedCount if np.asarray(value).dtype.kind == "i" else TracedNumber
        return kind(self, value, formula)

    def formula_of(self, value: Any) -> Expr | None:
        return self._formulas.get(_key(value))

    def axis(self, size: int) -> tuple[str, Expr] | None:
        """What a dimension of this size runs over, and 1 for the entries that it has."""
        known = {int((self.y == label).sum()): (ROWS, member) for label, member in al.CLASSES.items()}
        return (known | {k: (axis, S.One) for axis, k in {"": 1, **self.sizes}.items()}).get(size)

    def summed(self, e: Expr, size: int) -> Expr | None:
        axis = self.axis(size)
        return None if axis is None else al.total(axis[0], axis[1] * e)

    def note_untraced_use(self, formula: Expr) -> None:
        frame: Any = sys._getframe(1)
        while (module := frame.f_globals.get("__name__", "")) in _TRACERS or module.startswith("numpy"):
            frame = frame.f_back
        if formula.free_symbols and not module.startswith("cvxpy"):
            names = ", ".join(sorted({_AS_WRITTEN.get(s, f"{s}") for s in formula.free_symbols}))
            fault = f"line {frame.f_lineno} uses {names} in a way that cannot be followed"
            if any(name.role != "parameter" or len(name.over) > 1 for name in al.arrays_in(formula)):
                self.refusals.append(
                    f"{fault}. Do that in a function that takes whole arrays and returns one of floats"
                )
            self.doubts.append(fault)

    def note_branch(self, relation: Callable[..., Any], left: Expr, right: Expr, outcome: bool) -> bool:
        held = left.free_symbols | right.free_symbols
        if names := [name for name in al.arrays_in(left - right) if name.role != "parameter"]:
            self.refusals.append(f"it branches on {names[0]}")
        if left.is_infinite or right.is_infinite:
            self.tested_finite |= {name.name for name in held}
        elif held:
            outcomes = {relation(sign, 0) for sign in _possible_signs(left - right)}
            if len(outcomes) > 1 or held & self.guessed:
                taken = sympy.Rel(left, right, relation.__name__, evaluate=False)
                self.conditions.append(taken if outcome else taken.negated)
        return outcome


_AS_WRITTEN = {X: "m.X", Y: "m.y", al.WEIGHTS: "m.weights", al.TARGETS: "m.targets"} | dict.fromkeys(
    [*al.CLASSES.values(), al.LABEL], "m.y"
)


def _possible_signs(e: Expr) -> list[int]:
    if sign := al.known_sign(e):
        return [sign]
    return [0, sign] if (sign := al.known_sign(e, False)) else [-1, 0, 1]


def _key(value: Any) -> Any:
    array = np.squeeze(np.asarray(value, dtype=float)) + 0.0
    return float(array.flat[0]) if (array == array.flat[0]).all() else (array.shape, array.tobytes())


def other_row(e: Expr) -> Expr:
    """With the two rows of an entry of an n x n matrix swapped."""
    if isinstance(e, Name) and e.over == ROWS and e not in (GRAM, IDENTITY):
        name = e.name[:-1] if e.name.endswith("'") else e.name + "'"
        return Name(name, e.role, ROWS, source=e.source, **({"positive": True} if e.is_positive else {}))
    return e.func(*map(other_row, e.args)) if e.args and ROWS in al.axes(e) else e


def plain(item: Any) -> Any:
    """The value, for a reader that is not followed."""
    if isinstance(item, list | tuple):
        return type(item)(map(plain, item))
    if isinstance(item, Traced):
        item.tape.note_untraced_use(item.formula)
        return item.value
    return item


def _value(item: Any) -> Any:
    return item.value if isinstance(item, Traced) else item


def _formula(item: Any) -> Expr | None:
    if isinstance(item, Traced):
        return item.formula
    return number(float(item)) if isinstance(item, numbers.Real) else None


class Traced:
    """A value, and its formula in the symbols of the data and the parameters."""

    def __init__(self, tape: Tape, value: Any, formula: Expr) -> None:
        self.tape, self.value, self.formula = tape, value, formula

    def _result(self, value: Any, formula: Expr | None, *inputs: Any) -> Any:
        if formula is not None:
            return self.tape.traced(value, formula)
        plain((self, *inputs))
        return value

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        formulas = [_formula(item) for item in inputs]
        if method != "__call__" or options or any(formula is None for formula in formulas):
            return getattr(ufunc, method)(*plain(inputs), **options)
        value = ufunc(*map(_value, inputs))
        if ufunc in (np.isfinite, np.isinf) and not np.ndim(value):
            return self.tape.note_branch(operator.lt, self.formula, S.Infinity, bool(value))
        if ufunc in _RELATIONS and not np.ndim(value):
            return self.tape.note_branch(_RELATIONS[ufunc], formulas[0], formulas[1], bool(value))
        if ufunc is np.matmul:
            return self._result(value, _product(self.tape, *inputs), *inputs)
        if np.shape(value) == (len(self.tape.y),) * 2:
            across = [np.shape(_value(item))[-2:-1] in ((), (1,)) for item in inputs]
            formulas = [
                other_row(formula) if swap else formula
                for formula, swap in zip(formulas, across, strict=True)
            ]
        elif np.ndim(value) == 2 and len({(self.tape.axis(k) or "?")[0] for k in value.shape}) == 1:
            return self._result(value, None, *inputs)
        if ufunc is np.absolute and self.formula.has(al.NUMBER):  # a distance between classes
            return self._result(value, sympy.Abs(self.formula))
        if ufunc in _RELATIONS or ufunc is np.invert:
            return self._result(value, _membership(ufunc, formulas), *inputs)
        formula = (
            _IN_SYMBOLS[ufunc](*formulas)
            if ufunc in _IN_SYMBOLS and np.asarray(value).dtype != bool
            else None
        )
        return self._result(
            value, formula if np.isfinite(value).all() or formula is S.Infinity else None, *inputs
        )

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        known = all(_formula(arg) is not None for arg in args)
        known = known and all(key == "axis" or isinstance(each, Traced) for key, each in options.items())
        if (
            function in _FUNCTIONS
            and known
            and set(options) <= {"axis", *["weights"] * (function is np.average)}
        ):
            return _FUNCTIONS[function](*args, **options)
        return function(*plain(args), **{name: plain(value) for name, value in options.items()})

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(plain(self), dtype=dtype)

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        members = [k for k in keys if isinstance(k, Traced) and k.value.dtype == bool]
        whole = sum(k is None or (isinstance(k, slice) and k == slice(None)) for k in keys)
        value = self.value[tuple(map(_value, keys))]
        if any(al.CLASS in al.axes(k.formula) for k in members):
            return self._result(value, None, key)
        if _formula(keys[0]) == al.LABEL and whole == len(keys) - 1:
            by_class = self.value.shape == (self.tape.sizes[al.CLASS],)
            formula = al.total(al.CLASS, al.OWN * self.formula) if by_class else rows_at_labels(self.formula)
            return self._result(value, formula, key)
        followed = (
            whole + len(members) == len(keys) and not self._square and al.axes(self.formula) != BY_CLASSES
        )
        return self._result(value, self.formula if followed else None, key)

    @property
    def _square(self) -> bool:
        return np.shape(self.value) == (len(self.tape.y),) * 2

    @property
    def T(self) -> Any:
        if al.axes(self.formula) == BY_CLASSES:
            return plain(self).T
        return self._result(
            np.transpose(self.value), other_row(self.formula) if self._square else self.formula
        )

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self._result(k, self.tape.summed(S.One, k)) for k in np.shape(self.value))

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def sum(self, axis: int | None = None) -> Any:
        formula = None if self._square else self.formula
        for size in np.shape(self.value) if axis is None else [self.value.shape[axis]]:
            formula = None if formula is None else self.tape.summed(formula, size)
        return self._result(np.sum(self.value, axis), formula)

    def mean(self, axis: int | None = None) -> Any:
        return self.sum(axis) / (self.size if axis is None else self.shape[axis])

    def dot(self, other: Any) -> Any:
        return self @ other

    def astype(self, kind: Any) -> Any:
        return self._result(self.value.astype(kind), self.formula if kind in (float, np.float64) else None)

    def reshape(self, *shape: Any) -> Any:
        value = self.value.reshape(*shape)
        return self._result(value, self.formula if np.squeeze(value).ndim == self.value.ndim == 1 else None)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.value, name):
            raise AttributeError(name)
        fixed = name == "ndim" or (name == "dtype" and not al.arrays_in(self.formula))
        return getattr(self.value if fixed else plain(self), name)

    def __bool__(self) -> bool:
        return bool(plain(self)) if np.ndim(self.value) else bool(np.not_equal(self, 0))


class TracedNumber(Traced):
    """One number, which passes for a `numbers.Real`."""


class TracedCount(TracedNumber):
    def __index__(self) -> int:
        return int(plain(self))


numbers.Real.register(TracedNumber)
numbers.Integral.register(TracedCount)


def _operator(name: str, ufunc: Any, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Traced, other: Any) -> Any:
        if isinstance(other, cp.Expression):
            pair: Any = cp.Constant(self.value), other
            return getattr(operator, name)(*(pair[::-1] if reflected else pair))
        if isinstance(other, str) and al.arrays_in(self.formula):
            return ufunc(plain(self), other)
        if other is None or isinstance(other, str):
            return NotImplemented
        return ufunc(other, self) if reflected else ufunc(self, other)

    return method


def _unary(ufunc: Any) -> Callable[..., Any]:
    return lambda self: ufunc(self)


def _reader(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(plain(self), *args)


for _name, _ufunc in (_ARITHMETIC | _COMPARISONS).items():
    setattr(Traced, f"__{_name}__", _operator(_name, getattr(np, _ufunc)))
for _name, _ufunc in _ARITHMETIC.items():
    setattr(Traced, f"__r{_name}__", _operator(_name, getattr(np, _ufunc), reflected=True))
for _name, _ufunc in {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}.items():
    setattr(Traced, f"__{_name}__", _unary(getattr(np, _ufunc)))
for _function in (float, int, round, hash, str, repr, format, math.floor, math.ceil, math.trunc):
    setattr(TracedNumber, f"__{_function.__name__}__", _reader(_function))
Traced.__iter__ = _reader(iter)  # type: ignore[attr-defined]
Traced.__len__ = _reader(len)  # type: ignore[attr-defined]


def _membership(ufunc: Any, formulas: list[Expr]) -> Expr | None:
    """The formula of a comparison that picks one class."""
    holds = _RELATIONS.get(ufunc, operator.not_)
    if set(formulas) == {al.LABEL, al.NUMBER}:
        return {np.equal: al.OWN, np.not_equal: al.NOT_OWN}.get(ufunc)
    cases = {label: [al.in_class(formula, label) for formula in formulas] for label in al.CLASSES}
    if any(formula.free_symbols for case in cases.values() for formula in case):
        return None
    return sympy.Add(*(al.CLASSES[label] for label, case in cases.items() if holds(*case)))


def rows_at_labels(matrix: Expr) -> Expr | None:
    """Of a k x k matrix: for each row of the data, the row at its class."""
    if matrix == CLASS_IDENTITY:
        return al.OWN
    if not (isinstance(matrix, Name) and matrix.layout == BY_CLASSES):
        return None
    source = al.ArrayOrigin(f"np.asarray({matrix.name})[m.y]", ROWS + al.CLASS, inputs=(matrix,))
    return Name(matrix.name, "by label", al.TABLE, source=source)


def _product(tape: Tape, left: Traced, right: Traced) -> Expr | None:
    if left.formula == al.OWN and al.axes(right.formula) == BY_CLASSES:
        return rows_at_labels(right.formula)
    if left._square or right._square:
        diagonal = [side for side in (left, right) if side._square and side.formula.has(IDENTITY)]
        if len(diagonal) != 1 or (left._square and right._square):
            return None
        formula = left.formula * right.formula / IDENTITY
        return None if formula.has(IDENTITY, GRAM) or "'" in str(formula) else formula
    if left.value.ndim == right.value.ndim == 2 and min(len(left.value), right.value.shape[1]) > 1:
        found = [tape.axis(size) for size in (*left.value.shape, right.value.shape[1])]
        if all(found) and len({axis[0] for axis in found if axis}) == 3:
            return tape.summed(left.formula * right.formula, len(right.value))
        u, v = left.formula / X, right.formula / X
        by_rows = left.value.shape == right.value.shape[::-1] == (len(tape.y), tape.d)
        return u * other_row(v) * GRAM if by_rows and COLUMNS not in al.axes(u) + al.axes(v) else None
    return tape.summed(left.formula * right.formula, len(right.value))


def _where(members: Any, inside: Any, outside: Any) -> Any:
    if not isinstance(members, Traced) or members.value.dtype != bool:
        return np.where(*plain((members, inside, outside)))
    return members.astype(float) * inside + np.invert(members).astype(float) * outside


def _diagonal(vector: Traced) -> Any:
    by_rows = vector.value.shape == vector.tape.y.shape
    return vector._result(np.diag(vector.value), vector.formula * IDENTITY if by_rows else None)


def _average(values: Traced, axis: int | None = None, weights: Traced | None = None) -> Any:
    if weights is None:
        return np.mean(values, axis)
    if weights.value.ndim == 1 and (axis == 0 or (axis is None and values.value.ndim == 1)):
        # NumPy's own value, to the last digit, since constants are found by their values.
        formula = _formula(weights.dot(values) / weights.sum())
        return values._result(np.average(values.value, axis, weights.value), formula, weights)
    return np.average(plain(values), axis, plain(weights))


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.sum: Traced.sum,
    np.mean: Traced.mean,
    np.average: _average,
    np.shape: operator.attrgetter("shape"),
    np.dot: operator.matmul,
    np.outer: lambda u, v: u[:, None] * v[None, :],
    np.where: _where,
    np.diag: _diagonal,
    np.ones_like: lambda like: like.tape.traced(np.ones_like(like.value, dtype=float), S.One),
}
