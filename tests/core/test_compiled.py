import json
import sys

import pytest

from marginqp.core.fused import _fused_in_python
from tests.support.processes import python

CALLER = """
from callee import OFFSET, inner
from marginqp.core.compiled import compiled

@compiled()
def outer(x):
    return inner(x) + OFFSET
"""
CALLEE = """
from constants import OFFSET
from marginqp.core.compiled import compiled

@compiled()
def inner(x):
    return {} * x
"""
CALL = "from caller import outer; print(outer(1), len(outer.stats.cache_hits))"

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache folder")


@pytest.fixture
def package(tmp_path):
    (folder := tmp_path / "package").mkdir()
    (folder / "caller.py").write_text(CALLER)
    (folder / "callee.py").write_text(CALLEE.format(2))
    (folder / "constants.py").write_text("OFFSET = 10")
    return folder


def value_and_hits(package, cache):
    printed = python("-B", "-c", CALL, cwd=package, XDG_CACHE_HOME=cache, NUMBA_CACHE_DIR="")
    assert sorted(path.name for path in package.iterdir()) == ["callee.py", "caller.py", "constants.py"]
    return [int(word) for word in printed.split()]


@on_linux
def test_the_cache_is_outside_the_package_and_notices_edits_to_other_files(package, tmp_path):
    assert value_and_hits(package, tmp_path) == [12, 0]
    assert value_and_hits(package, tmp_path) == [12, 1]
    (package / "callee.py").write_text(CALLEE.format(3))
    assert value_and_hits(package, tmp_path) == [13, 0]
    (package / "constants.py").write_text("OFFSET = 20")
    assert value_and_hits(package, tmp_path) == [23, 0]


@on_linux
def test_no_folder_can_be_written(package):
    # Not even root can make a folder inside a file.
    assert value_and_hits(package, package / "caller.py" / "cache") == [12, 0]


SOLVES = """
import json, numpy as np, scipy.sparse as sp, marginqp as mq
from marginqp.formulations import l1, soft_margin
X = np.random.default_rng(0).normal(size=(70, 3))
y = X[:, 0] * X[:, 1] + X[:, 2] > 0
solutions = [
    mq.solve(formulation, mq.Dataset(rows, y))
    for rows in (X, sp.csr_array(X * (abs(X) > 0.7)))
    for formulation in (soft_margin(), soft_margin(kernel="rbf"), soft_margin(kernel=mq.Polynomial(2)), l1())
]
assert all(solution.status == "optimal" for solution in solutions)
objectives = [solution.objective for solution in solutions]
"""


def test_the_same_answers_with_the_jit_off():
    interpreted = json.loads(python("-c", SOLVES + "print(json.dumps(objectives))", NUMBA_DISABLE_JIT=1))
    exec(SOLVES, compiled := {})
    assert interpreted == pytest.approx(compiled["objectives"], rel=1e-7)


def test_the_interpreted_fused_product_rounds_once():
    a = 1 + 2.0**-30
    assert _fused_in_python(a, a, -(a * a)) == 2.0**-60


TAKES_A_TUPLE = """
from collections import namedtuple
from marginqp.core.compiled import compiled

{0} = namedtuple("{0}", "x")

@compiled()
def doubled(given):
    return 2 * given.x

def outer(x):
    return doubled({0}(x))

outer.stats = doubled.stats
"""


@on_linux
def test_an_upgrade_may_rename_a_class_that_the_cache_names(package, tmp_path):
    (package / "caller.py").write_text(TAKES_A_TUPLE.format("Old"))
    assert value_and_hits(package, tmp_path) == [2, 0]
    (package / "caller.py").write_text(TAKES_A_TUPLE.format("Renamed"))
    assert value_and_hits(package, tmp_path) == [2, 0]
    assert value_and_hits(package, tmp_path) == [2, 1]
