"""The parameter settings of a sweep, and the two formulations at each."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from marginqp.core.errors import InputError
from marginqp.core.user_code import blamed_on
from marginqp.declare.formulation import Family, Formulation, as_formulation
from marginqp.declare.parameters import Range

_COMMON = ("kernel", "intercept")


def settings(a: Any, b: Any, grid: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Every combination of the grid's values, and of three for each shared parameter that it leaves out."""
    names = [parameter_names(side) for side in (a, b)]
    values = {}
    for name, given in grid.items():
        if name not in (*names[0], *names[1], *_COMMON):
            known = ", ".join(dict.fromkeys([*names[0], *names[1], *_COMMON]))
            raise InputError(f"Neither formulation has the parameter {name!r}. They take {known}.")
        several = isinstance(given, Iterable) and not isinstance(given, str)
        several &= getattr(given, "ndim", 1) == 1  # a matrix is one value
        values[name] = [v.item() if isinstance(v, np.generic) else v for v in (given if several else [given])]
        if not values[name]:
            raise InputError(f"{name} has no values to try. Give at least one.")
    bound = [side for side in (a, b) if isinstance(side, Formulation)]
    if len(bound) == 1:  # the other one follows it
        fixed = {**bound[0].parameters, "kernel": bound[0].kernel, "intercept": bound[0].intercept}
        values = {name: [value] for name, value in fixed.items() if value is not None} | values
    for family in (side for side in (a, b) if isinstance(side, Family) and not bound):
        for name, parameter in family.signature.parameters.items():
            if name not in values and name in names[0] and name in names[1]:
                values[name] = _samples(name, parameter.default, family.ranges.get(name))
    values = {name: options for name, options in values.items() if options}
    return [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]


def _samples(name: str, default: Any, allowed: Range | None) -> list[Any]:
    """At C = 1 alone, C, 1 / C and C^2 all look alike. With no stated range, only the default is safe."""
    if name == "C":
        return [0.05, 1.0, 20.0]
    if allowed is None or default is None or default is inspect.Parameter.empty:
        return [] if default is inspect.Parameter.empty else [default]
    if math.isfinite(width := allowed.high - allowed.low):
        return [round(allowed.low + share * width, 12) for share in (0.2, 0.4, 0.7)]
    near = [default * 0.4, default * 1.8] if 0 < abs(default) < math.inf else [0.3, 0.7]
    return [default, *(round(value, 12) for value in near if allowed.low < value < allowed.high)]


def parameter_names(side: Any) -> list[str]:
    if isinstance(side, Formulation):
        return list(side.parameters)
    if isinstance(side, Family):
        return list(side.signature.parameters)
    if not callable(side) or list(inspect.signature(side).parameters)[:1] == ["m"]:
        as_formulation(side)  # raises, with the remedy
    return list(inspect.signature(side).parameters)


def at(side: Any, setting: Mapping[str, Any]) -> Formulation:
    """The formulation at this setting, of which it takes the parameters that it has."""
    own = {name: setting[name] for name in parameter_names(side) if name in setting}
    common = {name: setting[name] for name in _COMMON if name in setting and name not in own}
    if isinstance(side, Formulation):
        return side.replace(**own, **common)
    if isinstance(side, Family):
        return side(**own, **common)
    with blamed_on(side, "The function that makes a formulation"):
        return as_formulation(with_parameters(side, setting)()).replace(**common)


def with_parameters(function: Callable[..., Any], setting: Mapping[str, Any], *first: Any) -> partial[Any]:
    """A user's function of some of the parameters, ready to call."""
    signature = inspect.signature(function)
    takes_all = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    given = {name: value for name, value in setting.items() if takes_all or name in signature.parameters}
    try:
        signature.bind(*first, **given)
    except TypeError as error:
        name = getattr(function, "__name__", "The function")
        raise InputError(f"{name}{signature}: {error}. Give that parameter values to try.") from None
    return partial(function, *first, **given)
