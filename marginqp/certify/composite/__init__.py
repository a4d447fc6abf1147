"""The audit of a composite form. Weak duality is all that it trusts.

primal, dual, checker, declaration    trusted: they bound the optimum from whatever points they are given
repair, line, audit                   not trusted: they choose those points
"""
