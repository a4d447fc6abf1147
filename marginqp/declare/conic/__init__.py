"""Any convex CVXPY problem as a cone program: affine rows that lie in cones."""
