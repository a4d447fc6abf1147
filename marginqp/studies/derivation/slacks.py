"""The problem that the Lagrangian is formed from: each kink is a slack, and each curve has a variable."""

from dataclasses import replace

from sympy import log

from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import COLUMNS, ROWS, Atom, Expr, Name, X
from marginqp.studies.derivation.simplify import pieces, plainer_constraints
from marginqp.studies.derivation.statement import Constraint, Namer, Statement
from marginqp.studies.derivation.values import Signs

_SLACKS = {ROWS: "xi eta zeta", COLUMNS: "t q", "": "t r"} | dict.fromkeys(al.OTHERS, "xi eta zeta")
_ARGUMENTS = {ROWS: "z e", COLUMNS: "v z", "": "z r"} | dict.fromkeys(al.OTHERS, "z e")


def with_slacks(statement: Statement, namer: Namer, signs: Signs) -> Statement:
    """The same problem. What is not linear in it is a square, a norm or a curve of one variable."""
    return _SlackForm(plainer_constraints(with_entropies(statement)), namer, signs).result


def with_entropies(statement: Statement) -> Statement:
    """p log p + (1 - p) log(1 - p) as one function, whose conjugate is the logistic loss."""
    found = sorted(statement.objective.atoms(al.XLogX), key=lambda atom: 1 in al.split(atom.args[0]))
    if len(found) != 2 or al.variables(whole := al.combined(found[0].args[0] + found[1].args[0])):
        return statement
    p, marker = al.combined(found[0].args[0] / whole), al.variable("marker", al.axes(found[0]))
    unequal = marker in al.variables(al.rebuilt(statement.objective, {found[0]: marker, found[1]: -marker}))
    if unequal or al.known_sign(whole) != 1:
        return statement
    both = -whole * al.Entropy(p) + whole * log(whole)
    return replace(statement, objective=al.rebuilt(statement.objective, {found[0]: both, found[1]: 0}))


class _SlackForm:
    def __init__(self, statement: Statement, namer: Namer, signs: Signs) -> None:
        self.namer, self.signs = namer, signs
        self.order, self.constraints = list(statement.order), list[Constraint]()
        self.replaced: dict[Atom, Expr] = {}
        #: The curves that each variable is already the argument of.
        self.curves: dict[Name, list[Atom]] = {}
        statement = self._one_combination(statement)
        objective = self._flat(statement.objective)
        made, self.constraints = self.constraints, []
        for constraint in statement.constraints:
            self._add(constraint.expr, constraint.equality)
        constraints = sorted(
            dict.fromkeys([*made, *self.constraints]),
            key=lambda c: (not al.has_points(c.expr), c.over in list(al.OTHERS)),
        )
        self.result = replace(
            statement, objective=objective, constraints=tuple(constraints), order=tuple(self.order)
        )

    def _one_combination(self, statement: Statement) -> Statement:
        """In a dual, the combination of the rows must be in one equality, whose multiplier is w."""
        if not statement.is_dual:
            return statement
        sums = [
            p for e in statement.expressions for p in al.parts_of(e) if isinstance(p, al.RowSum) and p.has(X)
        ]
        bare = any(c.over == COLUMNS and c.expr.has(X) and not c.equality for c in statement.constraints)
        if len(set(sums)) > 1 or not (bare or len(sums) > 1):
            return statement
        v = self._new(_ARGUMENTS, COLUMNS)
        self.constraints.append(Constraint(sums[0] - v, True))
        return statement.changed({sums[0]: v})

    def _new(self, names: dict[str, str], over: str) -> Name:
        if al.per_class(over) not in names:
            raise al.Underivable("a loss has two indices, as with an entry for each row and each feature")
        self.order.append(self.namer.new(names[al.per_class(over)], over))
        return self.order[-1]

    def _add(self, e: Expr, equality: bool = False) -> None:
        for piece in pieces(Constraint(al.combined(e), equality)):
            place = len(self.constraints)
            self.constraints.insert(place, Constraint(self._flat(piece.expr), equality))

    def _flat(self, e: Expr) -> Expr:
        atoms = sorted(al.atoms_in(e), key=lambda atom: (not isinstance(atom, al.Square), str(atom)))
        for atom in atoms:
            if atom not in self.replaced:
                self.replaced[atom] = self._replacement(atom)
        return al.rebuilt(e, {atom: self.replaced[atom] for atom in atoms})

    def _curvature(self, e: Expr) -> int:
        """1, -1, or 0 for an affine expression. CVXPY has found that its terms agree."""
        for atom in al.atoms_in(e):
            marker = al.variable("marker", al.axes(atom))
            factor = al.slope(al.total(al.axes(e), al.rebuilt(e, {atom: marker})), marker)
            return atom.curvature * self.signs.of(factor, strict=False)
        return 0

    def _replacement(self, atom: Atom) -> Expr:
        argument, over = atom.args[0], al.axes(atom.args[0])
        if isinstance(atom, al.Abs) and (curvature := self._curvature(argument)):
            return self._flat(curvature * argument)  # CVXPY allows it only where the sign is known
        if isinstance(atom, al.Largest | al.Abs | al.Peak | al.ClassPeak):
            slack = self._new(_SLACKS, al.axes(atom))
            self._add(atom - slack)
            return slack
        curvature = self._curvature(argument)
        if curvature < 0 and isinstance(atom, al.Square | al.Huber | al.Norm):
            argument, curvature = al.combined(-argument), 1
        if (
            curvature > 0
            and isinstance(argument, al.Largest)
            and isinstance(atom, al.Square | al.Huber | al.Norm | al.Power)
        ):
            # These are least at 0, so a slack that pays for them is never negative.
            argument = al.Largest.of(*(piece for piece in argument.args if piece != 0))
        if isinstance(atom, al.Huber):
            return self._huber(argument, atom.args[1], bool(curvature))
        if isinstance(argument, Name) and not curvature and self._is_free(argument, atom):
            self.curves.setdefault(argument, []).append(atom)
            return atom
        own = self._new(_SLACKS if curvature else _ARGUMENTS, over)
        self._add((curvature or 1) * (argument - own), equality=not curvature)
        self.curves[own] = [atom]
        return atom.func(own, *atom.args[1:])

    def _is_free(self, unknown: Name, atom: Atom) -> bool:
        """A variable takes one curve, or its square and its Euclidean norm."""
        held = [*self.curves.get(unknown, []), atom]
        return len(held) == 1 or set(held) == {al.Square(unknown), al.Norm(unknown, 2)}

    def _huber(self, argument: Expr, width: Expr, one_sided: bool) -> Expr:
        """The argument is split into a part that pays a square, and parts that pay 2 M for each unit."""
        over = al.axes(argument)
        curved = self._new(_ARGUMENTS, over)
        straight = [self._new(_SLACKS, over) for _ in range(2 - one_sided)]
        self._add(argument - curved - straight[0] + sum(straight[1:]), equality=not one_sided)
        for slack in straight:
            self._add(-slack)
        return al.Square(curved) + 2 * width * sum(straight)
