"""Margin classifiers as convex problems, with a certificate on every answer.

Names load on first use, so that importing the package does not wait for CVXPY or Numba. `__init__.pyi`
lists them.
"""

import lazy_loader

from marginqp.core.forks import forks_wait as _forks_wait

__version__ = "0.2.0"
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


@_forks_wait()  # a child would wait for ever on an import that is half done
def __getattr__(name: str) -> object:
    if name in ("BoxDual", "EntropyDual", "WidestMargin"):
        from marginqp.declare.formulation import NO_STATEMENTS

        raise AttributeError(f"mq.{name} {NO_STATEMENTS}")
    return _load(name)
