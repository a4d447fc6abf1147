"""What each dimension of the side data, and of a parameter that is an array, runs over.

The user's arrays show which sizes could be the same. Two are taken to be so only if the declaration fails
otherwise, so that a derivation does not rest on a coincidence.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from marginqp.data.dataset import Dataset
from marginqp.data.kinds import Kind
from marginqp.declare.formulation import Family
from marginqp.studies.derivation.algebra import CLASS, COLUMNS, OTHERS, ROWS, Underivable
from marginqp.studies.derivation.arrays import ArrayShape, SideShapes
from marginqp.studies.derivation.traced import BY_CLASSES
from marginqp.studies.derivation.tracing import SymbolicParameter, is_array, runs

#: Each try runs the declarations once, and the choices of axes grow exponentially with the dimensions.
_MOST_TRIES, _MOST_DIMENSIONS = 300, 7

Settings = dict[str, Any]


def laid_out(
    families: Sequence[Family],
    settings: Sequence[Settings],
    values: Sequence[Settings],
    intercept: bool,
    examples: Sequence[Dataset],
) -> tuple[list[Settings], SideShapes]:
    """The settings of each family with its arrays on their axes, and the shapes of the side data."""
    extra = {key: array for data in examples for key, array in data.extra.items()}
    if any(array.ndim != extra[key].ndim for data in examples for key, array in data.extra.items()):
        raise Underivable("side data is a vector in one data set and a matrix in another")
    numeric = {key: array for key, array in extra.items() if is_array(array)}
    arrays = {
        name: s for own in settings for name, s in own.items() if isinstance(s, SymbolicParameter) and s.shape
    }
    sizes = [k for s in arrays.values() for k in s.shape] + [k for a in numeric.values() for k in a.shape[1:]]
    if len(sizes) > _MOST_DIMENSIONS:
        raise Underivable(f"its arrays have more than {_MOST_DIMENSIONS} sizes besides the number of rows")
    known = {COLUMNS: {data.d for data in examples}, ROWS: {data.n for data in examples}}
    if families[0].kind == Kind.MULTICLASS:
        known[CLASS] = {len(data.classes) for data in examples}
    choices = sorted(
        _choices(sizes, known), key=lambda axes: (-len(set(axes) - known.keys()), -axes.count(CLASS))
    )
    usual = None
    for choice in choices[:_MOST_TRIES]:
        axes = iter(choice)
        opens = {
            name: s.laid_out("".join(itertools.islice(axes, len(s.shape)))) for name, s in arrays.items()
        }
        side: dict[str, ArrayShape | None] = dict.fromkeys(extra)
        for key, array in numeric.items():
            layout = ROWS + "".join(itertools.islice(axes, array.ndim - 1))
            side[key] = ArrayShape(layout, bool(array.min() < 0), array.ndim == 1 and array.dtype.kind != "f")
        layouts = [s.symbol.layout for s in opens.values()] + [s.layout for s in side.values() if s]
        if any(len(set(layout)) < len(layout) and layout != BY_CLASSES for layout in layouts):
            continue
        found = [{name: opens.get(name, s) for name, s in own.items()} for own in settings], side
        usual = usual or found
        tried = [{name: opens.get(name, value) for name, value in own.items()} for own in values]
        if not sizes or all(runs(f, own, intercept, side) for f, own in zip(families, tried, strict=True)):
            return found
    square = [name for name, s in arrays.items() if len(set(s.shape)) < len(s.shape)]
    square += [f"m.extra[{key!r}]" for key, array in numeric.items() if len(set(array.shape)) < array.ndim]
    if square:
        raise Underivable(f"{square[0]} is a square matrix. Write f' D' D f as cp.sum_squares(D @ f)")
    if usual is None:
        raise Underivable(f"its arrays have more than {len(OTHERS)} sizes of their own")
    return usual  # tracing it shows the declaration's own error


def _choices(sizes: Sequence[int], known: Mapping[str, set[int]]) -> Iterator[str]:
    """An axis for each size: a new one, or one of that size. With no example, n and d may be any size."""
    if not sizes:
        yield ""
        return
    *earlier, size = sizes
    for axes in _choices(earlier, known):
        taken = dict(zip(axes, earlier, strict=True))
        yield from [axes + axis for axis in OTHERS if axis not in taken][:1]
        yield from (axes + axis for axis in OTHERS if taken.get(axis) == size)
        for axis, seen in known.items():
            if taken.get(axis, size) == size and (size in seen or not seen):
                yield axes + axis
