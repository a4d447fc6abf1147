"""The code of a derived dual, with what it must say for solving it to give the primal's classifier."""

from collections.abc import Iterator
from dataclasses import replace

from sympy import S

from marginqp.data.kinds import Kind
from marginqp.declare.formulation import Family
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import Expr
from marginqp.studies.derivation.check import has_classifier_of
from marginqp.studies.derivation.classes.source import ClassPython
from marginqp.studies.derivation.lagrange import Duality, dualized
from marginqp.studies.derivation.simplify import with_domains
from marginqp.studies.derivation.source import Python, compiled, declaration
from marginqp.studies.derivation.statement import Constraint, Namer, Statement, part_with
from marginqp.studies.derivation.tracing import Trace

_NO_CLASSIFIER = "The primal's w and b cannot be recovered from this dual. Solve the primal for them."


def python_of(duality: Duality, traced: Trace) -> Python:
    if traced.kind == Kind.MULTICLASS:
        return ClassPython(duality.dual, traced.settings, duality.formulas["row weights"])
    return Python(duality.dual, traced.settings, traced.intercept, traced.kind)


def with_classifier(family: Family, traced: Trace, duality: Duality, body: list[str]) -> list[str]:
    """`body`, or another form of it, that has the primal's classifier on test data. Otherwise it has none."""
    if duality.given.w is None:
        return body
    sets_b = traced.rule is not None and traced.rule.intercept is not None  # by code, which is not copied
    for form in () if sets_b else _forms(traced, duality):
        python = python_of(form, traced)
        *lines, last = python.body(form.given.b)
        pull = _varying(form.formulas["row weights"] * python.label)
        factors = {al.ratio(_varying(written), pull) for written in python.combined}
        if len(factors) != 1 or (factor := factors.pop()) is None or al.axes(factor):
            continue
        if factor != 1 or not _conventional(form.dual, pull):
            lines.append(f"m.w_is_multiplier({'' if factor == 1 else python.of(factor)})")
        if traced.rule and traced.rule.nearest_plane:
            lines.append("m.predicts(nearest_plane=True)")
        derived = compiled(
            declaration("derived", family, [("", [*lines, last])]), "derived", traced.functions
        )
        if has_classifier_of(family, derived, traced):
            return [*lines, last]
    return [*body[:-1], f"m.no_classifier({_NO_CLASSIFIER!r})", body[-1]]


def _forms(traced: Trace, duality: Duality) -> Iterator[Duality]:
    yield duality
    if traced.kind == Kind.MULTICLASS and duality.given.b in duality.formulas:
        yield _with_balance(duality)
    # Solving the equality of b for the multiplier of a bound on b leaves constraints priced at b less the
    # bound.
    if scalars := frozenset(z for z in duality.multipliers if not z.over):
        yield dualized(traced, scalars)


def _with_balance(duality: Duality) -> Duality:
    """A penalised b leaves no equality to be the multiplier of. A variable for each class's sum makes one."""
    dual, sums = duality.dual, al.total(al.ROWS, duality.formulas["row weights"])
    own = Namer(name.name for name in dual.names).new("sums", al.CLASS)
    dual = dual.changed({sums: own, al.combined(-sums): -own})
    balance = Constraint(al.combined(sums - own), True, duality.given.b)
    return replace(
        duality, dual=replace(dual, constraints=(*dual.constraints, balance), order=(*dual.order, own))
    )


def _varying(e: Expr) -> Expr:
    return part_with(al.combined(e), lambda monomial: monomial != 1)


def _conventional(dual: Statement, alpha: Expr) -> bool:
    """Whether `objective_unit` is 1 and the sign of w is right, whatever the data and the parameters."""
    if alpha not in dual.variables or alpha.over == al.TABLE:
        return False
    terms = al.split(dual.objective)
    gain = al.slope(part_with(dual.objective, lambda monomial: not al.atoms_in(monomial)), alpha)
    entropies = any(e.has(al.Entropy, al.XLogX) for e in terms)
    if gain == 1 and not entropies:
        return True
    gram = [factor for term, factor in terms.items() if term.has(al.X)]
    positive = S.Zero in (al.tidy(floor) for floor in with_domains(dual).bounds(alpha, -1))
    textbook = gram == [-S.Half] and any(term.has(al.X) and term.has(al.Square) for term in terms)
    unscaled = gram in ([-1], [1]) and not (entropies or dual.objective.has(al.Square))
    return positive and gain == 0 and (textbook or unscaled)
