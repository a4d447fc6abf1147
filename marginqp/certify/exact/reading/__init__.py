"""Reads a declaration with nothing rounded.

tracing      runs it on numbers that remember their exact values
affine       affine functions with rational coefficients
terms        its expression tree as a sum of losses of such functions
reduction    turns a dual round, and eliminates slacks
declared     the result, in the standard form that proofs are about
"""
