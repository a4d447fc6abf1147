"""From a point that nearly meets a system to one that is strictly inside its cones.

The inequalities get a *clearance*, relative to their terms, that outweighs rounding. The equations are
satisfied to the last digits.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.certify.cone.membership import LIBRARY_ERROR, in_cones
from marginqp.certify.cone.problem import ConeRows, System
from marginqp.certify.repair.least_change import least_change
from marginqp.certify.repair.recovery import solved
from marginqp.certify.repair.tangents import inward, tangents
from marginqp.certify.repair.triangular import column_counts, split_triangular
from marginqp.core.arrays import EPS, Index, Mask, Matrix, Vector, ratios, scale_rows
from marginqp.core.balls import Ball
from marginqp.declare.conic import cones
from marginqp.declare.internals import CVXPY_LOCK

_NEWTON_STEPS, _POLISHING_STEPS = 6, 2
#: A clearance this wide outweighs the rounding in a plain sum.
_ROUGH = 5e-14
#: An entry with less room than this share of its size is cramped.
_CRAMPED = 1e-2
#: A row with less slack than this share of its terms is polished as an active one.
_ACTIVE = 1e-8
#: The share of a row that a variable must make up to mend it, if it is in no other row or in some.
_LEAST_SHARES = 1e-7, 2e-2
#: The least relative move that a Newton step allows for. Rows with more slack than that are left out of it.
_LEAST_REACH = 1e-6
#: An entry below this share of its size, or that near a bound, may be what a solver left of 0.
_NEGLIGIBLE = 1e-6
#: How far inside the cones an interior point is sought, relative to their terms.
_DEPTH = 1e-4
#: A cone that cannot be entered by this share of that depth is taken to have no interior.
_NO_INTERIOR = 1e-4
#: An entry that no constant scales is at least this share of the size of the largest in its group.
_LEAST_IN_GROUP = 1e-4
#: An equation's error must be this many times less than the clearance, so that settling it keeps that.
_EQUATION_ACCURACY = 30


@dataclass(frozen=True, eq=False)
class PointUnderRepair:
    """A point v of a system, with what a repair must keep as it is."""

    v: Vector
    #: The entries that must keep their values.
    fixed: Mask
    #: The rows that must be exactly 0, though they need not be by their cones.
    zero_rows: Mask

    @classmethod
    def at(cls, v: Vector, system: System) -> "PointUnderRepair":
        return cls(v, np.zeros(len(v), dtype=bool), np.zeros(system.matrix.shape[0], dtype=bool))

    def with_fixed(self, entries: Mask, values: Vector | float = 0.0) -> "PointUnderRepair":
        return replace(self, v=np.where(entries, values, self.v), fixed=self.fixed | entries)


class Repair:
    """`groups` are the stretches of v that share a unit, such as the entries of one variable."""

    def __init__(self, system: System, start: Vector, groups: Sequence[slice]) -> None:
        self.system, self.matrix, self._groups, self._start = system, system.matrix.mid, groups, start
        self._offset = system.offset
        #: Asked between steps.
        self.overdue: Callable[[], bool] = lambda: False
        # The rows by kind: equations, bounds on one entry, other linear inequalities, and curved cones.
        self.equal = system.rows_in(cones.ZeroCone)
        self.lower, self.upper = system.box(outward=False)
        self.simple = np.zeros(len(self.equal), dtype=bool)
        self.simple[system.simple_bounds[0]] = True
        self.general = system.rows_in(cones.NonNegativeCone) & ~self.simple
        self.curved = [
            t for t in system.cones if not isinstance(t[0], cones.ZeroCone | cones.NonNegativeCone)
        ]

    def terms(self, v: Vector) -> Vector:
        """The size of what is added up in each row."""
        return self.system.matrix.sizes @ np.abs(v) + np.abs(self.system.offset.mid)

    def rows(self, v: Vector, precise: bool = True) -> Ball:
        """If not `precise`, the radius leaves out the rounding in the sums."""
        matrix, offset = self.system.matrix, self._offset
        if precise:
            return matrix.times(Ball.exact(v), offset)
        return Ball(
            matrix.mid @ v + offset.mid, offset.rad + (matrix.rad @ np.abs(v) if matrix.rad.nnz else 0.0)
        )

    def allow_for(self, true: Ball, v: Vector) -> None:
        """Widen each row by its distance at v from the `true` one, as under a kernel's truncated factor."""
        ours = self.rows(v).mid
        apart = np.abs(true.mid[: len(ours)] - ours) + true.rad[: len(ours)]
        for cone, rows in self.curved:
            if isinstance(cone, cones.SecondOrderCone):  # only the length of a tail is comparable
                lengths = [np.linalg.norm(values[rows[:, 1:]], axis=1) for values in (true.magnitude, ours)]
                apart[rows[:, 0]] += np.abs(lengths[0] - lengths[1])
                apart[rows[:, 1:]] = 0.0
        self._offset = Ball(self._offset.mid, self._offset.rad + np.where(self.equal, 0.0, apart))

    @cached_property
    def sizes(self) -> Vector:
        """For each entry, about the size at which it would matter to the rows that it is in."""
        magnitudes, sizes = self.system.matrix.sizes, np.abs(self._start)
        counted = self.system.rows_in(cones.Cone) & ~self.simple
        weights = counted @ sp.csr_array(
            (self.matrix.data**2, self.matrix.indices, self.matrix.indptr), self.matrix.shape
        )
        # No constant sets the size of these entries, so it is at least a share of their neighbours'.
        unscaled = (counted * (self.system.offset.mid != 0)) @ magnitudes == 0
        for gain in (1.0, 1e3):  # the second pass reaches entries whose rows hold nothing but zeros
            found = ratios((self._by_cone(self.terms(sizes)) * counted) @ magnitudes, weights)
            sizes = np.where(np.isfinite(found) & (found > gain * sizes), found, sizes)
            for group in self._groups:
                part, largest = sizes[group], np.abs(self._start[group]).max(initial=0.0)
                # One entry of many need not fill a row by itself.
                if largest * len(part) > part.min(initial=np.inf, where=part > largest):
                    part = np.minimum(part, largest)
                sizes[group] = np.maximum(part, _LEAST_IN_GROUP * part.max(initial=0.0) * unscaled[group])
            if sizes.min(initial=1.0) > _NEGLIGIBLE * sizes.max(initial=0.0):
                break
        return np.where(sizes > 0, sizes, sizes.max(initial=0.0) or 1.0)

    def _by_cone(self, values: Vector) -> Vector:
        """For each row, the greatest value in its cone."""
        values = values.copy()
        for _, rows in self.curved:
            values[rows] = values[rows].max(axis=1, keepdims=True)
        return values

    def rounded(self, draft: PointUnderRepair) -> PointUnderRepair:
        """With the entries that are nearly 0, or nearly at a bound, fixed there."""
        near = _NEGLIGIBLE * np.maximum(self.sizes, 1e-2 * self.sizes.max(initial=0.0))
        small = np.abs(draft.v) <= near
        present = self.terms(~small + 0.0) > 0
        for cone, rows in self.curved:  # but not one that holds up a cone that stays
            supporting = rows[:, :1] if isinstance(cone, cones.SecondOrderCone) else rows
            staying = supporting[present[rows].any(axis=1)]
            small[self.matrix[staying.ravel()].indices] = False
        draft = draft.with_fixed(small & ~draft.fixed & (self.lower <= 0) & (self.upper >= 0))
        for end in (self.lower, self.upper):
            at_end = (np.abs(draft.v - end) <= _NEGLIGIBLE * np.abs(end)) & np.isfinite(end)
            draft = draft.with_fixed(at_end, end)
        return draft

    def by_newton(
        self, draft: PointUnderRepair, clearance: float, polish: bool = False, cushioned: bool = False
    ) -> PointUnderRepair:
        """Steps on the tangent planes, in the metric of a barrier so that no near row is crossed.

        A solver leaves some active rows violated and others slack. Mending the first costs the objective
        what `polish` wins back, by making the others tight too. Settling the equations moves each free entry
        a little, and `cushioned` allows for that even in a row whose own terms are nearly 0.
        """
        draft = self._with_apexes_zero(draft)
        v, equal = np.clip(draft.v, self.lower, self.upper), self.equal | draft.zero_rows
        identity = sp.eye_array(len(equal), format="csr")
        linear = identity[np.concatenate([np.flatnonzero(equal), np.flatnonzero(self.general & ~equal)])]
        drift = self.system.matrix.sizes @ (self.sizes * ~draft.fixed) / 10 if cushioned else 0.0
        curved = [(c, r if isinstance(c, cones.PowerCone) else r[~equal[r[:, 0]]]) for c, r in self.curved]
        active = None
        for number in range(_NEWTON_STEPS + _POLISHING_STEPS * polish):
            rows, terms = self.rows(v, precise=clearance < _ROUGH), self.terms(v)
            planes = sp.vstack([linear, tangents(curved, rows.mid)], "csr") if curved else linear
            is_equation, weights = np.arange(planes.shape[0]) < equal.sum(), abs(planes)
            value, scale = planes @ rows.mid, weights @ terms
            cushion = clearance * (weights @ (terms + drift))
            # The checker allows for rounding in each coordinate of a curved cone.
            least = (
                cushion + 2 * LIBRARY_ERROR * (np.diff(planes.indptr) - 1) * scale + 2 * (weights @ rows.rad)
            )
            allowed = max(clearance / _EQUATION_ACCURACY, 2 * EPS) * scale
            faults = np.where(is_equation, np.abs(value) - allowed, least - value)
            missing = np.where(is_equation, -value, 2 * least - value)
            if polish and number < _POLISHING_STEPS:
                active = (value <= _ACTIVE * scale) if active is None or len(active) != len(value) else active
                is_equation, faults = is_equation | active, np.where(active, np.abs(missing), faults)
            if not (faults > 0).any() or not np.isfinite(faults).all() or self.overdue():
                break
            wide = weights @ self._natural_terms
            reach = max(_LEAST_REACH, 100 * ratios(np.maximum(faults, 0), wide).max())
            near = np.flatnonzero(is_equation | (value < least + 10 * reach * wide))
            ends = (self.upper - v, v - self.lower)
            room = [np.minimum(self.sizes, end / reach) * ~draft.fixed for end in ends]
            # At first, the many entries that a solver left just inside their bounds stay where they are.
            least_room = _CRAMPED * self.sizes * (number == 0 and not polish)
            room = [np.where(side > least_room, side, 0.0) for side in room]
            # Picking a linear row is far quicker than a product.
            first_curved = np.searchsorted(near, linear.shape[0])
            gradients = self.matrix[linear.indices[near[:first_curved]]]
            if first_curved < len(near):
                gradients = sp.vstack([gradients, planes[near[first_curved:]] @ self.matrix], "csr")
            if self.overdue():
                break
            step = self._step(
                gradients, is_equation[near], missing[near], faults[near] > 0, wide[near], room, reach
            )
            v = np.clip(v + step, self.lower, self.upper)
        return replace(draft, v=v)

    def _step(
        self,
        matrix: Matrix,
        equal: Mask,
        missing: Vector,
        faulty: Mask,
        terms: Vector,
        room: list[Vector],
        reach: float,
    ) -> Vector:
        """`matrix @ step` is `missing` in the equations, and at least that in the other rows."""
        alone, shared = (share * terms for share in _LEAST_SHARES)
        coupled, blocks = split_triangular(matrix, equal, room[0], room[1], alone, shared, self._row_counts)
        step = np.zeros(matrix.shape[1])
        if faulty[coupled].any():
            # Each inequality gets a slack, which is as free to move as the row is far from its limit.
            slack = np.where(equal, 0.0, np.abs(missing) / reach)[coupled]
            target = np.where(equal, missing, 1.5 * np.maximum(missing, 0.0))[coupled]
            free = np.flatnonzero(np.minimum(*room))
            extended = sp.hstack([matrix[:, free][coupled], sp.eye_array(len(coupled), format="csr")], "csr")
            freedom = np.append(np.minimum(*room)[free], slack / 10)
            step[free] = least_change(extended, target, freedom)[: len(free)]
        for rows, columns, factors in blocks:
            lacking = (missing - matrix @ step)[rows]
            moves = np.where(equal[rows], lacking, np.maximum(lacking, 0.0)) / factors
            order = np.argsort(np.abs(moves))  # of the rows that share a variable, the neediest is last
            step[columns[order]] = step[columns[order]] + moves[order]
        return step

    @cached_property
    def _row_counts(self) -> Index:
        return column_counts(self.matrix)

    def _with_apexes_zero(self, draft: PointUnderRepair) -> PointUnderRepair:
        """A second-order cone whose top is fixed at 0 holds only its apex."""
        if not (self.curved and draft.fixed.any()):
            return draft
        zero_rows, terms = draft.zero_rows.copy(), self.terms(np.where(draft.fixed, draft.v, 1.0))
        for cone, rows in self.curved:
            if isinstance(cone, cones.SecondOrderCone):
                zero_rows[rows[terms[rows[:, 0]] == 0]] = True
        return replace(draft, zero_rows=zero_rows)

    @cached_property
    def _natural_terms(self) -> Vector:
        return self.terms(self.sizes)

    def interior(self, draft: PointUnderRepair, deadline: float) -> PointUnderRepair | None:
        """A point well inside each cone that has an interior, by a solve. The others are set to 0."""
        system, free = self.system, np.flatnonzero(~draft.fixed)
        scales = self._by_cone(self.terms(np.where(draft.fixed, draft.v, self.sizes)))
        scales[scales == 0] = 1.0
        values = self.rows(draft.v).mid / scales
        moves = scale_rows(self.matrix[:, free] * self.sizes[free], _DEPTH / scales)
        moving, equal = self._by_cone(abs(moves).sum(axis=1)) > 0, self.equal | draft.zero_rows
        tables: list[ConeRows] = [
            (cones.NonNegativeCone(), np.flatnonzero((self.general | self.simple) & moving & ~equal)[:, None])
        ]
        tables += [(c, r if isinstance(c, cones.PowerCone) else r[moving[r[:, 0]]]) for c, r in self.curved]
        tables = [(cone, rows) for cone, rows in tables if len(rows)]
        if not len(free) or not tables or not np.isfinite(values).all():
            return None
        with CVXPY_LOCK:
            u, depths = cp.Variable(len(free)), [cp.Variable((len(r), 1), bounds=[-1, 1]) for _, r in tables]
            equations = np.flatnonzero(equal & moving)
            constraints = (
                [(moves[equations] / _DEPTH) @ u + values[equations] / _DEPTH == 0] if len(equations) else []
            )
            for (cone, rows), depth in zip(tables, depths, strict=True):
                # A linear row is the same at any magnification, and a far one only needs to stay far.
                linear = isinstance(cone, cones.NonNegativeCone)
                levels = np.minimum(values[rows], 1.0) if linear else values[rows]
                points = (moves[rows.ravel()] @ u).reshape(rows.shape, order="C") + levels
                points = points - _DEPTH * depth @ inward(cone, rows.shape[1])[None]
                constraints += cone.holding(points / _DEPTH if linear else points)
            shortfall = sum(cp.sum_squares(1 - depth) + 100 * cp.sum(cp.neg(depth)) for depth in depths)
            problem = cp.Problem(cp.Minimize(shortfall + 1e-4 * cp.sum_squares(u)), constraints)
        if not any(solved(problem, deadline, accuracy=accuracy) for accuracy in (1e-10, 1e-8)):
            return None
        v, zero_rows = draft.v.copy(), draft.zero_rows.copy()
        v[free] += _DEPTH * self.sizes[free] * u.value
        values = self.rows(v).mid / scales
        for _, rows in tables:
            zero_rows[rows[np.abs(values[rows]).max(axis=1) < _NO_INTERIOR * _DEPTH]] = True
        rows, columns, levels, _ = system.simple_bounds
        at_bound, exact = np.zeros(len(v), dtype=bool), zero_rows[rows] & (levels.rad == 0)
        at_bound[columns[exact]], v[columns[exact]] = True, levels.mid[exact]
        return self._on_equations(PointUnderRepair(v, draft.fixed | at_bound, zero_rows))

    def toward(self, draft: PointUnderRepair, inner: PointUnderRepair, clearance: float) -> PointUnderRepair:
        """The least mixture with an interior point that has the clearance. Cones are convex, so one has."""
        start = self._on_equations(replace(inner, v=np.where(inner.fixed, inner.v, draft.v))).v
        first, last = self.rows(start), self.rows(inner.v)
        moving = self.system.matrix.sizes @ ~inner.fixed > 0
        exempt = self.equal | inner.zero_rows
        clearances = np.where(exempt, 0.0, (clearance * self.terms(start) + 2 * first.rad) * moving)
        share = max(clearance, EPS)
        while share < 1:
            values = np.where(exempt, 0.0, first.mid + share * (last.mid - first.mid))
            if in_cones(Ball(values, clearances), self.system.cones):
                break
            share *= math.e
        return replace(inner, v=start + min(1.5 * share, 1.0) * (inner.v - start))

    def _on_equations(self, draft: PointUnderRepair) -> PointUnderRepair:
        rows = np.flatnonzero(self.equal | draft.zero_rows)
        change = least_change(self.matrix[rows], -self.rows(draft.v).mid[rows], self.sizes * ~draft.fixed)
        return replace(draft, v=draft.v + change)
