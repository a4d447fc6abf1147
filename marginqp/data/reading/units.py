"""Features whose units differ so much that the penalty acts on the units."""

import numpy as np

from marginqp.core.arrays import dense, is_dense
from marginqp.data.dataset import Dataset

#: Ranges this far apart make one feature's weight 10,000 times cheaper than another's in |w|^2.
_RANGE_RATIO = 100
#: Enough for a hint, which must not slow the reading of a large file.
_ROWS_LOOKED_AT = 5000


def units_hint(data: Dataset) -> str | None:
    """A sentence that names the widest and the narrowest feature, if their ranges are far apart."""
    if data.scaling is not None or (data.source and data.source.schema.is_kernel):
        return None
    X = data.X[:: 1 + data.n // _ROWS_LOOKED_AT]
    used = np.arange(data.d)
    if not is_dense(X):
        used, packed = np.unique(X.indices, return_inverse=True)
        X = type(X)((X.data, packed, X.indptr), shape=(X.shape[0], len(used) or 1))
    ranges = dense(X.max(axis=0) - X.min(axis=0)).ravel()
    if not ranges.any():
        return None
    wide, narrow = np.argmax(ranges), np.argmin(np.where(ranges > 0, ranges, np.inf))
    if ranges[wide] < _RANGE_RATIO * ranges[narrow]:
        return None
    wide_name, narrow_name = (_name(data, int(used[at])) for at in (wide, narrow))
    return (
        f"{wide_name} spans {ranges[wide]:.3g} and {narrow_name} only {ranges[narrow]:.3g}, so the fit "
        "depends on their units. --scale gives every feature mean 0 and variance 1."
    )


def _name(data: Dataset, feature: int) -> str:
    if data.feature_names:
        return repr(data.feature_names[feature])
    schema = data.source and data.source.schema
    if schema and schema.features:
        positions = [column.position for column in schema.features for _ in column.means]
        return f"column {positions[feature]}"
    return f"feature {feature + bool(schema and schema.zero_based is False)}"
