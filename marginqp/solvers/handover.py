"""When an iterative method stops, and an exact one takes over.

SMO and coordinate descent soon find which rows end on a bound, and are then slow to gain digits. So they
run for as long as they have cost less than an exact finish would, which at worst doubles the time.

There are two drivers. `strategies.py` is in Python, since on a large problem it screens rows and uses
threads. `batch.py` is compiled, since a small problem is done before Python has made a few calls. What they
share is here, with both estimates of a finish's cost.
"""

from marginqp.core.compiled import compiled

#: Each time that SMO reaches its goal and goes on, the next is this many times smaller.
TIGHTENING = 50
#: From a point near the optimum, the active-set method gets this many pivots, and more for a large problem.
FINISH_PIVOTS = 30
#: After the barrier it gets this many, and the second number for each row of its first basis.
CROSSOVER_PIVOTS, PIVOTS_PER_ROW = 100, 2.0
#: Below this violation, nearly every row is on its right bound.
NEAR = 0.05
#: The factorisations in one run of the interior-point method.
_BARRIER_STEPS = 20


def _factoring_cost(rows: int) -> float:
    """Of forming and factoring a kernel block, in multiply-adds."""
    return rows**3 / 6 + 400 * rows**2


def barrier_cost(rows: int) -> float:
    return _BARRIER_STEPS * _factoring_cost(rows)


def exact_finish_cost(free: int, violated: int, violation: float) -> float:
    """By the barrier on the rows in doubt or, near the end, by pivots in proportion to the violation."""
    by_barrier = barrier_cost(free + violated // 2)
    if violation < NEAR:
        return min(by_barrier, _factoring_cost(free) + 200 * violation * free**3)
    return by_barrier


@compiled()
def small_finish_is_cheaper(free: int, pairs: int, rows: int) -> bool:
    """For a problem of a batch: whether a factorisation costs less than its pairs have so far."""
    return free * free * (free / 40 + 30) < 8.0 * pairs * (rows + 100)
