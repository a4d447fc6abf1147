"""A digest of users' data and code that is the same in any process, to tell one grid from another."""

import dis
import hashlib
import re
import site
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.data.dataset import Dataset
from marginqp.data.kinds import Kind
from marginqp.declare.formulation import Family

_PLAIN = (str, bytes, int, float, complex, bool, type(None), np.generic, PurePath)
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def digest_of(value: Any) -> str:
    """Installed code counts by its name. The user's own counts by what it does and what it reads."""
    return _hash(value, {}).hex()[:32]


def _hash(value: Any, known: dict[int, tuple[Any, bytes]]) -> bytes:
    if isinstance(value, _PLAIN):
        return hashlib.sha256(repr(value).encode()).digest()
    if id(value) not in known:
        known[id(value)] = value, b"a cycle"  # the value is kept, so that its id stays its own
        digest = hashlib.sha256(type(value).__name__.encode())
        if isinstance(value, np.ndarray) and value.dtype != object:
            digest.update(f"{value.dtype}{value.shape}".encode())
            digest.update(np.ascontiguousarray(value).view(np.uint8).data)
        else:
            digest.update(b"".join(_hash(member, known) for member in _members(value)))
        known[id(value)] = value, digest.digest()
    return known[id(value)][1]


def _members(value: Any) -> list[Any]:
    if isinstance(value, Dataset):
        # Plain data of two classes keeps the digest that saved runs hold.
        plain = value.kind == Kind.TWO_CLASS and not value.extra
        return [value.features, value.y, value.weights, *([] if plain else [str(value.kind), value.extra])]
    if sp.issparse(value):
        rows = value.tocsr()
        return [rows.shape, rows.data, rows.indices.astype(np.int64), rows.indptr.astype(np.int64)]
    if isinstance(value, Family):
        return [value.declare]
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, FunctionType | type):
        if not _is_users(value.__module__):
            return [value.__module__, value.__qualname__]
        return [*value.__bases__, *_attributes(value)] if isinstance(value, type) else _function(value)
    if is_dataclass(value):
        return [type(value), *(getattr(value, field.name, None) for field in fields(value))]
    if _is_users(type(value).__module__):
        return [type(value), *_attributes(value)]
    if isinstance(value, np.ndarray) or hasattr(value, "to_numpy"):
        return [np.asarray(value).tolist()]
    if wrapped := getattr(value, "__wrapped__", None):
        return [wrapped]
    return [type(value), re.sub(r"0x[0-9a-fA-F]+", "", repr(value))]


def _function(function: FunctionType) -> list[Any]:
    """Its code, and the outside values that it reads."""
    code, read = function.__code__, _names_read(function.__code__)
    used = [function.__globals__.get(name) for name in read["LOAD_GLOBAL"]]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not filled yet
            used.append(cell.cell_contents)
    for module in [value for value in used if isinstance(value, ModuleType)]:
        if _is_users(module.__name__):
            used += [vars(module).get(name) for name in read["other"]]
    return [code, function.__defaults__, function.__kwdefaults__, *used]


def _is_users(module: str | None) -> bool:
    if module in (None, "__main__") or module not in sys.modules:
        return True
    file = getattr(sys.modules[module], "__file__", None)
    return module.partition(".")[0] != "marginqp" and bool(file) and not str(file).startswith(_INSTALLED)


def _names_read(code: CodeType) -> dict[str, list[str]]:
    """The global names that some code reads, apart from its attribute names."""
    names: dict[str, list[str]] = {"LOAD_GLOBAL": [], "other": []}
    for step in dis.get_instructions(code):
        if step.opcode in dis.hasname:
            names.get(step.opname, names["other"]).append(step.argval)
        elif isinstance(step.argval, CodeType):
            names = {kind: names[kind] + inner for kind, inner in _names_read(step.argval).items()}
    return {kind: list(dict.fromkeys(found)) for kind, found in names.items()}


def _attributes(value: Any) -> list[Any]:
    """Without the interpreter's own bookkeeping."""
    named = sorted(getattr(value, "__dict__", {}).items())
    return [(k, v) for k, v in named if isinstance(v, FunctionType) or not k.startswith(("__", "_abc"))]
