"""Run a declaration on traced values, twice, and keep what both runs agree on."""

import dis
import inspect
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Real
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.data.kernels import Linear
from marginqp.data.kinds import Kind
from marginqp.data.sample import Sample
from marginqp.declare.convexity import text_of
from marginqp.declare.formulation import Family, Formulation
from marginqp.declare.internals import CVXPY_LOCK
from marginqp.declare.kernel_form import require_kernel_form
from marginqp.declare.model import Symbols
from marginqp.declare.parameters import Range
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import COLUMNS, ROWS, Expr, Name, Underivable
from marginqp.studies.derivation.reading import Reader
from marginqp.studies.derivation.statement import Statement
from marginqp.studies.derivation.traced import STAND_INS, Tape, Traced
from marginqp.studies.derivation.values import number

#: The rows, positive rows and columns of each run. They all differ, so that a size tells what an array runs
#: over, and they are unlikely to be written in a declaration.
_SIZES = ((37, 23, 13), (41, 19, 17))
_LIBRARIES = {"cvxpy", "numpy", "scipy", "sympy", "mpmath", "marginqp", *sys.stdlib_module_names}
#: Attributes of a CVXPY expression that give away the size or the values of the data.
_UNTRACED = {"shape", "size", "value", "args", "size_metrics", "is_nonneg", "is_nonpos", "is_zero", "sign"}


@dataclass(frozen=True)
class Open:
    """A parameter that is a symbol. The runs use values near `near`."""

    symbol: Name
    near: float
    #: Whether its range is only the sign of its default.
    guessed: bool = False

    @classmethod
    def of(cls, name: str, near: Any, *ranges: Range | None) -> "Open":
        if np.ndim(near):
            positive = bool(np.min(near) > 0)
            return cls(Name(name, "parameter", ROWS, **({"positive": True} if positive else {})), 1.0, True)
        known = [allowed for allowed in ranges if allowed is not None]
        near = float(near) if is_number(near) else 1.0
        guess = Range(-math.inf, 0) if near < 0 else Range(0, math.inf, "()" if near else "[)")
        low, left = max((r.low, r.ends[0] == "(") for r in known or [guess])
        high, right = min((r.high, r.ends[1] == "]") for r in known or [guess])
        if not low < near < high:
            near = (max(low, min(high, 0) - 1) + min(high, max(low, 0) + 1)) / 2
        facts = {"positive": True} if (low, left) >= (0, True) else {"nonnegative": True} if low >= 0 else {}
        ends = number(low), number(high), "[("[left] + ")]"[right]
        return cls(Name(name, "parameter", "", ends, **facts), near, not known)

    @property
    def sign(self) -> str:
        """How it was guessed to compare with 0. Empty if nothing was guessed."""
        if not (self.guessed and self.symbol.ends):
            return ">" if self.guessed and self.symbol.is_positive else ""
        low, _, ends = self.symbol.ends
        return "<" if low < 0 else ">=" if ends[0] == "[" else ">"

    def drawn(self, random: np.random.Generator, n: int) -> Any:
        if self.symbol.over:
            return random.uniform(0.5, 1.5, n)
        low, high = map(float, self.symbol.ends[:2])
        return self.near - min(self.near - low, high - self.near, abs(self.near) or 1) * random.uniform(
            0.1, 0.3
        )


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


@dataclass(frozen=True)
class Trace:
    statement: Statement
    #: The parameters as they were traced: an `Open`, or the value that one was held at.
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

    def unweighted(self) -> "Trace":
        return replace(self, statement=self.statement.changed({al.WEIGHTS: 1}), reads_weights=False)


def trace(family: Family, settings: Mapping[str, Any], intercept: bool = True) -> Trace:
    """Raises `Underivable` for what cannot be put in symbols, and the declaration's own errors."""
    (first, one), (second, other) = (_run(family, settings, intercept, sizes) for sizes in _SIZES)
    if first.statement != second.statement:
        for (value, node), (again, _) in zip(one.literals, other.literals, strict=False):
            if value != again:
                raise Underivable(f"the number {value:.6g} in {text_of(node)} changes with the data or the "
                                  "parameters, by steps that cannot be followed")  # fmt: skip
        raise Underivable("the problem changes its form with the data or the parameters")
    conditions = dict.fromkeys(first.conditions + second.conditions)
    doubts = [*first.doubts, *second.doubts]
    doubts += ["it branches on the data or the parameters"] * (first.conditions != second.conditions)
    return replace(first, conditions=tuple(conditions), doubts=tuple(dict.fromkeys(doubts)))


def trial_data(kind: Kind, X: Any, y: Any, weights: Any) -> Dataset:
    """Labelled points as data of any kind."""
    outcomes = {Kind.TWO_CLASS: y, Kind.REGRESSION: y + np.sin(X.sum(axis=1)) + 0.5, Kind.ONE_CLASS: None}
    # A plane parts one class from the origin, so its points must be away from there.
    return Dataset(X + 3 * (kind == Kind.ONE_CLASS), outcomes[kind], weights, kind=kind)


def data_values(data: Dataset) -> dict[Name, Any]:
    X, y = data.X, data.signs
    values = {al.X: X, al.Y: y[:, None], al.WEIGHTS: data.weights[:, None], al.TARGETS: data.y[:, None]}
    values |= {member: 1.0 * (y == label)[:, None] for label, member in al.CLASSES.items()}
    return values | {al.SIZES[ROWS]: len(y), al.SIZES[COLUMNS]: X.shape[1]}


def _run(
    family: Family, settings: Mapping[str, Any], intercept: bool, sizes: tuple[int, int, int]
) -> tuple[Trace, Reader]:
    n, positives, d = sizes
    random = np.random.default_rng(n)
    y = random.permutation(np.where(np.arange(n) < positives, 1.0, -1.0))
    data = trial_data(family.kind, random.normal(size=(n, d)), y, random.uniform(0.5, 2, n))
    model = Symbols(Sample.of(data, Linear(), intercept), family.name)
    tape, values = Tape(model.y, d), data_values(data)
    tape.traced(model.y, al.Y)  # for m.balanced
    tape.traced(n, al.SIZES[ROWS])  # for cp.mean
    parameters = dict(settings)
    for name, setting in settings.items():
        if isinstance(setting, Open):
            parameters[name] = tape.traced(value := setting.drawn(random, n), setting.symbol)
            values[setting.symbol] = np.reshape(value, (-1, 1))
            tape.guessed |= {setting.symbol} if setting.guessed else set()
    running = _Quiet(Family(_with_stand_ins(family.declare), family.kind), parameters, Linear(), intercept)
    given: Any = _TracedModel(model, tape, values)
    numbers = {name: item.value if isinstance(item, Traced) else item for name, item in parameters.items()}
    plain_model = Symbols(model.sample, family.name)
    with CVXPY_LOCK:
        # First on plain numbers, where an error is the declaration's own.
        plain_problem = Formulation(family, numbers, Linear(), intercept).declare(plain_model)
        try:
            with _watching(tape):
                problem = running.declare(given)
        except InputError as error:
            raise Underivable(f"it runs on numbers, but on symbols {error}") from None
    reader = Reader(problem, model, tape, settings)
    statement = reader.statement()
    if Reader(plain_problem, plain_model, tape, settings).statement() != statement:
        raise Underivable("it declares one problem on numbers and another on symbols, as by testing a type")
    found = Trace(
        statement if family.kind == Kind.TWO_CLASS else statement.changed({al.Y: 1}),
        settings,
        intercept,
        values,
        tuple(tape.conditions),
        tuple(tape.doubts),
        frozenset(tape.tested_finite),
        _takes_kernel(problem, model),
        model.uses("weights"),
        family.kind,
    )
    return found, reader


class _Quiet(Formulation):
    """Its name in an error does not read the traced parameters."""

    def __repr__(self) -> str:
        return self.name


def _takes_kernel(problem: cp.Problem, model: Symbols) -> bool:
    try:
        require_kernel_form(problem, model)
    except InputError:
        return False
    return not model.uses("X")


class _TracedModel:
    """The model, with each of its arrays and sizes traced."""

    def __init__(self, model: Symbols, tape: Tape, values: dict[Name, Any]) -> None:
        self._model, self._tape, self._values = model, tape, values

    def __getattr__(self, name: str) -> Any:
        return self._traced(name, getattr(self._model, name))

    def per_row(self, values: Any) -> Any:
        return values if isinstance(values, Traced) else self._model.per_row(values)

    def w_is_multiplier(self, times: Any = 1.0) -> None:
        """It changes nothing in the problem. The classifiers are compared on numbers."""

    no_classifier = w_is_multiplier

    def _traced(self, name: str, value: Any) -> Any:
        known = {"X": al.X, "y": al.Y, "weights": al.WEIGHTS, "n": al.SIZES[ROWS], "d": al.SIZES[COLUMNS]}
        known["targets"] = al.TARGETS
        if name in known:
            return self._tape.traced(value, known[name])
        if isinstance(value, np.ndarray) and value.shape == (self._model.n,):
            self._values[symbol := Name(name, "data", ROWS)] = value[:, None]
            return self._tape.traced(value, symbol)
        if isinstance(value, Mapping):
            return {key: self._traced(f"{name}.{key}", each) for key, each in value.items()}
        if not (
            isinstance(value, cp.Expression) or name in ("kind", "intercept", "balanced", "gram_form", "combination")
        ):
            self._tape.doubts.append(f"it reads m.{name}, which cannot be followed")
        return value


def _stand_in(item: Any) -> Any:
    if item is math or item is np:
        return _Module(item)
    if not any(item is function for function in STAND_INS):
        return item

    def call(*args: Any, **options: Any) -> Any:
        followed = args and isinstance(args[0], Traced) and len(args) == 1 + (item is np.full) and not options
        return STAND_INS[item](*args) if followed else item(*args, **options)

    return call


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _stand_in(getattr(self._module, name))


def _with_stand_ins(function: Callable[..., Any]) -> Any:
    """A copy whose globals hold the stand-ins. No module is changed, so other threads see nothing."""
    scope = {name: _stand_in(item) for name, item in {"len": len, **function.__globals__}.items()}
    copy = FunctionType(
        function.__code__, scope, function.__name__, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return copy


@contextmanager
def _watching(tape: Tape) -> Iterator[None]:
    """Look through the user's code that runs for reads that no traced value would see."""
    ran: set[CodeType] = set()

    def note(frame: Any, event: str, _: Any) -> None:
        if event == "call":
            module = frame.f_globals.get("__name__", "")
            if module.partition(".")[0] not in _LIBRARIES or module.startswith("marginqp.formulations"):
                ran.add(frame.f_code)

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(before)
    for code in ran:
        for owner, step in itertools.pairwise(dis.get_instructions(code)):
            traced = owner.opname == "LOAD_ATTR" and owner.argval in ("X", "y", "weights", "targets")
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _UNTRACED and not traced:
                tape.doubts.append(f"{code.co_name} reads .{step.argval}, which cannot be followed")
