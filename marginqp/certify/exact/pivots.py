"""What the two exact active-set methods share: their limits, their ways to end, and the choice of a basis."""

from typing import Any

from flint import nmod_mat

from marginqp.certify.exact.arithmetic import Sparse

#: An exact solve with k rows whose entries have m bits takes about k^3 m^2 steps.
MAX_WORK = 200**3 * 128**2
#: Shorter entries are counted as this long.
_LEAST_BITS = 48
#: Each multiplier that is not unique costs a solve to tidy, so more than this many are left as they are.
MOST_TIDIED = 50
_PRIME = 2**61 - 1


class GaveUpError(Exception):
    """A limit was reached. The message names it."""


class UnboundedError(Exception):
    """The objective falls for ever along `ray`."""

    def __init__(self, ray: Sparse) -> None:
        self.ray = ray


def most_rows(bits: int) -> int:
    return int((MAX_WORK / max(bits, _LEAST_BITS) ** 2) ** (1 / 3) + 1e-9)


def require_small(size: int, bits: int) -> None:
    if size > (most := most_rows(bits)):
        raise GaveUpError(
            f"at least {size:,} rows are on the margin, and the limit for this data is {most:,}"
        )


def independent_columns(integers: Any) -> list[int]:
    """The first columns that are independent modulo a large prime, and so are independent."""
    reduced, rank = nmod_mat(integers, _PRIME).rref()
    chosen: list[int] = []
    for column in range(integers.ncols()):
        if len(chosen) < rank and int(reduced[len(chosen), column]):
            chosen.append(column)
    return chosen
