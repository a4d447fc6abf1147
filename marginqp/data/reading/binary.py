"""Parquet, NumPy and MATLAB files, whose cells already have types."""

import io
import zipfile
import zlib
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from marginqp.core.errors import InputError
from marginqp.data.dataset import as_matrix
from marginqp.data.kinds import Kind
from marginqp.data.reading.cells import as_numpy, coded_column
from marginqp.data.reading.matlab import matlab_arrays
from marginqp.data.reading.options import Options
from marginqp.data.reading.roles import LABEL_NAMES
from marginqp.data.reading.sheet import Column, Sheet, comma_list

_SPARSE_PARTS = {"data", "indices", "indptr", "shape", "format"}


def read_parquet(raw: bytes, options: Options) -> Sheet:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(pa.BufferReader(raw)).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"It is not a readable Parquet file ({error}). Export it again.") from None
    if not table.num_rows or not table.num_columns:
        raise InputError("It has no rows. Check that the export succeeded.")
    named = enumerate(zip(table.column_names, table.columns, strict=True))
    columns = [_arrow_column((name, at), cells, options) for at, (name, cells) in named]
    index = (table.schema.pandas_metadata or {}).get("index_columns", ())
    for column in columns:
        column.is_index = column.name in index
    return Sheet(table.num_rows, columns)


def _arrow_column(field: tuple[str, int], cells: Any, options: Options) -> Column:
    kind = cells.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        numbers = np.full(len(cells), np.nan)
        known = as_numpy(cells.is_valid().cast(pa.uint8())).view(bool) if cells.null_count else slice(None)
        numbers[known] = as_numpy(cells.drop_null() if cells.null_count else cells)
        return Column(*field, _without_marks(numbers, options), cells=cells)
    return _object_column(field, cells.to_pylist(), options, cells)


def _object_column(field: tuple[str | None, int], items: list[Any], options: Options, cells: Any) -> Column:
    texts = (item.decode(errors="replace") if isinstance(item, bytes) else item for item in items)
    distinct: dict[str, int] = {}
    codes = [distinct.setdefault("" if text is None else str(text), len(distinct)) for text in texts]
    # These formats have a null of their own, so "NA" is a word unless the user says otherwise.
    return coded_column(field, list(distinct), np.array(codes), na=options.na or (), cells=cells)


def _without_marks(numbers: Any, options: Options) -> Any:
    """NaN for a number that `na` lists, such as -999."""
    if not options.na:
        return numbers
    marks = coded_column((None, 0), options.na, np.arange(len(options.na)), na=()).numbers
    return np.where(np.isin(numbers, marks), np.nan, numbers)


def read_npz(raw: bytes, options: Options) -> Sheet:
    """One matrix, dense or as `scipy.sparse.save_npz` stores it, and perhaps labels, weights and names."""
    arrays = _arrays(raw)
    X = _saved_sparse(arrays, raw) if set(arrays) >= _SPARSE_PARTS else _matrix(arrays)
    return _sheet(X, arrays, options)


def read_mat(raw: bytes, options: Options) -> Sheet:
    arrays = matlab_arrays(raw)
    X = _matrix(arrays)
    # MATLAB's users often keep a column for each point. Only the labels' length can show it.
    sizes = {name: array.size for name, array in arrays.items() if array.shape[1:] in ((), (1,))}
    key = _key(sizes, options.label, LABEL_NAMES)
    lengths = {sizes[key]} if key else set(sizes.values()) - {1}
    by_column = lengths == {X.shape[1]} != {X.shape[0]} and (key or set(sizes) != {"feature_names"})
    X = X.T if by_column else X
    sheet = _sheet(as_matrix(X) if sp.issparse(X) else X, arrays, options)
    sheet.notes += ["each column of the matrix is a point"] * bool(by_column)
    return sheet


def _sheet(X: Any, arrays: dict[str, Any], options: Options) -> Sheet:
    """The points `X`, with the labels, weights and names that are among the other `arrays`."""
    n, d = X.shape
    if not n or not d:
        raise InputError(f"Its matrix has shape {X.shape}. Check that the export succeeded.")
    vectors = {name: array.reshape(n) for name, array in arrays.items() if array.shape in ((n,), (n, 1))}
    names = arrays.get("feature_names")
    vectors.pop("feature_names", None)

    def vector(name: str | None, position: int) -> Column | None:
        return None if name is None else _array_column((name, position), vectors.pop(name), options)

    weights = vector(_key(vectors, options.weights, ("weights", "sample_weight")), d + 1)
    asked = {part for given in options.extra for part in str(given).rpartition("=")[2].split(",")}
    side = {name: _array_column((name, d + 2), vectors.pop(name), options) for name in asked & set(vectors)}
    key = _key(vectors, options.label, LABEL_NAMES)
    if key is None and options.label is None and options.kind != Kind.ONE_CLASS:
        key = next(iter(vectors)) if len(vectors) == 1 else None
        odd = [name for name in arrays if name.casefold() in LABEL_NAMES]
        if key is None and (vectors or odd):
            shapes = comma_list(f"{name} {array.shape}" for name, array in arrays.items())
            raise InputError(f"It holds {shapes}. Name an array of {n} labels with --label.")
    sheet = Sheet(n, label=vector(key, d), weights=weights, arrays=side)
    sheet.notes += [f"left out: the array {name!r}" for name in vectors]
    if sp.issparse(X):
        sheet.matrix = X
        return sheet
    titles = (
        [name.strip() for name in names.astype(str).tolist()]
        if names is not None and names.shape == (d,)
        else [None] * d
    )
    by_column = np.ascontiguousarray(X.T)
    sheet.columns = [_array_column((titles[at], at), by_column[at], options) for at in range(d)]
    return sheet


def _arrays(raw: bytes) -> dict[str, Any]:
    try:
        loaded = np.load(io.BytesIO(raw), allow_pickle=False)
        arrays = {"X": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"It is not a readable NumPy file ({error}). Save plain arrays with numpy.savez(path, X=X, y=y), "
            "and text as y.astype(str)."
        ) from None
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError("It is a zip archive of other things than NumPy arrays. Unpack it.")
    return arrays


def _saved_sparse(arrays: dict[str, Any], raw: bytes) -> Any:
    """Takes the parts of a sparse matrix out of `arrays`."""
    try:
        X = sp.load_npz(io.BytesIO(raw))
        X.check_format()
    except (ValueError, TypeError, AttributeError, NotImplementedError) as error:
        raise InputError(f"Its sparse matrix is damaged ({error}). Save it again as CSR.") from None
    for name in _SPARSE_PARTS:
        del arrays[name]
    return as_matrix(X)


def _matrix(arrays: dict[str, Any]) -> Any:
    """Takes the matrix out of `arrays`."""
    matrices = [name for name, array in arrays.items() if array.ndim == 2]
    matrices = [name for name in matrices if name in ("X", "x")] or matrices
    if len(matrices) > 1:
        matrices = [name for name in matrices if arrays[name].shape[1] > 1]
    if len(matrices) != 1:
        shapes = comma_list(f"{name} {array.shape}" for name, array in arrays.items()) or "nothing"
        raise InputError(f"It holds {shapes}. Save the points as one matrix named X, with a row for each.")
    return arrays.pop(matrices[0])


def _key(vectors: dict[str, Any], given: Any, usual: tuple[str, ...]) -> str | None:
    if given is not None:
        return given if given in vectors else None
    return next((name for name in vectors if name.casefold() in usual), None)


def _array_column(field: tuple[str | None, int], values: Any, options: Options) -> Column:
    if values.dtype.kind in "iuf":
        return Column(*field, _without_marks(values.astype(float, copy=False), options))
    return _object_column(field, values.tolist(), options, None)
