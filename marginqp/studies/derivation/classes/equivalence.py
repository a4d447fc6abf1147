"""Whether two declarations for many classes are one problem.

A row's own class takes no part in its margins, so duals differ in what they keep in that entry. Each is put
in the multipliers of the other classes alone: a table is split, and its own entry is solved for or set to 0.
"""

from dataclasses import replace

from sympy import S

from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import CLASS, NOT_OWN, OWN, ROWS, TABLE, Expr, Name, Underivable
from marginqp.studies.derivation.differences import W_NEGATED, differences
from marginqp.studies.derivation.intercept import intercept
from marginqp.studies.derivation.lagrange import dualized
from marginqp.studies.derivation.normal_form import same
from marginqp.studies.derivation.simplify import Simplifier, with_domains
from marginqp.studies.derivation.statement import Constraint, Statement, part_with
from marginqp.studies.derivation.tracing import Trace

_COEFFICIENT = Name("coefficient", "data", TABLE)
_ROW_SUMS = "the coefficients of each row should add up to 0 over the classes, as a margin is a difference"


def compared(right: Trace, given: Trace, primals: list[Statement]) -> tuple[bool, list[str]]:
    """By their duals. Where one is a primal, it is `right`. If both are, `primals` has them with slacks."""
    try:
        (one, certain), (other, also) = _dual(right), _dual(given)
        declared = _without_own_class(other)
        wanted = _scaled(_without_own_class(one), declared)
    except Underivable:
        return False, []
    if same(_with_coefficients(wanted), _with_coefficients(declared)):
        return certain and also, []
    negated = replace(one, coefficients=(al.combined(-one.coefficients[0]),))
    if same(_with_coefficients(_scaled(_without_own_class(negated), declared)), _with_coefficients(declared)):
        return False, [W_NEGATED]
    if primals:
        of_duals = [f"in the dual, {sentence}" for sentence in differences(wanted, declared)]
        alike = len({tuple(sorted(u.over for u in primal.variables)) for primal in primals}) == 1
        return False, min(differences(*primals), of_duals, key=len) if alike else of_duals
    if _adds_to_zero(wanted) and not _adds_to_zero(declared):
        return False, [_ROW_SUMS]
    # Whole tables read better, where the two keep the same thing in the own entry.
    return False, min(differences(one, other), differences(wanted, declared), key=len)


def _dual(traced: Trace) -> tuple[Statement, bool]:
    """With the table whose combination is w, and whether its signs hold for all parameters."""
    if traced.statement.is_dual:
        if len(traced.statement.coefficients) != 1:
            raise Underivable("it has several combinations of the rows")
        return with_domains(traced.statement), True
    duality = dualized(traced)
    weights, b = duality.formulas["row weights"], duality.primal.b
    if duality.primal.w is None or al.axes(weights) != TABLE or intercept(duality.primal) is None:
        raise Underivable("it holds no plane for each class")
    if b in duality.primal.variables:
        pulls = {step.unknown: step.pull for step in duality.stationarity}
        scores = al.total(ROWS, al.combination_in(pulls[duality.primal.w])[0])
        if part_with(al.combined(pulls[b] - scores), lambda monomial: monomial.has(al.RowSum)) != 0:
            raise Underivable("b is not what it adds to the scores")
    return with_domains(replace(duality.dual, coefficients=(weights,))), not duality.assumed


def _without_own_class(statement: Statement) -> Statement:
    """The same problem. A table in it, and a constraint on a table, has no entry at a row's own class."""
    if any(e.has(al.ClassPeak) for e in statement.expressions):
        raise Underivable("a maximum over the classes cannot be split")
    own = {u: al.variable(f"{u.name}[y]", ROWS) for u in statement.variables if u.over == TABLE}

    def at(e: Expr, member: Name) -> Expr:
        """An entry of a table."""

        def change(part: Expr) -> Expr | None:
            if part in (OWN, NOT_OWN):
                return S(int(part == member))
            if part in own:
                return own[part] if member == OWN else part
            if CLASS not in al.axes(part):
                return split(part)
            if isinstance(part, Name) or ROWS not in al.axes(part):
                return al.total(CLASS, OWN * split(part)) if member == OWN else split(part)
            return None

        return al.rebuilt(e, change)

    def both(e: Expr) -> Expr:
        return OWN * at(e, OWN) + NOT_OWN * at(e, NOT_OWN) if set(TABLE) <= set(al.axes(e)) else split(e)

    def split(e: Expr) -> Expr:
        return al.rebuilt(e, lambda p: al.total(p.over, both(p.args[0])) if isinstance(p, al.Sum) else None)

    constraints = []
    for constraint in statement.constraints:
        if not set(TABLE) <= set(constraint.over):
            constraints.append(replace(constraint, expr=split(constraint.expr)))
            continue
        constraints += [replace(constraint, expr=at(constraint.expr, member)) for member in (OWN, NOT_OWN)]
        if CLASS in constraints[-1].over and ROWS not in constraints[-1].over:
            raise Underivable("a constraint on the other classes has lost its row")
    order, weights = (*statement.order, *own.values()), al.combined(both(statement.coefficients[0]))
    parted = Statement(statement.sense, split(statement.objective), tuple(constraints), order)
    simplifier = Simplifier(parted, frozenset(statement.order), {"weights": weights})
    parted = replace(simplifier.run(), coefficients=(simplifier.carried["weights"],))
    parted = parted.changed({u: 0 for u in own.values() if _is_best_at_zero(parted, u)})
    needed = tuple(c for c in parted.constraints if not _follows_from_signs(parted, c))
    return with_domains(replace(parted, constraints=needed))


def _is_best_at_zero(statement: Statement, unknown: Name) -> bool:
    """Whether it is held at 0, or else 0 suits every constraint and only its square has a price."""
    floored = S.Zero in statement.bounds(unknown, -1)
    if floored and S.Zero in statement.bounds(unknown, 1):
        return True
    for constraint in (c for c in statement.constraints if unknown in al.variables(c.expr)):
        bound, limit = constraint.bound(), None if constraint.equality else constraint.limit(unknown)
        allowed = bound is not None and al.known_sign(bound[1] * bound[2], False) == 1
        if not (allowed or (floored and limit is not None and limit[1] > 0)):
            return False
    for monomial, factor in al.split(statement.objective).items():
        if unknown in al.variables(monomial):
            price = monomial.args[0] / al.Square(unknown) if isinstance(monomial, al.RowSum) else unknown
            if al.variables(price) or al.known_sign(statement.sense * factor * price) != 1:
                return False
    return unknown not in al.variables(statement.coefficients[0])


def _follows_from_signs(statement: Statement, constraint: Constraint) -> bool:
    """Whether it gives a row's sum the sign that each entry already has."""
    for unknown in (u for u in statement.variables if u.over == TABLE and not constraint.equality):
        factor = al.ratio(constraint.expr, al.total(CLASS, NOT_OWN * unknown))
        if factor is not None and (side := al.known_sign(factor)):
            return S.Zero in statement.bounds(unknown, side)
    return False


def _scaled(statement: Statement, other: Statement) -> Statement:
    """In multipliers of the sign and the scale that the other has."""
    own, wanted = _factor(statement), _factor(other)
    if own is None or wanted is None:
        return statement
    return with_domains(statement.changed({own[0]: wanted[1] / own[1] * own[0]}))


def _factor(statement: Statement) -> tuple[Name, Expr] | None:
    """The one table of multipliers, and what each of them is multiplied by in the combination."""
    tables = [u for u in statement.variables if u.over == TABLE]
    if len(tables) != 1:
        return None
    factor = al.tidy(al.split(statement.coefficients[0]).get(tables[0], S.Zero).xreplace({NOT_OWN: S.One}))
    return (tables[0], factor) if al.known_sign(factor) and not factor.has(OWN) else None


def _with_coefficients(statement: Statement) -> Statement:
    """The square loses the sign of the combination, which is that of w."""
    marked = Constraint(al.combined(statement.coefficients[0] - _COEFFICIENT), True)
    return replace(statement, constraints=(*statement.constraints, marked))


def _adds_to_zero(statement: Statement) -> bool:
    return al.total(CLASS, statement.coefficients[0]) == 0
