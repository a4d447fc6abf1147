"""The six steps of a derivation, in words and formulas."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import sympy
from sympy import Mul, S

from marginqp.data.kinds import Kind
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import ROWS, Expr, Name, X, Y
from marginqp.studies.derivation.arrangement import (
    POINT,
    Chain,
    KernelValue,
    Score,
    arranged,
    chain,
    chains,
    ordered_terms,
    unsigned,
    with_scores,
)
from marginqp.studies.derivation.conjugates import TableLoss
from marginqp.studies.derivation.intercept import intercept
from marginqp.studies.derivation.lagrange import Duality, Stationarity
from marginqp.studies.derivation.page import Block, Line, OrderedSum, Step, say
from marginqp.studies.derivation.simplify import with_domains
from marginqp.studies.derivation.statement import Constraint, Statement, domains
from marginqp.studies.derivation.tracing import SymbolicParameter, Trace
from marginqp.studies.derivation.values import number

_L, _K, _P = Name("L", "data"), Name("K", "data"), Name("p", "data")
#: Where a point is, by how its margin compares with a level that is the same for all.
_PLACES = {">=": "on or beyond the margin", "=": "on the margin", "<=": "on or inside the margin"}
_DECISIONS = {
    Kind.REGRESSION: "At a point {}, the fit is",
    Kind.MULTICLASS: "A point {} gets the class with the largest",
}


def steps(traced: Trace, duality: Duality) -> list[Step]:
    given, derived = ("dual", "primal") if duality.given.is_dual else ("primal", "dual")
    return [
        Step(f"The {given}", list(_given(traced, duality))),
        Step("The Lagrangian", list(_lagrangian(duality))),
        Step("Stationarity", list(_stationarity(duality))),
        Step(f"The {derived}", list(_derived(traced, duality))),
        Step("The KKT conditions", list(_kkt(duality))),
        Step("The classifier", list(_classifier(traced, duality))),
    ]


def _terms(e: Expr, b: Name | None) -> list[Expr]:
    whole = sympy.Add(*map(unsigned, sympy.Add.make_args(with_scores(e, b))), evaluate=False)
    return [-term if minus else term for minus, term in ordered_terms(whole)]


def _as_vectors(names: list[Name]) -> list[tuple[Name]]:
    return [(name,) for name in names]


def problem(statement: Statement) -> list[Line]:
    verb = "minimise" if statement.sense > 0 else "maximise"
    lines = [Line(say(verb), OrderedSum(_terms(statement.objective, statement.b)))]
    for place, formula in enumerate(chains(statement.constraints, statement.b)):
        lines.append(Line(None if place else say("subject to"), formula))
    return lines


def _defined(statement: Statement) -> Iterator[Block]:
    if any(e.has(al.Entropy) for e in statement.expressions):
        formula = chain(al.Entropy(_P), "=", -al.XLogX(_P) - al.XLogX(1 - _P))
        yield say("Here {} is the entropy.", formula)
    for kind in sorted({atom.func for e in statement.expressions for atom in e.atoms(TableLoss)}, key=str):
        yield say("Here {}.", chain(kind(_P), "=", kind(_P).definition))
    if any(e.has(al.Huber) for e in statement.expressions):
        width = Name("M", "data")
        yield say(
            "Here {} is {} up to {}, and {} beyond.",
            al.Huber(_P, width),
            _P**2,
            chain(al.Abs(_P), "=", width),
            2 * width * al.Abs(_P) - width**2,
        )


def _given(traced: Trace, duality: Duality) -> Iterator[Block]:
    given = duality.given
    listed = [say("the point {}", X)]
    if Y in given.names:
        listed.append(say("the label {} ({} or {})", Y, S.One, S(-1)))
    if traced.kind == Kind.MULTICLASS:
        listed.append(say("the class {}", al.LABEL))
    for words, name in (("the target {}", al.TARGETS), ("the weight {}", al.WEIGHTS)):
        if name in given.names:
            listed.append(say(words, name))
    subject = "The variables are" if len(given.variables) > 1 else "The variable is"
    yield say("Row {} has {}. " + subject + " {}.", Name("i", "data"), listed, _as_vectors(given.variables))
    if traced.kind == Kind.MULTICLASS:
        yield from _classes(given)
    for array in (name for name in traced.arrays if name in given.names):
        yield _introduced(array)
    yield problem(given)
    yield from _defined(given)
    conditions = [chain(c.lhs, c.rel_op.replace("==", "="), c.rhs) for c in traced.conditions]
    conditions += [chain(e, ">", 0) for e in duality.assumed]
    for name, setting in traced.settings.items():
        if isinstance(setting, int | float) and not isinstance(setting, bool):
            conditions.append(chain(Name(name, "parameter"), "=", number(setting)))
        elif isinstance(setting, SymbolicParameter) and setting.sign:
            conditions.append(chain(setting.symbol, setting.sign, 0))
    if conditions:
        yield say("What follows holds for {}.", list(dict.fromkeys(conditions)))


def _classes(given: Statement) -> Iterator[Block]:
    yield say("The index {} runs over the {} classes.", al.NUMBER, al.SIZES[al.CLASS])
    yield say("A bracket such as {} is 1 where it holds, and otherwise 0.", al.NOT_OWN)
    if given.w is not None and given.b is not None:
        product = al.ColumnSum(given.w * X)
        yield say("The score of a class is {}.", chain(Score(product, given.b), "=", product + given.b))


def _introduced(array: Expr) -> Block:
    if array.role == "computed":
        function = Name(array.source.code.partition("(")[0], "data")
        return say("{} is an entry of what the function {} returns.", array, function)
    if array.role == "points":
        return say("{} is a further point, from {}.", array, (array.source.inputs[0],))
    return say("{} is side data.", array)


def _lagrangian(duality: Duality) -> Iterator[Block]:
    primal, b = duality.primal, duality.primal.b
    added = [unknown for unknown in primal.variables if unknown not in duality.given.variables]
    if added:
        yield say(
            "Bring in {}, so that no loss has a kink or more than one variable inside it:", _as_vectors(added)
        )
        powers = [atom for atom in al.atoms_in(primal.objective) if isinstance(atom, al.Power)]
        yield problem(replace(primal, constraints=(*primal.constraints, *domains(powers))))
    terms, lines = _terms(al.combined(primal.sense * primal.objective), b), []
    for multiplier, constraint in duality.multipliers.items():
        relation = arranged(constraint, b)
        e = with_scores(constraint.expr, b)
        sign = -1 if al.looks_negative(al.split(e)[al.leading(e)]) else 1
        product, over = Mul(multiplier, al.combined(sign * e)), multiplier.over
        for axis in over:
            product = al.SUMS[axis](product)
        terms.append(sign * product)
        named = say("multiplier {}", multiplier if constraint.equality else chain(multiplier, ">=", 0))
        lines.append(Line(None, relation, named, every_row=False))
    if lines:
        yield say("Give each constraint a multiplier:")
        yield lines
    yield say(
        "The Lagrangian is"
        if primal.sense > 0
        else "To maximise is to minimise the negative, whose Lagrangian is"
    )
    yield [Line(None, OrderedSum(terms, "L ="))]


def _conditions(step: Stationarity) -> list[Chain]:
    if step.solution is not None:
        return [chain(step.unknown, "=", step.solution)]
    return [arranged(constraint) for constraint in step.constraints]


def _stationarity(duality: Duality) -> Iterator[Block]:
    yield say("At the least value of {}, its derivative in each variable is 0:", _L)
    b = duality.dual.b
    yield [
        Line(
            say("in {}:", step.unknown),
            Chain(tuple(item if k % 2 else with_scores(item, b) for k, item in enumerate(formula.items))),
        )
        for step in duality.stationarity
        for formula in _conditions(step)
    ]
    for step in duality.stationarity:
        for norm in (atom for atom in step.curves if isinstance(atom, al.Norm)):
            effect = (
                "the dual norm of the rest is bounded"
                if step.solution is None
                else "it shortens the rest, down to 0"
            )
            yield say("The norm {} has a kink, so its derivative is a subgradient, and " + effect + ".", norm)


def _derived(traced: Trace, duality: Duality) -> Iterator[Block]:
    solved = [step.unknown for step in duality.stationarity if step.solution is not None]
    linear = [step.unknown for step in duality.stationarity if step.solution is None]
    words, parts = list[str](), list[Any]()
    if solved:
        words.append("Substitute {} in {}.")
        parts += [_as_vectors(solved), _L]
    if linear:
        words.append("The terms in {} vanish.")
        parts.append(_as_vectors(linear))
    b = duality.dual.b
    for change in duality.changes:
        equation = chain(change.unknown, "=", with_scores(change.value, b))
        if change.rule == "row sum":
            words.append("Use {}.")
            parts.append(equation)
        elif change.rule == "rescale":
            words.append("From here on, write {} for {}.")
            parts += [change.unknown, change.value]
        elif change.rule == "equality" and change.became:
            several = len(change.became) > 1
            words.append("Since {}, its bounds become {}." if several else "Since {} cannot be negative, {}.")
            parts += [equation, chains(change.became, b)]
        else:
            words.append("Put {}." if change.rule == "equality" else "The best choice is {}.")
            parts.append(equation)
    yield say(" ".join([*words, "That leaves"]), *parts)
    yield problem(duality.dual)
    yield from _defined(duality.dual)
    if traced.takes_kernel and not duality.given.is_dual:
        norms = sorted({n for e in duality.dual.expressions for n in e.atoms(al.Norm) if n.has(X)}, key=str)
        for norm in norms:
            yield say("The square of {} is {}.", norm, al.Square.of(norm))
        yield say("The points enter only through their inner products, so {} may be any kernel.", _K)


def _kkt(duality: Duality) -> Iterator[Block]:
    b, lines = duality.primal.b, []
    for multiplier, constraint in duality.multipliers.items():
        if not constraint.equality:
            slack = with_scores(al.combined(-constraint.expr), b)
            lines.append(Line(None, chain(Mul(multiplier, slack), "=", 0)))
    start = "A point is optimal when it meets the constraints of both problems, and stationarity"
    renamed = ", in the multipliers of step 2" * any(change.rule == "rescale" for change in duality.changes)
    yield say(start + (f", and complementary slackness{renamed}:" if lines else "."))
    if lines:
        yield lines
    for alpha, excess, floor, cap in _ranges(duality):
        yield say("So {} says where its point is:", alpha)
        yield list(_places(alpha, excess, floor, cap, _intercept(duality)))


def _intercept(duality: Duality) -> Name | None:
    return duality.dual.b if duality.given.is_dual else duality.primal.b


def _ranges(duality: Duality) -> Iterator[tuple[Name, Expr, Expr | None, Expr | None]]:
    """For each multiplier of the rows: the derivative of the Lagrangian in it, its floor and its cap."""
    if duality.given.is_dual:
        dual, lagrangian = with_domains(duality.given), _lagrangian_in_alpha(duality)
    else:
        dual, lagrangian = duality.dual, duality.by_rows
    for alpha in dual.combined_variables if lagrangian is not None else ():
        limits = [
            c.limit(alpha) for c in dual.constraints if ROWS in c.over and alpha in al.variables(c.expr)
        ]
        sides = {limit[1]: limit[2] for limit in limits if limit}
        equal = any(c.equality and ROWS in c.over for c in dual.constraints)
        excess = al.slope(lagrangian, alpha)
        if len(sides) == len(limits) and not equal and not excess.has(sympy.Derivative):
            yield alpha, excess, sides.get(-1), sides.get(1)


def _lagrangian_in_alpha(duality: Duality) -> Expr | None:
    """Of a given dual, to be maximised, with its bounds kept as bounds. None if it has slacks in its rows."""
    primal = duality.primal
    lagrangian = -primal.sense * primal.objective
    added = {u for u in primal.variables if u.over == ROWS and u not in duality.given.variables}
    for multiplier, constraint in duality.multipliers.items():
        if multiplier.over != ROWS:
            lagrangian -= al.total(multiplier.over, multiplier * constraint.expr)
        for argument in added & al.variables(constraint.expr):
            if not (constraint.equality and (limit := constraint.limit(argument))):
                return None
            lagrangian = al.rebuilt(lagrangian, {argument: limit[2]})
    for change in duality.changes:
        lagrangian = al.rebuilt(lagrangian, {change.unknown: change.value})
    return al.combined(lagrangian)


def _places(
    alpha: Name, excess: Expr, floor: Expr | None, cap: Expr | None, b: Name | None
) -> Iterator[Line]:
    # Where multipliers share a cap, one that is at 0 may be at its cap too, which says nothing of the point.
    shared = any(ROWS in u.over for end in (floor, cap) if end is not None for u in al.variables(end))
    cases = [(_between(floor, alpha, cap), Constraint(excess, True))]
    for end, side in ((floor, 1), (cap, -1)):
        if end is not None and not shared and not _infinite_at(excess, alpha, end):
            at_end = Constraint(al.rebuilt(side * excess, {alpha: end}))
            cases.insert(0 if side > 0 else len(cases), (chain(alpha, "=", end), at_end))
    level = arranged(Constraint(excess, True), b).items
    on_a_level = (
        list(al.split(level[0]).values()) == [Y]
        and not shared
        and not al.axes(level[2])
        and alpha not in al.variables(excess)
    )
    for where, constraint in cases:
        formula = arranged(constraint, b)
        label = say("{}:", where) if len(where.items) > 1 else None
        yield Line(label, formula, say(_PLACES[formula.items[1]]) if on_a_level else None, every_row=False)


def _between(floor: Expr | None, alpha: Name, cap: Expr | None) -> Chain:
    return chain(*([] if floor is None else [floor, "<"]), alpha, *([] if cap is None else ["<", cap]))


def _infinite_at(excess: Expr, alpha: Name, end: Expr) -> bool:
    """An entropy or a root is infinitely steep at an end of its domain, which is then never reached."""
    curves = [a for a in excess.atoms(al.Log, al.Power) if isinstance(a, al.Log) or a.args[1] < 0]
    return any(al.rebuilt(curve.args[0], {alpha: end}) == 0 for curve in curves)


def _classifier(traced: Trace, duality: Duality) -> Iterator[Block]:
    primal = duality.dual if duality.given.is_dual else duality.primal
    if (w := primal.w) is None:
        yield say("The problem holds no plane, so it gives no classifier.")
        return
    formula = _w(duality, w)
    if duality.given.is_dual:
        yield say("The primal's {} is the multiplier of the combination of the points.", _as_vectors([w]))
    if formula is not None:
        yield [Line(None, chain(w, "=", formula))]
    elif not duality.given.is_dual:
        yield say(
            "Stationarity does not fix {}. It is the multiplier of the dual's bound on {}, "
            "and meets the equations of the step above.",
            (w,),
            duality.formulas["pull", w] or al.total(ROWS, duality.formulas["row weights"] * X),
        )
    if (offset := intercept(primal)) is None:
        yield say("The problem determines no intercept, so it gives no classifier.")
        return
    for b in (u for u in primal.variables if u in al.variables(offset)):
        yield from _recovered_b(duality, primal, b)
    score = al.ColumnSum(w * POINT)
    if formula is not None:
        weights, rest = al.combination_in(formula)
        if rest == 0:
            scale = Mul(*(f for f in Mul.make_args(weights) if not al.axes(f)))
            score = scale * al.RowSum(Mul(weights / scale, KernelValue(X, POINT)))
    yield say(_DECISIONS.get(traced.kind, "A point {} gets the sign of"), POINT)
    lead = "f_c(x) =" if traced.kind == Kind.MULTICLASS else "f(x) ="
    yield [Line(None, OrderedSum([score, *(_terms(offset, None) if offset != 0 else [])], lead))]


def _w(duality: Duality, w: Name) -> Expr | None:
    if duality.given.is_dual:
        # The variable that stands for the combination has a multiple of w as its solution.
        for step in duality.stationarity:
            ratio = None if step.solution is None else al.tidy(step.solution / w)
            tied = duality.multipliers.get(w)
            if ratio is not None and not al.variables(ratio) and tied and (limit := tied.limit(step.unknown)):
                return al.combined(limit[2] / ratio)
        return None
    if w in duality.formulas:
        return duality.formulas[w]
    for constraint in duality.primal.constraints:
        radius = al.combined(al.Norm(w, 2) - constraint.expr)
        if not al.variables(radius):  # a ball, where the best w is on the edge
            pull = duality.formulas["pull", w]
            return radius * pull / al.Norm.of(pull, S(2))
    return None


def _recovered_b(duality: Duality, primal: Statement, b: Name) -> Iterator[Block]:
    if b in duality.formulas:
        yield [Line(None, chain(b, "=", duality.formulas[b]))]
        return
    if b.over:
        yield say(
            "{} is the multiplier of the dual's equality for its class, and meets step 5's equations.",
            b,
        )
        return
    for alpha, excess, floor, cap in _ranges(duality):
        factor = al.split(excess).get(b)
        if factor is None or 0 in (al.in_class(factor, label) for label in al.CLASSES):
            continue
        inside = _between(floor, alpha, cap)
        row = say("Any row with {} gives", inside) if len(inside.items) > 1 else say("Any row gives")
        others = [u for u in primal.variables if not u.over and u != b and u in al.variables(excess)]
        yield row
        yield [Line(None, chain(b, "=", al.combined(b - excess / factor)), every_row=False)]
        if others:
            each = "class" if Y in primal.names else "side"
            yield say(
                f"One such row of each {each} gives two equations, for {{}}.", _as_vectors([b, *others])
            )
        if cap is not None and not al.variables(cap) and not excess.has(al.Log):
            yield say(
                "If there is none, {} may be any value that meets the inequalities of the step above.", b
            )
        return
    yield say("{} is the multiplier of the dual's equality that comes from it.", b)
