"""The derived problem for each branch of a declaration, and one declaration that holds them all."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from marginqp.core.errors import InputError
from marginqp.declare.formulation import Family
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation import cases
from marginqp.studies.derivation.algebra import Underivable
from marginqp.studies.derivation.check import Checked, check
from marginqp.studies.derivation.lagrange import Duality, dualized
from marginqp.studies.derivation.recovery import python_of, with_classifier
from marginqp.studies.derivation.source import Python, compiled, declaration, literal
from marginqp.studies.derivation.tracing import SymbolicParameter, Trace, trace


@dataclass(frozen=True)
class Branch:
    """One branch of a declaration, derived and checked."""

    traced: Trace
    duality: Duality
    name: str
    body: list[str]
    checked: Checked

    @classmethod
    def of(cls, family: Family, traced: Trace, weights: bool) -> "Branch":
        if not weights and any(al.WEIGHTS in name.source.inputs for name in traced.arrays if name.source):
            raise Underivable("it passes m.weights to a function, so the weights cannot be left out")
        traced = traced if weights else traced.unweighted()
        duality = dualized(traced)
        stem = family.name if family.name.isidentifier() else "derived"
        name = stem + ("_primal" if duality.given.is_dual else "_dual")
        body = python_of(duality, traced).body(duality.given.b)
        derived = compiled(declaration(name, family, [("", body)]), name, traced.functions)
        return cls(traced, duality, name, body, check(family, derived, traced, duality))

    def code(self, family: Family) -> list[str]:
        return with_classifier(family, self.traced, self.duality, self.body)


def whole_source(family: Family, main: Branch, weights: bool) -> str:
    choices = cases.switches(family, main.traced.settings, main.traced.tested_finite)
    listed = []
    for case in cases.every_case(choices):
        tests = [_test(family, main.traced, name, setting) for name, setting in case.items()]
        settings = {**main.traced.settings, **case}
        (one, usual), (other, without) = (_body(family, main, settings, b, weights) for b in (True, False))
        # m.margins and m.balanced already heed the intercept, so one body often does for both.
        if one != other and _without_balance(usual) != _without_balance(without):
            listed.append((" and ".join([*tests, "not m.intercept"]), without))
        listed.append((" and ".join(tests), usual))
    # The first case is the one that was shown. It comes last, with no test, and takes those that equal it.
    default = next(body for test, body in listed if "m.intercept" not in test)
    others = [(test, body) for test, body in listed if body != default]
    return declaration(
        main.name, family, [*_guards(main, choices), *others, ("", default)], main.traced.functions
    )


def _test(family: Family, main: Trace, name: str, setting: Any) -> str:
    if isinstance(setting, bool):
        return name if setting else f"not {name}"
    if not isinstance(setting, SymbolicParameter):
        return f"{name} is None" if setting is None else f"{name} == math.inf"
    optional = family.signature.parameters[name].default is None
    finite = name in main.tested_finite or main.settings[name] == math.inf
    return " and ".join([f"{name} is not None"] * optional + [f"{name} < math.inf"] * finite)


def _body(
    family: Family, main: Branch, settings: dict[str, Any], intercept: bool, weights: bool
) -> tuple[Any, list[str]]:
    """The statement that is declared at these settings, and the code of what is derived from it."""
    traced = None
    try:
        traced = trace(family, settings, intercept, main.traced.side)
        if (settings, intercept) == (main.traced.settings, main.traced.intercept):
            return traced.statement, main.code(family)
        if (
            traced.conditions != main.traced.conditions
            or traced.tested_finite - main.traced.tested_finite
            or traced.functions.keys() - main.traced.functions.keys()
        ):
            raise Underivable("it takes a branch of its own here")
        return traced.statement, Branch.of(family, traced, weights).code(family)
    except (InputError, Underivable) as error:
        message = str(error) if isinstance(error, InputError) else f"This case could not be derived: {error}."
        return traced and traced.statement, _raising(message)


def _guards(main: Branch, switches: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    """The derived problem refuses the parameters that it was not derived for."""
    traced, python = main.traced, Python(main.duality.dual, ())
    tests = [f"{python.of(c.lhs)} {c.rel_op} {python.of(c.rhs)}" for c in traced.conditions]
    tests += [f"np.all({python.of(e)} > 0)" for e in main.duality.assumed]
    held = {
        k: s for k, s in traced.settings.items() if k not in switches and not isinstance(s, SymbolicParameter)
    }
    tests += [f"{name} == {literal(value)}" for name, value in held.items()]
    for test in tests:
        yield f"not {test}", _raising(f"This was derived for {test}.")


def _raising(message: str) -> list[str]:
    return [f"raise mq.InputError({message!r})"]


def _without_balance(body: list[str]) -> str:
    """The code as it is when m.balanced gives nothing, however it is laid out."""
    parts = {line.partition(" = ")[0]: line.partition(" = ")[2] for line in body[:-1]}
    text = body[-1]
    for name in ("objective", "constraints"):
        text = text.replace(name, parts.pop(name, name))
    return re.sub(r"(, )?\*?m\.balanced\([^()]*\)", "", text).replace(", []", "") + str(parts)
