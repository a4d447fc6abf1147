"""The one way in which we compile a function with Numba, and where its machine code is kept."""

import gc
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
import numba.extending
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from marginqp.core.forks import hold_across_forks
from marginqp.core.stopping import off_the_clock

hold_across_forks(global_compiler_lock)


def compiled(**numba_options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit`, cached in NUMBA_CACHE_DIR or the user's cache folder, if either can be written."""
    # Unless it is told, Numba gives a function the fastmath flags of whichever caller was compiled first.
    # It also compiles its own library again for each set of options, so all functions share the others.
    options = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    options |= {"fastmath": False} | numba_options

    def decorate(function: Callable[..., Any]) -> Any:
        if numba.config.DISABLE_JIT:
            return function
        dispatcher = _Dispatcher(function, targetoptions=options, pipeline_class=_Compiler)
        with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
            dispatcher._cache = _Cache(function)
        return dispatcher

    return decorate


def intrinsic(interpreted: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Numba's `intrinsic`, with the Python that stands in for it under NUMBA_DISABLE_JIT=1."""
    return (lambda _: interpreted) if numba.config.DISABLE_JIT else numba.extending.intrinsic  # noqa: TID251


class _Dispatcher(CPUDispatcher):
    """Compiled callers get a version of their own, which has no way in from Python and is never finished."""

    @cached_property
    def _inner(self) -> CPUDispatcher:
        options = self.targetoptions | {"no_cpython_wrapper": True}
        return CPUDispatcher(self.py_func, targetoptions=options, pipeline_class=_Compiler)

    @property
    def _numba_type_(self) -> Any:
        return self._inner._numba_type_


class _Unfinished(JITCodeLibrary):
    """The code of an inner function. Each caller optimises its own copy, so to do that here too is waste."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, environment: None)


class _Compiler(Compiler):
    """With `_Unfinished`, and with the garbage collector off, a first run takes about half as long."""

    def compile_extra(self, function: Any) -> Any:
        # What is inlined in a loop must be finished first, or the loop is not vectorised.
        if self.state.flags.no_cpython_wrapper and not self.state.flags.forceinline:
            self.state.library = _Unfinished(self.state.targetctx.codegen(), function.__name__)
        collecting = gc.isenabled()
        gc.disable()
        try:
            with off_the_clock():  # or a run with a short limit would never fill the cache
                return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()

    # Python keeps its frames in 16 KB chunks, and maps a new one for every call that crosses an edge. Numba's
    # deep recursion can sit on an edge for seconds. A large frame gets a chunk with room for all above it.
    compile_extra.__code__ = compile_extra.__code__.replace(co_stacksize=2**15)


class _OutsideThePackage(CompileResultCacheImpl):
    """pip does not remove files that it did not install, and a folder left behind hides the next install."""

    _locator_classes = tuple(
        locator for locator in CompileResultCacheImpl._locator_classes if "InTree" not in locator.__name__
    )


class _Cache(FunctionCache):
    _impl_class = _OutsideThePackage

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba watches the function's own file alone, though it builds in callees and constants too."""
        return super()._index_key(signature, codegen), tuple(_built_in(self._py_func, set()))

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # the cache outlives an upgrade, and its pickles may name a class that is gone
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):  # neither a full disk nor such a pickle may cost the answer
            super().save_overload(signature, result)


def _built_in(function: Any, seen: set[Any]) -> Iterator[str]:
    """What the machine code depends on: the numbers that it reads, and the files of all that it calls."""
    seen.add(function)
    yield _digest(inspect.getfile(function))
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if isinstance(value, int | float | tuple):
            yield repr(value)
        elif inspect.isfunction(callee := getattr(value, "__wrapped__", None)) and callee not in seen:
            yield from _built_in(callee, seen)


@cache
def _digest(file: str) -> str:
    return sha256(Path(file).read_bytes()).hexdigest()
