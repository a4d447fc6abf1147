"""MATLAB files, as named arrays."""

import io
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.core.errors import InputError

_SAVE = "Save plain arrays with save('data.mat', 'X', 'y', '-v7')"


def matlab_arrays(raw: bytes) -> dict[str, Any]:
    """The variables, with a struct's fields in its place. A list of text or a row of numbers is a vector."""
    from scipy.io import loadmat

    try:
        variables = loadmat(io.BytesIO(raw))
    except Exception as error:  # SciPy lets through whatever a damaged file causes
        raise InputError(f"It is not a readable MATLAB file ({error}). {_SAVE}.") from None
    arrays: dict[str, Any] = {}
    for name, value in variables.items():
        if not name.startswith("__"):
            _add(arrays, name, value)
    return arrays


def _add(arrays: dict[str, Any], name: str, value: Any) -> None:
    from scipy.io.matlab import MatlabOpaque

    if isinstance(value, MatlabOpaque):
        raise InputError(
            f"It holds a MATLAB object, such as a table, string or categorical, which is not read. {_SAVE}, "
            "with text as cellstr(y), or use writetable."
        )
    if not (sp.issparse(value) or isinstance(value, np.ndarray)):
        return
    if value.dtype.names:
        for field in value.dtype.names if value.size == 1 else ():
            _add(arrays, field, value[field].item())
        return
    if name in arrays:
        raise InputError(f"It holds two MATLAB variables or fields named {name}. {_SAVE}.")
    if value.dtype == object:
        if any(np.size(cell) > 1 or sp.issparse(cell) for cell in value.flat):
            return
        texts = [str(np.ravel(cell)[0]) if np.size(cell) else "" for cell in value.flat]
        value = np.array(texts).reshape(value.shape)
    if sp.issparse(value) and 1 in value.shape and name not in ("X", "x"):
        value = value.toarray()
    is_row = value.ndim == 2 and value.shape[0] == 1 and name not in ("X", "x")
    is_names = name == "feature_names" and not sp.issparse(value)
    arrays[name] = value.ravel() if is_row or is_names else value
