"""Compare two formulations as symbolic forms."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from marginqp.core.arrays import dense
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.declare.formulation import Family, Formulation
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation import cases
from marginqp.studies.derivation.algebra import Underivable
from marginqp.studies.derivation.equivalence import compared
from marginqp.studies.derivation.layouts import laid_out
from marginqp.studies.derivation.tracing import SymbolicParameter, Trace, is_array, is_number, trace


def compare(
    a: Any, b: Any, setting: Mapping[str, Any] | None = None, examples: Sequence[Dataset] = ()
) -> tuple[bool, list[str]]:
    """Whether the two are proved to be one problem on all data, and otherwise how they differ.

    Each is what `verify` was given: a family, a formulation, or a function that makes a formulation. Such a
    function is not traced. The sentences take a primal to be right, and otherwise the first. `setting` and
    `examples` show which parameters are arrays, and the shapes of those and of the side data.
    """
    if not all(isinstance(given, Family | Formulation) for given in (a, b)):
        return False, []
    fixed = [given for given in (a, b) if isinstance(given, Formulation)]
    if len(fixed) == 2 and (a.intercept != b.intercept or a.kernel != b.kernel):
        return False, []
    families, values = [cases.family_of(given) for given in (a, b)], _values(a, b, setting or {})
    if families[0].kind != families[1].kind:
        return False, []
    intercept = all(given.intercept for given in fixed)
    try:
        settings, side = laid_out(families, _settings(a, b, values), values, intercept, examples)
        main = [trace(family, own, intercept, side) for family, own in zip(families, settings, strict=True)]
        weighted = not any(map(_refuses_weights, main))
        proved, differences = _compared(main, weighted)
        held = [
            value for own in settings for value in own.values() if not isinstance(value, SymbolicParameter)
        ]
        # A parameter that is held at a number is no symbol, so a proof would not cover its other values.
        if not proved or not all(_is_switch(value) for value in held):
            return False, differences
        return _other_cases(families, main, weighted)
    except (Underivable, InputError):
        return False, []


def assumptions(a: Family | Formulation, b: Family | Formulation, tried: Mapping[str, Any]) -> list[str]:
    """The signs that a proof takes for granted: those of the parameters that state no range."""
    found = []
    for given, settings in zip((a, b), _settings(a, b, _values(a, b, tried)), strict=True):
        switches = cases.switches(cases.family_of(given), settings, frozenset())
        for name, setting in settings.items():
            found += [
                f"{name} {each.sign} 0"
                for each in switches.get(name, [setting])
                if isinstance(each, SymbolicParameter) and each.sign
            ]
    return list(dict.fromkeys(found))


def _values(a: Any, b: Any, setting: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The parameters of each. An array that is tried, or that one side was given, stands for the other's."""
    values = [cases.values_of(given) for given in (a, b)]
    tried = {name: value for name, value in setting.items() if is_array(value)}
    for given, own, other in zip((a, b), values, (b, a), strict=True):
        theirs = other.parameters if isinstance(given, Family) and isinstance(other, Formulation) else {}
        own |= {name: value for name, value in {**theirs, **tried}.items() if name in own and is_array(value)}
    return values


def _is_switch(value: Any) -> bool:
    return value is None or value == math.inf or isinstance(value, bool)


def _equal(one: Any, other: Any) -> bool:
    one, other = (dense(value) if hasattr(value, "tocsr") else value for value in (one, other))
    return np.array_equal(one, other)


def _settings(
    a: Family | Formulation, b: Family | Formulation, values: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """A parameter of both is one symbol, over the values that both allow, unless they were given apart."""
    settings = [
        cases.main_settings(given)
        | {name: SymbolicParameter.of(name, value) for name, value in own.items() if is_array(value)}
        for given, own in zip((a, b), values, strict=True)
    ]
    for name in settings[0].keys() & settings[1].keys():
        given = [own[name] for side, own in zip((a, b), values, strict=True) if isinstance(side, Formulation)]
        defaults = [own[name] for own in values]
        if len(given) == 2 and not _equal(*given):
            settings[0][name], settings[1][name] = given
        elif given and not (is_number(given[0]) or is_array(given[0])):
            settings[0][name] = settings[1][name] = given[0]
        elif any(isinstance(own[name], SymbolicParameter) for own in settings):
            near = next((value for value in [*given, *defaults] if is_number(value) or is_array(value)), 1.0)
            ranges = [cases.family_of(side).ranges.get(name) for side in (a, b)]
            settings[0][name] = settings[1][name] = SymbolicParameter.of(name, near, *ranges)
    # Numbers that one family alone has are one parameter under two names, as they are in the sweep.
    first, second = (
        [
            name
            for name, setting in own.items()
            if name not in other and isinstance(setting, SymbolicParameter) and is_number(value[name])
        ]
        for own, other, value in zip(settings, settings[::-1], values, strict=True)
    )
    if isinstance(a, Family) and isinstance(b, Family) and len(first) == len(second) == 1:
        ranges = [a.ranges.get(first[0]), b.ranges.get(second[0])]
        settings[0][first[0]] = settings[1][second[0]] = SymbolicParameter.of(
            second[0], values[0][first[0]], *ranges
        )
    return settings


def _refuses_weights(found: Trace) -> bool:
    """A declaration that never reads them takes weighted rows only if repeating a row changes nothing."""
    statement = found.statement
    if statement.is_dual:
        capped = any(
            al.ROWS in c.over and c.expr not in [-u for u in statement.variables]
            for c in statement.constraints
        )
        counts = capped or any(al.ROWS in al.axes(atom) for atom in al.atoms_in(statement.objective))
    else:
        counts = any(e.has(al.RowSum) for e in statement.expressions)
    return not found.reads_weights and (counts or al.SIZES[al.ROWS] in statement.names)


def _compared(traces: list[Trace], weighted: bool) -> tuple[bool, list[str]]:
    if not weighted:
        traces = [found.unweighted() for found in traces]
    proved, differences = compared(*traces)
    return proved and not any(found.doubts or found.conditions for found in traces), differences


def _other_cases(families: list[Family], main: list[Trace], weighted: bool) -> tuple[bool, list[str]]:
    """Both sides of every branch that was followed: no intercept, an infinite cap, a None, a bool."""
    tested = main[0].tested_finite | main[1].tested_finite
    own = [
        cases.switches(family, found.settings, tested) for family, found in zip(families, main, strict=True)
    ]
    shared = main[0].settings.keys() & main[1].settings.keys()
    choices = {
        name: [
            setting
            for setting in own[0][name]
            if isinstance(setting, SymbolicParameter) or setting in own[1][name]
        ]
        for name in own[0].keys() & own[1].keys()
    }
    if any(main[0].settings[name] != main[1].settings[name] for name in shared):
        return False, []
    # A switch that one side lacks must not matter, unless it is an option that is not in use.
    for side, found in zip(own, main, strict=True):
        choices |= {
            name: side[name]
            for name in side.keys() - shared
            if isinstance(found.settings[name], SymbolicParameter | bool)
        }
    # An option that takes no number may take an array, and that case has not been seen.
    unseen = {name for name, options in choices.items() if options[0] is None}
    for case in cases.every_case(choices):
        usual = [_traced(family, found, case, True) for family, found in zip(families, main, strict=True)]
        without = [_traced(family, found, case, False) for family, found in zip(families, main, strict=True)]
        # A declaration that writes out its own intercept refuses intercept=False.
        refused = any(map(_keeps_intercept, usual, without))
        to_prove = [usual] if main[0].intercept else []
        if not (refused and main[0].intercept):
            to_prove.append(without)
        for traces in to_prove:
            known = [found for found in traces if found is not None]
            if any(found.tested_finite - tested for found in known) or len(known) == 1:
                return False, []
            unseen -= {name for name in case if known and case[name] is not None}
            proved, differences = _compared(known, weighted) if known else (True, [])
            if not proved:
                usual_settings = {**main[0].settings, **main[1].settings}
                where = [
                    f"a number for {name}" if isinstance(value, SymbolicParameter) else f"{name}={value}"
                    for name, value in case.items()
                    if not (
                        isinstance(value, SymbolicParameter)
                        and isinstance(usual_settings[name], SymbolicParameter)
                    )
                ]
                if traces is without:
                    where.append("intercept=False")
                return False, [f"with {' and '.join(where)}, {sentence}" for sentence in differences]
    return not unseen, []


def _traced(family: Family, main: Trace, case: dict[str, Any], intercept: bool) -> Trace | None:
    """None where the declaration refuses these parameters."""
    settings = {name: case.get(name, setting) for name, setting in main.settings.items()}
    if (settings, intercept) == (main.settings, main.intercept):
        return main
    try:
        return trace(family, settings, intercept, main.side)
    except InputError:
        return None


def _keeps_intercept(usual: Trace | None, without: Trace | None) -> bool:
    """Whether the declaration has an intercept even with intercept=False."""
    if usual is None or without is None or usual.statement != without.statement:
        return False
    statement = usual.statement
    if statement.is_dual:
        return any(constraint.equality and not constraint.over for constraint in statement.constraints)
    return any(not unknown.over for unknown in statement.variables)
