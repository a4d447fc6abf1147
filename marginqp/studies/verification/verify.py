"""Test that two formulations are one problem, and say what was tried."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.declare.formulation import Formulation
from marginqp.declare.parameters import Range
from marginqp.studies.derivation.differences import W_NEGATED
from marginqp.studies.shrinking import ALL_STEPS, ROWS_ONLY, shrink
from marginqp.studies.verification import symbolic
from marginqp.studies.verification.instances import WEIGHTED, makers, without_scaling
from marginqp.studies.verification.pair import Pair
from marginqp.studies.verification.parameters import ParameterGrid, formulation_at, grid_of, parameter_names
from marginqp.studies.verification.result import Verification
from marginqp.studies.verification.sweep import Sweep, instances_of

#: Each try at a smaller counterexample costs two solves.
_MOST_SHRINKING_TRIES = 160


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
    """Test that two formulations are the same problem: a primal and its dual, or two primals.

    Use it to check a derivation. Both are solved on many small data sets, and must have the same optimal
    value and the same classifier. A difference counts only if both answers are certified, and its data is
    then shrunk to a few points. The formulas are compared too, which may prove a pass or name the mistake.

    Parameters
    ----------
    a, b
        Two formulations. Where their parameters differ, give a function that makes one from the other's
        parameters, such as `lambda C: hinge(lam=1 / (2 * C))`.
    objective
        A function that gives the optimal value of `b`, from that of `a` and any of the parameters, such as
        `lambda value, C: value / C`. Only that relation is then accepted, and w and b may have any positive
        factor. By default a simple relation is looked for, where the classifiers agree.
    seed
        For the generated data sets.
    instances
        The least number of generated data sets. Every setting of the parameters gets at least one of each
        kind. With 0, only `data` is tried.
    weighted
        False leaves out the data sets with row weights. They are left out anyway if a formulation takes no
        weights.
    data
        A `Dataset` of your own, or a list of them, to try at every setting as well.
    maker
        A function from a NumPy random generator to a `Dataset`, which makes the data sets in place of the
        built-in ones. Shrinking then only drops rows.
    width
        The number of features of every generated data set, which shrinking keeps. By default they have 2, 3
        or 10. If a formulation has a parameter called `width`, the name means that parameter.
    time_limit
        Seconds for testing and shrinking together. The data set under way is finished first. By default
        there is no limit.
    **grid
        A value or a list of values for any parameter, as in `C=[0.1, 10]`, and for `kernel` and
        `intercept`. Each formulation takes those that it has. A numeric parameter that is left out gets
        three values.

    Returns
    -------
    Verification
        Print it, or read its `passed`, `proved`, `differences` and `counterexample`.

    Raises
    ------
    InputError
        If an option is not valid, or a formulation raises an error or is not convex.
    """
    began = time.perf_counter()
    if width is not None and "width" in (*parameter_names(a), *parameter_names(b)):
        grid, width = grid | {"width": width}, None
    own = list(data) if isinstance(data, Sequence) else [data]
    _check_options(own, objective, maker, width, time_limit, seed, instances)
    examples = list(own)  # of the user's data, to show its shapes
    if maker is not None:
        examples += [make(np.random.default_rng(seed)) for make in makers(maker, width, scaled=True).values()]
    values = grid_of(a, b, grid, {each.n for each in examples}, {each.d for each in examples} | {width})
    deadline = began + (time_limit or math.inf)
    pairs = list(_pairs(a, b, values, objective, deadline))
    # The scaling applies to further points too, so it cannot be folded into X.
    scaled = any(
        each.scaling and _has_further_points(f, each) for each in examples for f in (pairs[0].a, pairs[0].b)
    )
    own = own if scaled else [without_scaling(given) for given in own]
    made = makers(maker, width, pairs[0].a.kind, scaled)
    kinds = {name: make for name, make in made.items() if weighted or name != WEIGHTED}
    notes = []
    if maker is None and instances and (per_row := _per_row(pairs[0], own)):
        notes.append(f"{per_row} has an entry for each row of your data, so no other instances were tried.")
        instances = 0

    proved, differences = False, list[str]()
    if objective is None:
        proved, differences = symbolic.compare(a, b, pairs[0].setting, examples)
    steps = ALL_STEPS if maker is None else ROWS_ONLY  # a maker's values may have a structure that matters
    shrinker = partial(shrink, steps=steps, most_tries=_MOST_SHRINKING_TRIES, keep_width=width is not None)
    sweep = Sweep(values, shrinker)
    sweep.run(instances_of(pairs, kinds, own, instances, seed))
    proved = proved and sweep.counterexample is None and sweep.relation is None
    assumed = symbolic.assumptions(a, b, pairs[0].setting) if proved else []
    return _result(pairs[0], sweep, proved, assumed, differences, [*notes, *_notes(sweep, weighted)])


def _result(
    pair: Pair, sweep: Sweep, proved: bool, assumed: list[str], differences: list[str], notes: list[str]
) -> Verification:
    """Joins what the sweep found with what the algebra found: `proved`, `assumed` and `differences`."""
    refuted = sweep.counterexample is not None
    # Where no classifiers were compared, the algebra alone can show that they differ.
    negated = not (refuted or sweep.compared) and any(d.endswith(W_NEGATED) for d in differences)
    if differences and not (refuted or negated):
        if sweep.relation is None:  # formulas can differ and still agree, as when a constraint never binds
            spelling = "That may be only in how they are written"
            notes = [
                *notes,
                f"Not proved for all data, since the formulas differ: {differences[0]}. {spelling}.",
            ]
        if sweep.relation is None or len(differences) > 1:
            differences = []
    differences = [d for d in differences if not any(said.startswith(d) for said in sweep.differences)]
    if sweep.unrelated and not differences:
        differences = [sweep.unrelated]
    if assumed:
        scope = (
            f"The proof holds for {' and '.join(assumed)}, since a parameter with no annotation is taken to "
            "have the sign of its default. Annotate it with an mq.Range to cover other values."
        )
        notes = [*notes, scope]
    return Verification(
        (pair.a.name, pair.b.name),
        sweep.trials,
        sweep.counterexample,
        never_binding=[name for name, binding in sweep.binding.items() if not (binding or refuted)],
        proved=proved,
        assumed=assumed,
        differences=[*differences, *sweep.differences],
        same_classifier=False if negated else sweep.same_classifier,
        relation=sweep.relation,
        notes=notes,
        cut_short=sweep.stopped_at is not None and sweep.stopped_at.needed,
    )


def _has_further_points(formulation: Formulation, data: Dataset) -> bool:
    try:
        model = formulation.symbolic(data)[1]
    except InputError:  # the sweep says so, if it matters
        return False
    return model.has_further_points


def _check_options(
    own: list[Any], objective: Any, maker: Any, width: Any, time_limit: Any, seed: Any, instances: Any
) -> None:
    if not all(isinstance(given, Dataset) for given in own):
        raise InputError("data must be a Dataset, or a list of them. Use mq.Dataset or mq.read.")
    counts = [("seed", seed, 0), ("instances", instances, 0 if own else 1)]
    if width is not None:
        counts.append(("width", width, 1))
    for name, value, least in counts:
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
            yield Pair(formulation_at(a, setting), formulation_at(b, setting), setting, objective, deadline)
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
    for name, source in sweep.grid.aliases.items():
        remedy = f" If they are related otherwise, give a function of {source} that makes the formulation."
        yield f"{name} was taken to be {source} under another name." + (remedy if refuted else "")
    if sweep.without_weights:
        names = " and ".join(dict.fromkeys(sweep.without_weights))
        yield f"Row weights were not tested, since m.weights is not used by {names}."
    elif not weighted:
        yield "Row weights were not tested, as asked."
    if not refuted and sweep.compared:
        scale = ", up to a positive factor on w and b," if sweep.scaled else ""
        yield f"The classifiers agree{scale} on the {sweep.compared} instances where both are certified."
    elif not refuted:
        yield "The classifiers were not compared: on no instance did both have a certified one."
    if sweep.stopped_at is not None:
        yield f"The time limit stopped the test after {len(sweep.trials)} instances."
