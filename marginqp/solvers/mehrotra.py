"""The rules of Mehrotra's predictor-corrector method, which both interior-point methods follow.

The predictor is the Newton step toward slack * multiplier = 0. The less of that complementarity it would
leave, the nearer to 0 the corrector aims. The rules on single numbers run in Python and in compiled loops.
"""

import numpy as np
from numba.extending import register_jitable

from marginqp.core.arrays import Vector
from marginqp.core.compiled import compiled

#: A shorter step than this changes nothing but rounding.
SHORTEST_STEP = 1e-12
#: A step stops short of the boundary by a share between these, which falls as the method converges.
LEAST_CLEARANCE, MOST_CLEARANCE = 1e-3, 0.05


@register_jitable
def centring(left: float, gap: float, count: float, length: float) -> tuple[float, float]:
    """The complementarity to aim at, and the weight of the second-order correction.

    `gap` is the sum of `count` products. The predictor had this `length`, and would leave the share `left` of
    the gap. The error term of a short predictor is a poor estimate, so it is damped.
    """
    return left**3 * gap / count, min(1.0, 2 * length)


@register_jitable
def step_length(to_boundary: float, left: float, least_clearance: float) -> float:
    """The fraction-to-the-boundary rule."""
    return min(1.0, (1 - min(MOST_CLEARANCE, max(left, least_clearance))) * to_boundary)


@compiled(fastmath={"contract", "reassoc"})
def corrector(
    slack: Vector, multiplier: Vector, d_slack: Vector, d_multiplier: Vector
) -> tuple[float, float, Vector]:
    """The predictor's length, the share of the complementarity that it leaves, and the products to aim at."""
    length = min(1.0, distance_to_boundary(slack, multiplier, d_slack, d_multiplier))
    total = after = 0.0
    for k in range(len(slack)):
        total += slack[k] * multiplier[k]
        after += (slack[k] + length * d_slack[k]) * (multiplier[k] + length * d_multiplier[k])
    left, products = max(after / total, 0.0), np.empty(len(slack))
    centre, damping = centring(left, total, len(slack), length)
    for k in range(len(slack)):
        products[k] = centre - damping * d_slack[k] * d_multiplier[k]
    return length, left, products


@compiled()
def distance_to_boundary(slack: Vector, multiplier: Vector, d_slack: Vector, d_multiplier: Vector) -> float:
    """The step length at which a slack or a multiplier would reach zero. 0 for a step that is not finite."""
    # Floats that are not negative sort as their bits do, and a maximum of integers vectorises.
    fastest_fall, broken = np.float64(1e-3).view(np.int64), False
    for k in range(len(slack)):
        broken |= not abs(d_slack[k]) + abs(d_multiplier[k]) < np.inf
        one, other = -d_slack[k] / slack[k], -d_multiplier[k] / multiplier[k]
        rate = other if other > one else one
        fastest_fall = max(fastest_fall, np.float64(rate).view(np.int64))
    return 0.0 if broken else 1 / np.int64(fastest_fall).view(np.float64)
