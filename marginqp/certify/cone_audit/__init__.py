"""From an answer to a cone program to its certificate. `cone/` is the checker that proves each bound.

point, residuals   the KKT residuals of an answer, in floating point
optimum, rays      the searches for bounds, and for a witness that there is no optimum
verdict            the five checks, from the residuals and the bounds
planes             the classifier that a point stands for
feature_space      a kernel, as the checker takes it
audit              all of that for the candidates of one formulation
"""
