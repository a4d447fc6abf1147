"""QPs from files and folders, and from whatever else a user holds one in."""

import io
import re
from collections.abc import Iterator, Mapping
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import cvxpy as cp
import numpy as np
import scipy.io
import scipy.sparse as sp

from marginqp.core.errors import InputError
from marginqp.data.reading.source import as_text, contents
from marginqp.qp.mps import parse_mps
from marginqp.qp.program import QP, Stated

_SUFFIX = re.compile(r"\.(mps|qps|mat)(\.(gz|bz2|xz))?$", re.IGNORECASE)
_MATLAB_NAMES = ("P", "q", "A", "l", "u")
#: The matrices behind each problem that `read_qp` made. CVXPY would split each row that has two limits.
_READ: WeakKeyDictionary[cp.Problem, QP] = WeakKeyDictionary()


def read_qp(path: str | PathLike[str], encoding: str | None = None) -> cp.Problem:
    """An LP or a convex QP from an MPS, QPS or MATLAB file, which may be compressed.

    A MATLAB file holds P, q, A, l, u and perhaps r, for: minimise x'Px / 2 + q'x + r with l <= Ax <= u.
    A limit of 1e20 or more is no limit. The problem's one variable, x, has the columns in the file's order.

    Parameters
    ----------
    path
        The file. MPS and QPS may be in free or fixed format.
    encoding
        Of a text file that is not UTF-8, UTF-16 or UTF-32.

    Returns
    -------
    cvxpy.Problem
        Not yet solved. Solve it and check it with `kkt`, or give it to `compare`.

    Raises
    ------
    InputError
        If the file cannot be read, or its problem is not convex, has integer variables or has quadratic
        constraints. For a slip in a text file, the message names the line.
    """
    qp = read_matrices(Path(path), encoding)
    problem = Stated(qp).problem
    _READ[problem] = qp
    return problem


def read_matrices(path: Path, encoding: str | None = None) -> QP:
    try:
        raw = contents(path)
        if raw.startswith(b"MATLAB") or path.suffix.lower() == ".mat":
            return _from_matlab(raw)
        return parse_mps(as_text(raw, encoding).decode())
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _from_matlab(raw: bytes) -> QP:
    try:
        arrays = scipy.io.loadmat(io.BytesIO(raw))
    except Exception as error:  # SciPy raises many kinds for a damaged file
        raise InputError(f"It cannot be read as a MATLAB file ({error}). Save it with -v7.") from None
    if missing := [name for name in _MATLAB_NAMES if name not in arrays]:
        raise InputError(f"It has no array {missing[0]}. A QP needs P, q, A, l and u.")
    if others := {"lb", "ub", "Aeq", "beq", "G", "h"}.intersection(arrays):
        raise InputError(f"Its array {min(others)} would be ignored. State every constraint in A, l and u.")
    P, q, A, lower, upper = (arrays[name] for name in _MATLAB_NAMES)
    return QP.from_arrays(P, q, A, lower, upper, arrays.get("r", 0.0))


def holds_qp(path: Path) -> bool:
    """Whether a path is a folder or a QP's file. A MATLAB file may hold a data set instead."""
    if path.suffix.lower() != ".mat" or not path.is_file():
        return path.is_dir() or bool(_SUFFIX.search(path.name))
    try:
        return {"P", "q"} <= {name for name, _, _ in scipy.io.whosmat(path)}
    except Exception:  # whichever reader takes it will name the damage
        return False


def qp_files(path: Path) -> list[Path]:
    """A folder's own files of QPs, by name, or else the path itself."""
    if not path.is_dir():
        return [path]
    found = [file for file in path.iterdir() if _SUFFIX.search(file.name) and file.name[0] != "."]
    if not found:
        raise InputError(f"The folder {path} has no .mps, .qps or .mat file. Name data files one by one.")
    return sorted(found)


def is_qp(given: Any) -> bool:
    """Whether `given` is meant as one QP or more, and not as formulations."""
    if isinstance(given, Mapping):
        return _names_arrays(given) or any(map(is_qp, given.values()))
    if isinstance(given, list | tuple):
        return _lists_arrays(given) or any(map(is_qp, given))
    return isinstance(given, cp.Problem | str | PathLike)


def each_qp(given: Any, name: str = "") -> Iterator[tuple[str, QP, Path | None]]:
    """The name, matrices and file of each QP in a path, a problem, arrays, or a list or mapping of them."""
    if isinstance(given, str | PathLike):
        path = Path(given).expanduser()
        for file in qp_files(path):
            stem = _SUFFIX.sub("", file.name)
            yield (f"{name}/{stem}" if name and path.is_dir() else name or stem), read_matrices(file), file
    elif isinstance(given, Mapping) and not _names_arrays(given):
        for key, item in given.items():
            yield from each_qp(item, str(key))
    elif isinstance(given, list | tuple) and not _lists_arrays(given):
        for item in given:
            yield from each_qp(item, name)
    else:
        try:
            yield name or "problem", _one_qp(given), None
        except InputError as error:
            raise InputError(f"{name}: {error}" if name else str(error)) from None


def _one_qp(given: Any) -> QP:
    if isinstance(given, cp.Problem):
        return _READ.get(given) or QP.from_problem(given)
    if isinstance(given, Mapping):
        if others := set(given) - {*_MATLAB_NAMES, "r"}:
            raise InputError(f"{min(others)!r} would be ignored. Give only P, q, A, l, u and r.")
        given = [*map(given.get, _MATLAB_NAMES), given.get("r", 0.0)]
    if isinstance(given, list | tuple) and len(given) in (5, 6):
        if len(given) == 6 and _axes(given[4]) > _axes(given[3]) == 1:
            raise InputError("This looks like (P, q, G, h, A, b). Stack G and A, and give (P, q, A, l, u).")
        return QP.from_arrays(*given)
    raise InputError(
        f"A QP is a CVXPY problem, (P, q, A, l, u), or a path, and this is a {type(given).__name__}. "
        "Compare formulations in a call of their own."
    )


def _axes(value: Any) -> int:
    return (value if sp.issparse(value) else np.array(value, dtype=object)).ndim


def _is_array(value: Any) -> bool:
    if isinstance(value, list | tuple):  # numbers, or a column of them
        items = [item[0] if isinstance(item, list | tuple) and len(item) == 1 else item for item in value]
        return bool(items) and all(isinstance(item, Real) for item in items)
    return isinstance(value, Real) or sp.issparse(value) or hasattr(value, "__array__")


def _lists_arrays(given: list[Any] | tuple[Any, ...]) -> bool:
    """q comes second. No list of QPs has a vector or None there."""
    return len(given) > 1 and (given[1] is None or _is_array(given[1]))


def _names_arrays(given: Mapping[Any, Any]) -> bool:
    return _is_array(given.get("q")) or any(hasattr(given.get(name), "shape") for name in ("P", "A"))
