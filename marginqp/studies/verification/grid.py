"""The parameter settings of a sweep, and the two formulations at each."""

import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np

from marginqp.core.errors import InputError
from marginqp.core.user_code import blamed_on
from marginqp.declare.formulation import Family, Formulation, as_formulation
from marginqp.declare.parameters import Range

_COMMON = ("kernel", "intercept")
_REQUIRED = inspect.Parameter.empty
#: Of the combinations of the values that we choose, a seeded sample of this many is tried.
_MOST_CHOSEN = 27


@dataclass(frozen=True)
class ParameterGrid:
    """The values to try. Two names in `ties` are one parameter: the key takes the values of the other."""

    given: Mapping[str, list[Any]]
    chosen: Mapping[str, list[Any]]
    ties: Mapping[str, str]
    #: The chosen values that no stated range vouches for, which a declaration is free to refuse.
    guesses: Mapping[str, list[Any]]

    def settings(self) -> list[dict[str, Any]]:
        chosen = list(product(*self.chosen.values()))
        if len(chosen) > _MOST_CHOSEN:
            others = np.random.default_rng(0).choice(len(chosen) - 1, _MOST_CHOSEN - 1, replace=False)
            chosen = [chosen[0], *(chosen[k + 1] for k in sorted(others))]
        rows = (given + others for given in product(*self.given.values()) for others in chosen)
        settings = [dict(zip([*self.given, *self.chosen], row, strict=True)) for row in rows]
        return [each | {name: each[source] for name, source in self.ties.items()} for each in settings]

    def is_guess(self, setting: Mapping[str, Any]) -> bool:
        return any(setting[name] in values for name, values in self.guesses.items())


@dataclass(frozen=True)
class _Parameter:
    default: Any
    allowed: Range | None
    #: Whether it holds a number. One whose default is None does so only if it says so.
    numeric: bool


def grid_of(
    a: Any, b: Any, grid: Mapping[str, Any], rows: Collection[int], widths: Collection[int]
) -> ParameterGrid:
    """The user's values, and three for each numeric parameter that they leave out.

    `rows` and `widths` are the sizes of the user's data, by which a vector is told from a list of values.
    """
    sides = _parameters(a), _parameters(b)
    given = {}
    for name, values in grid.items():
        if name not in (known := dict.fromkeys([*sides[0], *sides[1], *_COMMON])):
            raise InputError(f"Neither formulation has the parameter {name!r}. They take {', '.join(known)}.")
        given[name] = _listed(name, values, [side[name] for side in sides if name in side], rows, widths)
    bound = [side for side in (a, b) if isinstance(side, Formulation)]
    if len(bound) == 2:
        return ParameterGrid(given, {}, {}, {})
    if bound:  # the other one follows it
        fixed = {**bound[0].parameters, "kernel": bound[0].kernel, "intercept": bound[0].intercept}
        given = {name: [value] for name, value in fixed.items() if value is not None} | given
    ties = _ties(sides, given)
    chosen, guesses = {}, {}
    for name in dict.fromkeys([*sides[0], *sides[1]]):
        if name in given or name in ties or name in _COMMON or (bound and name in bound[0].parameters):
            continue
        twins = [twin for twin, source in ties.items() if source == name]
        holders = [side[each] for each in (name, *twins) for side in sides if each in side]
        if values := _samples(name, holders):
            chosen[name] = values
            if twins or not any(holder.allowed for holder in holders):
                guesses[name] = [v for v in values[1:] if all(v != holder.default for holder in holders)]
    return ParameterGrid(given, chosen, ties, guesses)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _parameters(side: Any) -> dict[str, _Parameter]:
    family = side.family if isinstance(side, Formulation) else side
    if isinstance(family, Family):
        signature, ranges = family.signature, family.ranges
    else:
        if not callable(side) or list(inspect.signature(side).parameters)[:1] == ["m"]:
            as_formulation(side)  # raises, with the remedy
        signature, ranges = inspect.signature(side), {"C": Range(0, math.inf, "(]")}
    found = {}
    for name, parameter in signature.parameters.items():
        default = side.parameters[name] if isinstance(side, Formulation) else parameter.default
        hint = parameter.annotation
        numeric = (
            _is_number(default)
            or name in ranges
            or any(h in (float, "float") for h in (hint, *get_args(hint)))
        )
        found[name] = _Parameter(default, ranges.get(name), numeric)
    return found


def parameter_names(side: Any) -> list[str]:
    return list(_parameters(side))


def _listed(
    name: str, given: Any, holders: Sequence[_Parameter], rows: Collection[int], widths: Collection[int]
) -> list[Any]:
    """The values to try. A matrix is one value, and so is a vector with an entry for each row or feature."""
    if not isinstance(given, Iterable) or isinstance(given, str) or getattr(given, "ndim", 1) != 1:
        return [given]
    values = [value.item() if isinstance(value, np.generic) else value for value in given]
    if not values:
        raise InputError(f"{name} has no values to try. Give at least one.")
    if (
        not holders
        or any(holder.allowed for holder in holders)
        or not all(isinstance(v, Real) for v in values)
    ):
        return values
    is_array, scalar = hasattr(given, "ndim"), any(holder.numeric for holder in holders)
    vector = any(isinstance(holder.default, np.ndarray | list | tuple) for holder in holders)
    vector |= len(values) in rows and (is_array or not scalar)
    vector |= len(values) in widths and is_array and not scalar
    return [np.array(values)] if vector else values


def _ties(sides: Sequence[Mapping[str, _Parameter]], given: Collection[str]) -> dict[str, str]:
    """Numeric parameters that one side alone has are paired: by name without case, and then in order."""
    first, second = (
        [n for n, p in side.items() if n not in other and p.numeric and (p.default is not None or n in given)]
        for side, other in (sides, sides[::-1])
    )
    pairs = [(one, other) for one in first for other in second if one.casefold() == other.casefold()]
    first, second = ([n for n in names if not any(n in pair for pair in pairs)] for names in (first, second))
    if len(first) != len(second):  # one that the user has set may be what the other side has no match for
        longer = max(first, second, key=len)
        longer[:] = [name for name in longer if name not in given]
    if len(first) == len(second):
        pairs += zip(first, second, strict=True)
    ties = [(one, other) if other in given else (other, one) for one, other in pairs]
    return {name: source for name, source in ties if name not in given}


def _samples(name: str, holders: Sequence[_Parameter]) -> list[Any]:
    """At C = 1 alone, C, 1 / C and C^2 all look alike. The first value is one that is sure to be valid."""
    defaults = [holder.default for holder in holders if _is_number(holder.default)]
    allowed = next((holder.allowed for holder in holders if holder.allowed), None)
    if not any(holder.numeric for holder in holders):
        return []
    if len(holders) == 1 and holders[0].default in (None, math.inf):
        return []  # it is switched off, and the other side has no such switch
    if name == "C":
        return [1.0, 0.05, 20.0]
    if not defaults and all(holder.default is not _REQUIRED for holder in holders):
        return []
    if allowed is not None and math.isfinite(width := allowed.high - allowed.low):
        return [round(allowed.low + share * width, 12) for share in (0.2, 0.4, 0.7)]
    default: Any = defaults[0] if defaults else max(1.0, 2 * allowed.low if allowed else 0.0)
    if allowed is None and all(isinstance(value, Integral) for value in defaults or [default]):
        return (
            [default, default + 1, 2 * default + 1] if default > 0 else [default, default + 0.3, default + 1]
        )
    near = [default * 0.4, default * 1.8] if 0 < abs(default) < math.inf else [0.3, 0.7]
    if allowed is None and 0 < default < 1:  # it may be a share
        near[1] = min(near[1], (1 + default) / 2)
    return [default, *(round(v, 12) for v in near if allowed is None or allowed.low < v < allowed.high)]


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
