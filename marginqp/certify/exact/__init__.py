"""Proofs in exact and ball arithmetic.

reading/           a declaration, read with nothing rounded
textbook/          the proof of a hard margin, a soft margin or logistic regression
general/           the proof of any other problem
prove, recheck     the two public functions
proof, document    what the user sees, and what is saved
checker            the stand-alone checker of a saved proof
arithmetic, decimals, spaces, objective, pivots     what those share
"""
