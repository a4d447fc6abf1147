"""The built-in formulations. Each is a CVXPY declaration, written as your own would be.

Call one with its parameters, as in `soft_margin(C=10)`, and give the result to `mq.solve`. Every one also
takes `kernel=` and `intercept=`. The equations count each row once. A row of weight k counts k times.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from marginqp.core.errors import InputError
from marginqp.declare.formulation import Family

from ._files import families_in, from_file, is_from_file, load_file
from .dual import dual
from .hard_margin import hard_margin
from .hinge import hinge
from .logistic import logistic, logistic_dual
from .maximin import maximin
from .soft_margin import soft_margin

#: Every built-in formulation, by name. A file that is added to this folder joins it with no other change.
CATALOGUE: dict[str, Family] = {
    name: family
    for module in pkgutil.iter_modules(__path__)
    for name, family in families_in(importlib.import_module(f"{__name__}.{module.name}")).items()
}
globals().update(CATALOGUE)

__all__ = ["dual", "hard_margin", "hinge", "logistic", "logistic_dual", "maximin", "soft_margin"]
__all__ += ["CATALOGUE", "families_in", "how_to_import", "is_built_in", "load_file", "lookup"]
__all__ += [name for name in CATALOGUE if name not in __all__]

if TYPE_CHECKING:

    def __getattr__(name: str) -> Family: ...


def lookup(name: str) -> Family:
    """The formulation that has this name, as the command line's `-f` finds it.

    Parameters
    ----------
    name
        A built-in name such as "soft_margin", or your own as "FILE.py:name". "FILE.py" is enough if the file
        defines one formulation. The file is run as Python, so give only one that you trust.
    """
    path, _, member = name.rpartition(":")
    if name.endswith(".py"):
        return from_file(name, "")
    if path:
        return from_file(path, member)
    if (family := CATALOGUE.get(name.replace("-", "_"))) is None:
        raise InputError(
            f"Unknown formulation {name!r}. Choose from {', '.join(CATALOGUE)}, or give FILE.py:name."
        )
    return family


def is_built_in(family: Family) -> bool:
    """Whether the family is one of `CATALOGUE`."""
    return CATALOGUE.get(family.name) == family


def how_to_import(family: Family) -> list[str]:
    """Lines of code that bring the family in under its name; none if it was defined on the spot."""
    if is_built_in(family):
        return [f"from marginqp.formulations import {family.name}"]
    if not is_from_file(family):
        return []
    place = f"{family.declare.__code__.co_filename}:{family.name}"
    return [f"{family.name} = mq.formulations.lookup({place!r})"]
