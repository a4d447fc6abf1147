"""A user's file imports the modules in its own folder, whatever other folders hold under the same names.

Python has one table of modules for the whole process. So a file's neighbours are in `sys.modules` only while
the file loads, and during each later statement that imports one: `import prices` is compiled as
`with __neighbours__: import prices`. That travels with a function to a worker process.
"""

import ast
import importlib.util
import site
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from marginqp.core.forks import lock_freed_by_forks

_NAME = "__neighbours__"
_LOCK = lock_freed_by_forks()


@dataclass
class Neighbours:
    """As a context, makes the modules in `folder` importable. The fields identify them to `compare`."""

    folder: Path
    #: A digest of each neighbouring file that an import statement names.
    versions: dict[Path, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._owned: dict[str, bool] = {}
        self._modules: dict[str, ModuleType] = {}
        #: For each entry, the modules that it took out of `sys.modules`. None if it had nothing to do.
        self._hidden: list[dict[str, ModuleType] | None] = []
        self._names: set[str] = set()
        with suppress(OSError):  # a worker on another machine
            self._names = {path.name.partition(".")[0] for path in self.folder.iterdir()}

    def __reduce__(self) -> Any:
        return Neighbours, (self.folder, self.versions)

    def run(self, file: Path, source: bytes, module: ModuleType) -> None:
        """Run a file of this folder as `module`."""
        vars(module)[_NAME] = self
        code = compile(self._parsed(file, source), file, "exec", dont_inherit=True)
        with self:
            exec(code, vars(module))

    def _parsed(self, file: Path, source: bytes) -> ast.Module:
        return ast.fix_missing_locations(_WrapImports(self).visit(ast.parse(source, file)))

    def owns(self, module: str) -> bool:
        """A library keeps its name, so that a stray `random.py` or `cvxpy.py` breaks nothing."""
        name = module.partition(".")[0]
        if name not in self._names or name in {*sys.stdlib_module_names, "marginqp", "__main__"}:
            return False
        if name not in self._owned:
            spec = PathFinder.find_spec(name, [str(self.folder)])
            library = PathFinder.find_spec(name, [*site.getsitepackages(), site.getusersitepackages()])
            self._owned[name] = False
            if spec and not library:  # a folder with no __init__.py yields to any true package
                self._owned[name] = bool(spec.origin) or not _is_regular(name)
        return self._owned[name]

    def note(self, module: str) -> None:
        """Record the version of a neighbour, and of those that it imports."""
        name = module.partition(".")[0]
        for file in [self.folder / f"{name}.py", *sorted((self.folder / name).rglob("*.py"))]:
            if file not in self.versions:
                with suppress(OSError, SyntaxError, ValueError):  # the import itself will report it
                    source = file.read_bytes()
                    self.versions[file] = sha256(source).hexdigest()
                    self._parsed(file, source)

    def __enter__(self) -> None:
        _LOCK.acquire()
        if sys.meta_path[0] is self:
            self._hidden.append(None)
            return
        hidden = self._take_out()
        # What the user's program has imported from this very folder stays one module.
        shared = {name: module for name, module in hidden.items() if self._holds(name, module)}
        sys.modules.update(shared | self._modules)
        sys.meta_path.insert(0, self)
        self._hidden.append(hidden)

    def __exit__(self, *_: object) -> None:
        if (hidden := self._hidden.pop()) is not None:
            sys.meta_path.remove(self)
            self._modules = self._take_out()
            sys.modules.update(hidden)
        _LOCK.release()

    def _take_out(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if self.owns(name)}

    def _holds(self, name: str, module: ModuleType) -> bool:
        file, stem = getattr(module, "__file__", None), self.folder.joinpath(*name.split("."))
        return file is not None and Path(file).resolve() in (stem.with_suffix(".py"), stem / "__init__.py")

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Python's import system calls this."""
        if not self.owns(name) or not (spec := PathFinder.find_spec(name, path or [str(self.folder)])):
            return None
        if spec.submodule_search_locations is not None:  # or it would follow sys.path
            spec.submodule_search_locations = list(spec.submodule_search_locations)
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self)
        return spec


def _is_regular(name: str) -> bool:
    """Whether Python finds a module of this name that has a file."""
    if name in sys.modules:
        return bool(getattr(sys.modules[name], "__file__", None))
    return bool((spec := importlib.util.find_spec(name)) and spec.origin)


class _Module(ModuleType):
    def __reduce__(self) -> Any:
        """By value, since its name may mean another module in the worker."""
        return _Module, (self.__name__,), {k: v for k, v in vars(self).items() if k != "__builtins__"}


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, neighbours: Neighbours) -> None:
        super().__init__(name, path)
        self._neighbours = neighbours

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        self._neighbours.run(Path(self.path), self.get_data(self.path), module)


class _WrapImports(ast.NodeTransformer):
    def __init__(self, neighbours: Neighbours) -> None:
        self._neighbours = neighbours

    def visit_Import(self, node: ast.Import) -> ast.stmt:
        return self._wrapped(node, [alias.name for alias in node.names])

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        return _within_neighbours(node) if node.level else self._wrapped(node, [node.module or ""])

    def _wrapped(self, node: ast.stmt, modules: list[str]) -> ast.stmt:
        owned = list(filter(self._neighbours.owns, modules))
        for module in owned:
            self._neighbours.note(module)
        return _within_neighbours(node) if owned else node


def _within_neighbours(node: ast.stmt) -> ast.stmt:
    return ast.copy_location(ast.With([ast.withitem(ast.Name(_NAME, ast.Load()))], [node]), node)
