"""The trusted checker of a cone program. It sees the problem and a proposed point, and improves neither.

In reading order: `problem` (the coefficients as balls), `membership` (balls in cones), `enclosure` (a ball
that holds an exact solution), `bounds` (weak duality) and `kernel` (vectors in a kernel's feature space).
They rest on `core.balls` and `core.definite`.
"""
