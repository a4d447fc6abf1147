"""Measuring and capping a worker's memory.

Everywhere, the supervisor samples the resident size. Linux also keeps the exact peak, and refuses an
allocation that would pass the cap between two samples.
"""

import math
import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil

MIB = 2**20
#: Threads and BLAS reserve address space that they never touch.
_RESERVED = 256 * MIB


def out_of_memory(text: str) -> bool:
    """Whether an error message, from Python, C++ or Rust, tells of a failed allocation."""
    return bool(re.search(r"MemoryError|bad_alloc|memory allocation|out of memory", text, re.IGNORECASE))


class Meter:
    """Caps what this process adds to its memory, over stretches of work between which nothing counts."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._linux = sys.platform == "linux"
        self._inherited = self._process.rlimit(psutil.RLIMIT_AS) if self._linux else (0, 0)
        self.reset(math.inf)

    def reset(self, allowance: float) -> None:
        self._allowance = allowance
        #: Bytes added at the peak of the stretches so far, and bytes that they still hold.
        self.peak = self._held = 0

    def start(self) -> int:
        """Begin a stretch. Returns the resident size at which nothing has been added."""
        sizes = self._process.memory_info()
        self._floor = sizes.rss - self._held
        if self._linux:
            with suppress(OSError):
                Path("/proc/self/clear_refs").write_text("5")  # a new record of the peak
            soft, hard = self._inherited
            cap = int(min(sizes.vms + self._allowance - self._held + _RESERVED, 2**62))
            self._process.rlimit(psutil.RLIMIT_AS, (cap if soft < 0 else min(cap, soft), hard))
        return self._floor

    def stop(self) -> None:
        record = None
        if self._linux:
            self._process.rlimit(psutil.RLIMIT_AS, self._inherited)
            record = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        self._held = self._process.memory_info().rss - self._floor
        self.peak = max(self.peak, self._held, int(record[1]) * 1024 - self._floor if record else 0)
