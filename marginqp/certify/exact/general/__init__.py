"""Proofs for any sum of losses of affine functions, which includes every LP and QP.

problem     the problem and its dual
bounds      the value of a point of either: every verdict is made here
hints       a start, in floating point
pivoting    an exact active-set method
search      from a hint to the best evidence
proof       what the user sees
"""
