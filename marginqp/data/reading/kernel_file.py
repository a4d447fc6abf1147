"""LIBSVM's precomputed kernels.

A line is `label 0:i 1:K(x, x_1) ... L:K(x, x_L)`. In a training file, the serial number i says that x is x_i.
In a test file it means nothing.
"""

from typing import Any

import numpy as np

from marginqp.core.arrays import Dense, Index, dense
from marginqp.core.errors import InputError, require_memory
from marginqp.data.reading.sheet import Sheet

#: Only tells a kernel from features. The solve tests the matrix properly.
_ROUGHLY_SYMMETRIC = 1e-3


def serial_numbers(sheet: Sheet) -> Index | None:
    """For a training file of kernel values, the index that belongs to each row. None for one of features."""
    X: Any = sheet.matrix
    if X is None or not sheet.zero_based:
        return None
    n, width = X.shape
    serials: Any = dense(X[:, [0]]).ravel()
    if width == n + 1 and np.array_equal(serials, np.arange(n)):
        serials = serials + 1  # numbered from 0
    in_range = (serials >= 1) & (serials < width) & (serials == np.floor(serials))
    if not in_range.all() or len(np.unique(serials)) < n:
        return None
    serials, complete = serials.astype(np.intp), width == n + 1
    K = X[:, serials]
    if abs(K - K.T).max() <= _ROUGHLY_SYMMETRIC * abs(K).max() and (complete or K.diagonal().all()):
        return serials
    if complete:
        raise InputError(
            "Index 0 numbers the rows, as in LIBSVM's precomputed kernels, but the matrix is not symmetric. "
            "Correct it, or use --zero-based if these are features."
        )
    return None


def kernel_values(X: Any, serials: Any) -> Dense:
    """Each row's values against the training rows, which have these serial numbers."""
    if X.shape[1] <= max(serials):
        raise InputError(
            f"Its last index is {X.shape[1] - 1}, and the precomputed kernel needs a value for each training "
            f"row, up to index {max(serials)}. Write them all, zeros included."
        )
    require_memory(16.0 * X.shape[0] * len(serials), "The precomputed kernel", "Use fewer rows.")
    return dense(X[:, serials])
