"""The intercept of a primal in symbols, found by what each scalar adds to the scores."""

from sympy import Add, S

from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import COLUMNS, ROWS, Expr, X
from marginqp.studies.derivation.statement import Statement


def intercept(primal: Statement) -> Expr | None:
    """What f(x) adds to w.x, by the rule of `intercept_weights`. None if it is not determined."""
    if al.CLASS in primal.w.over:  # type: ignore[union-attr]
        if any(u.over == al.CLASS and u != primal.b for u in primal.variables):
            return None
        return primal.b if primal.b in primal.variables else S.Zero
    score = al.total(COLUMNS, primal.w * X)
    sums = [constraint.expr for constraint in primal.constraints if constraint.over == ROWS]
    sums += [arg for e in primal.expressions for atom in e.atoms(al.Atom) for arg in atom.args]
    scored = [parts for e in sums if score in (parts := al.split(e))]
    if not scored:
        return primal.b if primal.b in primal.variables else S.Zero
    alike, middles, regular = [], [], True
    for unknown in (u for u in primal.variables if not u.over):
        ratios = [parts.get(unknown, S.Zero) / parts[score] for parts in scored]
        shares = [_share({al.tidy(al.in_class(r, label)) for r in ratios}) for label in al.CLASSES]
        if shares[0] is None or shares[1] is None:
            regular = False
            continue
        middles.append((shares[0] + shares[1]) / 2 * unknown)
        if shares[0] == shares[1] != 0:
            alike.append(middles[-1])
    if alike or regular:
        return al.combined(Add(*(alike or middles)))
    return primal.b if primal.b in primal.variables else None


def _share(values: set[Expr]) -> Expr | None:
    """What a scalar adds to the scores of one class. One that widens a band on both sides adds nothing."""
    values = values - {S.Zero}
    if any(al.axes(value) or value.has(S.NaN, S.ComplexInfinity) for value in values):
        return None
    if len(values) == 2 and al.tidy(Add(*values)) == 0:
        return S.Zero
    return Add(*values) if len(values) < 2 else None
