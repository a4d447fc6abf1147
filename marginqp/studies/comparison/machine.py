"""The hardware and the versions that a time was measured on."""

import platform
import re
import socket
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
from pydantic import BaseModel

import marginqp
from marginqp.backends.settings import SETTINGS

_PACKAGES = "cvxpy numpy scipy numba scikit-learn"
_LICENSED = "gurobipy mosek cplex xpress coptpy"


class Machine(BaseModel):
    host: str
    system: str
    processor: str
    cores: int | None
    memory_gib: float
    versions: dict[str, str]


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "marginqp": marginqp.__version__}
    solvers = [settings.package for settings in SETTINGS.values() if settings.package]
    for name in [*_PACKAGES.split(), *solvers, *_LICENSED.split()]:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@cache
def this_machine() -> dict[str, Any]:
    details = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    return {
        "host": socket.gethostname(),
        "system": platform.platform(),
        "processor": model[1] if model else platform.processor() or platform.machine(),
        "cores": psutil.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
        "versions": versions(),
    }
