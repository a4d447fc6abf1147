"""Formulations from a user's own Python file."""

import sys
from pathlib import Path
from types import ModuleType

from marginqp.core.errors import InputError
from marginqp.core.user_code import described
from marginqp.declare.formulation import Family

from ._neighbours import Neighbours

_PREFIX = "marginqp_file_"


def families_in(module: ModuleType) -> dict[str, Family]:
    """The formulations that a module defines or imports, in order."""
    return {name: value for name, value in vars(module).items() if isinstance(value, Family)}


def is_from_file(family: Family) -> bool:
    return family.declare.__module__.startswith(_PREFIX)


def from_file(path: str, name: str) -> Family:
    """The formulation of this name; with no name, the only one that the file defines."""
    module = load_file(path)
    families = families_in(module)
    own = [key for key, family in families.items() if family.declare.__module__ == module.__name__]
    if name in families or (not name and len(own) == 1):
        return families[name or own[0]]
    if name in vars(module):
        raise InputError(f"{name} in {path} is not a formulation. Put @mq.formulation above its def.")
    if not families:
        raise InputError(f"{path} has no formulation. Put @mq.formulation above the function's def.")
    fault = f"has no formulation {name!r}" if name else "needs the name of a formulation"
    raise InputError(f"{path} {fault}. Write {path}:NAME with one of {', '.join(own or families)}.")


def load_file(path: str | Path) -> ModuleType:
    """Run a file as a module that can import its neighbours. Its `__main__` block does not run.

    The module is not left in `sys.modules`, so cloudpickle sends its functions to workers by value.
    """
    file = Path(path).expanduser().resolve()
    try:
        source = file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a Python file.") from None
    module = ModuleType(_PREFIX + file.stem.replace(".", "_"))
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # dataclasses look their module up while they are defined
    try:
        Neighbours(file.parent).run(file, source, module)
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} could not be loaded: {described(error, str(file))}") from error
    finally:
        sys.modules.pop(module.__name__, None)
    return module
