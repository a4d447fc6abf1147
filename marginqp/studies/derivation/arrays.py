"""The arrays that a declaration has besides the model's own: side data, and the results of its helpers."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import dense
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import COLUMNS, OTHERS, ROWS, ArrayOrigin, Name
from marginqp.studies.derivation.statement import is_usable, unused_name
from marginqp.studies.derivation.traced import Tape, Traced
from marginqp.studies.derivation.values import placed

#: The names that the steps or the derived code use for something else.
_RESERVED = "x y s t n d w b a f i j K L m cp np mq math alpha objective constraints"
MODEL_CODE = {al.X: "m.X", al.Y: "m.y", al.WEIGHTS: "m.weights", al.TARGETS: "m.targets"}
MODEL_CODE |= {al.SIZES[ROWS]: "m.n", al.SIZES[COLUMNS]: "m.d", al.SIZES[al.CLASS]: "m.k"}
MODEL_CODE |= {al.LABEL: "m.y", al.NUMBER: "np.arange(m.k)", al.OWN: "m.indicator"}


class ArrayShape(NamedTuple):
    """What each dimension of an array runs over, and whether test values for it may be negative."""

    layout: str = ROWS
    signed: bool = False
    #: Whether values must repeat, as the numbers of groups do.
    grouped: bool = False

    def drawn(self, random: np.random.Generator, sizes: Mapping[str, int]) -> Any:
        shape = [sizes[axis] for axis in self.layout]
        if self.grouped:  # not 0 and 1, at which z and z^2 would look alike
            return random.choice(random.uniform(0.1, 0.9, 3), shape)
        return random.normal(size=shape) if self.signed else random.uniform(0.1, 0.9, shape)


#: By key. Side data that is not listed is one number for each row, and None marks what is not numbers.
SideShapes = Mapping[str, ArrayShape | None]


class DrawnSideData(dict[str, Any]):
    """`m.extra` with test values under any key."""

    def __init__(self, shapes: SideShapes, random: np.random.Generator, sizes: Mapping[str, int]) -> None:
        self.shapes, self.random, self.sizes = shapes, random, sizes

    def shape(self, key: str) -> ArrayShape:
        return self.shapes.get(key) or ArrayShape()

    def __missing__(self, key: str) -> Any:
        return self.setdefault(key, self.shape(key).drawn(self.random, self.sizes))


class ArraySymbols:
    """Gives each further array of one run its symbol. As `m.extra`, it gives the side data."""

    def __init__(
        self, tape: Tape, values: dict[Name, Any], side: DrawnSideData, taken: Iterable[str]
    ) -> None:
        self.tape, self.numbers, self.side = tape, values, side
        self.taken = {*taken, *_RESERVED.split(), *["c", "k"] * (al.CLASS in tape.sizes)}
        self.symbols: dict[ArrayOrigin, Name] = {}

    def traced(self, value: Any, name: str, role: str, source: ArrayOrigin) -> Traced:
        if source not in self.symbols:
            name = unused_name([name if is_usable(name) else "z"], self.taken)
            self.symbols[source] = Name(name, role, "".join(sorted(source.layout)), source=source)
        self.numbers[self.symbols[source]] = placed(value, source.layout)
        return self.tape.traced(value, self.symbols[source])

    def __getitem__(self, key: str) -> Traced:
        if key in self.side.shapes and self.side.shapes[key] is None:
            self.tape.refusals.append(f"m.extra[{key!r}] is not a vector or a matrix of numbers")
        source = ArrayOrigin(f"m.extra[{key!r}].astype(float)", self.side.shape(key).layout, key=key)
        return self.traced(self.side[key], str(key), "side data", source)

    def _refuse_listing(self, *args: Any) -> Any:
        self.tape.refusals.append("it asks what side data there is. Read it as m.extra[name]")
        return iter(())

    __iter__ = __contains__ = __bool__ = __len__ = get = keys = values = items = _refuse_listing

    def points(self, given: Any, features: Any) -> Any:
        """The points of `m.scores_at`. Standardising moves them, so they have a symbol of their own."""
        formula = given.formula if isinstance(given, Traced) else None
        if not (
            isinstance(formula, Name)
            and formula.source
            and formula.layout[1:] == COLUMNS
            and formula.role != "points"
        ):
            self.tape.refusals.append("its further points are not a parameter, or the result of a function")
        elif given.value.shape != tuple(self.tape.sizes[axis] for axis in formula.source.layout):
            self.tape.refusals.append(f"it takes only some rows of {formula} as further points")
        else:
            source = ArrayOrigin(formula.source.code, formula.source.layout, inputs=(formula,))
            return self.traced(features, formula.name.lower(), "points", source)
        return features

    def helper(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """A proxy for a function. Where its steps cannot be followed, the array it returns is a symbol."""

        def call(*args: Any, **options: Any) -> Any:
            given = [*args, *options.values()]
            codes = [_code(arg) for arg in given]
            if None in codes or not any(isinstance(arg, Traced) for arg in given):
                return function(*args, **options)
            before = self.tape.state()
            try:
                followed = function(*args, **options)
                if self.tape.faults() == before.faults():
                    return followed
            except Exception:  # it may still run on numbers
                pass
            numbers = [arg.value if isinstance(arg, Traced) else arg for arg in given]
            value = function(*numbers[: len(args)], **dict(zip(options, numbers[len(args) :], strict=True)))
            self.tape.restore(before)
            if (layout := self._layout(value)) is None:
                return function(*args, **options)
            keys = [""] * len(args) + [f"{key}=" for key in options]
            code = f"{name}({', '.join(key + str(each) for key, each in zip(keys, codes, strict=True))})"
            inputs = tuple(arg.formula if isinstance(arg, Traced) else arg for arg in given)
            source = ArrayOrigin(code, layout, function=function, inputs=inputs, keywords=tuple(options))
            return self.traced(dense(value), name[0].upper(), "computed", source)

        return call

    def _layout(self, value: Any) -> str | None:
        """A size that is new gets an axis of its own. None for what is no array of varied floats."""
        if not (type(value) is np.ndarray or isinstance(value, sp.sparray)) or value.dtype != float:
            return None
        if value.ndim not in (1, 2) or min(value.shape) < 2 or not np.ptp(dense(value)) > 0:
            return None
        layout = ""
        for size in value.shape:
            free = [axis for axis in OTHERS if axis not in self.tape.sizes]
            if self.tape.axis(size) is None and free:
                self.tape.add_axis(free[0], size)
            if (axis := self.tape.axis(size)) is None or axis[1] != 1 or axis[0] in layout:
                return None
            layout += axis[0]
        return layout


def _code(arg: Any) -> str | None:
    """The Python of an argument that is a whole array, a parameter or a literal."""
    if not isinstance(arg, Traced):
        return repr(arg) if arg is None or type(arg) in (bool, int, float, str) else None
    formula = arg.formula
    if not isinstance(formula, Name) or not (
        formula in MODEL_CODE or formula.role in ("parameter", "side data", "computed")
    ):
        return None
    if np.shape(arg.value) != tuple(arg.tape.sizes[axis] for axis in formula.layout):
        return None
    return formula.source.code if formula.source else MODEL_CODE.get(formula, formula.name)
