"""Measuring and capping a worker's memory.

Everywhere, the supervisor samples the resident size. Linux also keeps the exact peak, and refuses an
allocation that would pass the cap between two samples.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

MIB = 2**20
#: Threads and BLAS reserve address space that they never touch.
_RESERVED = 256 * MIB


def out_of_memory(text: str) -> bool:
    """Whether an error message, from Python, C++ or Rust, tells of a failed allocation."""
    return bool(re.search(r"MemoryError|bad_alloc|memory allocation|out of memory", text, re.IGNORECASE))


@contextmanager
def capped(size: float) -> Iterator[None]:
    """Let this process map about `size` more bytes, and start a new record of its peak."""
    if sys.platform != "linux":
        yield
        return
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    cap = min(process.memory_info().vms + size + _RESERVED, 2**62)
    cap = cap if before[0] == psutil.RLIM_INFINITY else min(cap, before[0])
    process.rlimit(psutil.RLIMIT_AS, (int(cap), before[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


def peak() -> int:
    """The most bytes resident since `capped` began; without Linux's record, the bytes resident now."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if sys.platform == "linux" else None
    return int(found[1]) * 1024 if found else psutil.Process().memory_info().rss
