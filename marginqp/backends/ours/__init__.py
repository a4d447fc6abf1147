"""Our own solvers as backends, one file for each. They take the composite form, never a formulation's name.

A new one is a subclass of `base.OwnBackend`, and a row in `registry.py`.
"""
