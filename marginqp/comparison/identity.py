"""Users' data and code: a digest that tells one grid from another, and the bytes that reach a worker."""

import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType
from typing import Any

import cloudpickle
import numpy as np
import scipy.sparse as sp

from marginqp.core.dataset import Dataset
from marginqp.core.errors import InputError
from marginqp.modeling.formulation import Family

_PLAIN = (str, bytes, int, float, complex, bool, type(None), np.generic, PurePath)
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class Identity:
    """Walks a value. Installed code counts by its name; the user's own counts by what it does."""

    def __init__(self, value: Any) -> None:
        self.value = value
        #: The modules that hold the user's code.
        self.modules: set[str] = set()
        self._seen: dict[int, Any] = {}
        digest = hashlib.sha256()
        for part in self._parts(value):
            digest.update(part.encode(errors="replace") + b"\0" if isinstance(part, str) else part)
        self.digest = digest.hexdigest()[:32]

    def pickled(self) -> bytes:
        """The user's code goes by value, since a worker may have no file to import it from."""
        added = [sys.modules[name] for name in self.modules - cloudpickle.list_registry_pickle_by_value()]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            return cloudpickle.dumps(self.value, protocol=5)
        except Exception as error:
            raise InputError(
                f"{getattr(self.value, 'name', self.value)} cannot be sent to a worker process ({error}). "
                "Create open files, locks and connections inside the function."
            ) from None
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif isinstance(value, np.ndarray) and value.dtype != object:
            yield from (f"{value.dtype}{value.shape}", np.ascontiguousarray(value).view(np.uint8))
        elif id(value) not in self._seen:
            self._seen[id(value)] = value  # kept, so that its id is not used again
            yield getattr(value, "__qualname__", type(value).__qualname__)
            for member in self._members(value):
                yield from self._parts(member)

    def _members(self, value: Any) -> list[Any]:
        if isinstance(value, Dataset):
            return [value.X, value.y, value.weights]
        if sp.issparse(value):
            rows = value.tocsr()
            return [rows.shape, rows.data, rows.indices.astype(np.int64), rows.indptr.astype(np.int64)]
        if isinstance(value, Family):
            return [value.declare, value.statement]
        if isinstance(value, Mapping):
            return sorted(value.items(), key=lambda item: str(item[0]))
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, FunctionType):
            return self._function(value) if self._is_users(value) else [value.__module__]
        if isinstance(value, type):
            return [*value.__bases__, *_fixed(vars(value))] if self._is_users(value) else [value.__module__]
        if is_dataclass(value):
            return [type(value), *(getattr(value, field.name) for field in fields(value))]
        return [type(value), *_fixed(getattr(value, "__dict__", {}))]

    def _function(self, function: FunctionType) -> list[Any]:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        used = {name: function.__globals__[name] for name in _names(code) if name in function.__globals__}
        used |= {name: cell.cell_contents for name, cell in cells.items()}
        return [code, function.__defaults__, function.__kwdefaults__, *_fixed(used)]

    def _is_users(self, code: Any) -> bool:
        name = code.__module__ or "__main__"
        if name == "__main__" or name not in sys.modules:
            return True
        file = getattr(sys.modules[name], "__file__", None)
        if name.partition(".")[0] == "marginqp" or not file or file.startswith(_INSTALLED):
            return False
        self.modules.add(name)
        return True


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _fixed(namespace: Mapping[str, Any]) -> list[Any]:
    """The settings and the code in a namespace, without its modules and dunder bookkeeping."""
    kinds = (*_PLAIN, tuple, list, dict, np.ndarray, FunctionType, type, partial, Family)
    return [
        (name, value)
        for name, value in sorted(namespace.items())
        if isinstance(value, kinds) and (callable(value) or not name.startswith("__"))
    ]
