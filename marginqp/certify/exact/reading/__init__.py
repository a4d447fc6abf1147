"""Reads a declaration with nothing rounded.

The reader that solvers use will not do: it matches coefficients up to rounding, and has no form for an LP.

tracing      runs it on numbers that remember their exact values
affine       affine functions with rational coefficients
form         a sum of losses of such functions
rows         finds where the declaration multiplies by the data
expressions  its affine expressions and linear constraints
terms        its whole expression tree, as such a sum
reduction    turns a dual into its primal, and eliminates slacks
declared     the result, in the standard form that proofs are about
"""
