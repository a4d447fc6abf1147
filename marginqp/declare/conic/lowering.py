"""Rewrites a convex problem with affine expressions alone, so that no multiplier is hidden.

Each atom is replaced by its definition in cones. No bounds are inferred, which is where CVXPY's own
compiler goes wrong on the hinge.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import Index, Vector, dense
from marginqp.core.errors import InputError
from marginqp.declare import internals as atoms
from marginqp.declare.conic import cones
from marginqp.declare.conic.quadratic import as_squares
from marginqp.declare.convexity import text_of

_ATTRIBUTES = atoms.BOUNDING | {"symmetric", "PSD", "NSD", "diag", "sparsity"}
_SPECTRAL = (cp.lambda_max, cp.lambda_sum_largest, cp.log_det, cp.tr_inv, cp.von_neumann_entr)


class Role(Enum):
    #: One of the problem's own constraints.
    CONSTRAINT = "constraint"
    #: An attribute of one of its variables, such as nonneg=True, or the symmetry of an atom's argument.
    ATTRIBUTE = "attribute"
    #: The domain of an atom. Other rows imply it, so no solver is given it.
    DOMAIN = "domain"
    #: Part of an atom's definition.
    ATOM = "atom"


@dataclass(frozen=True, eq=False)
class Block:
    """One constraint with affine sides."""

    constraint: cp.Constraint
    #: The constraint as it was written, atoms and all.
    source: cp.Constraint
    role: Role
    #: The problem's constraint, variable or atom that gave rise to it.
    owner: Any
    cone: cones.Cone
    sides: Sequence[cp.Expression]
    #: For each cone, the numbers of its entries among those of the sides.
    layout: Index

    def arranged(self, values: Sequence[Any]) -> Vector:
        """Values in the shapes of the sides, as rows."""
        flat = [np.ravel(dense(value) if sp.issparse(value) else value) for value in values]
        return flat[0] if len(flat) == 1 else np.concatenate(flat)[self.layout.ravel()]

    def multipliers(self, constraint: cp.Constraint) -> Vector | None:
        """The rows' multipliers, from a solved constraint of this block's kind and shape."""
        values = atoms.multipliers_of(constraint)
        return None if any(value is None for value in values) else self.arranged(values)


def sides(constraint: cp.Constraint) -> list[cp.Expression]:
    """What lies in the cone, with the signs under which CVXPY's multipliers are the Lagrangian's."""
    flipped = cp.constraints.Inequality | cp.constraints.Equality | cp.Zero | cp.NonPos
    return [-constraint.expr] if isinstance(constraint, flipped) else list(constraint.args)


class Lowering:
    """Squares in the objective stay quadratic, each the square of a variable, called its root."""

    def __init__(self, problem: cp.Problem) -> None:
        self.blocks: list[Block] = []
        self.variables: list[cp.Variable] = []
        self.source_variables: list[cp.Variable] = problem.variables()
        #: By the id of the lowered expression that is squared: its root, and a placeholder for the square.
        self.roots: dict[int, tuple[cp.Variable, cp.Variable]] = {}
        #: By the number of each block that ties a root to what is squared: that root.
        self.ties: dict[int, cp.Variable] = {}
        #: By the id of each constant that stands for a value nearby: how far off that may be.
        self.radii: dict[int, Any] = {}
        #: Each (constant, x, e) of a quadratic form that is singular to rounding. The constant is 0, and
        #: stands for a value of at most e.x^2.
        self.remainders: list[tuple[cp.Constant, cp.Expression, Vector]] = []
        #: The atoms that were replaced by a definition.
        self.defined: list[cp.Expression] = []
        self._source_ids = {variable.id for variable in self.source_variables}
        self._own: dict[int, cp.Variable] = {}
        self._seen: dict[int, tuple[Any, cp.Expression]] = {}
        self._owner: Any = None
        if not self.source_variables:
            raise InputError("The problem has no variables, so there is nothing to solve.")
        for constraint in problem.constraints:
            self._add(constraint, Role.CONSTRAINT, constraint)
        objective = problem.objective
        self.objective, self.linear_objective = self._objective(
            objective.expr if isinstance(objective, cp.Minimize) else -objective.expr
        )
        for variable in self.source_variables:
            self.lowered(variable)

    def own(self, variable: cp.Variable) -> Any:
        """Our plain variable in place of this one, or None."""
        return self._own.get(variable.id)

    def image_of(self, expression: cp.Expression) -> cp.Expression | None:
        """What became of a part of the problem. None if it is no part."""
        return self._seen.get(id(expression), (None, None))[1]

    def lowered(self, node: Any) -> cp.Expression:
        if id(node) not in self._seen:
            value = self._lowered(node)
            self._seen[id(node)], self._seen[id(value)] = (node, value), (value, value)
        return self._seen[id(node)][1]

    def _lowered(self, node: Any) -> cp.Expression:
        if node.is_complex():
            raise InputError(f"{text_of(node)} is complex. Write its real and imaginary parts apart.")
        if isinstance(node, cp.Variable):
            return self._variable(node)
        if node.is_constant():
            if isinstance(node, cp.Constant):
                return node
            if (value := node.value) is None:
                raise InputError(f"{text_of(node)} has a parameter with no value. Set one.")
            return cp.Constant(value)
        if getattr(node, "quad_approx", None):
            raise InputError(f"{text_of(node)} cannot be certified, as CVXPY only approximates it.")
        if not hasattr(node, "numeric"):
            raise InputError(f"{type(node).__name__} cannot be certified. Write it with constraints.")
        squares = isinstance(node, atoms.Sum) and node.shape == () and atoms.is_square(node.args[0])
        if squares and node.args[0].args[0].is_affine():  # one cone, which is the same in any coordinates
            return self.lowered(cp.sum(cp.sum_squares(node.args[0].args[0])))
        args = [self.lowered(arg) for arg in node.args]
        if isinstance(node, atoms.AffAtom):
            return node.copy(args)
        outer = self._owner
        if outer is None:  # the user wrote this atom, and no definition brought it in
            self._owner = node
            self.defined.append(node)
        defined = (
            (self._as_squares(node), []) if isinstance(node, atoms.QuadForm) else atoms.as_cones(node, args)
        )
        if defined is None:
            raise InputError(f"{text_of(node)} cannot be certified. Write it with other atoms.")
        if outer is None:
            self._add_domain(node)
        for constraint in defined[1]:
            self._add(constraint, Role.ATOM, self._owner)
        value, self._owner = self.lowered(defined[0]), outer
        return value

    def _add_domain(self, atom: Any) -> None:
        for constraint in atoms.own_domain(atom):
            inequality = isinstance(constraint, cp.constraints.Inequality | cp.PSD)
            if inequality and constraint.variables() and constraint.is_dcp():
                self._add(constraint, Role.DOMAIN, atom)
        for matrix in matrix_arguments(atom):
            if not isinstance(atom, cp.log_det) and not _surely_symmetric(matrix):
                # Some definitions read only the symmetric part, so these rows are part of ours.
                self._add(_symmetry(matrix), Role.ATTRIBUTE, atom)

    def _variable(self, variable: cp.Variable) -> cp.Variable:
        if variable.id in self._own:
            return self._own[variable.id]
        own = self._own[variable.id] = self._fresh(variable.shape, variable.name())
        for constraint in _implied(variable):
            if variable.id in self._source_ids:
                self._add(constraint, Role.ATTRIBUTE, variable)
            else:
                self._add(constraint, Role.ATOM, self._owner)
        return own

    def _fresh(self, shape: tuple[int, ...], name: str | None = None) -> cp.Variable:
        variable = cp.Variable(shape, name=name)
        self._own[variable.id] = variable
        self.variables.append(variable)
        return variable

    def _add(self, source: cp.Constraint, role: Role, owner: Any) -> None:
        source = _in_two_dimensions(_without_infinite_bounds(source))
        args = [self.lowered(arg) for arg in source.args]
        constraint = atoms.rebuilt(source, args)
        parts = sides(constraint)
        if constraint.size:
            self.blocks.append(Block(constraint, source, role, owner, *_cone_of(constraint, parts)))

    def _objective(self, node: Any, owner: Any = None) -> tuple[cp.Expression, cp.Expression]:
        """The lowered objective, and the same with a placeholder for each square."""
        if node.is_affine():
            return self.lowered(node), self.lowered(node)
        if isinstance(node, atoms.AffAtom):
            pairs = [self._objective(arg, owner) for arg in node.args]
            return node.copy([pair[0] for pair in pairs]), node.copy([pair[1] for pair in pairs])
        if atoms.is_square(node):
            inner = node.args[0]
            if atoms.is_euclidean_norm(inner) and inner.args[0].is_affine():
                return self._objective(cp.sum(cp.square(inner.args[0]), inner.axis, inner.keepdims), node)
            root, square = self._root(inner, node if owner is None else owner)
            return cp.square(root), square
        if isinstance(node, cp.quad_over_lin) and node.args[1].is_constant() and node.shape == ():
            root, square = self._root(node.args[0], node if owner is None else owner)
            divisor = np.asarray(node.args[1].value).item()
            return cp.quad_over_lin(root, divisor), cp.sum(square) / divisor
        if isinstance(node, atoms.QuadForm):
            return self._objective(self._as_squares(node), node)
        if isinstance(node, atoms.HuberAtom):
            # huber(s) is the least near^2 + 2 M |s - near|.
            inner, near = self.lowered(node.args[0]), self._fresh(node.shape)
            self._owner = node
            far = self.lowered(2 * node.M * cp.abs(inner - near))
            self._owner = None
            return cp.square(near) + far, self._root(near, node)[1] + far
        return self.lowered(node), self.lowered(node)

    def _as_squares(self, form: Any) -> cp.Expression:
        x, sign = form.args[0].flatten(order="C"), 1.0 if form.is_convex() else -1.0
        squares = as_squares(x, sign * form.args[1].value, form)
        scale, remainder = cp.Constant(sign), cp.Constant(0.0)
        self.radii[id(scale)] = squares.relative
        if squares.absolute is None:
            return scale * squares.expression
        self.remainders.append((remainder, self.lowered(x), squares.absolute))
        return atoms.AddExpression([scale * squares.expression, remainder])  # `+` would drop a 0

    def _root(self, squared: cp.Expression, owner: cp.Expression) -> tuple[cp.Variable, cp.Variable]:
        root = inner = self.lowered(squared)
        if id(inner) not in self.roots:
            if not isinstance(inner, cp.Variable):
                root = self._fresh(inner.shape)
                self._add(root == inner, Role.ATOM, owner)
                self.ties[len(self.blocks) - 1] = root
            self.roots[id(inner)] = root, cp.Variable(inner.shape)
        return self.roots[id(inner)]


def _without_infinite_bounds(constraint: cp.Constraint) -> cp.Constraint:
    """Entries such as x <= inf become 0 <= 1."""
    if isinstance(constraint, cp.constraints.Inequality):
        for sign, (bound, other) in ((1, constraint.args[::-1]), (-1, constraint.args)):
            value = bound.value if bound.is_constant() else None
            if value is None or sp.issparse(value):
                continue
            vacuous = np.equal(value, sign * np.inf)
            if vacuous.any():
                return sign * cp.multiply(1.0 - vacuous, other) <= np.where(vacuous, 1.0, sign * value)
    return constraint


def _in_two_dimensions(constraint: cp.Constraint) -> cp.Constraint:
    """CVXPY numbers the cones of an array in Fortran order."""
    if isinstance(constraint, cp.SOC) and constraint.args[1].ndim > 2:
        tops, tails = constraint.args
        if constraint.axis != 0:
            raise InputError(f"{text_of(constraint)} cannot be certified. Give it a matrix, or axis=0.")
        return cp.SOC(tops.flatten(order="F"), tails.reshape((tails.shape[0], -1), order="F"), axis=0)
    return constraint


def _implied(variable: cp.Variable) -> list[cp.Constraint]:
    """The constraints that a variable's attributes stand for."""
    given = atoms.attributes_of(variable)
    if unknown := sorted(given - _ATTRIBUTES):
        raise InputError(
            f"The attribute {unknown[0]} of {variable.name()} cannot be certified. Write it as a constraint."
        )
    implied = list(variable.domain)
    if variable.ndim >= 2 and variable.shape[-1] > 1 and {"symmetric", "PSD", "NSD"} & given:
        implied.append(_symmetry(variable))
    if (free := atoms.free_entries(variable)) is not None and not free.all():
        implied.append(variable[~free] == 0)
    return implied


def matrix_arguments(atom: Any) -> list[cp.Expression]:
    """The arguments whose eigenvalues an atom depends on."""
    if isinstance(atom, cp.MatrixFrac):
        return atom.args[1:]
    return atom.args if isinstance(atom, _SPECTRAL) else []


def _surely_symmetric(matrix: cp.Expression) -> bool:
    """`cp.psd_wrap` and its like only claim it."""
    wrapped = any(issubclass(kind, atoms.Wrap) for kind in matrix.atoms())
    return matrix.shape[-1] == 1 or matrix.is_constant() or (matrix.is_symmetric() and not wrapped)


def _symmetry(matrix: cp.Expression) -> cp.Constraint:
    if matrix.ndim == 2:
        return cp.upper_tri(matrix) == cp.upper_tri(matrix.T)
    above = np.nonzero(np.triu(np.ones(matrix.shape), 1))
    return matrix[above] == matrix[(*above[:-2], above[-1], above[-2])]


def _cone_of(constraint: Any, parts: list[cp.Expression]) -> tuple[cones.Cone, list[cp.Expression], Index]:
    numbers = np.arange(sum(part.size for part in parts))
    if isinstance(constraint, cp.constraints.Equality | cp.Zero):
        return cones.ZeroCone(), parts, numbers[:, None]
    if isinstance(constraint, cp.constraints.Inequality | cp.NonNeg | cp.NonPos):
        return cones.NonNegativeCone(), parts, numbers[:, None]
    if isinstance(constraint, cp.SOC):
        tops, rest = np.split(numbers, [parts[0].size])
        rest = rest.reshape(-1, len(tops)).T if constraint.axis == 0 else rest.reshape(len(tops), -1)
        return cones.SecondOrderCone(), parts, np.column_stack([tops, rest])
    if isinstance(constraint, cp.ExpCone):
        return cones.ExponentialCone(), parts, numbers.reshape(3, -1).T
    if isinstance(constraint, cp.PowCone3D):
        exponents = np.broadcast_to(np.ravel(constraint.alpha.value), parts[0].size)
        return cones.PowerCone(exponents), parts, numbers.reshape(3, -1).T
    if isinstance(constraint, cp.PSD) and parts[0].ndim >= 2:
        return cones.SemidefiniteCone(), parts, numbers.reshape(-1, parts[0].shape[-1] ** 2)
    raise InputError(
        f"A {type(constraint).__name__} constraint cannot be certified. Linear, second-order, exponential, "
        "three-dimensional power and semidefinite ones can."
    )
