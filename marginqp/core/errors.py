"""The errors that bad input raises. A solver's failure is a result, never one of these."""

import sys

from marginqp.core.cgroups import free_in_cgroup
from marginqp.core.spelling import respelled


class InputError(ValueError):
    """The data, a parameter or an option is wrong. The message names the cause and the remedy.

    It is a `ValueError`. A solver that fails raises nothing: that is reported in the solution's status.
    """

    def __init__(self, message: object = "") -> None:
        super().__init__(respelled(str(message)))


class TooLargeError(InputError):
    """The work would pass a limit, most often the free memory. It is raised before that work begins.

    It is an `InputError`. The message names the limit, and what to try instead.
    """


#: For fewer bytes than this, the system is not asked what is free.
_ALWAYS_FITS = 2**27


def available_memory() -> float:
    """Bytes that this process can still allocate."""
    import psutil

    available = min(psutil.virtual_memory().available, free_in_cgroup())
    if sys.platform == "linux":
        process = psutil.Process()
        limit = process.rlimit(psutil.RLIMIT_AS)[0]
        if limit != psutil.RLIM_INFINITY:
            available = min(available, limit - process.memory_info().vms)
    return float(available)


def fits_in_memory(size: float) -> bool:
    return size <= _ALWAYS_FITS or size <= available_memory()


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse work that needs `size` bytes before any of them is allocated."""
    if not fits_in_memory(size):
        available = available_memory()
        raise TooLargeError(
            f"{what} needs {size / 2**30:,.1f} GiB of memory, and {available / 2**30:,.1f} GiB is free. "
            f"{remedy}"
        )
