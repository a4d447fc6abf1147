"""How one statement differs from the right one, in sentences."""

from collections.abc import Iterator
from dataclasses import replace

from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import ROWS, Expr, Name, X, Y
from marginqp.studies.derivation.normal_form import expanded, key, renamings
from marginqp.studies.derivation.notation import WORDS
from marginqp.studies.derivation.statement import Constraint, Statement, part_with

W_NEGATED = "w is negated"


def differences(right: Statement, given: Statement) -> list[str]:
    """With the variables matched in the way that leaves the least to say."""
    sentences = min((list(_sentences(renamed, given)) for renamed in renamings(right, given)), key=len)
    wanted, found = ([name.name for name in each.variables if name.over == ROWS] for each in (right, given))
    if sentences and right.is_dual and len(wanted) > len(found) > 0:
        # One multiplier of either sign can stand for two, so to compare term by term would mislead.
        return [
            f"the derived dual has the multipliers {' and '.join(wanted)} where this one has "
            f"{' and '.join(found)}, and their terms could not be matched"
        ]
    return sentences


def _sentences(right: Statement, given: Statement) -> Iterator[str]:
    if right.sense != given.sense:
        verbs = ("minimised", "maximised") if given.sense > 0 else ("maximised", "minimised")
        yield f"the objective is negated: it is {verbs[0]}, and its negative should be {verbs[1]}"
        right = replace(right, sense=given.sense, objective=al.combined(-right.objective))
    yield from _objective(right, given)
    yield from _constraints(right, given)


def _kind(monomial: Expr, statement: Statement) -> str:
    """What a term of the objective is called."""
    names = " and ".join(sorted(unknown.name for unknown in al.variables(monomial)))
    atoms = al.atoms_in(monomial)
    if not atoms:
        if monomial == 1:
            return "the constant"
        priced = not statement.is_dual and isinstance(monomial, al.RowSum)
        return f"the price of {names}" if priced else f"the linear term in {names}"
    if isinstance(atoms[0], al.Square):
        if monomial.has(X) or statement.w in al.variables(monomial):
            return "the quadratic term"
        return f"the ridge on {names}" if statement.is_dual else f"the square of {names}"
    curves = {al.Norm: "the norm", al.XLogX: "the entropy", al.Entropy: "the entropy"}
    return curves.get(atoms[0].func, f"the loss of {names}" if statement.w else f"the curved term in {names}")


def _objective(right: Statement, given: Statement) -> Iterator[str]:
    if expanded(al.combined(right.objective - given.objective)) == 0:
        return
    kinds = dict.fromkeys(_kind(m, s) for s in (right, given) for m in al.split(s.objective))
    if len(kinds) > 1 and (factor := al.ratio(given.objective, right.objective)) is not None:
        yield f"the whole objective is multiplied by {WORDS.of(factor)}"
        return
    for kind in kinds:
        wanted, found = _terms(right, kind), _terms(given, kind)
        if expanded(al.combined(wanted - found)) == 0:
            continue
        ratio, is_, should = al.ratio(found, wanted), WORDS.of(found), WORDS.of(wanted)
        if found == 0:
            yield f"{kind} is missing: the objective should have {should}"
        elif wanted == 0:
            yield f"{kind}, {is_}, should not be there"
        elif (
            ratio == 2
            and kind == "the quadratic term"
            and all(f.as_coeff_Mul()[0].q == 2 for f in al.split(wanted).values())
        ):
            yield f"{kind} lacks its 1/2"
        elif ratio == -1:
            yield f"{kind} has the wrong sign: it is {is_}, and should be {should}"
        elif _without_labels(wanted) == found:
            yield f"{kind} lacks the labels y: it is {is_}, and should be {should}"
        else:
            yield f"{kind} is {is_}, and should be {should}"


def _terms(statement: Statement, kind: str) -> Expr:
    return part_with(statement.objective, lambda monomial: _kind(monomial, statement) == kind)


def _without_labels(e: Expr) -> Expr:
    return al.rebuilt(e, {Y: 1})


def _constraints(right: Statement, given: Statement) -> Iterator[str]:
    known, written = ({key(c) for c in statement.constraints} for statement in (right, given))
    missing = [c for c in right.constraints if key(c) not in written]
    extra = [c for c in given.constraints if key(c) not in known]
    for wanted in missing:
        found = max(extra, key=lambda c: _likeness(c, wanted), default=None)
        if found is None or not _likeness(found, wanted):
            yield f"{_named(wanted, right)} is missing{_origin(wanted)}"
            continue
        extra.remove(found)
        if (own := found.bound()) and (bound := wanted.bound()):
            end = "cap" if bound[1] > 0 else "floor"
            yield f"the {end} on {bound[0]} is {WORDS.of(own[2])}, and should be {WORDS.of(bound[2])}"
        else:
            unlabelled = key(replace(wanted, expr=_without_labels(wanted.expr)))
            lacks = " lacks the labels y, and" if unlabelled == key(found) else ""
            yield f"{WORDS.constraint(found, given.b)}{lacks} should be {WORDS.constraint(wanted, right.b)}"
    for found in extra:
        yield f"{_named(found, given)} should not be there"


def _likeness(one: Constraint, other: Constraint) -> int:
    """0 for two that are not the same constraint with a mistake in it."""
    if one.bound() or other.bound():
        return int((one.bound() or ())[:2] == (other.bound() or ())[:2])
    if one.over != other.over or not al.variables(one.expr) & al.variables(other.expr):
        return 0
    return 1 + (one.equality == other.equality) + 2 * len(set(al.split(one.expr)) & set(al.split(other.expr)))


def _named(constraint: Constraint, statement: Statement) -> str:
    text, bound = WORDS.constraint(constraint, statement.b), constraint.bound()
    if constraint.over == al.CLASS and constraint.equality and getattr(constraint.origin, "name", "") == "b":
        return "the balance of each class's coefficients"
    return f"the cap {text}" if bound and bound[1] > 0 else text


def _origin(constraint: Constraint) -> str:
    origin = constraint.origin
    if isinstance(origin, Name):
        return f"; it comes from the {'free ' * constraint.equality}{origin.name}"
    if origin is None:
        return ""
    bound = origin.bound()
    if bound and ROWS in bound[0].over:
        return f"; it comes from the price of the slack {bound[0].name}"
    return "; it comes from an inequality of the primal, whose multiplier is never negative"
