"""Proofs for the hard margin, the soft margin and logistic regression. The files match those of `general/`.

problem     the problem and its dual
bounds      the value of a point of either: every verdict is made here
starts      feasible points from a floating-point answer
pivoting    an exact active-set method
search      from a solution to the best evidence
proof       what the user sees
"""
