"""The Lagrangian, its least value in each variable, and the dual that is left."""

from dataclasses import dataclass, replace

from sympy import Add, Pow, S

from marginqp.data.kinds import Kind
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import COLUMNS, ROWS, Atom, Expr, Name, Underivable, X, Y
from marginqp.studies.derivation.conjugates import conjugate, minimiser, slope_limits
from marginqp.studies.derivation.notation import TEXT
from marginqp.studies.derivation.simplify import Change, Simplifier
from marginqp.studies.derivation.slacks import with_slacks
from marginqp.studies.derivation.statement import Constraint, Namer, Statement, domains, of_rows, part_with
from marginqp.studies.derivation.tracing import Trace
from marginqp.studies.derivation.values import Signs


@dataclass(frozen=True)
class Stationarity:
    """The Lagrangian holds `unknown` as  sum of weight * curve  -  pull * unknown.

    So the *pull* on a variable is minus its linear coefficient, at which the curves' conjugate is taken. On
    the soft margin's w it is sum_i alpha_i y_i x_i.
    """

    unknown: Name
    curves: dict[Atom, Expr]
    pull: Expr
    #: The least value of those terms, what makes it finite, and where it is reached if that is one point.
    least: Expr
    constraints: tuple[Constraint, ...]
    solution: Expr | None


@dataclass(frozen=True)
class Duality:
    given: Statement
    #: `given` with slacks, and the multiplier of each of its constraints.
    primal: Statement
    multipliers: dict[Name, Constraint]
    stationarity: list[Stationarity]
    changes: list[Change]
    dual: Statement
    #: In the dual's final variables: the solution of each variable that has one, under that variable, and
    #: each pull, under ("pull", variable). "row weights" is the weight of each row in the pull on w.
    formulas: dict[object, Expr]
    #: The Lagrangian at its least in the variables of the rows, such as the slacks.
    by_rows: Expr
    #: The constants that were taken to be positive, where the parameters' ranges do not say.
    assumed: list[Expr]


def standard_form(traced: Trace) -> tuple[Statement, Namer, Signs]:
    given, signs = traced.statement, Signs(traced.values, [])
    namer = Namer([*traced.settings, *(name.name for name in given.names), *"xyns"])
    return with_slacks(given, namer, signs), namer, signs


def dualized(traced: Trace, kept: frozenset[Name] = frozenset()) -> Duality:
    """The multipliers in `kept` are not simplified away."""
    given = traced.statement
    if given.is_dual and traced.kind == Kind.MULTICLASS:
        raise Underivable("it is a dual for many classes. Derive its primal, or give the two to mq.verify")
    primal, namer, signs = standard_form(traced)
    multipliers = _multipliers(primal, namer, given.is_dual)
    primal = replace(primal, constraints=tuple(multipliers.values()))
    priced = Add(*(al.total(z.over, z * c.expr) for z, c in multipliers.items()))
    lagrangian = al.combined(primal.sense * primal.objective + priced)
    steps = [_stationarity(lagrangian, unknown, signs) for unknown in primal.variables]

    def least_in(unknowns: list[Name]) -> Expr:
        rest = part_with(lagrangian, lambda monomial: not al.variables(monomial) & set(unknowns))
        return al.combined(rest + Add(*(step.least for step in steps if step.unknown in unknowns)))

    constraints = [Constraint(-z, origin=c) for z, c in multipliers.items() if not c.equality]
    constraints += [constraint for step in steps for constraint in step.constraints]
    named = {z.name: z for z in multipliers} if given.is_dual else {}
    objective = al.combined(primal.sense * least_in(primal.variables))
    # A multiplier that would be solved for first is listed last.
    order = sorted(multipliers, key=lambda z: given.is_dual and z.name.startswith("mu"))
    dual = Statement(-primal.sense, objective, tuple(constraints), tuple(order), named.get("b"))

    formulas: dict[object, Expr] = {s.unknown: s.solution for s in steps if s.solution is not None}
    formulas |= {("pull", step.unknown): step.pull for step in steps}
    formulas["row weights"] = al.combination_in(formulas.get(("pull", primal.w), S.Zero))[0]
    by_rows = least_in([unknown for unknown in primal.variables if of_rows(unknown)])
    kept |= frozenset(named[name] for name in ("w", "b") if name in named)
    simplifier = Simplifier(dual, kept, formulas, by_rows, formulas.get(("pull", primal.w), S.Zero))
    dual = simplifier.run()
    listed = sorted(dual.constraints, key=lambda c: (c.over != al.TABLE, c.over != ROWS, not c.expr.has(X)))
    dual = replace(dual, constraints=tuple(listed))
    _require_declarable(dual, steps)
    return Duality(
        given,
        primal,
        multipliers,
        steps,
        simplifier.changes,
        dual,
        simplifier.carried,
        simplifier.by_rows,
        signs.assumed,
    )


def _multipliers(primal: Statement, namer: Namer, of_dual: bool) -> dict[Name, Constraint]:
    """Each constraint under its usual name. Equalities are scaled so that the usual formulas come out."""
    named = {}
    for constraint in primal.constraints:
        e, over, parts = constraint.expr, al.per_class(constraint.over), al.split(constraint.expr)
        if not al.variables(e) or len(over) > 1:
            raise Underivable(f"the constraint {TEXT.constraint(constraint)} has no variable, or two indices")
        names, factor = {COLUMNS: "u q", "": "lam nu kappa"}.get(over, "mu eta kappa"), S.One
        first = parts[al.leading(e)]
        if not of_dual and over not in ("", COLUMNS) and al.has_points(e):
            names = "alpha beta gamma"
            factor = S(-1) if constraint.equality and not first.could_extract_minus_sign() else factor
        elif not of_dual and over == COLUMNS and constraint.equality and primal.w in parts:
            factor = S(al.known_sign(parts[primal.w]) or 1)
        elif of_dual and constraint.equality and e.has(X):
            names, factor = "w", 1 / first if al.known_sign(first) and not al.axes(first) else factor
        elif of_dual and constraint.equality and is_balance(constraint) and al.known_sign(first):
            names, factor = "b", 1 / first
        elif of_dual and constraint.equality and not over:
            names, factor = "rho nu kappa", S(-(al.known_sign(first) or 1))
        elif of_dual and over not in ("", COLUMNS) and (constraint.equality or al.known_sign(first) == 1):
            names = "xi zeta"
        named[namer.new(names, constraint.over)] = replace(constraint, expr=al.combined(factor * e))
    return named


def is_balance(constraint: Constraint) -> bool:
    """Whether it is sum_i y_i alpha_i = 0."""
    parts = list(al.split(constraint.expr))
    summed = constraint.equality and len(parts) == 1 and isinstance(parts[0], al.RowSum)
    return summed and isinstance(parts[0].args[0] / Y, Name)


def _stationarity(lagrangian: Expr, unknown: Name, signs: Signs) -> Stationarity:
    atoms = [atom for atom in al.atoms_in(lagrangian) if unknown in al.variables(atom)]
    markers = {atom: al.variable(f"marker{k}", al.axes(atom)) for k, atom in enumerate(atoms)}
    linear = lagrangian.xreplace(markers)
    curves = {atom: al.slope(linear, marker) for atom, marker in markers.items()}
    pull, over = al.combined(-al.slope(linear, unknown)), unknown.over

    def result(least: Expr, constraints: list[Constraint], solution: Expr | None) -> Stationarity:
        marked = tuple(replace(constraint, origin=unknown) for constraint in constraints)
        return Stationarity(unknown, curves, pull, al.combined(least), marked, solution)

    if not curves:
        return result(S.Zero, [Constraint(pull, True)], None)
    norm = next((atom for atom in curves if isinstance(atom, al.Norm)), None)
    if norm is not None and al.axes(pull) != over:
        raise Underivable(f"no loss or constraint ties {TEXT.of(norm)} to the data")
    if norm is not None and len(curves) == 1:
        p = norm.args[1]
        q = S.Infinity if p == 1 else S.One if p is S.Infinity else p / (p - 1)
        return result(S.Zero, [Constraint(al.combined(al.Norm.of(pull, q) - curves[norm]))], None)
    atom = next(atom for atom in curves if atom is not norm)
    weight = atom.curvature * curves[atom]
    if not al.variables(weight) and signs.of(weight) < 0:
        raise Underivable(f"{TEXT.of(atom)} has a weight of the wrong sign")
    if norm is not None:
        if al.axes(weight):
            raise Underivable(f"{TEXT.of(norm)} stands beside a square that weighs its entries unequally")
        length = al.pos(al.Norm.of(pull, S(2)) - curves[norm])
        solution = length * pull / (2 * weight * al.Norm.of(pull, S(2)))
        return result(-al.Square.of(length) / (4 * weight), [], solution)
    if isinstance(atom, al.Square):
        least = al.total(over, -al.Square.of(pull) / (4 * weight))
        return result(least, [], al.combined(pull / (2 * weight)))
    value = conjugate(atom, ratio := al.combined(pull / weight))
    limits = [Constraint(al.combined(-e)) for e in slope_limits(atom, ratio)] or domains([value])
    return result(al.total(over, -weight * value), limits, minimiser(atom, ratio))


def _require_declarable(dual: Statement, steps: list[Stationarity]) -> None:
    for constraint in dual.constraints:
        if not al.variables(constraint.expr):
            raise Underivable(
                f"the dual needs {TEXT.constraint(constraint)}, and otherwise the problem is unbounded"
            )
    if any(al.variables(part) for e in dual.expressions for part in e.atoms(Pow)):
        curve = next(
            a for s in steps for a, w in s.curves.items() if al.variables(w) and not isinstance(a, al.Norm)
        )
        raise Underivable(f"the curve {TEXT.of(curve)} is inside a constraint or inside another loss")
