"""Rotated second-order cones in balanced units.

CVXPY writes a b >= |v|^2 as the cone |(a - b, 2 v)| <= a + b. Where a and b differ by many orders, as under
`inv_pos` and `sqrt` of large values, the smaller is lost in both sums, and no scaling of rows brings it back.
The same set is (a / k) (k b) >= |v|^2 for any k > 0, which is a Lorentz transformation of the first two rows.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import Vector, power_of_two
from marginqp.solvers.conic.problem import ConicForm

#: A smaller k gains under two digits, and is not worth a run. At the larger, b is already lost to rounding
#: in a + b, so the point says no more about k.
_LEAST_FACTOR, _MOST_FACTOR = 8.0, 2.0**26


def balanced(program: ConicForm, x: Vector) -> tuple[ConicForm, Any] | None:
    """The program with a and b alike near x, and the matrix that turns its multipliers into the program's.

    None if no cone is out of balance.
    """
    sizes, slack = program.cone_sizes, program.h - program.M @ x
    if not len(sizes) or not np.isfinite(slack).all():
        return None
    tops = program.inequalities.stop + np.cumsum(sizes) - sizes
    rest = slack.copy()
    rest[tops] = rest[tops[sizes > 1] + 1] = 0.0
    tops, lengths = tops[sizes > 2], np.hypot.reduceat(rest, tops)[sizes > 2]
    # The smaller side is too inexact to use, but on the boundary the product of the two is known.
    factors = power_of_two(np.fmin((np.abs(slack[tops]) + np.abs(slack[tops + 1])) / lengths, _MOST_FACTOR))
    if not (chosen := (factors >= _LEAST_FACTOR) & (lengths > 0)).any():
        return None
    tops, factors = tops[chosen], factors[chosen] ** np.sign(slack[tops[chosen] + 1])
    # The sides are parted before they are scaled, so that what cancels does so exactly.
    diagonal, scales = np.ones((2, len(slack)))
    diagonal[tops + 1], scales[tops], scales[tops + 1] = -1.0, 0.5 / factors, 0.5 * factors
    pairs = sp.csr_array((np.ones(len(tops)), (tops, tops + 1)), shape=(len(slack), len(slack)))
    sums = sp.csr_array(sp.diags_array(diagonal) + pairs + pairs.T)
    back = sums @ sp.diags_array(scales)
    return replace(
        program, M=sp.csr_array(back @ (sums @ program.M)), h=back @ (sums @ program.h)
    ), back @ sums
