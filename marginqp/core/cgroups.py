"""A container's memory limit, which the host's figures do not show."""

import math
from contextlib import suppress
from pathlib import Path

#: By cgroup version: the mount, the files of the limit and of the usage, and the prefix in memory.stat.
_V1 = "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
_V2 = "sys/fs/cgroup", "memory.max", "memory.current", ""


def free_in_cgroup(root: Path = Path("/")) -> float:
    """Bytes left under the tightest limit of this process's group and its ancestors. Infinite with none."""
    free = math.inf
    with suppress(OSError):  # not Linux
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                mount, *names = _V1 if controllers else _V2
                # A container may see its own group at the mount itself, under a path that is the host's.
                group = Path(path.lstrip("/"))
                free = min(free, *(_free(root / mount / part, *names) for part in (group, *group.parents)))
    return free


def _free(group: Path, limit_file: str, usage_file: str, prefix: str) -> float:
    try:
        limit = int((group / limit_file).read_text())
    except (OSError, ValueError):  # no such group, or "max"
        return math.inf
    used = 0
    with suppress(OSError):
        used = int((group / usage_file).read_text())
        stat = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        # The kernel drops cached files before it kills a process.
        used -= sum(int(stat.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
    return max(limit - used, 0)
