"""Kernels, and their plain float64 evaluation."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any, ClassVar, TypeVar

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import Dense, Matrix, Vector, dense, entries, is_dense, squared_norms
from marginqp.core.errors import InputError
from marginqp.data.dataset import MAX_MAGNITUDE, as_matrix

#: gamma |x|^2 above which |x|^2 + |z|^2 - 2 x.z loses too many digits to stand for |x - z|^2.
CANCELLATION_LIMIT = 256.0
#: The exponent's rounding in that expansion, as a share of gamma (|x|^2 + |z|^2).
_EXPANSION_ERROR = 1e-13
#: exp of less than this is lost beside the diagonal's 1, so such a pair is not worth computing again.
_NEGLIGIBLE_EXPONENT = -45.0
#: Exponents are held above this, since products of smaller values breed slow subnormal numbers.
_LEAST_EXPONENT = -70.0
#: Cells of differences between points that are held at once.
_BATCH_CELLS = 2**20
#: 1 / variance overflows not far below this.
_LEAST_VARIANCE = 1e-300


class Kernel:
    """The base class of kernels. A kernel K(x, z) replaces the inner product x.z, and so bends the boundary.

    Every formulation takes `kernel=`, which may be:

    - a `Linear`, `Polynomial`, `RBF` or `Precomputed`;
    - one of the names "linear", "poly", "rbf" and "precomputed";
    - a matrix of kernel values, which stands for `Precomputed(matrix)`;
    - a function `k(X, Z)` that returns the matrix of values between the rows of X and the rows of Z. A
      subclass of your own is treated as such a function.

    A kernel must be positive semidefinite, or the problem is not convex. A matrix, a function and a negative
    `coef0` are tested for that at their own scale, which forms the whole matrix. A function is also tried on
    a few subsets of the rows, and refused if a pair's value depends on the other rows. It is given numbers
    only: for strings or graphs, compute the matrix yourself.
    """

    #: Whether the formula alone shows the kernel to be positive semidefinite.
    known_valid: ClassVar[bool] = True

    def __call__(self, X: Matrix, Z: Matrix) -> Dense:
        raise InputError(f"The kernel {self!r} has no formula. Pass the kernel values themselves.")

    def diagonal(self, X: Matrix) -> Vector:
        """K(x, x) for each row."""
        return np.array([self(X[[i]], X[[i]])[0, 0] for i in range(X.shape[0])])

    def fitted(self, X: Matrix, weights: Vector) -> "Kernel":
        """This kernel, with the settings that depend on the data filled in."""
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


@dataclass(frozen=True)
class Linear(Kernel):
    """The default kernel, `K(x, z) = x.z`. The boundary is a plane, and the solution has a `w`."""

    def __call__(self, X: Matrix, Z: Matrix) -> Dense:
        return _inner_products(X, Z)

    def diagonal(self, X: Matrix) -> Vector:
        return squared_norms(X)


@dataclass(frozen=True)
class Polynomial(Kernel):
    """The kernel `K(x, z) = (gamma x.z + coef0)^degree`, for a boundary that is a polynomial in x.

    Parameters
    ----------
    degree
        A whole number from 1 to 100.
    gamma
        A positive number, or "scale" or "auto" as for `RBF`. With `kernel="poly"` it is "scale".
    coef0
        The constant term. A negative one may make the kernel invalid, which is tested.
    """

    degree: int = 3
    gamma: Any = 1.0
    coef0: float = 1.0

    def __post_init__(self) -> None:
        if not (isinstance(self.degree, Real) and 1 <= float(self.degree) <= 100 and self.degree % 1 == 0):
            raise InputError(f"degree must be a whole number from 1 to 100, not {self.degree!r}.")
        if not (isinstance(self.coef0, Real) and math.isfinite(self.coef0)):
            raise InputError(f"coef0 must be a finite number, not {self.coef0!r}.")
        _keep_fractions(self, gamma=self.gamma, coef0=self.coef0)
        object.__setattr__(self, "degree", int(self.degree))
        object.__setattr__(self, "coef0", float(self.coef0))
        object.__setattr__(self, "gamma", _checked_gamma(self.gamma))

    @property
    def known_valid(self) -> bool:  # type: ignore[override]
        return self.coef0 >= 0

    def __call__(self, X: Matrix, Z: Matrix) -> Dense:
        base = self.gamma * _inner_products(X, Z) + self.coef0
        # Repeated products are many times faster than NumPy's general power.
        return math.prod([base] * (self.degree - 1), start=base)

    def diagonal(self, X: Matrix) -> Vector:
        return (self.gamma * squared_norms(X) + self.coef0) ** self.degree

    def fitted(self, X: Matrix, weights: Vector) -> Kernel:
        kernel = with_gamma(self, _gamma_for(self.gamma, X, weights))
        largest = kernel.gamma * squared_norms(X).max() + abs(self.coef0)
        if largest > MAX_MAGNITUDE ** (1 / self.degree):
            raise InputError(
                f"{kernel} overflows on this data. Lower the degree or gamma, or scale the data."
            )
        return kernel


@dataclass(frozen=True)
class RBF(Kernel):
    """The Gaussian or radial basis function kernel, `K(x, z) = exp(-gamma |x - z|^2)`.

    It is the usual first choice for a curved boundary.

    Parameters
    ----------
    gamma
        A positive number: the larger it is, the more tightly the boundary can bend. As in scikit-learn,
        "auto" is 1 / d for d features, and "scale" is that over the weighted variance of all cells of X.
    """

    gamma: Any = "scale"

    def __post_init__(self) -> None:
        _keep_fractions(self, gamma=self.gamma)
        object.__setattr__(self, "gamma", _checked_gamma(self.gamma))

    def __call__(self, X: Matrix, Z: Matrix) -> Dense:
        x_sizes, z_sizes = self.gamma * squared_norms(X), self.gamma * squared_norms(Z)
        # Two more columns fold both norms into the one matrix product.
        left = _with_columns(X, x_sizes, np.ones(len(x_sizes)))
        exponent = _inner_products(left, _with_columns(2 * self.gamma * Z, -np.ones(len(z_sizes)), -z_sizes))
        x_size, z_size = x_sizes.max(initial=0.0), z_sizes.max(initial=0.0)
        if min(x_size, z_size) > CANCELLATION_LIMIT:
            far = np.flatnonzero(x_sizes > CANCELLATION_LIMIT)
            exponent[far] = self._redo_near_pairs(
                exponent[far], X[far], Z, _EXPANSION_ERROR * (x_size + z_size)
            )
        if -2 * (x_size + z_size) < _LEAST_EXPONENT:
            np.maximum(exponent, _LEAST_EXPONENT, out=exponent)
        return np.exp(exponent, out=exponent)

    def diagonal(self, X: Matrix) -> Vector:
        return np.ones(X.shape[0])

    def _redo_near_pairs(self, exponent: Dense, X: Matrix, Z: Matrix, error: float) -> Dense:
        near = np.flatnonzero(exponent > _NEGLIGIBLE_EXPONENT - error)
        batch = 1 + _BATCH_CELLS * X.shape[0] // max(entries(X).size, 1)
        for start in range(0, len(near), batch):
            rows, columns = np.divmod(near[start : start + batch], exponent.shape[1])
            exponent[rows, columns] = -self.gamma * squared_norms(X[rows] - Z[columns])
        return exponent

    def fitted(self, X: Matrix, weights: Vector) -> Kernel:
        return with_gamma(self, _gamma_for(self.gamma, X, weights))


@dataclass(frozen=True, eq=False, repr=False)
class Precomputed(Kernel):
    """A kernel that is given by its values: the Gram matrix, with `K(x_i, x_j)` in row i and column j.

    Use it for objects that are not vectors, such as strings or graphs. To predict, give each new point as its
    row of kernel values against every training row.

    Parameters
    ----------
    matrix
        The Gram matrix. With None, the data's X is the matrix, as with `kernel="precomputed"`.
    repair
        Rounding to float32 or to a few decimals can make a valid matrix invalid. True makes it symmetric and
        sets its negative eigenvalues to 0. The certificate is then for that matrix. The printed solution and
        `solution.sample.repair` give the largest change to an entry.
    """

    matrix: Dense | None = None
    repair: bool = False
    known_valid = False

    def __post_init__(self) -> None:
        if self.matrix is not None:
            object.__setattr__(self, "matrix", dense(as_matrix(self.matrix, "The kernel matrix")))

    def __repr__(self) -> str:
        return f"Precomputed({'repair=True' if self.repair else ''})"


@dataclass(frozen=True, repr=False)
class Function(Kernel):
    """A callable k(X, Z) that returns the matrix of kernel values between the rows of X and of Z."""

    function: Callable[[Matrix, Matrix], Any]
    known_valid = False

    def __call__(self, X: Matrix, Z: Matrix) -> Dense:
        shape = (X.shape[0], Z.shape[0])
        contract = f"A kernel takes two matrices of points and returns their {shape} matrix of values."
        try:
            values = self.function(X, Z)
        except Exception as error:
            raise InputError(f"The kernel {self!r} raised {error!r}. {contract}") from error
        if np.shape(values) != shape:
            raise InputError(f"The kernel {self!r} returned shape {np.shape(values)}. {contract}")
        return dense(as_matrix(values, "The kernel matrix"))

    def fitted(self, X: Matrix, weights: Vector) -> Kernel:
        return as_kernel(self.function.fitted(X, weights)) if isinstance(self.function, Kernel) else self

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", None) or repr(self.function)


_BY_NAME: dict[str, type[Kernel]] = {
    "linear": Linear,
    "poly": Polynomial,
    "polynomial": Polynomial,
    "rbf": RBF,
    "precomputed": Precomputed,
}


def named_kernel(name: str, **settings: Any) -> Kernel:
    """By name, gamma is "scale" unless given, which suits data in any units."""
    kind = _BY_NAME.get(name.lower())
    if kind is None:
        raise InputError(f"Unknown kernel {name!r}. Choose from {', '.join(_BY_NAME)}.")
    if unused := [setting for setting in settings if not hasattr(kind, setting)]:
        raise InputError(f"The {name} kernel has no {unused[0]}. Drop it, or choose a kernel that has.")
    return kind(**({"gamma": "scale"} if kind is Polynomial else {}) | settings)


def as_kernel(kernel: Any) -> Kernel:
    """A kernel from a name, a Gram matrix, a callable, or None for the linear one."""
    if kernel is None:
        return Linear()
    # Solvers, audits and proofs have the built-in formulas compiled in, which a subclass may have changed.
    if type(kernel) in (Linear, Polynomial, RBF, Function) or isinstance(kernel, Precomputed):
        return kernel
    if isinstance(kernel, str):
        return named_kernel(kernel)
    if isinstance(kernel, type) and issubclass(kernel, Kernel):
        return as_kernel(kernel())
    if callable(kernel):
        return Function(kernel)
    if _holds_kernels(kernel):
        raise InputError(
            "kernel takes one kernel, not several. To choose among them, solve with each in turn. To combine "
            "them, pass the sum of their matrices, or a function k(X, Z) that returns it."
        )
    return Precomputed(kernel)


def _holds_kernels(given: Any) -> bool:
    items = given.values() if isinstance(given, Mapping) else given
    if not isinstance(given, list | tuple | set | Mapping):
        return getattr(given, "ndim", 0) == 3
    return any(callable(item) or isinstance(item, str) or getattr(item, "ndim", 0) == 2 for item in items)


_WithGamma = TypeVar("_WithGamma", bound=Kernel)


def with_gamma(kernel: _WithGamma, gamma: float) -> _WithGamma:
    """A copy of the same class, whatever arguments a subclass's constructor takes."""
    kernel = copy.copy(kernel)
    object.__setattr__(kernel, "gamma", gamma)
    return kernel


def _keep_fractions(kernel: Kernel, **settings: Any) -> None:
    """A proof takes a Fraction as it is."""
    if exact := {name: value for name, value in settings.items() if isinstance(value, Fraction)}:
        object.__setattr__(kernel, "fractions", exact)


def _checked_gamma(gamma: Any) -> float | str:
    if isinstance(gamma, str) and gamma in ("scale", "auto"):
        return gamma
    if not (isinstance(gamma, Real) and 0 < float(gamma) < math.inf):
        raise InputError(f'gamma must be a positive number, "scale" or "auto", not {gamma!r}.')
    return float(gamma)


def _gamma_for(gamma: float | str, X: Matrix, weights: Vector) -> float:
    if not isinstance(gamma, str):
        return gamma
    d = X.shape[1]
    if gamma == "auto":
        return 1 / d
    # The variance of all cells, weighted so that a weight equals repeating the row.
    share = weights / (weights.sum() * d)
    mean = (share @ X).sum()
    if is_dense(X):
        squares = squared_norms(X - mean)
    else:  # not E[x^2] - mean^2, which cancels under an offset
        stored = sp.csr_array((X.data - mean, X.indices, X.indptr), shape=X.shape)
        squares = squared_norms(stored) + (d - np.diff(X.indptr)) * mean**2
    variance = float(share @ squares)
    if variance > _LEAST_VARIANCE:
        return 1 / (d * variance)
    if X[weights > 0].min() == X[weights > 0].max():
        return 1.0
    raise InputError('The values of X differ too little for gamma="scale": by under 1e-150. Rescale X.')


def _inner_products(X: Matrix, Z: Matrix) -> Dense:
    return np.ascontiguousarray(dense(X @ Z.T))


def _with_columns(X: Matrix, *columns: Vector) -> Matrix:
    if is_dense(X):
        return np.column_stack([X, *columns])
    return sp.hstack([X, sp.csr_array(np.column_stack(columns))], format="csr")
