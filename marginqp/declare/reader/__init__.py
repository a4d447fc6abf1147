"""Reads the composite form from a declaration's expression tree, as the user wrote it.

affine, expressions   affine functions of the variables, and CVXPY's expressions as those
terms, envelope       the tree as a sum of losses of affine functions
slacks                the same without its slack variables
primal, dual          as arrays, from either side, which `assembly` puts in one standard form
conjugates            what a dual says of each multiplier alone
classes               what many classes add to both
intercept             which of the free scalars make up b
reading               the result, and the way back to the user's variables

`scores`, `class_scores` and `translation` find b where the scores are not recognised, or the problem is a
cone program.

An expression *holds* the unknowns that it depends on. An unknown's *price* is its coefficient in the
objective.
"""
