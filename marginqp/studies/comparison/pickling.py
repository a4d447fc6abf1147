"""Users' data and code on their way to a worker, and a digest of them that is the same in any process."""

import ctypes
import dis
import pickle
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import scipy.sparse as sp
from joblib.hashing import NumpyHasher

from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.declare.formulation import Family

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def digest_of(value: Any) -> str:
    """Installed code counts by its name. The user's own counts by what it does and what it reads."""
    return _Hasher().hash(value)


def pickled(value: Any) -> bytes:
    """Code from a script or a notebook goes by value, and code from a module by its name."""
    try:
        return cloudpickle.dumps(value, protocol=5)
    except Exception as error:
        raise InputError(
            f"{getattr(value, 'name', value)} cannot be sent to a worker process ({error}). "
            "Open files, locks and libraries inside the function, or in a module that it imports."
        ) from None


def packed(value: Any) -> bytes:
    """With the globals that its code reads, as a worker's import would give only their first values."""
    hasher, present = _Hasher(), []
    hasher.hash(value)
    for (owner, name), held in hasher.read.items():
        with suppress(InputError):  # such as a C library, which the worker's own import opens
            present.append((owner, name, digest_of(held), pickled(held)))
    return pickle.dumps((pickled(value), pickled(present)))


def unpacked(package: bytes) -> Any:
    value, present = map(pickle.loads, pickle.loads(package))
    for owner, name, digest, held in present:
        if digest_of(vars(owner).get(name)) != digest:
            with suppress(Exception):  # it pickles only in part, so the import's value has to serve
                setattr(owner, name, pickle.loads(held))
    return value


class _Hasher(NumpyHasher):
    """joblib's, which knows functions and classes only by name, and counts what an object has cached."""

    def __init__(self) -> None:
        super().__init__("sha256")
        #: What the code reads from the user's modules and classes, by (owner, name).
        self.read: dict[tuple[Any, str], Any] = {}

    def save(self, value: Any) -> None:
        try:
            super().save(value)
        except Exception:  # it cannot be pickled
            super().save(type(value).__qualname__)

    def reducer_override(self, value: Any) -> Any:
        parts = self._parts(value)
        return NotImplemented if parts is None else (object, (), parts)  # as state, which may hold a cycle

    def _parts(self, value: Any) -> list[Any] | None:
        if isinstance(value, Dataset):
            return [value.features, value.y, value.weights, str(value.kind), value.extra]
        if sp.issparse(value):
            return [value.shape, *sp.find(value)]
        if isinstance(value, Family | property | staticmethod | classmethod | ModuleType):
            return [getattr(value, name, None) for name in ("declare", "fget", "__func__", "__name__")]
        if isinstance(value, frozenset | Mapping) and not isinstance(value, dict):
            return [dict(value) if isinstance(value, Mapping) else set(value)]
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, FunctionType):
            return self._function(value) if _is_users(value.__module__) else [value.__qualname__]
        if isinstance(value, type):
            names = [k for k, v in vars(value).items() if callable(v) or not k.startswith(("__", "_abc"))]
            return [*value.__bases__, self._noted(value, names)] if _is_users(value.__module__) else None
        if isinstance(value, ctypes.CDLL):  # the rest of it is addresses
            return [value._name]
        if is_dataclass(value):
            return [type(value), *(getattr(value, f.name, None) for f in fields(value) if f.compare)]
        return [value.__wrapped__] if "__wrapped__" in getattr(value, "__dict__", ()) else None

    def _function(self, function: FunctionType) -> list[Any]:
        """Its code, and the outside values that it reads."""
        steps, home = list(_named_steps(function.__code__)), sys.modules.get(function.__module__)
        names = [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]
        used = [function.__globals__.get(name) for name in names]
        if home is not None and vars(home) is function.__globals__:
            self._noted(home, names)
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not filled yet
                used.append(cell.cell_contents)
        modules = used + [sys.modules.get(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
        for k, module in enumerate(modules):  # it grows, as in package.settings.SCALE
            own = isinstance(module, ModuleType) and _is_users(module.__name__)
            if own and not any(module is earlier for earlier in modules[:k]):
                used.append(found := self._noted(module, [step.argval for step in steps]))
                modules += found.values()
        return [function.__code__, function.__defaults__, function.__kwdefaults__, *used]

    def _noted(self, owner: Any, names: list[str]) -> dict[str, Any]:
        found = {name: vars(owner)[name] for name in names if name in vars(owner)}
        home = owner.__module__ if isinstance(owner, type) else owner.__name__
        if home != "__main__" and home in sys.modules:  # any other goes by value, as it now is
            self.read |= {(owner, name): value for name, value in found.items()}
        return found


def _is_users(module: str | None) -> bool:
    if module in (None, "__main__") or module not in sys.modules:
        return True
    file = getattr(sys.modules[module], "__file__", None)
    return module.partition(".")[0] != "marginqp" and bool(file) and not str(file).startswith(_INSTALLED)


def _named_steps(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        if step.opcode in dis.hasname:
            yield step
        elif isinstance(step.argval, CodeType):
            yield from _named_steps(step.argval)
