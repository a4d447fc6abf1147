"""Margin classifiers as convex problems, with a certificate on every answer.

Names load on first use, so that importing the package does not wait for CVXPY or Numba. `__init__.pyi`
lists them.
"""

import lazy_loader

from marginqp.core.forks import forks_wait as _forks_wait

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = _forks_wait()(__getattr__)  # a child would wait for ever on an import that is half done
