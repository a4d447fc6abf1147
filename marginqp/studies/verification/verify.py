"""Sweep parameters and instances, and shrink the first difference."""

import math
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from marginqp.core.errors import InputError
from marginqp.core.progress import report
from marginqp.data.dataset import Dataset
from marginqp.studies.verification import symbolic
from marginqp.studies.verification.findings import Counterexample, Trial, Verification
from marginqp.studies.verification.grid import at, settings
from marginqp.studies.verification.instances import KINDS, UNWEIGHTED
from marginqp.studies.verification.shrinking import shrink
from marginqp.studies.verification.trial import PLAINLY, Optimum, Pair, Verdict


def verify(
    a: Any,
    b: Any,
    /,
    *,
    objective: Callable[..., float] | None = None,
    seed: int = 0,
    instances: int = 120,
    weighted: bool = True,
    data: Dataset | Sequence[Dataset] = (),
    **grid: Any,
) -> Verification:
    """Test that two formulations have the same optimal value on all data.

    Parameters
    ----------
    a, b
        A primal and its dual, or two primals. Where their parameters differ, give a function that makes one
        from the other's: `lambda C: hinge(lam=1 / (2 * C))`.
    objective
        The optimum of b, from that of a and any of the parameters: `lambda value, C: value / C`.
    instances
        The least number of seeded instances. Every setting gets at least one of each kind. With 0, only
        `data` is tried.
    weighted
        False leaves out the instances with row weights, for a derivation that has none.
    data
        Your own data sets, to try at every setting as well.
    grid
        Values to try for each parameter, and for `kernel` and `intercept`. A shared parameter that is left
        out gets three values if it is C or has a stated range, and otherwise its default.

    The declarations themselves are solved. A difference counts only if both optima are certified.
    """
    own = list(data) if isinstance(data, Sequence) else [data]
    if not all(isinstance(given, Dataset) for given in own):
        raise InputError("data must be a Dataset, or a list of them. Use mq.Dataset or mq.read.")
    # A counterexample is printed as the plain numbers that the two formulations were given.
    own = [Dataset(given.features, given.y, given.weights) if given.scaling else given for given in own]
    for name, value, least in (("seed", seed, 0), ("instances", instances, 0 if own else 1)):
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if objective is not None and not callable(objective):
        raise InputError("objective must be a function, such as `lambda value, C: value / C`.")
    pairs = [Pair(at(a, setting), at(b, setting), setting, objective) for setting in settings(a, b, grid)]
    names = pairs[0].a.name, pairs[0].b.name
    proved, differences = symbolic.compare(a, b)
    trials: list[Trial] = []
    bound: dict[str, bool] = {}
    for pair, kind, instance in _sweep(pairs, seed, instances, weighted, own):
        report(f"{pair.a} against {pair.b}: instance {len(trials) + 1}, {kind}")
        optima = pair.glance(instance)
        trials.append(Trial(kind, pair.setting, instance, pair.verdict(instance, *optima)))
        if trials[-1].verdict == Verdict.DIFFER:
            return Verification(names, trials, _counterexample(pair, instance), [], False, differences)
        for name, optimum in zip(names, optima, strict=True):
            for constraint, binding in optimum.binding.items():
                bound[f"{name}: {constraint}"] = binding or bound.get(f"{name}: {constraint}", False)
    never_binding = [name for name, binding in bound.items() if not binding]
    return Verification(names, trials, None, never_binding, proved, differences)


def _sweep(
    pairs: list[Pair], seed: int, instances: int, weighted: bool, own: list[Dataset]
) -> Iterator[tuple[Pair, str, Dataset]]:
    kinds = KINDS if weighted else UNWEIGHTED
    random = np.random.default_rng(seed)
    for _ in range(math.ceil(instances / (len(pairs) * len(kinds)))):
        for kind in kinds:
            yield from ((pair, kind.__name__, kind(random)) for pair in pairs)
    for number, given in enumerate(own, 1):
        yield from ((pair, f"your data set {number}", given) for pair in pairs)


def _counterexample(pair: Pair, found: Dataset) -> Counterexample:
    """The simplest data on the way down whose difference is certified, as that of `found` is."""
    # Shrinking must not trade a plain difference for one that is barely there.
    times = PLAINLY if pair.apart(*pair.glance(found), PLAINLY) else 1.0

    def fails(data: Dataset) -> bool:
        try:
            return pair.apart(*pair.glance(data), times)
        except InputError:  # a declaration may need more rows or columns
            return False

    for data in reversed(shrink(found, fails)):
        if pair.apart(*(optima := pair.certified(data))):
            break
    expected = pair.expected(optima[0].value)
    hints = list(_hints(pair, data, [pair.glance(found), optima], fails))
    return Counterexample(data, pair.setting, (pair.a, pair.b), optima, expected, hints)


def _hints(
    pair: Pair, data: Dataset, seen: list[tuple[Optimum, Optimum]], fails: Callable[[Dataset], bool]
) -> Iterator[str]:
    if (data.weights != 1).any() and not fails(Dataset(data.X, data.y)):
        yield (
            "They agree here without the weights: check where each uses m.weights. If your derivation has "
            "no weights, test it with weighted=False (--unweighted)."
        )
    for formulation, optimum, other in zip((pair.a, pair.b), seen[-1], seen[-1][::-1], strict=True):
        if other.status == "optimal" != optimum.status:
            cause = "lack a constraint" if optimum.status == "unbounded" else "have a constraint too tight"
            yield f"{formulation.name} is {optimum.status}, so it may {cause}."
    with np.errstate(all="ignore"):
        ratios = [np.float64(second.value) / pair.expected(first.value) for first, second in seen]
    if 1e-6 < abs(ratios[0]) < 1e6 and math.isclose(*ratios, rel_tol=1e-5):
        yield (
            f"The second optimum is {ratios[0]:.5g} times what it should be, here and on larger data. "
            "Look for a lost factor or, if it is meant, state it with `objective`."
        )
