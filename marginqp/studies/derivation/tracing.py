"""Run a declaration on traced values, twice, and keep what both runs agree on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.core.arrays import dense
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.data.kernels import Linear
from marginqp.data.kinds import Kind
from marginqp.data.sample import Sample
from marginqp.data.scaling import Scaling
from marginqp.data.stacked import Stacked
from marginqp.declare.convexity import text_of
from marginqp.declare.formulation import Family, Formulation
from marginqp.declare.internals import CVXPY_LOCK
from marginqp.declare.kernel_form import require_kernel_form
from marginqp.declare.model import Symbols
from marginqp.declare.parameters import Range
from marginqp.results.prediction import Rule
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import (
    CLASS,
    COLUMNS,
    OTHERS,
    ROWS,
    ArrayOrigin,
    Expr,
    Name,
    Underivable,
)
from marginqp.studies.derivation.arrays import ArrayShape, ArraySymbols, DrawnSideData, SideShapes
from marginqp.studies.derivation.classes.reading import ClassReader, class_values, parameter_values
from marginqp.studies.derivation.proxies import TracedModel, on_traced_classes, with_proxies
from marginqp.studies.derivation.reading import StatementReader
from marginqp.studies.derivation.statement import Statement
from marginqp.studies.derivation.traced import Tape
from marginqp.studies.derivation.values import number
from marginqp.studies.derivation.watching import watching

#: The positive rows, the rows, the columns, the other axes and the classes of each run. They all differ, so
#: that a size tells what an array runs over, and they are unlikely to be written in a declaration.
_SIZES = ((23, 37, 13, 29, 31, 43, 47, 53, 7), (19, 41, 17, 59, 61, 67, 71, 73, 11))


@dataclass(frozen=True)
class SymbolicParameter:
    """A parameter that is a symbol. The runs use values near `near`."""

    symbol: Name
    near: float
    #: Whether its range is only the sign of its default.
    guessed: bool = False
    #: Of an array: the shape of the user's value, and whether that has a negative entry.
    shape: tuple[int, ...] = ()
    signed: bool = False

    @classmethod
    def of(cls, name: str, near: Any, *ranges: Range | None) -> "SymbolicParameter":
        if np.ndim(near):
            least = np.min(dense(near) if hasattr(near, "tocsr") else np.asarray(near))
            facts = {"positive": True} if least > 0 and np.ndim(near) == 1 else {}
            symbol = Name(name, "parameter", "", (), None, **facts)
            array = cls(symbol, 1.0, True, np.shape(near), bool(least < 0))
            return array.laid_out(ROWS if np.ndim(near) == 1 else OTHERS[0] + COLUMNS)
        known = [allowed for allowed in ranges if allowed is not None]
        near = float(near) if is_number(near) else 1.0
        guess = Range(-math.inf, 0) if near < 0 else Range(0, math.inf, "()" if near else "[)")
        low, open_below = max((r.low, r.ends[0] == "(") for r in known or [guess])
        high, closed_above = min((r.high, r.ends[1] == "]") for r in known or [guess])
        if not low < near < high:
            near = (max(low, min(high, 0) - 1) + min(high, max(low, 0) + 1)) / 2
        facts = {}
        if low >= 0:
            facts = {"positive": True} if low > 0 or open_below else {"nonnegative": True}
        ends = number(low), number(high), ("(" if open_below else "[") + ("]" if closed_above else ")")
        return cls(Name(name, "parameter", "", ends, **facts), near, not known)

    def laid_out(self, layout: str) -> "SymbolicParameter":
        """The array, with its dimensions on these axes."""
        name, facts = self.symbol.name, {"positive": True} if self.symbol.is_positive else {}
        code = {ROWS: f"m.per_row({name})", CLASS: f"np.asarray({name})"}.get(layout[0], str(name))
        source = ArrayOrigin(code, layout)
        return replace(self, symbol=Name(name, "parameter", "".join(sorted(layout)), (), source, **facts))

    @property
    def sign(self) -> str:
        """How it was guessed to compare with 0. Empty if nothing was guessed."""
        if not (self.guessed and self.symbol.ends):
            return ">" if self.guessed and self.symbol.is_positive else ""
        low, _, ends = self.symbol.ends
        return "<" if low < 0 else ">=" if ends[0] == "[" else ">"

    def drawn(self, random: np.random.Generator, sizes: Mapping[str, int]) -> Any:
        if len(self.shape) == 1:
            return random.uniform(0.5, 1.5, sizes[self.symbol.over])
        if self.shape:
            return ArrayShape(self.symbol.layout, self.signed).drawn(random, sizes)
        low, high = map(float, self.symbol.ends[:2])
        room = min(self.near - low, high - self.near, abs(self.near) or 1)
        return self.near - room * random.uniform(0.1, 0.3)


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def is_array(value: Any) -> bool:
    """Whether it is a vector or a matrix of numbers."""
    if not (isinstance(value, list) or hasattr(value, "ndim")) or isinstance(value, cp.Expression):
        return False
    array = value if hasattr(value, "tocsr") else np.asarray(value)
    return array.ndim in (1, 2) and array.dtype.kind in "biuf" and min(array.shape) > 0


@dataclass(frozen=True)
class Trace:
    """A declaration in symbols, and what was learnt in running it."""

    statement: Statement
    #: The parameters as they were traced: a `SymbolicParameter`, or the value that one was held at.
    settings: Mapping[str, Any]
    intercept: bool
    #: Numbers for the symbols, at which the signs of constants can be looked up.
    values: Mapping[Name, Any]
    conditions: tuple[Expr, ...]
    doubts: tuple[str, ...]
    tested_finite: frozenset[str]
    takes_kernel: bool
    reads_weights: bool
    kind: Kind
    side: SideShapes
    #: The side data, further points and results of functions that it read, in order.
    arrays: tuple[Name, ...]
    #: What was given to `m.predicts`.
    rule: Rule | None = None

    @property
    def functions(self) -> dict[str, Any]:
        """Those that compute its arrays, by the names that it knows them by."""
        sources = [name.source for name in self.arrays if name.source and name.source.function]
        return {source.code.partition("(")[0]: source.function for source in sources}

    def unweighted(self) -> "Trace":
        return replace(self, statement=self.statement.changed({al.WEIGHTS: 1}), reads_weights=False)


def trace(family: Family, settings: Mapping[str, Any], intercept: bool, side: SideShapes) -> Trace:
    """Raises `Underivable` for what cannot be put in symbols, and the declaration's own errors."""
    (first, one), (second, other) = (_run(family, settings, intercept, side, sizes) for sizes in _SIZES)
    if (first.statement, first.arrays) != (second.statement, second.arrays):
        for (value, node), (again, _) in zip(one.literals, other.literals, strict=False):
            if value != again:
                raise Underivable(f"the number {value:.6g} in {text_of(node)} changes with the data or the "
                                  "parameters, by steps that cannot be followed")  # fmt: skip
        raise Underivable("the problem changes its form with the data or the parameters")
    conditions = dict.fromkeys(first.conditions + second.conditions)
    doubts = [*first.doubts, *second.doubts]
    if first.conditions != second.conditions:
        doubts.append("it branches on the data or the parameters")
    return replace(first, conditions=tuple(conditions), doubts=tuple(dict.fromkeys(doubts)))


def trial_data(kind: Kind, X: Any, y: Any, weights: Any, extra: Any = None) -> Dataset:
    """Labelled points as data of any kind. Of many classes, y is the number of each row's class."""
    if kind == Kind.MULTICLASS:
        return Dataset(X, y, weights, kind=kind, extra=extra)
    outcomes = {Kind.TWO_CLASS: y, Kind.REGRESSION: y + np.sin(X.sum(axis=1)) + 0.5, Kind.ONE_CLASS: None}
    # A plane parts one class from the origin, so its points must be away from there.
    return Dataset(X + 3 * (kind == Kind.ONE_CLASS), outcomes[kind], weights, kind=kind, extra=extra)


def data_values(data: Dataset) -> dict[Name, Any]:
    if data.kind == Kind.MULTICLASS:
        return class_values(data)
    X, y = data.features, data.signs
    values = {al.X: X, al.Y: y[:, None], al.WEIGHTS: data.weights[:, None], al.TARGETS: data.y[:, None]}
    values |= {member: 1.0 * (y == label)[:, None] for label, member in al.CLASSES.items()}
    return values | {al.SIZES[ROWS]: len(y), al.SIZES[COLUMNS]: X.shape[1]}


def _trial(
    family: Family, settings: Mapping[str, Any], intercept: bool, side: SideShapes, run: tuple[int, ...]
) -> tuple[Symbols, DrawnSideData, dict[str, Any]]:
    """A model on random data, its side data, and numbers for the parameters."""
    positives, n, d = run[:3]
    layouts = [s.symbol.over for s in settings.values() if isinstance(s, SymbolicParameter)]
    used = ROWS + COLUMNS + "".join([*layouts, *(shape.layout for shape in side.values() if shape)])
    used += CLASS * (family.kind == Kind.MULTICLASS)
    sizes = {
        axis: k for axis, k in zip(ROWS + COLUMNS + OTHERS + CLASS, run[1:], strict=True) if axis in used
    }
    random = np.random.default_rng(n)
    y = random.permutation(np.where(np.arange(n) < positives, 1.0, -1.0))
    y = random.permutation(n) % sizes[CLASS] if CLASS in sizes else y
    data = trial_data(family.kind, random.normal(size=(n, d)), y, random.uniform(0.5, 2, n))
    # A scaling tells m.scores_at(U) from U @ m.w + m.b.
    data = data.standardized(Scaling.of(np.random.default_rng(d).normal(size=(n, d)), data.weights))
    numbers = {
        name: s.drawn(random, sizes) if isinstance(s, SymbolicParameter) else s
        for name, s in settings.items()
    }
    extra, sample = DrawnSideData(side, random, sizes), Sample.of(data, Linear(), intercept)
    return _DrawingModel(Stacked(sample) if CLASS in sizes else sample, family.name, extra), extra, numbers


class _DrawingModel(Symbols):
    """A model whose side data is drawn as it is asked for."""

    def __init__(self, sample: Sample, name: str, extra: DrawnSideData) -> None:
        super().__init__(sample, name)
        self.extra = extra

    def of_rows(self) -> Symbols:
        return _DrawingModel(self.sample.base, self.name, self.extra)  # type: ignore[arg-type]


def runs(family: Family, settings: Mapping[str, Any], intercept: bool, side: SideShapes) -> bool:
    """Whether the declaration takes arrays of these shapes."""
    # With fewer entries than classes on every other axis, only one for each class can be indexed by m.y.
    run = (*_SIZES[0][:3], 2, 3, 4, 5, 6, _SIZES[0][-1]) if family.kind == Kind.MULTICLASS else _SIZES[0]
    model, _, numbers = _trial(family, settings, intercept, side, run)
    try:
        with CVXPY_LOCK:
            Formulation(family, numbers, Linear(), intercept).declare(model)
    except InputError:
        return False
    return True


def _run(
    family: Family, settings: Mapping[str, Any], intercept: bool, side: SideShapes, run: tuple[int, ...]
) -> tuple[Trace, StatementReader]:
    plain_model, extra, numbers = _trial(family, settings, intercept, side, run)
    model = Symbols(plain_model.sample, family.name)
    rows, many = model.sample.base, family.kind == Kind.MULTICLASS
    tape, values = Tape(np.ones(rows.n) if many else model.y, extra.sizes), data_values(rows.data)
    if not many:
        tape.traced(model.y, al.Y)  # for m.balanced
    parameters = dict(settings)
    for name, setting in settings.items():
        if isinstance(setting, SymbolicParameter):
            parameters[name] = tape.traced(numbers[name], setting.symbol)
            values |= parameter_values(setting.symbol, numbers[name], rows.data)
            tape.guessed |= {setting.symbol} if setting.guessed else set()
    arrays = ArraySymbols(tape, values, extra, [*settings, *family.declare.__code__.co_names])
    declare = with_proxies(family.declare, arrays)
    given: Any = model if many else TracedModel(model, tape, arrays)
    declare = on_traced_classes(declare, tape, arrays) if many else declare
    running = _Unprinted(Family(declare, family.kind), parameters, Linear(), intercept)
    with CVXPY_LOCK:
        # First on plain numbers, where an error is the declaration's own.
        try:
            plain_problem = Formulation(family, numbers, Linear(), intercept).declare(plain_model)
        except InputError as error:
            if error.__cause__ and (guessed := sorted(extra.keys() - side.keys())):
                raise InputError(
                    f"{error}. m.extra[{guessed[0]!r}] was taken to be one number for each row. "
                    "If it is not, give data= or maker= (--data on the command line), to show its shape."
                ) from None
            raise
        try:
            with watching(tape):
                problem = running.declare(given)
        except InputError as error:
            tape.refusals.append(f"it runs on numbers, but on symbols {error}")
    if tape.refusals:
        raise Underivable(tape.refusals[0])
    taken = [*settings, *(name.name for name in arrays.symbols.values())]
    reading = ClassReader if many else StatementReader
    reader = reading(problem, model, tape, taken)
    statement = reader.statement()
    if reading(plain_problem, plain_model, tape, taken).statement() != statement:
        raise Underivable("it declares one problem on numbers and another on symbols, as by testing a type")
    found = Trace(
        statement if family.kind == Kind.TWO_CLASS else statement.changed({al.Y: 1}),
        settings,
        intercept,
        values | {al.SIZES[axis]: size for axis, size in tape.sizes.items()},
        tuple(tape.conditions),
        tuple(tape.doubts),
        frozenset(tape.tested_finite),
        _takes_kernel(problem, model),
        (model.view or model).uses("weights"),
        family.kind,
        side,
        tuple(arrays.symbols.values()),
        plain_model.rule,
    )
    return found, reader


class _Unprinted(Formulation):
    """Its name in an error does not read the traced parameters."""

    def __repr__(self) -> str:
        return self.name


def _takes_kernel(problem: cp.Problem, model: Symbols) -> bool:
    try:
        require_kernel_form(problem, model)
    except InputError:
        return False
    return not (model.view or model).uses("X")
