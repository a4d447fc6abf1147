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
#: At C = 1 alone, C, 1 / C and C^2 all look alike.
_VALUES_OF_C = (1.0, 0.05, 20.0)
#: Where the values lie in a finite range: away from its ends, and not symmetric about its middle.
_SHARES_OF_RANGE = (0.2, 0.4, 0.7)


@dataclass(frozen=True)
class ParameterGrid:
    """The values to try. A setting is one value for each parameter."""

    #: By the user.
    given: Mapping[str, list[Any]]
    #: By us, for the parameters that the user left out.
    chosen: Mapping[str, list[Any]]
    #: One parameter under two names: the key takes the values of the other.
    aliases: Mapping[str, str]
    #: The chosen values that no stated range vouches for, which a declaration is free to refuse.
    guesses: Mapping[str, list[Any]]

    def settings(self) -> list[dict[str, Any]]:
        chosen = list(product(*self.chosen.values()))
        if len(chosen) > _MOST_CHOSEN:
            others = np.random.default_rng(0).choice(len(chosen) - 1, _MOST_CHOSEN - 1, replace=False)
            chosen = [chosen[0], *(chosen[k + 1] for k in sorted(others))]
        rows = (given + others for given in product(*self.given.values()) for others in chosen)
        settings = [dict(zip([*self.given, *self.chosen], row, strict=True)) for row in rows]
        return [each | {name: each[source] for name, source in self.aliases.items()} for each in settings]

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
    filled_in = [side for side in (a, b) if isinstance(side, Formulation)]
    if len(filled_in) == 2:
        return ParameterGrid(given, {}, {}, {})
    if filled_in:  # the other one follows it
        fixed = {
            **filled_in[0].parameters,
            "kernel": filled_in[0].kernel,
            "intercept": filled_in[0].intercept,
        }
        given = {name: [value] for name, value in fixed.items() if value is not None} | given
    aliases = _aliases(sides, given)
    chosen, guesses = {}, {}
    for name in dict.fromkeys([*sides[0], *sides[1]]):
        if name in (*given, *aliases, *_COMMON) or (filled_in and name in filled_in[0].parameters):
            continue
        other_names = [other for other, source in aliases.items() if source == name]
        declared = [side[each] for each in (name, *other_names) for side in sides if each in side]
        if values := _values_to_try(name, declared):
            chosen[name] = values
            if other_names or not any(each.allowed for each in declared):
                guesses[name] = [v for v in values[1:] if all(v != each.default for each in declared)]
    return ParameterGrid(given, chosen, aliases, guesses)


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
    name: str, given: Any, declared: Sequence[_Parameter], rows: Collection[int], widths: Collection[int]
) -> list[Any]:
    """The values to try. A matrix is one value, and so is a vector with an entry for each row or feature."""
    if not isinstance(given, Iterable) or isinstance(given, str) or getattr(given, "ndim", 1) != 1:
        return [given]
    values = [value.item() if isinstance(value, np.generic) else value for value in given]
    if not values:
        raise InputError(f"{name} has no values to try. Give at least one.")
    has_range = any(each.allowed for each in declared)
    if not declared or has_range or not all(isinstance(value, Real) for value in values):
        return values
    is_array, scalar = hasattr(given, "ndim"), any(each.numeric for each in declared)
    vector = any(isinstance(each.default, np.ndarray | list | tuple) for each in declared)
    vector |= len(values) in rows and (is_array or not scalar)
    vector |= len(values) in widths and is_array and not scalar
    return [np.array(values)] if vector else values


def _aliases(sides: Sequence[Mapping[str, _Parameter]], given: Collection[str]) -> dict[str, str]:
    """Numeric parameters that one side alone has are paired: by name without case, and then by default."""

    def only_in(side: Mapping[str, _Parameter], other: Mapping[str, _Parameter]) -> list[str]:
        in_use = [name for name, each in side.items() if each.default is not None or name in given]
        return [name for name in in_use if name not in other and side[name].numeric]

    first, second = only_in(sides[0], sides[1]), only_in(sides[1], sides[0])
    pairs = [(one, other) for one in first for other in second if one.casefold() == other.casefold()]
    paired = {name for pair in pairs for name in pair}
    first, second = ([name for name in names if name not in paired] for names in (first, second))
    if len(first) != len(second):  # one that the user has set may be what the other side has no match for
        longer = max(first, second, key=len)
        longer[:] = [name for name in longer if name not in given]
    if len(first) == len(second) == 1:
        pairs.append((first[0], second[0]))
    elif len(first) == len(second) and not set(given) >= {*first, *second}:
        pairs += _paired_by_default(sides, first, second)
    aliases = [(one, other) if other in given else (other, one) for one, other in pairs]
    return {name: source for name, source in aliases if name not in given}


def _paired_by_default(
    sides: Sequence[Mapping[str, _Parameter]], first: list[str], second: list[str]
) -> list[tuple[str, str]]:
    """Their order is no guide: a dual with two costs swapped would pass if it also listed them swapped."""
    pairs = [(a, b) for a in first for b in second if sides[0][a].default == sides[1][b].default]
    if sorted(a for a, _ in pairs) != sorted(first) or sorted(b for _, b in pairs) != sorted(second):
        raise InputError(
            f"One formulation has {' and '.join(first)}, and the other {' and '.join(second)}. Which is "
            "which? Use the same names, or give a function that makes one from the other's parameters."
        )
    return pairs


def _values_to_try(name: str, declared: Sequence[_Parameter]) -> list[Any]:
    """Up to three, of which the first is sure to be valid. `declared` is the parameter on each side."""
    defaults = [each.default for each in declared if _is_number(each.default)]
    allowed = next((each.allowed for each in declared if each.allowed), None)
    if not any(each.numeric for each in declared):
        return []
    if len(declared) == 1 and declared[0].default in (None, math.inf):
        return []  # it is switched off, and the other side has no such switch
    if name == "C":
        return list(_VALUES_OF_C)
    if not defaults and all(each.default is not _REQUIRED for each in declared):
        return []
    if allowed is not None and math.isfinite(width := allowed.high - allowed.low):
        return [round(allowed.low + share * width, 12) for share in _SHARES_OF_RANGE]
    default: Any = defaults[0] if defaults else max(1.0, 2 * allowed.low if allowed else 0.0)
    if allowed is None and all(isinstance(value, Integral) for value in defaults or [default]):
        if default > 0:  # it may be a count
            return [default, default + 1, 2 * default + 1]
        return [default, default + 0.3, default + 1]
    near = [default * 0.4, default * 1.8] if 0 < abs(default) < math.inf else [0.3, 0.7]
    if allowed is None and 0 < default < 1:  # it may be a share
        near[1] = min(near[1], (1 + default) / 2)
    return [default, *(round(v, 12) for v in near if allowed is None or allowed.low < v < allowed.high)]


def formulation_at(side: Any, setting: Mapping[str, Any]) -> Formulation:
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
