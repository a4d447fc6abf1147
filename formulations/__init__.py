"""The mathematics: each formulation as a CVXPY declaration."""

from marginqp.core.errors import InputError
from marginqp.formulations.dual import dual
from marginqp.formulations.hard_margin import hard_margin
from marginqp.formulations.hinge import hinge
from marginqp.formulations.logistic import logistic, logistic_dual
from marginqp.formulations.maximin import maximin
from marginqp.formulations.soft_margin import soft_margin
from marginqp.modeling.formulation import Family

__all__ = ["dual", "hard_margin", "hinge", "logistic", "logistic_dual", "maximin", "soft_margin"]


def lookup(name: str) -> Family:
    """The built-in formulation of this name."""
    if name not in __all__:
        raise InputError(f"Unknown formulation {name!r}. Choose from {', '.join(__all__)}.")
    return globals()[name]
