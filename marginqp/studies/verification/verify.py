"""Test that two formulations are one problem, and say what was tried."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.declare.formulation import Formulation
from marginqp.declare.parameters import Range
from marginqp.studies.derivation.differences import W_NEGATED
from marginqp.studies.verification import symbolic
from marginqp.studies.verification.findings import Verification
from marginqp.studies.verification.grid import ParameterGrid, at, grid_of, parameter_names
from marginqp.studies.verification.instances import WEIGHTED, makers, plain
from marginqp.studies.verification.shrinking import Freedom
from marginqp.studies.verification.sweep import Sweep, instances_of
from marginqp.studies.verification.trial import Pair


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
    maker: Callable[[np.random.Generator], Dataset] | None = None,
    width: Any = None,
    time_limit: float | None = None,
    **grid: Any,
) -> Verification:
    """Test that two formulations have the same optimal value and the same classifier on all data.

    Parameters
    ----------
    a, b
        A primal and its dual, or two primals. Where their parameters differ, give a function that makes one
        from the other's: `lambda C: hinge(lam=1 / (2 * C))`.
    objective
        The optimum of b, from that of a and any of the parameters: `lambda value, C: value / C`.
        Without it, a simple relation is looked for where the classifiers agree.
    instances
        The least number of seeded instances. Every setting gets at least one of each kind. With 0, only
        `data` is tried.
    weighted
        False leaves out the instances with row weights. A derivation that has none is spared them anyway.
    data
        Your own data sets, to try at every setting as well.
    maker
        A function from a NumPy generator to a `Dataset`, to make the instances in place of ours.
    width
        The number of features of every instance. If a formulation has a parameter `width`, it means that.
    time_limit
        Seconds for the sweep and the shrinking together. The instance under way is finished first.
    grid
        Values to try for each parameter, and for `kernel` and `intercept`. A numeric parameter that is left
        out gets three values.

    The declarations themselves are solved. A difference counts only if both answers are certified.
    """
    began = time.perf_counter()
    if width is not None and "width" in (*parameter_names(a), *parameter_names(b)):
        grid, width = grid | {"width": width}, None
    own = list(data) if isinstance(data, Sequence) else [data]
    _check(own, objective, maker, width, time_limit, seed, instances)
    sizes = [
        *own,
        *(make(np.random.default_rng(seed)) for make in makers(maker, width, scaled=True).values() if maker),
    ]
    values = grid_of(a, b, grid, {each.n for each in sizes}, {each.d for each in sizes} | {width})
    deadline = began + (time_limit or math.inf)
    pairs = list(_pairs(a, b, values, objective, deadline))
    # The scaling applies to further points too, so it cannot be folded into X.
    scaled = any(
        each.scaling and _has_further_points(f, each) for each in sizes for f in (pairs[0].a, pairs[0].b)
    )
    own = own if scaled else [plain(given) for given in own]
    made = makers(maker, width, pairs[0].a.kind, scaled)
    kinds = {name: make for name, make in made.items() if weighted or name != WEIGHTED}
    notes = []
    if maker is None and instances and (per_row := _per_row(pairs[0], own)):
        notes.append(f"{per_row} has an entry for each row of your data, so no other instances were tried.")
        instances = 0

    proved, differences = (
        symbolic.compare(a, b, pairs[0].setting, sizes) if objective is None else (False, [])
    )
    sweep = Sweep(values, Freedom.ROWS if maker else Freedom.VALUES if width else Freedom.WIDTH)
    sweep.run(instances_of(pairs, kinds, own, instances, seed))
    refuted = sweep.counterexample is not None
    # Where no classifiers were compared, the symbols alone can show that they differ.
    negated = not (refuted or sweep.compared) and any(d.endswith(W_NEGATED) for d in differences)
    proved = proved and not refuted and sweep.relation is None
    if differences and not (refuted or negated) and (sweep.relation is None or len(differences) > 1):
        # Two forms can differ and still agree, as when a constraint never binds.
        notes += [f"Not proved for all data, since the formulas differ: {differences[0]}."] * (
            sweep.relation is None
        )
        differences = []
    differences = [d for d in differences if not any(said.startswith(d) for said in sweep.differences)]
    assumed = symbolic.assumptions(a, b, pairs[0].setting) if proved else []
    if assumed:
        notes.append(
            f"The proof holds for {' and '.join(assumed)}, since a parameter with no annotation is taken to "
            "have the sign of its default. Annotate it with an mq.Range to cover other values."
        )
    if sweep.unrelated and not differences:
        differences = [sweep.unrelated]
    return Verification(
        (pairs[0].a.name, pairs[0].b.name),
        sweep.trials,
        sweep.counterexample,
        never_binding=[name for name, binding in sweep.binding.items() if not (binding or refuted)],
        proved=proved,
        assumed=assumed,
        differences=[*differences, *sweep.differences],
        same_classifier=False if negated else sweep.same_classifier,
        relation=sweep.relation,
        notes=[*notes, *_notes(sweep, weighted)],
        cut_short=sweep.stopped_at is not None and sweep.stopped_at.needed,
    )


def _has_further_points(formulation: Formulation, data: Dataset) -> bool:
    try:
        model = formulation.symbolic(data)[1]
    except InputError:  # the sweep says so, if it matters
        return False
    return model.has_further_points


def _check(
    own: list[Any], objective: Any, maker: Any, width: Any, time_limit: Any, seed: Any, instances: Any
) -> None:
    if not all(isinstance(given, Dataset) for given in own):
        raise InputError("data must be a Dataset, or a list of them. Use mq.Dataset or mq.read.")
    counts = [("seed", seed, 0), ("instances", instances, 0 if own else 1)]
    for name, value, least in counts + [("width", width, 1)] * (width is not None):
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if objective is not None and not callable(objective):
        raise InputError("objective must be a function, such as `lambda value, C: value / C`.")
    if maker is not None and not callable(maker):
        raise InputError("maker must be a function from a NumPy generator to a Dataset.")
    if maker is not None and width is not None:
        raise InputError("A maker's instances have the width that it gives them. Drop width, or the maker.")
    if time_limit is not None:
        Range(0, math.inf, "(]").check("time_limit", time_limit)


def _pairs(a: Any, b: Any, grid: ParameterGrid, objective: Any, deadline: float) -> Iterator[Pair]:
    for setting in grid.settings():
        try:
            yield Pair(at(a, setting), at(b, setting), setting, objective, deadline)
        except InputError:
            if not grid.is_guess(setting):
                raise


def _per_row(pair: Pair, own: Sequence[Dataset]) -> str | None:
    """The name of side data, or of a parameter, that fits only the rows of the user's data."""
    if extra := next((name for given in own for name in given.extra), None):
        return f"extra[{extra!r}]"
    rows = {(given.n,) for given in own}
    values = (*pair.a.parameters.items(), *pair.b.parameters.items())
    return next((name for name, value in values if getattr(value, "shape", ())[:1] in rows), None)


def _notes(sweep: Sweep, weighted: bool) -> Iterator[str]:
    refuted = sweep.counterexample is not None
    for name, source in sweep.grid.ties.items():
        remedy = f" If they are related otherwise, give a function of {source} that makes the formulation."
        yield f"{name} was taken to be {source} under another name." + (remedy if refuted else "")
    if sweep.without_weights:
        names = " and ".join(dict.fromkeys(sweep.without_weights))
        yield f"Row weights were not tested, since m.weights is not used by {names}."
    elif not weighted:
        yield "Row weights were not tested, as asked."
    if not refuted and sweep.compared:
        scale = ", up to a positive factor on w and b," if sweep.scaled else ""
        yield f"The classifiers agree{scale} on the {sweep.compared} instances where both have a certified one."
    elif not refuted:
        yield "The classifiers were not compared: on no instance did both have a certified one."
    if sweep.stopped_at is not None:
        yield f"The time limit stopped the test after {len(sweep.trials)} instances."
