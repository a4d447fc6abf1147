import math

import pytest

from marginqp.core import errors
from marginqp.core.cgroups import free_in_cgroup

V2 = {
    "memory.max": "1000",
    "memory.current": "400",
    "memory.stat": "anon 250\nactive_file 50\ninactive_file 100",
}
V1 = {
    "memory.limit_in_bytes": "1000",
    "memory.usage_in_bytes": "400",
    "memory.stat": "inactive_file 1\ntotal_active_file 50\ntotal_inactive_file 100",
}


@pytest.mark.parametrize(
    ("membership", "groups", "free"),
    [
        ("0::/", {"": V2}, 750),
        ("0::/job/step", {"job/step": V2}, 750),
        ("0::/job/step", {"job": V2, "job/step": V2 | {"memory.max": "max"}}, 750),
        ("0::/job/step", {"job": V2, "job/step": V2 | {"memory.max": "500"}}, 250),
        ("0::/job", {"other": V2}, math.inf),
        ("0::/", {"": V2 | {"memory.max": "100"}}, 0),
        ("0::/", {"": {"memory.max": "1000"}}, 1000),
        ("5:cpu,cpuacct:/a\n4:memory:/job\n0::/", {"memory/job": V1}, 750),
        ("4:memory:/docker/0a1b", {"memory": V1}, 750),
        ("4:cpu:/", {"memory": V1}, math.inf),
        (None, {}, math.inf),
    ],
)
def test_the_tightest_limit_counts(tmp_path, membership, groups, free):
    files = {f"sys/fs/cgroup/{path}/{name}": text for path in groups for name, text in groups[path].items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert free_in_cgroup(tmp_path) == free


def test_the_guards_heed_it(monkeypatch):
    monkeypatch.setattr(errors, "free_in_cgroup", lambda: 2**27)
    with pytest.raises(errors.TooLargeError, match=r"0\.1 GiB is free"):
        errors.require_memory(2**28, "This", "Use less.")
