"""The solvers for many classes, whose multipliers are n x k tables."""
