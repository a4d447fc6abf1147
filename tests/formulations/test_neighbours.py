"""A user's file gets the modules in its own folder."""

import importlib
import sys

import pytest

import marginqp as mq
from marginqp.formulations import load_file, lookup

#: On these two points, the optimum of DECLARATION is 1 / 2 + the price.
DATA = mq.Dataset([[-1.0], [1.0]], [-1, 1])
DECLARATION = """
import cvxpy as cp
import marginqp as mq
{top}

@mq.formulation
def mine(m):
    {inside}
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + {price}), [m.margins >= 1])
"""
WAYS = {
    "module": ("import prices", "", "prices.PRICE"),
    "name": ("from prices import *", "", "PRICE"),
    "by importlib": ("import importlib; p = importlib.import_module('prices')", "", "p.PRICE"),
    "lazy": ("", "import prices", "prices.PRICE"),
    "lazy in a neighbour": ("import helper", "", "helper.price()"),
    "package": ("import shop.till", "", "shop.till.price()"),
    "lazy package": ("", "from shop.till import price", "price()"),
    "plain folder": ("", "from tables import rates", "rates.PRICE"),
}


def write(folder, price, way):
    top, inside, expression = WAYS[way]
    files = {
        "f.py": DECLARATION.format(top=top, inside=inside, price=expression),
        "helper.py": "def price():\n    from prices import PRICE\n    return PRICE",
        "shop/__init__.py": "",
        "shop/till.py": "def price():\n    from . import stock\n    return stock.PRICE",
    } | dict.fromkeys(["prices.py", "shop/stock.py", "tables/rates.py"], f"PRICE = {price}")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return lookup(str(folder / "f.py"))


def optimum(family):
    return family().problem(DATA).solve(solver="CLARABEL")


@pytest.fixture
def own_prices(tmp_path, monkeypatch):
    """The user's program has imported a `prices` of its own."""
    write(tmp_path / "own", 7, "module")
    monkeypatch.syspath_prepend(tmp_path / "own")
    yield importlib.import_module("prices")
    del sys.modules["prices"]


@pytest.mark.parametrize("way", WAYS)
def test_two_folders_with_the_same_names(tmp_path, way):
    finders = list(sys.meta_path)
    families = [write(tmp_path / name, price, way) for name, price in [("a", 1), ("b", 2)]]
    assert [optimum(family) for family in families * 2] == pytest.approx([1.5, 2.5] * 2)
    assert not {"prices", "helper", "shop", "shop.till", "tables"} & set(sys.modules)
    assert sys.meta_path == finders


def test_in_worker_processes(tmp_path, own_prices):
    for first in 10, 20:  # the second time, a warm worker must see the edit
        prices = dict(enumerate(WAYS, first))
        families = [write(tmp_path / way, price, way) for price, way in prices.items()]
        result = mq.compare(families, DATA, "clarabel", repeats=1)
        found = {round(row.objective, 4) for row in result.rows}
        assert found == {price + 0.5 for price in prices}


@pytest.mark.parametrize("way", ["module", "lazy"])
def test_the_programs_own_module_is_shared_only_with_its_folder(tmp_path, own_prices, way):
    own_prices.PRICE = 8
    assert optimum(write(tmp_path / "a", 1, way)) == pytest.approx(1.5)
    assert optimum(write(tmp_path / "own", 7, way)) == pytest.approx(8.5)
    assert sys.modules["prices"] is own_prices


def test_libraries_keep_their_names(tmp_path):
    for name in "random", "cvxpy", "marginqp":
        (tmp_path / f"{name}.py").write_text("raise RuntimeError")
    assert optimum(write(tmp_path, 1, "module")) == pytest.approx(1.5)


def test_a_neighbour_that_fails_leaves_nothing_behind(tmp_path, own_prices):
    (tmp_path / "prices.py").write_text("1 / 0")
    (tmp_path / "f.py").write_text("\nimport prices")
    with pytest.raises(mq.InputError, match=r"ZeroDivisionError.*line 2: import prices"):
        load_file(tmp_path / "f.py")
    assert sys.modules["prices"] is own_prices
