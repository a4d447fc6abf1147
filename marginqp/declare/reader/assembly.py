"""From terms in numbers to a `Composite` in its one standard form, whichever side they were read from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import EPS, Dense, Index, Vector
from marginqp.declare.reader.affine import Unreadable, equal, every, some, spread
from marginqp.declare.reader.envelope import LossTerm
from marginqp.problem.losses import Loss, Quadratic, Smooth, Stack

#: Each free scalar is an equality of the dual, which the solvers hold in a dense matrix.
MOST_SCALARS = 128

#: With unit columns, E'E has an eigenvalue below this where the scalars depend on each other.
_DEPENDENT = 1e-12

Triplets = tuple[Index, Index, Vector]


@dataclass
class CompositeDraft:
    """Blocks of terms in the order in which they were read. Rows of the triplets count terms."""

    losses: list[Quadratic | Smooth] = field(default_factory=list)
    levels: list[Vector] = field(default_factory=list)
    A: list[Triplets] = field(default_factory=list)
    G: list[Triplets] = field(default_factory=list)
    E: list[Triplets] = field(default_factory=list)
    size: int = 0

    def add(self, loss: Quadratic | Smooth, level: Any, size: int) -> int:
        """Returns the number of the block's first term."""
        self.losses.append(loss)
        self.levels.append(spread(level, size))
        self.size += size
        return self.size - size


@dataclass(frozen=True)
class Assembled:
    """Term k here is term `order[k]` of the draft, whose multiplier is this one's over `divisor[k]`."""

    loss: Loss
    level: Vector
    A: sp.csr_array
    G: sp.csr_array | None
    E: Dense
    order: Index | slice
    divisor: Any


def assemble(draft: CompositeDraft, y: Vector, width: int, scalars: int, node: Any) -> Assembled:
    size = draft.size
    A = _matrix(draft.A, size, len(y))
    G = _matrix(draft.G, size, width) if draft.G else None
    E = np.zeros((size, scalars))
    for rows, columns, values in draft.E:
        E[rows, columns] += values
    level = _joined(draft.levels)
    kinds = [getattr(loss, "curve", None) for loss in draft.losses]  # None is piecewise linear-quadratic
    sizes = [len(each) for each in draft.levels]

    # Terms of one kind go together, and in the order of the rows if each row has one.
    order: Index | slice = slice(None)
    distinct = list(dict.fromkeys(kinds))
    if len(distinct) > 1:
        order = np.argsort(np.repeat([distinct.index(kind) for kind in kinds], sizes), kind="stable")
    elif _one_entry_each(A) and (A.indices[1:] < A.indices[:-1]).any():
        order = np.argsort(A.indices, kind="stable")
    parts: list[Any] = []
    for kind in distinct:
        blocks = [(loss, n) for loss, n, own in zip(draft.losses, sizes, kinds, strict=True) if own == kind]
        names = ("lower", "upper", "ridge") if kind is None else ("weight",)
        arrays = [_joined([_view(getattr(loss, name), n) for loss, n in blocks]) for name in names]
        part = Quadratic(*arrays) if kind is None else Smooth(kind, *arrays)
        parts.append(part if len(distinct) > 1 else part.take(order))
    if not isinstance(order, slice):
        A, G, E, level = A[order], None if G is None else G[order], E[order], level[order]

    divisor = _margin_units(A, G, y, parts, distinct.index(None)) if None in distinct else None
    if divisor is not None:
        at = distinct.index(None)
        first = sum(len(part.upper) for part in parts[:at])
        parts[at] = parts[at].of_multiple(divisor[first : first + len(parts[at].upper)])
        A.data /= np.repeat(divisor, np.diff(A.indptr))
        E, level = E / divisor[:, None], level / divisor
    loss = parts[0] if len(parts) == 1 else Stack(parts)
    _require_sound(loss, level, A, G, E, node)
    return Assembled(loss, level, A, G, E, order, 1.0 if divisor is None else divisor)


def _one_entry_each(A: sp.csr_array) -> bool:
    """Whether there are as many terms as rows, and each holds one."""
    return A.shape[0] == A.shape[1] == A.nnz and bool((A.indptr[1:] > A.indptr[:-1]).all())


def _margin_units(A: Any, G: Any, y: Vector, parts: list[Any], at: int) -> Vector | None:
    """What to divide each term by, so that one of a single row holds its margin. None if all do already."""
    alone = A.indptr[1:] - A.indptr[:-1] == 1
    if G is not None:
        alone &= np.diff(G.indptr) == 0
    if len(parts) > 1:
        alone &= np.repeat(np.arange(len(parts)) == at, [len(part.upper) for part in parts])
    entries = slice(None) if alone.all() else A.indptr[:-1][alone]
    units = A.data[entries] * y[A.indices[entries]]
    if (units == 1).all():
        return None
    divisor = np.ones(len(alone))
    divisor[alone] = units
    return divisor


def _matrix(triplets: list[Triplets], height: int, width: int) -> sp.csr_array:
    if not triplets:
        return sp.csr_array((height, width))
    rows, columns, values = (_joined(list(part)) for part in zip(*triplets, strict=True))
    if len(rows) == height and (rows == np.arange(height)).all() and values.all():
        starts = np.arange(height + 1, dtype=np.int32)
        return sp.csr_array((np.array(values), columns.astype(np.int32), starts), shape=(height, width))
    matrix = sp.csr_array((values, (rows, columns)), shape=(height, width))
    matrix.eliminate_zeros()
    return matrix


def _joined(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _view(value: Any, size: int) -> Vector:
    """As `spread`, with no memory for a number that is repeated."""
    if np.shape(value) == (size,):
        return value
    return np.ndarray(size, float, np.float64(value).tobytes(), strides=(0,))


def _require_sound(loss: Loss, level: Vector, A: Any, G: Any, E: Dense, node: Any) -> None:
    numbers = [level, A.data, E, loss.ridge, *([] if G is None else [G.data])]
    if not (all(np.isfinite(part.sum()) for part in numbers) and (loss.lower <= loss.upper).all()):
        raise Unreadable(node, "holds a number that is not finite, or bounds that cross")
    gram = E.T @ E
    if len(gram) and not gram.diagonal().all():
        raise Unreadable(node, "has a variable that is in no loss or constraint")
    if len(gram) > 1:
        units = np.sqrt(gram.diagonal())
        if np.linalg.eigvalsh(gram / np.outer(units, units))[0] < _DEPENDENT:
            raise Unreadable(node, "has free variables, or equalities, that depend on each other")


def merged(terms: list[LossTerm]) -> list[LossTerm]:
    """With terms of one argument made one, where their sum is in the table."""
    result: list[LossTerm] = []
    for term in terms:
        for at, earlier in enumerate(result):
            if (loss := _sum(earlier, term)) is not None:
                result[at] = LossTerm(loss, earlier.argument, earlier.node)
                break
        else:
            result.append(term)
    return result


def _sum(first: LossTerm, second: LossTerm) -> Quadratic | None:
    own, other = first.loss, second.loss
    if not (isinstance(own, Quadratic) and isinstance(other, Quadratic)):
        return None
    if first.argument.size != second.argument.size or not first.argument.parts:
        return None
    ratio = second.argument.ratio_to(first.argument)
    if ratio is None or not every(ratio):
        return None
    if not _close(ratio * first.argument.constant, second.argument.constant):
        return None
    other = other.of_multiple(ratio)
    opposite = (equal(own.lower, 0) and equal(other.upper, 0)) or (
        equal(own.upper, 0) and equal(other.lower, 0)
    )
    if _close(own.ridge, other.ridge) and (opposite or not some(own.ridge)):
        return Quadratic(own.lower + other.lower, own.upper + other.upper, own.ridge)
    return None


def _close(a: Any, b: Any) -> bool:
    """Equal, but for the rounding of the reader's own products."""
    return bool(every(np.abs(a - b) <= 2 * EPS * np.abs(a)))
