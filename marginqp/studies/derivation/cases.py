"""Which parameters are symbols, and the values at which a declaration takes another branch."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.declare.formulation import Family, Formulation
from marginqp.studies.derivation.algebra import Underivable
from marginqp.studies.derivation.layouts import laid_out
from marginqp.studies.derivation.tracing import SymbolicParameter, Trace, is_array, is_number, trace

#: Each switch doubles the work.
MOST_CASES = 32


def family_of(given: Family | Formulation) -> Family:
    return given if isinstance(given, Family) else given.family


def values_of(given: Family | Formulation) -> dict[str, Any]:
    """The parameters of a formulation, or a family's defaults, with 1 where it has none."""
    if isinstance(given, Formulation):
        return dict(given.parameters)
    return {
        name: 1.0 if p.default is p.empty else p.default for name, p in given.signature.parameters.items()
    }


def main_settings(given: Family | Formulation) -> dict[str, Any]:
    """Every number is a symbol. So is a C that a family leaves as None, or a cap that it leaves infinite."""
    family, settings = family_of(given), values_of(given)
    for name, value in settings.items():
        default = isinstance(given, Family) and (value is math.inf or (value is None and name == "C"))
        if default or is_array(value) or is_number(value):
            settings[name] = SymbolicParameter.of(name, value, family.ranges.get(name))
    return settings


def traced_as_far_as_possible(
    given: Family | Formulation, intercept: bool, examples: Sequence[Dataset]
) -> Trace:
    """A parameter that cannot be a symbol, such as an exponent, is held at its value."""
    family, values = family_of(given), values_of(given)
    (settings,), side = laid_out([family], [main_settings(given)], [values], intercept, examples)
    try:
        return trace(family, settings, intercept, side)
    except (Underivable, InputError) as error:
        names = [
            name
            for name in settings
            if isinstance(settings[name], SymbolicParameter) and is_number(values[name])
        ]
        each_alone = [[name] for name in names]
        for held in [*each_alone, names] if len(names) > 1 else each_alone:
            try:
                return trace(family, settings | {name: values[name] for name in held}, intercept, side)
            except (Underivable, InputError):
                continue
        raise error from None


def switches(
    family: Family, settings: Mapping[str, Any], tested_finite: frozenset[str]
) -> dict[str, list[Any]]:
    """For each parameter that may be None, infinite or a bool: its settings, with the given one first."""
    found: dict[str, list[Any]] = {}
    for name, setting in settings.items():
        allowed, default = family.ranges.get(name), family.signature.parameters[name].default
        infinite = allowed is None or (allowed.high, allowed.ends[1]) == (math.inf, "]")
        others: list[Any] = [None] if default is None else []
        if setting is math.inf or (name in tested_finite and infinite):
            others.append(math.inf)
        if isinstance(setting, bool):
            found[name] = [setting, not setting]
        elif others and (setting is None or setting is math.inf or isinstance(setting, SymbolicParameter)):
            symbol = (
                setting
                if isinstance(setting, SymbolicParameter)
                else SymbolicParameter.of(name, 1.0, allowed)
            )
            found[name] = [setting, *(other for other in [symbol, *others] if other is not setting)]
    return found


def every_case(choices: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    if math.prod(map(len, choices.values())) > MOST_CASES:
        raise Underivable(f"the switches {', '.join(choices)} make more than {MOST_CASES} problems")
    for case in itertools.product(*choices.values()):
        yield dict(zip(choices, case, strict=True))
