"""A solve leaves no cycle of references that would keep its data in memory."""

import gc
import weakref

import pytest

import marginqp as mq
from marginqp.formulations import dual, l1, logistic, soft_margin
from tests.support.generators import dense


@pytest.mark.parametrize(
    "formulation", [dual(), soft_margin(), dual(kernel="rbf"), logistic(), l1()], ids=str
)
def test_the_data_is_freed_with_the_solution(formulation):
    mq.solve(formulation, mq.Dataset(*dense(3000, 5)))  # compiling makes cycles of its own
    gc.disable()
    try:
        data = mq.Dataset(*dense(3000, 5))
        mq.solve(formulation, data)
        points = weakref.ref(data.X)
        del data
        assert points() is None
    finally:
        gc.enable()
